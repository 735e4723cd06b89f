"""Measuring how far an image is displaced against its reference, and undoing that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.crs import Raster, to_metres
from fracdask.cube.grid import Grid, from_pixels, source_of
from fracdask.cube.images import as_image
from fracdask.cube.libraries import PURE
from fracdask.cube.maps import answer_of
from fracdask.cube.probe import drop_empty_bands, select_bands
from fracdask.cube.provenance import Provenance, amended
from fracdask.cube.samples import usable_samples
from fracdask.display import Displayed, Parts
from fracdask.engine.compute import serial_blas
from fracdask.errors import InputError, collected_notices
from fracdask.feature_steps.displacement_fits import LEVEL, MOST_SHIFT, Patches, Shift
from fracdask.feature_steps.neighbourhoods import context_bands
from fracdask.feature_steps.recipes import by_recipe, recipe_of, with_recipe
from fracdask.feature_steps.shifting import is_scene_of, landmarks_of
from fracdask.options import with_options_of
from fracdask.raster.pixel_values import pixels_of
from fracdask.reference.sampling import reference_samples, sample
from fracdask.reference.sources import Reference, ReferenceOptions

_FEWEST_EDGES = 20


@with_options_of(ReferenceOptions)
def align(image: Raster, reference: Reference, **options: Any) -> Displacement:
    """Measure how far an image shows things from where the reference has them.

    It finds the one shift, of up to three pixels, at which a linear fit explains the reference
    best. The reference needs mixed pixels, quantities, or classes that touch.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        One scene with a CRS, or its `features`.
    reference : path, object, or several
        As in `reference_samples`, or samples.
    **options
        Those of `reference_samples`, such as ``classes`` and ``field``.

    Returns
    -------
    Displacement

    Notes
    -----
    The 95% intervals come from 25 blocks of samples. A displacement is ``clear`` if it is a fifth
    of a pixel or more, is significant at 1%, and saves 1% of the fit's squared error. Only then
    does its ``undo`` resample the image, by cubic convolution on the same grid. A model undoes it
    on that scene, which it knows by 40 of its pixels, and on no other.
    """
    image = drop_empty_bands(as_image(image))
    if reason := _unfit_image(image):
        raise InputError(reason)
    samples = reference_samples(image, reference, **options)
    if (found := displacement_of(image, samples)) is None:
        raise InputError(
            f"{source_of(samples, 'The reference')} shows no edges between covers, so no "
            "displacement can be measured. Give a class map, or polygons that touch."
        )
    return found


def displacement_of(image: xr.DataArray, samples: xr.Dataset) -> Displacement | None:
    """Measure a normalised image at its samples; None if either of them does not allow it."""
    if _unfit_image(image):
        return None
    with collected_notices(shown=False):
        samples = usable_samples(amended(samples, footprints=None))
    if not _shows_edges(samples, Grid.of(image)):
        return None
    own = _own_bands(image)
    with serial_blas():
        patches = Patches.read(own.isel(time=0, missing_dims="ignore"), samples)
        shift = patches.best_shift()
    landmarks = landmarks_of(own, samples) if shift.clear else []
    return Displacement(image, patches, shift, landmarks)


def _unfit_image(image: xr.DataArray) -> str | None:
    if image.sizes.get("time", 1) > 1:
        return f"Each date of {source_of(image)} has a displacement of its own. Select one date."
    if Grid.of(image).crs is None:
        return f"{source_of(image)} has no CRS. Give it one with crs= (--crs)."
    if "displacement" in (Provenance.of(image).recipe or ()):
        return f"{source_of(image)} is aligned already. Give the image as it was."
    return None


def _own_bands(image: xr.DataArray) -> xr.DataArray:
    """Leave out the neighbourhood features that the image's recipe adds."""
    names = Bands.of(image).names
    context = context_bands(names) if "around" in (Provenance.of(image).recipe or ()) else {}
    return select_bands(image, [band for band in range(len(names)) if band not in context])


def _shows_edges(samples: xr.Dataset, grid: Grid) -> bool:
    """Tell whether there are mixed samples, or pure ones of different covers side by side.

    Inside lone polygons, the best shift would only lead away from their edges.
    """
    values = samples[answer := answer_of(samples)].values
    if answer == "quantity":
        return True
    if answer == "fraction":
        if ((values > 1 - PURE) & (values < PURE)).any(axis=1).sum() >= _FEWEST_EDGES:
            return True
        values = np.where(values.max(axis=1) > 0.5, values.argmax(axis=1), -1)
    rows, columns = pixels_of(samples, grid)
    width, edges = grid.shape[1] + 1, 0
    cells = rows * width + columns
    for step in (1, width):
        _, here, beside = np.intersect1d(cells, cells + step, return_indices=True)
        edges += int(np.sum(values[here] != values[beside]))
    return edges >= _FEWEST_EDGES


@dataclass(frozen=True, eq=False, repr=False)
class Displacement(Displayed):
    """How far an image shows things from where the reference has them; `align` returns it.

    East and north are along the grid's x and y.
    """

    _image: xr.DataArray
    _patches: Patches
    _shift: Shift
    _landmarks: list[list[float]]

    @property
    def east(self) -> float:
        """The metres that the image lies too far east; NaN if the data do not show it."""
        return self._in_metres(0)[0]

    @property
    def north(self) -> float:
        """The metres that the image lies too far north."""
        return self._in_metres(1)[0]

    @property
    def metres(self) -> float:
        """The length of the displacement."""
        return float(np.hypot(self.east, self.north))

    @property
    def east_interval(self) -> tuple[float, float]:
        """The 95% interval of `east`."""
        return self._in_metres(0)[1:]

    @property
    def north_interval(self) -> tuple[float, float]:
        """The 95% interval of `north`."""
        return self._in_metres(1)[1:]

    @property
    def clear(self) -> bool:
        """Whether it is a fifth of a pixel or more, beyond doubt, and so is undone."""
        return self._shift.clear

    def undo(self, image: Raster) -> xr.DataArray:
        """Resample the scene on its own grid, lazily, if the displacement is `clear`.

        Samples and models of the result remember the step, and `predict` takes it on this scene
        and on no other.

        Parameters
        ----------
        image : xarray.DataArray or xarray.Dataset
            What `align` was given.

        Returns
        -------
        xarray.DataArray
        """
        image = as_image(image)
        if not self.clear:
            return image
        with collected_notices(shown=False):  # `align` has named the empty bands
            image = drop_empty_bands(image)
        step = {**self._step(self._shift), "landmarks": self._landmarks}
        if not is_scene_of(step, _own_bands(image)):
            raise InputError(
                f"{source_of(image)} is not the scene that this displacement was measured on. "
                "Measure its own with fd.align."
            )
        recipe = recipe_of(image)
        moved = by_recipe(
            image, recipe | {"displacement": self._step(self._shift)}, Bands.of(image)
        )
        return with_recipe(moved, recipe | {"displacement": step})

    def in_folds(
        self, samples: xr.Dataset, trained_on: Sequence[np.ndarray]
    ) -> tuple[list[xr.Dataset], list[int]]:
        """Measure again on each fold's training samples alone, and take the features so.

        Returns the distinct versions of the samples, and the one of each fold.
        """
        recipe = dict(Provenance.of(samples).recipe or recipe_of(self._image))
        taken, steps = recipe.pop("displacement", None), []
        with serial_blas():
            for train in trained_on:
                shift = self._patches.among(samples.isel(sample=train)).best_shift()
                steps.append(self._step(shift) if shift.clear else None)
        distinct = [step for index, step in enumerate(steps) if step not in steps[:index]]

        def version(step: dict[str, float] | None) -> xr.Dataset:
            if step == (taken and {axis: taken[axis] for axis in "xy"}):
                return samples
            with collected_notices(shown=False):
                own = recipe | ({"displacement": step} if step else {})
                image = by_recipe(self._image, own, Bands.of(samples))
                again = sample(image, samples, n=samples.sizes["sample"])["features"]
            if again.sizes["sample"] != samples.sizes["sample"]:
                raise InputError("displacement= was measured on another image than the samples'.")
            values = again.sel(band=samples["band"].values).values
            return samples.assign(features=samples["features"].copy(data=values))

        return [version(step) for step in distinct], [distinct.index(step) for step in steps]

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data, with None for what is unknown."""
        names = ("east", "north", "metres", "east_interval", "north_interval")
        known = np.isfinite(self.metres)
        figures = {name: np.round(getattr(self, name), 3).tolist() for name in names}
        return (figures if known else dict.fromkeys(names)) | {"clear": self.clear}

    def _step(self, shift: Shift) -> dict[str, float]:
        """Round to tenths of a pixel, so that folds share their features where they can."""
        (rows, columns), transform = shift.pixels.round(1).tolist(), self._patches.grid.transform
        return {"x": columns * transform.a, "y": rows * transform.e}

    def _in_metres(self, axis: int) -> tuple[float, float, float]:
        """Return the estimate and its interval along x or y."""
        grid, (pixels, margin) = self._patches.grid, self._shift[:2]
        if not np.isfinite(margin).all():
            return np.nan, np.nan, np.nan
        corners = self._patches.cells.mean(axis=0)[::-1, None] + np.eye(2)[axis, :, None] * (0, 1)
        side = np.linalg.norm(np.diff(to_metres(*from_pixels(grid, *corners), grid.crs), axis=0))
        value = pixels[1 - axis] * side * np.sign((grid.transform.a, grid.transform.e)[axis])
        half = margin[1 - axis] * side
        return float(value), float(value - half), float(value + half)

    def _parts(self) -> Parts:
        if not np.isfinite(self.metres):
            return [f"The reference shows no displacement within {MOST_SHIFT} pixels."]
        digits = int(np.clip(2 - np.log10(self._patches.grid.resolution), 0, 3).round())
        sides = (
            f"{abs(value):.{digits}f} ± {high - value:.{digits}f} m {names[value < 0]}"
            for (value, _, high), names in (
                (self._in_metres(0), ("east", "west")),
                (self._in_metres(1), ("north", "south")),
            )
        )
        verdict = (
            "That is clear, so it is undone."
            if self.clear
            else "That is too slight or unsure to undo."
        )
        return [
            f"The image lies {' and '.join(sides)} of the reference ({LEVEL:.0%} intervals). "
            + verdict
        ]
