import numpy as np
import pandas as pd
import pytest

import fracdask as fd
from fracdask.cube.sensors import SENSORS
from tests.helpers import at_most_computes
from tests.unmixing.mixtures import flat, image_of, library_of, materials

FINE = np.arange(400.0, 2501, 2)
LIBRARY = materials(FINE)


@pytest.mark.parametrize(
    ("sensor", "table", "count"),
    [("sentinel-2", "", 10), ("Landsat", "landsat-8", 7), ("modis", "", 7), ("quickbird", "", 4)],
)
def test_a_sensors_band_is_the_mean_between_its_edges(sensor, table, count):
    with pytest.warns(fd.Notice, match="approximated by their centres and widths"):
        result = fd.resample_spectra(LIBRARY, sensor)
    assert result.shape == (10, count) and (result["cover"] == LIBRARY["cover"]).all()
    for band in result["band"].values:
        centre, width, _ = SENSORS[table or sensor][band]
        expected = materials(centre + width * np.linspace(-0.5, 0.5, 999)).mean("band")
        np.testing.assert_allclose(result.sel(band=band), expected, atol=1e-4)


def test_narrow_bands_are_gaussian():
    wavelengths = np.arange(900, 1100, 0.25)
    parabola = library_of((wavelengths[None] - 1000) ** 2, None, wavelengths)
    target = library_of(np.ones((1, 1)), None, [1000], fwhm=10)
    assert fd.resample_spectra(parabola, target).item() == pytest.approx(
        (10 / 2.355) ** 2, rel=0.01
    )


def test_an_image_stays_lazy_and_loses_only_bands_made_from_a_gap():
    image = image_of(LIBRARY.values.T, FINE).chunk(y=2)
    image = image.where((image["wavelength"] != 550) | (image["x"] != image["x"][0]))
    image = image.assign_coords(wavelength=("band", FINE))
    with at_most_computes(1):
        result = fd.resample_spectra(image, "quickbird")
    expected = fd.resample_spectra(LIBRARY, "quickbird").values.T.copy()
    expected[1, ::2] = np.nan
    np.testing.assert_allclose(flat(result), expected, rtol=1e-5)
    assert result["resolution"].values.tolist() == [10] * 4


def test_own_response_functions(tmp_path):
    table = pd.DataFrame(
        {"nm": [500, 550, 700, 750, 800], "a": [0, 1, 0, 0, 0], "b": [0, 0, 0, 2, 0]}
    )
    ramp = library_of(FINE[None], None, FINE)
    table.assign(nm=table["nm"] / 1000).to_csv(tmp_path / "srf.csv", index=False)
    for responses in (table, table.set_index("nm"), tmp_path / "srf.csv"):
        result = fd.resample_spectra(ramp, responses)
        np.testing.assert_allclose(result, [[(500 + 550 + 700) / 3, 750]], atol=0.01)
        np.testing.assert_allclose(result["fwhm"], [100, 50], atol=0.2)


def test_twin_sensors_keep_their_values_and_a_red_edge_is_never_invented():
    sentinel = fd.resample_spectra(LIBRARY, "sentinel-2")
    twin = sentinel.assign_coords(wavelength=sentinel["wavelength"] + 1).drop_vars("fwhm")
    np.testing.assert_array_equal(fd.resample_spectra(twin, "sentinel-2"), sentinel)
    with pytest.warns(fd.Notice, match="B05.*B06.*B07"):
        result = fd.resample_spectra(fd.resample_spectra(LIBRARY, "landsat"), "sentinel-2")
    np.testing.assert_allclose(result, sentinel.sel(band=result["band"]), atol=0.02)


def test_bad_requests_name_the_remedy():
    with pytest.raises(fd.InputError, match="wavelengths="):
        fd.resample_spectra(image_of(np.ones((3, 5))))
    with pytest.raises(fd.InputError, match="Did you mean 'sentinel-2'"):
        fd.resample_spectra(LIBRARY, "sentinel2")
    with pytest.raises(fd.InputError, match="table of numbers"):
        fd.resample_spectra(LIBRARY, pd.DataFrame({"nm": [500, 600], "a": [0, 0]}))
