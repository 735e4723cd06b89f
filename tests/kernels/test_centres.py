import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from fracdask.models.kernel_machines import KernelMachine, nearest
from fracdask.models.reach import Reach

SIZES = st.integers(1, 40), st.integers(1, 100), st.integers(1, 30), st.integers(0, 2**31)


@given(*SIZES, st.integers(0, 4), st.sampled_from([0.01, 0.3, 30]))
def test_kernel_sums_agree_with_numpy(bands, pixels, centres, seed, degree, gamma):
    rng = np.random.default_rng(seed)
    x, c, weights = (
        rng.random((pixels, bands)),
        rng.random((centres, bands)),
        rng.random((centres, 3)),
    )
    kernel = (gamma * x @ c.T + 0.5) ** degree if degree else np.exp(-gamma * cdist(x, c) ** 2)
    machine = KernelMachine(c, weights, np.zeros(3), gamma, degree, 0.5)
    for dtype, tolerance in ((np.float32, 1e-4), (np.float64, 1e-11)):
        sums = machine.evaluate(x.T, dtype)
        np.testing.assert_allclose(sums.T, kernel @ weights, rtol=tolerance, atol=1e-20)
        np.testing.assert_array_equal(machine.evaluate(x[::-1].T, dtype), sums[:, ::-1])


@given(*SIZES, st.integers(1, 8))
def test_neighbours_agree_with_sorting(bands, pixels, centres, seed, count):
    rng = np.random.default_rng(seed)
    x, c = rng.random((pixels, bands)), rng.random((centres, bands))
    distances, indices = nearest(x.T, c, count)
    exact = cdist(x, c) ** 2
    np.testing.assert_allclose(distances.T**2, np.sort(exact)[:, :count], atol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(exact, indices.T, 1), distances.T**2, atol=1e-5)


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.95])
@pytest.mark.parametrize(
    ("bands", "pixels", "centres"), [(1, 3, 1), (2, 9001, 900), (4, 9001, 70), (21, 500, 333)]
)
def test_reach_agrees_with_measuring(bands, pixels, centres, quantile):
    rng, spread = np.random.default_rng(0), 0.8 ** np.arange(bands)
    x, c = (spread * rng.normal(0.5, 1, (count, bands)) for count in (pixels, centres))
    x[0] = 1e30
    origin, gain = rng.random((2, bands), "f4")
    distances = cdist((x - origin) * gain, c).min(axis=1)
    reach = 1.01 * np.quantile(distances[1:], quantile)
    clear = abs(distances**2 - reach**2) > 1e-5
    inside = Reach.of(c, reach, origin, gain)(x.T)
    np.testing.assert_array_equal(inside[clear], distances[clear] <= reach)


def test_the_first_of_equal_neighbours_wins():
    assert nearest(np.zeros((1, 1)), np.array([[1.0], [1], [1], [0], [1]]), 3)[1].T.tolist() == [
        [3, 0, 1]
    ]
