import itertools

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.optimize import LinearConstraint, minimize

import fracdask as fd
from benchmarks.bench_unmixing import package_models
from benchmarks.studies.unmixing_scenes import berlin_library
from fracdask.cube.images import as_image
from fracdask.engine.shortcuts import remember
from tests.helpers import at_most_computes, cube
from tests.unmixing.mixtures import flat, image_of, library_of

RNG = np.random.default_rng(0)
COVERS = list("abcadbcabdca")
LIBRARY = library_of(RNG.uniform(0.05, 0.6, (12, 9)), COVERS)
WEIGHTS = RNG.dirichlet(np.full(12, 0.08), 555).T * RNG.uniform(0.15, 1.1, 555)
IMAGE = image_of(LIBRARY.values.T @ WEIGHTS + RNG.normal(0, 0.006, (9, 555)))


def brute_force(
    pixels,
    levels,
    min_fraction=-0.05,
    max_fraction=1.05,
    min_shade=0,
    max_shade=0.8,
    max_rmse=0.025,
    min_gain=0.007,
):
    count = pixels.shape[1]
    weights, rmse, simpler = np.zeros((12, count)), np.full(count, np.nan), np.full(count, np.inf)
    for level in levels:
        best, lowest = np.zeros((12, count)), np.full(count, np.inf)
        for model in map(list, itertools.combinations(range(12), level - 1)):
            if len({COVERS[i] for i in model}) < len(model):
                continue
            spectra = LIBRARY.values[model].T
            own = np.linalg.lstsq(spectra, pixels)[0]
            error, shade = np.sqrt(((pixels - spectra @ own) ** 2).mean(0)), 1 - own.sum(0)
            valid = (own.min(0) >= min_fraction) & (own.max(0) <= max_fraction)
            valid &= (shade >= min_shade) & (shade <= max_shade) & (error <= max_rmse)
            wins = valid & (error < lowest)
            lowest[wins], best[:, wins] = error[wins], 0
            best[np.ix_(model, wins)] = own[:, wins]
        wins = np.isfinite(lowest) & (lowest + min_gain <= simpler)
        weights[:, wins], rmse[wins] = best[:, wins], lowest[wins]
        simpler = np.minimum(simpler, lowest)
    return weights, rmse


@pytest.mark.parametrize(
    ("levels", "limits"),
    [
        ((2, 3), {}),
        ((2, 3, 4), {}),
        ((4,), {}),
        ((2, 4), {"min_fraction": 0.1, "max_fraction": 0.7, "max_rmse": np.inf}),
        ((2, 3, 4), {"min_shade": -0.1, "max_shade": 0.5, "min_gain": 0, "max_rmse": 0.01}),
    ],
)
def test_equals_brute_force(levels, limits):
    pixels = flat(IMAGE).astype(np.float64)
    weights, rmse = brute_force(pixels, levels, **limits)
    result = fd.mesma(IMAGE, LIBRARY, levels=levels, residuals=True, **limits).compute()

    modelled = np.isfinite(rmse)
    assert 100 < modelled.sum() < 555
    blank = np.where(modelled, 0, np.nan)
    member = np.array(COVERS) == np.array(list("abcd"))[:, None]
    positive = member @ np.maximum(weights, 0) + blank
    expected = {
        "endmember": member @ ((weights != 0) * np.arange(1, 13)[:, None]) - 1,
        "fraction": positive / positive.sum(axis=0),
        "shade": 1 - weights.sum(axis=0) + blank,
        "rmse": rmse,
        "residual": pixels - LIBRARY.values.T @ weights + blank,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(
            flat(result[name])[..., modelled], values[..., modelled], atol=1e-6, err_msg=name
        )
    assert (flat(result["endmember"])[:, ~modelled] == -1).all()
    np.testing.assert_array_equal(flat(result["fallback"]), ~modelled)


@pytest.mark.parametrize("residuals", [False, True])
def test_a_pixel_with_no_valid_model_gets_the_best_bounded_mixture(residuals):
    pixels = np.hstack([flat(IMAGE)[:, :18], np.zeros((9, 1)), 1.5 * LIBRARY.values[[4]].T])
    result = fd.mesma(image_of(pixels), LIBRARY, max_rmse=0.001, residuals=residuals).compute()
    assert (result["fallback"] == 1).all()
    member = np.array(COVERS) == np.array(list("abcd"))[:, None]
    for place, pixel in enumerate(pixels.T):
        best = minimize(
            lambda w, pixel=pixel: 100 * np.sum((w @ LIBRARY.values - pixel) ** 2),
            np.full(12, 0.05),
            bounds=[(0, 1)] * 12,
            constraints=LinearConstraint(np.ones(12), 0.2, 1),
            tol=1e-12,
        ).x
        left = pixel - best @ LIBRARY.values
        expected = {"fraction": member @ best / best.sum(), "shade": 1 - best.sum()}
        expected |= {"rmse": np.sqrt(np.mean(left**2))} | ({"residual": left} if residuals else {})
        for name, values in expected.items():
            np.testing.assert_allclose(flat(result[name])[..., place], values, atol=1e-3)


def test_area_reports_the_ground_without_a_model_apart():
    result = fd.mesma(IMAGE, LIBRARY).compute()
    table, flagged = fd.area(result), result["fallback"] == 1
    valid = fd.area(result["fraction"].where(~flagged))
    np.testing.assert_allclose(table["km2"], fd.area(result["fraction"])["km2"])
    np.testing.assert_allclose(table["modelled_km2"], valid["km2"])
    np.testing.assert_allclose(table["fallback_km2"], valid["missing_km2"])


def test_picks_the_models_of_the_mesma_package_on_real_pixels(data):
    pytest.importorskip("mesma")
    library = fd.group_covers(berlin_library(data), "level_3")
    image = fd.open_image(data / "berlin-2017/EnMAP_BerlinUrbanGradient.bsq", scale=1e-4)
    image = image[:, ::3, ::3].compute()
    chosen = fd.mesma(image, library)["endmember"]
    np.testing.assert_array_equal(chosen, package_models(image.values, library))


def test_names_its_spectra_and_keeps_no_data_apart():
    image = image_of(np.tile(0.7 * LIBRARY.values[[4]].T, 5))
    image[2, 0, 0] = np.nan
    chosen = fd.mesma(image, LIBRARY)["endmember"].compute()
    assert chosen[:, 1, 0].values.tolist() == [-1, -1, -1, 4]
    assert dict(zip(chosen.flag_values, chosen.class_names, strict=True))[4] == "d 1"
    assert (chosen[:, 0, 0] == chosen.attrs["_FillValue"]).all()
    assert chosen.attrs["_FillValue"] not in chosen.flag_values


def test_is_lazy_and_blind_to_chunks():
    with at_most_computes(1):
        chunked = fd.mesma(IMAGE.chunk(y=2, x=37), LIBRARY)
    xr.testing.assert_identical(chunked.compute(), fd.mesma(IMAGE, LIBRARY).compute())


def test_reports_the_share_without_a_model():
    share = np.isnan(brute_force(flat(IMAGE), (2, 3))[1]).mean()
    with pytest.warns(fd.Notice, match=f"{share:.1%} of 555 pixels"):
        fd.mesma(IMAGE, LIBRARY)


def test_one_spectrum_in_two_covers_is_never_paired_with_itself():
    library = library_of(LIBRARY.values[[0, 0, 1]], list("abc"))
    chosen = fd.mesma(IMAGE, library, levels=3, max_rmse=np.inf)["endmember"].values
    assert (chosen[2] == 2).any() and not (chosen[:2] >= 0).all(axis=0).any()


def test_hours_of_work_are_announced_first():
    library = library_of(RNG.uniform(0.05, 0.6, (1000, 9)), list("abcd") * 250)
    values = da.full((9, 4000, 4000), 0.3, chunks=(9, 500, 500), dtype="f4")
    image = as_image(cube(values))
    remember(image, "probe", flat(IMAGE))
    with pytest.warns(fd.Notice, match=r"62,876,000 models.*hours.*fd\.prune"):
        fd.mesma(image, library, levels=(2, 3, 4))


def test_needs_reflectance():
    with pytest.raises(fd.InputError, match=r"library with scale=0.0001.*image with scale=0.0001"):
        fd.mesma(IMAGE * 1e4, LIBRARY * 1e4)


@pytest.mark.parametrize("options", [{"levels": (1, 2)}, {"levels": ()}, {"max_shade": -1}])
def test_impossible_options_are_refused(options):
    with pytest.raises(fd.InputError):
        fd.mesma(IMAGE, LIBRARY, **options)


def test_levels_beyond_the_covers_are_left_out():
    with pytest.warns(fd.Notice, match="above level 2"):
        assert fd.mesma(IMAGE, LIBRARY[[0, 3]]).attrs["models"] == 2
