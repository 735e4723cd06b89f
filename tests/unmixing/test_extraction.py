import geopandas
import numpy as np
import pytest
import shapely
from sklearn.decomposition import PCA

import fracdask as fd
from tests.helpers import UTM
from tests.unmixing.mixtures import flat, materials, mixed

LIBRARY = materials(rows=[1, 4, 8, 9])


@pytest.mark.parametrize("chunks", [{}, {"y": 2, "x": 33}])
def test_planted_pure_pixels_are_found(chunks):
    image = mixed(LIBRARY, 500)[0] * 0.9 + 0.1 * LIBRARY.mean("spectrum").values[:, None, None]
    rows, columns = [4, 0, 2, 3], [99, 5, 40, 70]
    image.values[:, rows, columns], image.values[3, 1, 1] = LIBRARY.values.T, np.nan
    found = fd.endmembers(image.chunk(chunks), 4)
    order = np.argsort(-LIBRARY.values.sum(axis=1))
    np.testing.assert_allclose(found, LIBRARY[order], rtol=1e-6)
    np.testing.assert_array_equal(found["x"], image["x"][columns][order])
    np.testing.assert_array_equal(found["y"], image["y"][rows][order])


def test_no_pixel_could_enlarge_the_simplex():
    image = mixed(materials(), 3000, noise=0.01)[0]
    found = fd.endmembers(image.chunk(x=250), 9)
    components = PCA(8, svd_solver="full").fit(flat(image).T.astype(float))
    corners, points = (
        np.vstack([components.transform(own).T, np.ones(len(own))])
        for own in (found.values, flat(image).T)
    )
    assert np.abs(np.linalg.solve(corners, points)).max() < 1 + 1e-6


def test_more_endmembers_than_the_scene_holds_are_refused():
    with pytest.raises(fd.InputError, match="mixtures of 4 spectra"):
        fd.endmembers(mixed(LIBRARY)[0], 6)


def test_spectra_are_taken_at_points_and_averaged_in_polygons():
    image = mixed(LIBRARY)[0]
    x, y = image["x"].values, image["y"].values
    points = shapely.points(x[[2, 7]], y[[1, 3]])
    boxes = shapely.box(x[[2, 7]] - 5, y[[1, 3]] - 5, x[[3, 8]] + 5, y[[1, 3]] + 5)
    taken = {
        name: geopandas.GeoDataFrame({"kind": ["roof", "lawn"]}, geometry=shapes, crs=UTM)
        for name, shapes in {"points": points, "boxes": boxes}.items()
    }
    left, right = image.values[:, [1, 3], [2, 7]].T, image.values[:, [1, 3], [3, 8]].T
    library = fd.endmembers(image, taken["points"], field="kind")
    assert library["cover"].values.tolist() == ["roof", "lawn"]
    np.testing.assert_allclose(library, left)
    np.testing.assert_allclose(
        fd.endmembers(image, at=taken["boxes"], field="kind"), (left + right) / 2, 1e-6
    )
    assert len(fd.endmembers(image, at=taken["boxes"], field="kind", average=False)) == 4
