"""Deriving features from an image, by a recipe that samples and models remember.

A recipe is plain data for JSON. It has the ``bands`` that it starts from, with any ``wavelength``
and ``fwhm``, and the keys of those steps that it takes, in this order:

1. ``indices``.
2. ``statistics``, with ``period``, ``start`` and ``months``.
3. ``displacement``, as `shifting` describes it.
4. ``neighbourhood``, with the bands that it is taken ``around`` and any range of ``greys``.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands, match_bands
from fracdask.cube.crs import Raster
from fracdask.cube.dates import When, dates_of
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.cube.probe import drop_empty_bands, select_bands
from fracdask.cube.provenance import Provenance, amended
from fracdask.engine.shortcuts import remember
from fracdask.errors import InputError, notify
from fracdask.feature_steps.indices import indices_on, with_indices
from fracdask.feature_steps.neighbourhoods import (
    Steps,
    context_bands,
    settled,
    spelt_out,
    with_neighbourhoods,
)
from fracdask.feature_steps.shifting import with_step_taken
from fracdask.feature_steps.textures import grey_range
from fracdask.options import checked, listed
from fracdask.series.clouded import over_clear_dates
from fracdask.series.composites import Months, months_of
from fracdask.series.summaries import Derived
from fracdask.series.years import YearStart, has_several_dates_a_year

PERCENTILES = ("p10", "median", "p90")


@checked
def features(
    image: Raster,
    *,
    indices: str | Sequence[str] | None = None,
    statistics: str | Sequence[str] | None = None,
    period: str | int = "year",
    months: Months | None = None,
    start: When | None = None,
    neighbourhood: Steps = None,
) -> xr.DataArray:
    """Derive features from an image or from dated scenes, lazily.

    Samples of the result, and models of those, remember how it was made, also through a store. So
    `predict` takes the raw scenes, or others with their bands. Changing the result ends that.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        One image, or dated scenes. Features can be given again, to add a ``neighbourhood``.
    indices : str or sequence of str, optional
        Names or formulas, as in `index`. They are added to the bands of each date.
    statistics : str or sequence of str, optional
        Methods of `composite`, which then stand for each band and index; "count" is one band of
        clear dates. Where a year has several dates the default is ``("p10", "median", "p90")``, and
        ``()`` keeps the dates. Scenes that have no mask and are cloud throughout are left out.
    period, months, start : optional
        Of the statistics, as in `composite`. A year is left out if it has no scene, or if the
        series spans under three quarters of the seasons that the other years show.
    neighbourhood : int, str or a sequence of them, optional
        A statistic and the odd side of a square in pixels. ``"mean5"`` and ``"std5"`` are taken of
        each band, and ``5`` is both. ``"texture5"`` is the spread of the brightness, and
        ``"glcm5"`` its contrast, homogeneity, entropy and correlation. Gaps are skipped.
        ``"auto"`` gives those that the whole jobs offer to the learner "auto".

    Returns
    -------
    xarray.DataArray
        An image with bands such as ``NDVI``, ``B04_p10`` and ``B04_mean5``. Their ``resolution``
        allows for the square, so that folds keep samples which share pixels apart.

    Notes
    -----
    "auto" is "texture3", and for up to 40 bands also "mean3". Scenes that are cloud or snow
    throughout are found by a white rise of blue over the other dates.
    """
    image, steps = as_image(image), spelt_out(neighbourhood)
    if steps == ["auto"]:  # an empty band would leave no brightness
        image = drop_empty_bands(image)
    first_day = YearStart.parse(start)
    timing = {"period": period, "start": str(first_day)}
    timed = period != "year" or months is not None
    if recipe := Provenance.of(image).recipe:
        if indices or statistics or timed or (steps and "neighbourhood" in recipe):
            raise InputError(f"{source_of(image)} has features already. Ask for all at once.")
    else:
        recipe = _of_bands(Bands.of(image))
        if indices:
            recipe["indices"] = list(dict.fromkeys(listed(indices)))
        if statistics is None and (timed or has_several_dates_a_year(image, first_day)):
            statistics = PERCENTILES
        if statistics:
            recipe |= {"statistics": list(dict.fromkeys(listed(statistics))), **timing}
            recipe["months"] = None if months is None else months_of(months)
        elif timed:
            raise InputError("period= and months= are for statistics. Name some statistics.")
        image = _of_pixels(image, recipe)
    if steps:
        steps = settled(steps, image.sizes["band"])
        recipe = {**recipe, "neighbourhood": steps, "around": list(Bands.of(image).names)}
        if any(step.startswith("glcm") for step in steps):
            recipe["greys"] = grey_range(image)
        image = with_neighbourhoods(image, steps, recipe.get("greys", ()))
    return with_recipe(image, recipe)


def with_recipe(image: xr.DataArray, recipe: dict[str, Any] | None) -> xr.DataArray:
    """Mark a lazy image as the result of a recipe, until its data change."""
    image = Provenance(recipe=recipe).attach(image)
    remember(image, "recipe", recipe)
    return image


def by_recipe(image: xr.DataArray, recipe: Mapping[str, Any], needed: Bands) -> xr.DataArray:
    """Take those steps of a recipe that a normalised image lacks for the ``needed`` bands."""
    have, own = Bands.of(image), Provenance.of(image).recipe or {}
    displacement = None if "displacement" in own else recipe.get("displacement")
    if "statistics" in own and "statistics" in recipe:
        _compare_timing(own, recipe, source_of(image))
    same_greys = (own or recipe).get("greys") == recipe.get("greys")
    if set(needed.names) <= set(have.names) and same_greys and not displacement:
        return image
    around = recipe.get("around", needed.names)
    derived = {"indices", "statistics"} & set(recipe) or "around" in own
    if derived and set(around) <= set(have.names):
        image = select_bands(image, have.select(around, source_of(image)))
    else:
        base = source_bands(recipe)
        image = select_bands(image, match_bands(have, base, source_of(image), "the model"))
        if len(recipe.get("statistics", ())) > 1 and image.sizes.get("time", 1) == 1:
            raise InputError(
                f"The model learned from statistics over time, and {source_of(image)} has one "
                "date. Give the scenes of a whole period, or train a model on single scenes."
            )
        # Indices find their colours among the bands as the model knew them.
        image = _of_pixels(image.assign_coords(base.coords()), recipe)
    if displacement:
        image = with_step_taken(image, displacement)
    if "neighbourhood" not in recipe:
        return image
    return with_neighbourhoods(image, recipe["neighbourhood"], recipe.get("greys", ()))


def _compare_timing(own: Mapping[str, Any], recipe: Mapping[str, Any], source: str) -> None:
    """Point out statistics of other times than the model's, which their names do not show."""
    if unlike := [key for key in ("period", "months", "start") if own[key] != recipe[key]]:
        theirs, models = (", ".join(f"{key}={r[key]}" for key in unlike) for r in (own, recipe))
        notify(
            f"The features of {source} have {theirs}, and the model learned from {models}. "
            "Give the raw scenes to have them taken as the model's were."
        )


def recipe_of(image: xr.DataArray) -> dict[str, Any]:
    """Return the recipe of a normalised image; one of no steps if it has none."""
    return Provenance.of(image).recipe or _of_bands(Bands.of(image))


def without_context(samples: xr.Dataset) -> xr.Dataset:
    """Leave the neighbourhood features out of samples and their recipe."""
    if not (context := context_bands(Bands.of(samples).names)):
        return samples
    samples = samples.drop_isel(band=list(context))
    steps = (Provenance.of(samples).recipe or {}).items()
    kept = {key: value for key, value in steps if key not in ("neighbourhood", "around", "greys")}
    needed = {"indices", "statistics", "displacement"} & set(kept)
    return amended(samples, recipe=kept if needed else None)


def source_bands(recipe: Mapping[str, Any]) -> Bands:
    """Return the bands that a recipe starts from."""
    facts = {name: recipe.get(name) for name in ("wavelength", "fwhm")}
    return Bands.named(recipe["bands"], **facts)


def _of_bands(bands: Bands) -> dict[str, Any]:
    facts = {"wavelength": bands.wavelength, "fwhm": bands.fwhm}
    known = {name: values.tolist() for name, values in facts.items() if np.isfinite(values).any()}
    return {"bands": list(bands.names), **known}


def _of_pixels(image: xr.DataArray, recipe: Mapping[str, Any]) -> xr.DataArray:
    """Take the steps that need no neighbours."""
    if "statistics" not in recipe:
        return with_indices(image, recipe.get("indices", ()))
    dates_of(image)
    indices, statistics = indices_on(image, recipe.get("indices", ())), recipe["statistics"]
    return over_clear_dates(
        image,
        recipe["period"],
        [name for name in statistics if name != "count"],
        months=recipe["months"],
        start=recipe["start"],
        derived=[Derived(each.name, each.positions, each) for each in indices],
        count="count" in statistics,
    )
