"""What the series job does with any model: comparable years in; maps, change and trends out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.area_change import area_change
from fracdask.cube.dates import dates_of
from fracdask.cube.grid import source_of
from fracdask.errors import InputError, require_choice
from fracdask.io.stores.store_reader import open_store
from fracdask.io.writing import stored, write
from fracdask.models.model import Model
from fracdask.series.breaks import breaks
from fracdask.series.change import change
from fracdask.series.monotone import never_shrink
from fracdask.series.normalization import normalized
from fracdask.series.trends import trend
from fracdask.series.years import YearStart
from fracdask.view import pictures, series_plots
from fracdask.view.canvas import chart
from fracdask.view.findings import is_of_threshold
from fracdask.view.page import Part
from fracdask.view.preview import preview
from fracdask.view.report import Report
from fracdask.workflows.dated_scenes import FEATURES, stored_features
from fracdask.workflows.outcome import Outcome
from fracdask.workflows.pipeline import STORES, Job, JobOptions
from fracdask.workflows.yearly_features import Derivation


@dataclass(frozen=True)
class Study:
    """The options that every series job has."""

    cover: str | None
    never_shrink: bool
    normalization: bool


class SeriesJob(Job):
    """A subclass supplies the samples and the model."""

    command, title = "series", "Land cover through time"

    def __init__(
        self, series: xr.DataArray, derivation: Derivation, study: Study, options: JobOptions
    ) -> None:
        self.series, self.derivation, self.study = series, derivation, study
        self.yearly = derivation(series)
        super().__init__(self.yearly.image, options)
        self.first_day = YearStart.at(dates_of(self.image)[0])
        # One band is an index, which a gain does not apply to, or else cannot show a drift.
        several_years, several_bands = len(self.image) > 1, series.sizes["band"] > 1
        self.normalizes = study.normalization and several_years and several_bands
        self.gains: pd.DataFrame | None = None

    def choose_answer(self, answer: str, covers: Sequence[str]) -> None:
        """Settle what is mapped, and the cover that the study is about."""
        self.answer, self.store, cover = answer, STORES[answer], self.study.cover
        if answer == "fraction":
            unclear = cover is None and len(covers) > 1 and "impervious" not in covers
            if unclear and self.study.never_shrink:
                raise InputError("Say which cover never shrinks, with cover= (--cover).")
            cover = cover or ("impervious" if "impervious" in covers else covers[0])
            require_choice("cover", cover, covers)
        elif cover is not None or self.study.never_shrink:
            raise InputError(
                f"cover= and never_shrink= need fractions, and the reference holds a {answer}. "
                "Name its columns with fraction= (--fraction)."
            )
        self.cover = cover

    def outputs(self) -> list[str]:
        years = len(self.image)
        applies = {
            "gains.csv": self.normalizes,
            "change.zarr": years > 1,
            "trend.zarr": years > 2 and self.answer != "label",
            "breaks.zarr": years > 3 and self.answer != "label",
            "areas.csv": self.answer != "quantity",
            "change.csv": years > 1 and self.answer != "quantity",
            "trends.csv": years > 2 and self.answer != "quantity",
        }
        names = dict.fromkeys([*super().outputs(), FEATURES, *applies])
        return [name for name in names if applies.get(name, True)]

    def store_features(self, out: Path, like: int | None) -> None:
        """Bring the years to the radiometry of one, and compute their features once."""
        if self.normalizes:
            self.series, self.gains = normalized(self.series, like, self.first_day)
            write(self.gains, out / "gains.csv")
            if self.gains["pixels"].any():
                self.yearly = self.derivation(self.series)
        source = f"yearly features of {source_of(self.series, 'the series')}"
        self.image = stored_features(self.yearly.image, source, out)

    def predict(self, model: Model | None, out: Path) -> xr.Dataset:
        predicted = super().predict(model, out)
        if not self.study.never_shrink:
            return predicted
        self.unconstrained = free = stored(predicted, out / "unconstrained.zarr")
        held = never_shrink(free, self.cover)
        layers = {name: layer.variable for name, layer in free.items() if name != "fraction"}
        if "lower" in layers:  # widened, so that an interval holds the constrained value too
            layers["lower"] = np.minimum(layers["lower"], held["fraction"].variable)
            layers["upper"] = np.maximum(layers["upper"], held["fraction"].variable)
        return held.assign(layers)

    def extend(
        self, outcome: Outcome, mapped: xr.Dataset, samples: xr.Dataset | None, out: Path
    ) -> Outcome:
        outputs, outcome = self.outputs(), replace(outcome, gains=self.gains)
        if "change.zarr" in outputs:
            write(change(mapped), out / "change.zarr")
        if "change.csv" in outputs:
            outcome = replace(outcome, change=self.area_change(mapped, samples))
            write(outcome.change, out / "change.csv")
        if "trend.zarr" in outputs:
            write(trend(mapped, "theil_sen"), out / "trend.zarr")
        if "breaks.zarr" in outputs:
            write(breaks(mapped), out / "breaks.zarr")
        if "trends.csv" in outputs:
            outcome = replace(outcome, trends=trend(outcome.areas))
        outcome = self.add_figures(outcome, mapped, samples, out)
        if outcome.trends is not None:
            write(outcome.trends, out / "trends.csv")
        return outcome

    def area_change(self, mapped: xr.Dataset, samples: xr.Dataset | None) -> pd.DataFrame:
        """Measure the area that changed from the first year to the last."""
        return area_change(mapped, **self.options.zoning)

    def add_figures(
        self, outcome: Outcome, mapped: xr.Dataset, samples: xr.Dataset | None, out: Path
    ) -> Outcome:
        """Add what rests on reference."""
        return outcome

    def choices(self) -> dict[str, str]:
        smoother = self.derivation.smoothing.get("method", "whittaker")
        return {
            "Smoothing": "none" if self.yearly.smoothed is None else smoother,
            "Features": next(iter(self.yearly.sets)),
            "Years begin": f"{dates_of(self.image)[0]:%d %B}",
        }

    def extend_report(self, report: Report, outcome: Outcome, out: Path) -> Report:
        years = [pictures.by_year(report.map, self.cover)]
        if outcome.areas is not None and "zone" not in outcome.areas:
            covers = outcome.areas[~is_of_threshold(outcome.areas)]
            band = ", with its 95% interval" if "lower" in covers else ", as mapped"
            drawn = chart(series_plots.area_by_year, 2.6, covers)
            years.append(Part.of_figure(drawn, f"The area of each cover{band}."))
        if "trend.zarr" in self.outputs():
            slopes = preview(self._of_cover(out / "trend.zarr")["slope"], pictures.SIDE, whole=True)
            caption = "The change in a year of each pixel, as mapped (Theil–Sen)."
            years.append(pictures.shaded(slopes, caption, spell=self._spell))
        if "breaks.zarr" in self.outputs():
            years.extend(pictures.steps(self._of_cover(out / "breaks.zarr"), self._spell))
        after_tables = {}
        if (gains := outcome.gains_table()) is not None:
            after_tables["Comparable years"] = [Part(table=gains)]
        return replace(report, after_maps={"Through the years": years}, after_tables=after_tables)

    def _spell(self, change: float) -> str:
        return f"{100 * change:+.2g} points" if self.answer == "fraction" else f"{change:+.3g}"

    def _of_cover(self, store: Path) -> xr.Dataset:
        layers = open_store(store)
        return layers if self.cover is None else layers.sel(cover=[self.cover])
