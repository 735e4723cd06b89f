import numpy as np
import pytest
from sklearn.cluster import KMeans

from fracdask.scoring.k_means import k_means


@pytest.mark.parametrize(("count", "k"), [(5, 5), (40, 3), (900, 5), (3000, 25)])
def test_clusters_are_those_of_scikit_learn(count, k):
    for seed in range(3):
        points = np.random.default_rng(seed).normal((4e5, 5e6, 0), (900, 300, 0), (count, 3))
        theirs = KMeans(k, n_init=3, random_state=seed).fit_predict(points)
        ours = k_means(points, k, seed)
        assert len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == k


def test_every_point_of_many_gets_the_cluster_of_its_clump():
    rng = np.random.default_rng(0)
    clump = rng.integers(4, size=45_000)
    found = k_means(rng.normal(100 * clump[:, None], 1, (clump.size, 3)), 4, seed=0)
    assert len(set(zip(found, clump, strict=True))) == len(set(found)) == 4
