import numpy as np
import pytest
import xarray as xr

import fracdask as fd
from fracdask.cube.bands import Bands
from fracdask.cube.samples import make_samples
from tests.unmixing.mixtures import materials

LIBRARY = materials()
PLAIN = {"brightness": 0, "shade": 0, "skylight": 0, "tilt": 0, "noise": 0}


def test_undisturbed_mixtures_are_exactly_their_fractions():
    library = LIBRARY[[0, 4, 6, 8]]
    samples = fd.synthesize(library, n=200, **PLAIN)
    np.testing.assert_allclose(
        samples["features"], samples["fraction"].values @ library.values, 1e-5
    )
    np.testing.assert_allclose(samples["fraction"].sum("cover"), 1, atol=1e-6)
    assert (samples["fraction"].max("cover") == 1).mean() > 0.2 and samples.attrs["synthetic"]


def test_one_seed_gives_one_result():
    xr.testing.assert_identical(fd.synthesize(LIBRARY, n=50), fd.synthesize(LIBRARY, n=50))
    assert not fd.synthesize(LIBRARY, n=50, seed=1).equals(fd.synthesize(LIBRARY, n=50))


@pytest.mark.parametrize(
    ("shares", "expected"),
    [("library", [0.8, 0.2]), ("equal", [0.5, 0.5]), ({"impervious": 1, "soil": 3}, [0.25, 0.75])],
)
def test_covers_are_drawn_in_their_shares(shares, expected):
    samples = fd.synthesize(LIBRARY[[0, 1, 2, 3, 8]], shares=shares)
    np.testing.assert_allclose(samples["fraction"].mean("sample"), expected, atol=0.02)


@pytest.mark.parametrize(
    ("name", "value", "spread"),
    [("brightness", 0.1, 0.1), ("shade", 0.4, 0.115), ("noise", 0.05, 0.05)],
)
def test_each_disturbance_has_its_stated_size(name, value, spread):
    samples = fd.synthesize(LIBRARY[:1], most=1, **{**PLAIN, name: value})
    assert (samples["features"].values / LIBRARY.values[0]).std() == pytest.approx(spread, rel=0.05)


def test_labelled_and_pure_samples_stand_for_a_library():
    library, bands = LIBRARY[[0, 4]], Bands.of(LIBRARY)
    covers = library["cover"].values
    labelled = make_samples(library.values, bands, "label", covers)
    shares = np.array([[1, 0], [0, 1], [0.5, 0.5]])
    pure = make_samples(shares @ library.values, bands, "fraction", shares, covers)
    for samples in (labelled, pure):
        xr.testing.assert_allclose(fd.synthesize(samples, n=30), fd.synthesize(library, n=30))
    with pytest.raises(fd.InputError, match="purely one cover"):
        fd.synthesize(pure.isel(sample=[2]))


@pytest.mark.parametrize("options", [{"n": 0}, {"shade": 1}, {"shares": {"soil": 1}}])
def test_bad_options_are_refused(options):
    with pytest.raises(fd.InputError):
        fd.synthesize(LIBRARY, **options)


def test_skylit_shadows_are_blue():
    samples = fd.synthesize(LIBRARY[:1], **{**PLAIN, "shade": 0.5, "skylight": 0.4})
    kept = samples["features"].values.mean(axis=0) / LIBRARY.values[0]
    expected = 0.75 + 0.25 * 0.2 * 1.5 * (500 / LIBRARY["wavelength"]) ** 2
    np.testing.assert_allclose(kept, expected, atol=0.01)
