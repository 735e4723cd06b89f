"""Spectral indices."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image, map_bands
from fracdask.cube.probe import probe_every_band, select_bands
from fracdask.cube.scale import require_reflectance
from fracdask.cube.sensors import COLOURS
from fracdask.errors import InputError, listing, require_choice
from fracdask.feature_steps.formulas import Formula
from fracdask.feature_steps.index_catalogue import WAVELENGTH_OF, named_index

_REFLECTED = set(COLOURS) - {"thermal"}


def index(image: xr.DataArray | xr.Dataset, name: str, **bands: str | float) -> xr.DataArray:
    """Compute a spectral index, lazily.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        Its bands are found by wavelength or by colour name.
    name : str
        An index of spyndex's catalogue, such as "NDVI", "EVI" or "NBR"; the Tasseled Cap's "TCB",
        "TCG" or "TCW"; or a formula of bands and colours, as ``"(nir - swir1) / (nir + swir1)"``,
        which ``"moisture = ..."`` names. Indices with absolute constants need reflectance in 0–1.
    **bands : str or number
        The band to use for a colour, by name or by number from 1, as in ``nir="B8A"``; or the
        value of a constant, as in ``L=0.25``.

    Returns
    -------
    xarray.DataArray
        An image of one band, NaN where a band is missing or the index is undefined.
    """
    image = as_image(image)
    wanted = Index.on(image, name, bands)
    return map_bands(select_bands(image, wanted.positions), _index, wanted, wanted.band)


def indices_on(image: xr.DataArray, texts: Sequence[str]) -> list["Index"]:
    """Fit the indices that are to stand beside the bands of a normalised image."""
    wanted = [Index.on(image, text, {}) for text in texts]
    names = [*Bands.of(image).names, *(each.name for each in wanted)]
    if len(set(names)) < len(names):
        raise InputError(
            f"{source_of(image)} would have a band twice: {listing(names)}. Leave that index out, "
            "or name its formula, as in 'ratio = nir / red'."
        )
    return wanted


def with_indices(image: xr.DataArray, texts: Sequence[str]) -> xr.DataArray:
    """Add indices after the bands of a normalised image."""
    if not (wanted := indices_on(image, texts)):
        return image
    bands = Bands.joined([Bands.of(image), *(each.band for each in wanted)])
    return map_bands(image, _appended, wanted, bands, partial=True).assign_attrs(image.attrs)


@dataclass(frozen=True)
class Index:
    """A formula whose variables are the bands of an image at ``positions``."""

    name: str
    formula: Formula
    positions: tuple[int, ...]
    resolution: float

    @classmethod
    def on(cls, image: xr.DataArray, text: str, given: Mapping[str, str | float]) -> Self:
        """Fit a name or a formula to a normalised image; ``given`` are bands and constants."""
        have, source, text = Bands.of(image), source_of(image), str(text).strip()
        if by_name := re.fullmatch(r"\w+", text):
            name, written, constants = named_index(text)
        elif called := re.fullmatch(r"(\w+)\s*=(.*)", text):
            name, written, constants = called[1], called[2], {}
        else:
            name, written, constants = "".join(text.split()), text, {}
        formula = Formula.parse(written)
        for key in given:
            require_choice(f"band of {name}:", key, formula.variables)
        if not by_name:
            constants = _own_constants(name, given, have)
        formula = formula.filled(
            {key: _constant(name, key, given.get(key, v), have) for key, v in constants.items()}
        )
        if not formula.variables:
            raise InputError(f"The formula '{text}' uses no band of {source}.")
        if missing := [v for v in formula.variables if v not in given and have.find(v) is None]:
            raise InputError(
                f"{name} needs a {missing[0]} band, and none of the bands of {source} "
                f"({listing(have.names)}) is known to be one. Say which, as in "
                f"{missing[0]}='{have.names[-1]}', or open the image with names= or wavelengths=."
            )
        positions = have.select([given.get(v, v) for v in formula.variables], source)
        if by_name and set(formula.variables) <= _REFLECTED and _has_absolute_terms(formula):
            used = select_bands(image, positions)
            require_reflectance(used, probe_every_band(used, rough=True), name)
        return cls(name, formula, tuple(positions), np.fmax.reduce(have.resolution[positions]))

    @property
    def band(self) -> Bands:
        """Describe the result."""
        return Bands.named([self.name], resolution=self.resolution)

    def __call__(self, *values: np.ndarray) -> np.ndarray:
        """Compute it from the bands at `positions`, in that order."""
        return self.formula.evaluate(dict(zip(self.formula.variables, values, strict=True)))


def _own_constants(
    name: str, given: Mapping[str, str | float], have: Bands
) -> dict[str, float | None]:
    """Find the numbers that stand for no colour or band in a formula of the user's own."""
    constants: dict[str, float | None] = {}
    for key, value in given.items():
        if isinstance(value, str) or key in COLOURS or have.find(key) is not None:
            continue
        if isinstance(value, Integral):
            raise InputError(
                f"{key}={value} may be a constant of {name} or the number of a band. Write "
                f"{key}={value:.1f} for the first, or give the band's name."
            )
        constants[key] = value
    return constants


def _constant(name: str, key: str, value: str | float | None, have: Bands) -> float:
    if value is None and key in WAVELENGTH_OF:
        position = have.find(WAVELENGTH_OF[key])
        value = None if position is None else have.wavelength[position]
    if value is None or isinstance(value, str) or not np.isfinite(value):
        raise InputError(f"{name} needs a number for its constant {key}. Give fd.index {key}=.")
    return float(value)


def _has_absolute_terms(formula: Formula) -> bool:
    """Tell whether another unit would change a formula by more than a factor."""
    bands = np.random.default_rng(0).uniform(0.05, 0.5, (len(formula.variables), 64))
    small, large = (
        formula.evaluate(dict(zip(formula.variables, unit * bands, strict=True))) for unit in (1, 4)
    )
    known = np.isfinite(small + large) & (small != 0)
    ratios = large[known] / small[known]
    return not np.allclose(ratios, ratios[:1], rtol=1e-4)


def _index(pixels: np.ndarray, wanted: Index) -> list[np.ndarray]:
    return [wanted(*pixels)]


def _appended(pixels: np.ndarray, wanted: list[Index]) -> list[np.ndarray]:
    return [np.vstack([pixels, *(each(*(pixels[i] for i in each.positions)) for each in wanted)])]
