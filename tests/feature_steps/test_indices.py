import numpy as np
import pytest
import spyndex
from numpy.testing import assert_allclose

import fracdask as fd
from fracdask.feature_steps.indices import Index
from tests.helpers import cube

NAMES = {"A": "B01", "B": "B02", "G": "B03", "R": "B04", "RE1": "B05", "RE2": "B06", "RE3": "B07"}
NAMES |= {"N": "B08", "N2": "B8A", "WV": "B09", "S1": "B11", "S2": "B12", "VV": "VV", "VH": "VH"}
VALUES = np.random.default_rng(0).uniform(0.03, 0.5, (len(NAMES), 4, 5)).astype(np.float32)
BANDS = dict(zip(NAMES, VALUES.astype(float), strict=True))
IMAGE = cube(VALUES, names=list(NAMES.values()))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_catalogue_gives_what_spyndex_computes():
    image, compared = fd.features(IMAGE), 0
    constants = {name: c.default for name, c in spyndex.constants.items() if c.default is not None}
    constants |= {"lambdaN": 832.8, "lambdaR": 664.6, "lambdaG": 559.8}
    for name, entry in spyndex.indices.items():
        if set(entry.bands) <= {*BANDS, *constants}:
            found = Index.on(image, name, {"L": 1} if "L" in entry.bands else {})
            expected = spyndex.computeIndex(name, BANDS | constants)
            assert_allclose(found(*VALUES[list(found.positions)]), expected, 2e-3, 1e-4, True, name)
            compared += 1
    assert compared > 220


def test_constants_kernels_and_the_tasseled_cap():
    nir, red = BANDS["N"], BANDS["R"]
    six = np.array([BANDS[symbol] for symbol in ("B", "G", "R", "N", "S1", "S2")])
    expected = {
        "savi": 1.5 * (nir - red) / (nir + red + 0.5),
        "kNDVI": np.tanh(((nir - red) / (nir + red)) ** 2),
        "TCG": np.tensordot([-0.1603, -0.2819, -0.4934, 0.794, -0.0002, -0.1446], six, 1),
        "sqrt(abs(B8 - red)) ** 2 / -2": -abs(nir - red) / 2,
    }
    for name, values in expected.items():
        assert_allclose(fd.index(IMAGE, name)[0], values, atol=1e-5)
    caps = np.array([fd.index(IMAGE, name)[0] for name in ("TCB", "TCG", "TCW")]).reshape(3, -1)
    axes = np.linalg.lstsq(six.reshape(6, -1).T, caps.T)[0]
    assert_allclose(axes.T @ axes, np.eye(3), atol=2e-3)


def test_only_absolute_constants_need_reflectance():
    for name in ("NDVI", "DVI", "TCB", "nir + 1"):
        fd.index(IMAGE * 10_000, name)
    with pytest.raises(fd.InputError, match="MSAVI needs reflectance"):
        fd.index(IMAGE * 10_000, "MSAVI")


def test_a_constant_of_ones_own_formula_is_not_taken_for_a_band():
    assert_allclose(fd.index(IMAGE, "nir + L", L=1.0)[0], BANDS["N"] + 1, atol=1e-6)
    with pytest.raises(fd.InputError, match="L=1 may be a constant"):
        fd.index(IMAGE, "nir + L", L=1)


def test_a_formula_can_be_named_and_is_no_data_where_undefined():
    ratio = fd.index(IMAGE, "ratio = nir / (red - red)")
    assert ratio["band"].item() == "ratio" and ratio.isnull().all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print(nir)", "no formula"),
        ("nir.T", "no formula"),
        ("nir ^ 2", "no formula"),
        ("(nir - red", "no formula"),
        ("'nir' * 2", "no formula"),
        ("1 + 2", "uses no band"),
        ("nir / rde", "needs a rde band"),
        ("NDVY", "Did you mean"),
        ("NIRvP", "constant PAR"),
    ],
)
def test_what_is_no_arithmetic_on_bands_is_refused(text, message):
    with pytest.raises(fd.InputError, match=message):
        fd.index(IMAGE, text)
