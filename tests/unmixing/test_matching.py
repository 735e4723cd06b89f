import re

import numpy as np
import pytest

import fracdask as fd
from tests.unmixing.mixtures import WAVELENGTHS, flat, image_of, library_of, materials, mixed

ROWS = [1, 4, 8, 9]
LIBRARY = materials(rows=ROWS)
IMAGE, TRUTH = mixed(LIBRARY)
BARE = IMAGE.drop_vars("wavelength")


def assert_right(image, library, atol=1e-5):
    np.testing.assert_allclose(flat(fd.unmix(image, library)["fraction"]), TRUTH, atol=atol)


def changed(library, where, value):
    library = library.copy()
    library[where] = value
    return library


@pytest.mark.parametrize("factor", [1e-4, 0.01, 0.1, 10, 100, 1e4])
@pytest.mark.parametrize("method", ["unmix", "mesma", "unmix_synthetic"])
def test_another_scale_is_refused_with_the_scale_that_mends_it(factor, method):
    with pytest.raises(fd.InputError, match="different scales") as error:
        getattr(fd, method)(IMAGE, LIBRARY * factor)
    assert float(re.search(r"image with scale=(\S+)", str(error.value))[1]) == factor


def test_dark_and_bright_scenes_are_on_the_same_scale():
    water = image_of(np.tile(LIBRARY.values[3:].T, 10), WAVELENGTHS)
    assert fd.unmix(water, LIBRARY)["fraction"].sel(cover="water").min() > 0.999
    assert fd.unmix(IMAGE * 2.5, LIBRARY)["rmse"].notnull().all()


@pytest.mark.parametrize("value", [0, 1e-6, LIBRARY[1] * 1e-4, LIBRARY[1] * 1e4])
def test_a_spectrum_of_zeros_or_on_its_own_scale_is_refused(value):
    with pytest.raises(fd.InputError, match=r"shade=True.*different scales"):
        fd.unmix(IMAGE, changed(LIBRARY, 1, value))


def test_one_spectrum_in_percent_is_named():
    with pytest.raises(fd.InputError, match="another scale.*low vegetation 1"):
        fd.unmix(IMAGE, changed(LIBRARY[:3], 1, LIBRARY[1] * 100))


def test_units_and_order_of_wavelengths_do_not_matter():
    assert_right(IMAGE, LIBRARY.assign_coords(wavelength=("band", WAVELENGTHS / 1000))[:, ::-1])
    assert_right(IMAGE, LIBRARY.drop_vars("wavelength").assign_coords(band=WAVELENGTHS))


def test_a_field_spectrometer_is_resampled_to_the_image():
    assert_right(IMAGE, materials(np.arange(350.0, 2501), ROWS))


def test_broad_library_bands_make_the_image_coarser():
    broad = fd.resample_spectra(LIBRARY, "sentinel-2")
    with pytest.warns(fd.Notice, match="Resampled"):
        assert_right(IMAGE, broad, atol=1e-4)


def test_bands_outside_the_library_or_in_its_gaps_are_left_out_and_named():
    fine = np.r_[500.0:1300:2, 1500:2100:2]
    spoiled = IMAGE.where(IMAGE["wavelength"] != 1400, 0.9)
    with pytest.warns(fd.Notice, match=r"450 nm.*1400 nm"):
        assert_right(spoiled, materials(fine, ROWS), atol=2e-3)


def test_no_overlap_is_refused():
    thermal = LIBRARY.assign_coords(wavelength=("band", WAVELENGTHS + 8000))
    with pytest.raises(fd.InputError, match=r"no spectral overlap.*8450–10200 nm.*450–2200 nm"):
        fd.unmix(IMAGE, thermal)


def test_an_overlap_too_small_to_tell_covers_apart_is_refused():
    with pytest.raises(fd.InputError, match="share only 2 of"):
        fd.unmix(IMAGE, materials(np.arange(2170.0, 2500), ROWS))


@pytest.mark.parametrize("image", [IMAGE, BARE])
def test_gaps_in_a_spectrum_cost_only_those_bands(image):
    with pytest.warns(fd.Notice, match=r"NaN\) in soil 1"):
        assert_right(image, changed(LIBRARY, (2, [9, 10, 40]), np.nan))
    with pytest.warns(fd.Notice, match="empty throughout: band_11"):
        assert_right(image, changed(LIBRARY, (slice(None), 10), np.nan))
    with pytest.warns(fd.Notice, match="empty throughout: band_4"):
        assert_right(changed(image, 3, np.nan), LIBRARY)
    with pytest.raises(fd.InputError, match="remove the spectra.*soil 1"):
        fd.unmix(image, changed(LIBRARY, 2, np.nan))


def test_without_wavelengths_bands_match_by_name():
    names = [f"channel {i}" for i in range(len(WAVELENGTHS))]
    library = LIBRARY.drop_vars("wavelength").assign_coords(band=names)
    assert_right(BARE.assign_coords(band=names), library[:, ::-1])
    with pytest.warns(fd.Notice, match="does not have: channel 1, channel 3"):
        assert_right(BARE.assign_coords(band=names), library[:, ::-2])


def test_a_wrong_band_count_is_refused():
    with pytest.raises(fd.InputError, match="71 bands.*70"):
        fd.unmix(BARE[1:], LIBRARY)


def test_too_many_spectra_are_refused():
    with pytest.raises(fd.InputError, match="at most 4,000"):
        fd.unmix(BARE[:2], library_of(np.ones((4001, 2))))


@pytest.mark.parametrize("gain", [0.25, 3])
def test_a_gain_that_full_unmixing_cannot_take_up_is_refused(gain):
    with pytest.raises(fd.InputError, match="different scales"):
        fd.unmix(IMAGE * gain, LIBRARY)
    free = fd.unmix(IMAGE * gain, LIBRARY, constraint="nonnegative", normalize=True)
    np.testing.assert_allclose(free.fraction, fd.unmix(IMAGE, LIBRARY).fraction, atol=1e-4)
    assert free.fraction.constraint == "full"


@pytest.mark.parametrize(("unit", "width_unit"), [(1e-9, 1e-9), (1e-3, 1e-3), (1e-3, 1)])
def test_wavelengths_in_metres_and_widths_in_their_own_unit(unit, width_unit):
    widths = np.full(len(WAVELENGTHS), 10.0)
    facts = {"wavelength": ("band", WAVELENGTHS * unit), "fwhm": ("band", widths * width_unit)}
    assert_right(IMAGE, LIBRARY.assign_coords(facts))


@pytest.mark.parametrize(("where", "value"), [(np.s_[1, 5:9], -9999), (np.s_[:, 5:9], 0)])
def test_fill_values_in_a_library_are_gaps(where, value):
    with pytest.warns(fd.Notice, match="left out bands"):
        assert_right(IMAGE, changed(LIBRARY, where, value))


def test_image_bands_blanked_with_zeros_are_left_out():
    with pytest.warns(fd.Notice, match="only zeros"):
        assert_right(changed(IMAGE, np.s_[10:16], 0), LIBRARY)


def test_covers_are_named_as_class_codes_are_and_none_may_lack():
    codes = np.arange(len(LIBRARY), dtype=float)
    assert fd.unmix(IMAGE, LIBRARY.assign_coords(cover=("spectrum", codes))).cover[1] == "1"
    codes[0] = np.nan
    with pytest.raises(fd.InputError, match="no cover"):
        fd.unmix(IMAGE, LIBRARY.assign_coords(cover=("spectrum", codes)))


def test_more_covers_than_the_bands_can_tell_apart_are_named():
    with pytest.warns(fd.Notice, match="2 bands cannot tell"):
        fd.unmix(IMAGE.isel(band=[3, 20]), LIBRARY)
