"""The report of the yearly study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fracdask.cube.grid import source_of
from fracdask.io.store import open_store
from fracdask.models.model import open_model
from fracdask.view import map_plots, series_plots
from fracdask.view.figures import on_axes, on_panels
from fracdask.view.report import report
from fracdask.workflows.series_study import Plan, Study


def write_report(
    out: Path,
    study: Study,
    plan: Plan,
    series: xr.DataArray,
    smoothed: xr.DataArray | None,
    title: str,
    settings: Mapping[str, Any],
    notes: Sequence[str],
) -> None:
    """Write ``report.html`` from the stores in ``out``."""
    mapped = open_store(out / plan.store)
    figures = {"Maps by year": on_panels(series_plots.yearly_maps, mapped, plan.cover)}
    if study.areas is not None:
        figures["Area by year"] = on_axes(series_plots.area_by_year, (8.5, 4), study.areas)
    if study.classifiers:
        above = open_store(out / "thresholds.zarr")
        figures["Classifiers at each threshold"] = on_axes(series_plots.thresholds, (7.5, 5), above)
    if "trend.zarr" in plan.outputs:
        slopes = open_store(out / "trend.zarr")
        slopes = slopes if plan.cover is None else slopes.sel(cover=[plan.cover])
        figures["Theil–Sen trend, a year"] = on_panels(map_plots.layer, slopes, "slope")
    place = study.accuracy.predictions.isel(sample=0)
    figures["The series at one sample"] = on_axes(
        series_plots.pixel_series, (10, 3.2), series, float(place["x"]), float(place["y"]), smoothed
    )
    tables = {
        "Trends of area, km² a year": study.trends,
        "Accuracy by year": study.accuracy.by("year"),
        "Feature sets compared": study.features.table,
    }
    if study.classifiers:
        each = {name: result.table for name, result in study.classifiers.items()}
        tables["Accuracy of the classifiers"] = pd.concat(each, names=["classifier", "features"])
    report(
        out / "report.html",
        title=title,
        image=open_store(out / "features.zarr").assign_attrs(
            source=f"yearly features of {source_of(series, 'the series')}"
        ),
        model=open_model(out / "model.npz"),
        accuracy=study.accuracy,
        areas=study.areas,
        tables={heading: table for heading, table in tables.items() if table is not None},
        figures=figures,
        settings=settings,
        notes=notes,
    )
