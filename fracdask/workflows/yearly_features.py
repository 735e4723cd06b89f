"""From a dated series, and other sensors beside it, to the features of each year."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.dates import When, dates_of
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.cube.provenance import Provenance
from fracdask.errors import InputError, OptionError, listing, notify, require_choice
from fracdask.feature_steps.indices import index as spectral_index
from fracdask.feature_steps.recipes import PERCENTILES, features, with_recipe
from fracdask.io.masks import mask
from fracdask.io.zones import ZoneSource
from fracdask.options import require_options
from fracdask.raster.stacking import stack
from fracdask.series.as_bands import derived_image
from fracdask.series.clouded import over_clear_dates
from fracdask.series.composites import Months
from fracdask.series.phenology import phenology
from fracdask.series.smoothing import smooth
from fracdask.series.whole_years import LEAST_SPANNED
from fracdask.series.years import (
    Calendar,
    YearStart,
    by_year,
    first_day_of,
    has_several_dates_a_year,
    is_regular,
)

_SMOOTHED = ("values", "summary")
_OBSERVED = {
    "percentiles": PERCENTILES,
    "statistics": ("p10", "p25", "median", "p75", "p90", "mean", "std"),
    "median": ("median",),
}
_RECIPE = ("indices", "statistics", "months", "neighbourhood")
_SUMMARY = ("minimum", "maximum", "mean", "std")


@dataclass(frozen=True)
class Features:
    """A yearly image, and named sets of its bands; the first set is the one to map with."""

    image: xr.DataArray
    sets: dict[str, list[str]]
    smoothed: xr.DataArray | None


@dataclass(frozen=True)
class Derivation:
    """How a series becomes `Features`; `map_series` describes the options."""

    kind: str | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    smoothing: Mapping[str, Any] = field(default_factory=dict)
    start: When | None = None
    index: str | None = None
    extras: Mapping[str, xr.DataArray] = field(default_factory=dict)
    water: ZoneSource | None = None

    def __post_init__(self) -> None:
        require_choice("kind of features", self.kind, (None, *_SMOOTHED, *_OBSERVED))
        require_options(self.recipe, _RECIPE, "recipe=")
        if self.recipe and (self.kind in _SMOOTHED or (self.smoothing and self.kind is None)):
            raise OptionError(
                f"The recipe ({listing(self.recipe)}) is for statistics of the scenes, not for "
                "smoothed values. Leave out one or the other."
            )

    def __call__(self, series: xr.DataArray) -> Features:
        """Cut a normalised series into years, and stack the other images on it, lazily."""
        series = self.indexed(series)
        start = first_day_of(series, self.start, LEAST_SPANNED)
        smoothed, kind = None, self.kind or self._usual_kind(series, start)
        if kind in _SMOOTHED:
            calendar = Calendar.of(dates_of(series), start)
            dates = calendar.dates[_years_to_map(calendar, source_of(series))]
            smoothed = smooth(series, times=dates.ravel(), **self.smoothing)
            values = by_year(smoothed, start=str(start))
            summary = phenology(smoothed, start=str(start), metrics=_SUMMARY)
            parts = {f"{dates.shape[1]} values": values, "4 summary indices": summary}
            parts = dict(reversed(parts.items())) if kind == "summary" else parts
        else:
            name = "statistics" if "statistics" in self.recipe else kind
            parts = {name: self._observed(series, kind, start)}
        derived, main = list(parts), next(iter(parts))
        for name, extra in self.extras.items():
            if name in parts:
                raise InputError(f"Give the image that is stacked as '{name}' another name.")
            parts[name] = _beside(name, as_image(extra), start)
        image = stack(*parts.values()) if len(parts) > 1 else parts[main]
        ends = np.cumsum([part.sizes["band"] for part in parts.values()])
        bands = dict(zip(parts, np.split(image["band"].values, ends[:-1]), strict=True))
        choices = [[main, *self.extras], *([name] for name in derived)]
        choices += [[main, name] for name in self.extras]
        sets = {" + ".join(names): [str(b) for n in names for b in bands[n]] for names in choices}
        if self.water is not None:
            image = with_recipe(mask(image, self.water, invert=True), Provenance.of(image).recipe)
        return Features(image, sets, smoothed)

    def indexed(self, series: xr.DataArray) -> xr.DataArray:
        """Reduce a series to the ``index``, if there is one."""
        return series if self.index is None else spectral_index(series, self.index)

    def _usual_kind(self, series: xr.DataArray, start: YearStart) -> str:
        if not has_several_dates_a_year(series, start):
            return "median"
        smoothed = self.smoothing or (is_regular(dates_of(series)) and not self.recipe)
        return "values" if smoothed else "percentiles"

    def _observed(self, series: xr.DataArray, kind: str, start: YearStart) -> xr.DataArray:
        recipe = {"statistics": _OBSERVED[kind], **self.recipe}
        if not recipe["statistics"]:
            raise InputError("A year needs statistics. Name some, or leave statistics= out.")
        return features(series, start=str(start), **recipe)


@dataclass(frozen=True)
class SpectraOfYears(Derivation):
    """Gives each year one spectrum, the median of the recipe's months, on the scenes' own bands."""

    def _observed(self, series: xr.DataArray, kind: str, start: YearStart) -> xr.DataArray:
        months = self.recipe.get("months")
        return over_clear_dates(series, "year", "median", start=start, months=months)

    @classmethod
    def like(cls, other: Derivation, months: Months | None) -> SpectraOfYears:
        """Take the years and the water of another derivation."""
        plain = cls("median", start=other.start, index=other.index, water=other.water)
        return replace(plain, recipe={"months": months})


def _years_to_map(calendar: Calendar, source: str) -> np.ndarray:
    share = calendar.reached.mean(axis=1)
    kept = share >= LEAST_SPANNED
    if not kept.any():
        raise InputError(
            f"{source} spans under {LEAST_SPANNED:.0%} of every year. Let years begin where the "
            "series does, with start= (--start), or use features='percentiles' (--features)."
        )
    for chosen, fate in ((~kept, "Left out"), (kept & (share < 1), "Smoothing completed")):
        if chosen.any():
            pairs = zip(calendar.years[chosen], share[chosen], strict=True)
            years = listing(f"{year} ({part:.0%})" for year, part in pairs)
            notify(f"{fate} the years that {source} spans only in part: {years}.")
    return kept


def _beside(name: str, image: xr.DataArray, start: YearStart) -> xr.DataArray:
    """Reduce another sensor to a step a year, in bands that carry its name."""
    if "time" in image.dims:
        dates = dates_of(image)
        several = len(dates) >= 4 * dates.year.nunique()
        image = over_clear_dates(image, "year", PERCENTILES if several else "median", start=start)
    bands = Bands.of(image)
    names = [name] if len(bands) == 1 else [f"{name}_{band}" for band in bands.names]
    times = image["time"].variable if "time" in image.dims else None
    return derived_image(image, image.data, Bands.named(names, resolution=bands.resolution), times)
