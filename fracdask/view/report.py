"""The report: one self-contained HTML file that says what was found, how well, and how."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.result import Accuracy
from fracdask.cube.crs import crs_name
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import as_image
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.engine.compute import compute
from fracdask.errors import listing
from fracdask.io.paths import PathLike, describe_source, shown
from fracdask.io.staging import staged_output
from fracdask.models.model import Model
from fracdask.models.prediction import predict
from fracdask.options import checked
from fracdask.view import colouring, pictures
from fracdask.view.findings import Findings
from fracdask.view.page import Part, render
from fracdask.view.preview import only_bands, preview
from fracdask.view.shading import Shading, meaning
from fracdask.view.tables import Table, accuracy_tables
from fracdask.view.units import date_text, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOT_SHOWN = ("probability", "coverage", "group", "segment", "residual", "endmember", "shade")
_DRAWN_APART = (*ANSWER_DIMS, "lower", "upper", "agreement", "rmse", "applicable")
_LIBRARIES = ("fracdask", "numpy", "xarray", "dask", "numba", "scikit-learn", "rasterio", "zarr")


@checked
def report(
    path: PathLike,
    *,
    title: str = "Land-cover fractions",
    summary: str = "",
    image: xr.DataArray | None = None,
    map: xr.Dataset | None = None,
    model: Model | None = None,
    accuracy: Accuracy | None = None,
    areas: pd.DataFrame | None = None,
    change: pd.DataFrame | None = None,
    trends: pd.DataFrame | None = None,
    tables: Mapping[str, pd.DataFrame] | None = None,
    figures: Mapping[str, Figure] | None = None,
    settings: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    overwrite: bool = False,
) -> None:
    """Write a report: the findings in sentences, then maps and tables of each part that is given.

    Parameters
    ----------
    path : path
        The HTML file. It holds its pictures, runs no script and loads nothing.
    title, summary : str, optional
        The heading, and a paragraph under it.
    image, map : xarray objects, optional
        What went in and what came out; of several dates, the last is drawn.
    model : Model, optional
        With ``image``, maps where the model does not apply if the map has no such layer.
    accuracy : Accuracy, optional
        From `validate` or `assess`.
    areas, change, trends : pandas.DataFrame, optional
        From `area`, `area_change`, and `trend` of areas.
    tables, figures : mapping, optional
        Further DataFrames and matplotlib figures, by heading.
    settings : mapping, optional
        The options that repeat the run.
    notes : sequence of str, optional
        What was left out or assumed.
    overwrite : bool, default False
        Replace an existing file.
    """
    with staged_output(path, overwrite) as scratch:
        layers = xr.Dataset() if map is None else map
        if "applicable" not in layers and model is not None and image is not None:
            marked = predict(image, model, applicability=True)[["applicable"]].compute()
            layers = (
                marked if map is None else layers.assign(applicable=marked["applicable"].variable)
            )
        findings = Findings(areas, change, trends, accuracy, not_applicable(layers))
        added = {heading: [Part.of_figure(figure)] for heading, figure in (figures or {}).items()}
        tabled = {
            heading: [Part(table=Table.of(table))] for heading, table in (tables or {}).items()
        }
        page = Report(title, findings, image, layers, model, summary, added, tabled, notes)
        given = {k: _setting_text(v) for k, v in (settings or {}).items() if v is not None}
        page.write(scratch, [Part("These settings repeat it:"), Part(facts=given)] if given else [])


def not_applicable(map: xr.Dataset) -> float | None:
    """Count the share of all mapped pixels that a map marks as unlike its model's training."""
    if "applicable" not in map:
        return None
    outside, inside = compute(*((map["applicable"].data == code).sum() for code in (0, 1)))
    return float(outside / (outside + inside)) if outside + inside else None


@dataclass(frozen=True, eq=False)
class Report:
    """All that a report shows. Further parts come after its maps or tables, under headings."""

    title: str
    findings: Findings
    image: xr.DataArray | None
    map: xr.Dataset
    model: Model | None
    summary: str = ""
    after_maps: Mapping[str, Sequence[Part]] = field(default_factory=dict)
    after_tables: Mapping[str, Sequence[Part]] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def write(self, file: Path, repeating: Iterable[Part]) -> None:
        """Write the page, which ends with how to repeat the run."""
        found, small, date = self.findings, _small_map(self.map), _date_of(self.map)
        image = None if self.image is None else as_image(self.image)
        sections = {
            "Maps": [*_maps(small, date), *_picture_of(image)],
            "Where to trust the map": list(_doubts(small, found.not_applicable, date)),
        }
        for heading, parts in self.after_maps.items():
            sections.setdefault(heading, []).extend(parts)
        sections.setdefault("Areas", []).extend(_tabled(found.area_tables()))
        sections.setdefault("Accuracy", []).extend(_accuracy(found.accuracy))
        for heading, parts in self.after_tables.items():
            sections.setdefault(heading, []).extend(parts)
        sections["Notes"] = [Part(note) for note in self.notes]
        sections["What went in"] = [] if image is None else [Part(facts=_facts_of(image))]
        sections["Methods"] = [Part(_methods(self.model, found.accuracy)), *repeating]
        file.write_text(render(self.title, self.summary, found.paragraphs(), sections), "utf-8")


def _tabled(tables: Iterable[Table]) -> list[Part]:
    return [Part(table=table) for table in tables]


def _small_map(map: xr.Dataset) -> xr.Dataset:
    if not map.data_vars:
        return map
    map = map.assign_coords(Grid.of(map).coords())
    drawn = [name for name, layer in map.items() if name not in _NOT_SHOWN and "x" in layer.dims]
    return xr.Dataset({name: preview(map[name], pictures.SIDE, whole=True) for name in drawn})


def _date_of(raster: xr.Dataset | xr.DataArray) -> str:
    """Return the words that date the last step of a raster, which is the one drawn."""
    return f" in {date_text(raster['time'].to_series()).iloc[-1]}" if "time" in raster.dims else ""


def _picture_of(image: xr.DataArray | None) -> Iterator[Part]:
    if image is not None:
        small = preview(only_bands(image, colouring.composite_bands(image, None)), pictures.SIDE)
        names = listing(small["band"].values)
        bands = f"{names} as red, green and blue" if len(small) == 3 else names
        yield pictures.composite(small, f"The image{_date_of(image)}: {bands}.")


def _facts_of(image: xr.DataArray) -> dict[str, str]:
    grid = Grid.of(image)
    facts = {
        "Image": source_of(image, "in memory"),
        "Size": f"{grid.shape[0]:,} rows × {grid.shape[1]:,} columns"
        + (f" of {grid.resolution:.4g} m" if grid.crs else ""),
        "CRS": crs_name(grid.crs) or "none",
        "Bounds": "left {:.10g}, bottom {:.10g}, right {:.10g}, top {:.10g}".format(*grid.bounds),
        "Bands": f"{image.sizes['band']}: {listing(image['band'].values)}",
    }
    if "time" in image.dims:
        first, last = (str(date)[:10] for date in image["time"].values[[0, -1]])
        facts["Dates"] = f"{image.sizes['time']}, from {first} to {last}"
    if applied := image.attrs.get("applied"):
        facts["On reading"] = "; ".join(applied)
    return facts


def _maps(small: xr.Dataset, date: str) -> Iterator[Part]:
    if "fraction" in small:
        if small.sizes["cover"] > 1:
            caption = f"Each cover's colour, mixed by its share{date}. Light grey is no data."
            yield pictures.blend(small["fraction"], caption)
        yield pictures.shares(small["fraction"], f"The share of the cover in each pixel{date}.")
    if "label" in small:
        yield pictures.classes(small["label"], f"The class of each pixel{date}.")
    if "quantity" in small:
        for target in small["quantity"][: pictures.MOST_PANELS]:
            yield pictures.shaded(target, f"The predicted {target['target'].item()}{date}.")
    for name, layer in small.items():
        if name not in _DRAWN_APART and layer.dtype.kind == "f" and layer.ndim <= 3:
            yield pictures.shaded(layer, f"The {meaning(layer)}{date}.")


def _doubts(small: xr.Dataset, outside: float | None, date: str) -> Iterator[Part]:
    if outside is not None:
        caption = (
            f"Where the model applies{date}. Of all mapped pixels{date and ' of all dates'}, "
            f"{percent(outside)} are farther from every training sample than validation tested. "
            "The stated accuracy does not hold for them."
        )
        yield pictures.classes(small["applicable"], caption)
    if "lower" in small:
        widths, caption = small["upper"] - small["lower"], "The width of each pixel's interval"
        spell = "{:.0%}".format if "fraction" in small else "{:.3g}".format
        caption = f"{caption}{date}. Darker pixels are less certain."
        yield pictures.shaded(widths, caption, Shading.of_widths(widths), spell)
    if "agreement" in small:
        yield pictures.classes(small["agreement"], "Errors are likelier where the learners differ.")
    if "rmse" in small:
        yield pictures.shaded(small["rmse"], "How badly the library fits each pixel (RMS error).")


def _accuracy(accuracy: Accuracy | None) -> Iterator[Part]:
    if accuracy is None:
        return
    yield from _tabled(accuracy_tables(accuracy))
    if not accuracy.of_labels:
        yield pictures.predictions(accuracy)
    if "fold" in accuracy.predictions and "x" in accuracy.predictions.coords:
        yield pictures.folds(accuracy)


def _methods(model: Model | None, accuracy: Accuracy | None) -> str:
    said = []
    if model is not None:
        said.append(
            f"The learner '{model.learner}' was trained to predict the {model.answer} "
            f"({listing(model.names)}) from {len(model.bands)} bands."
        )
    if accuracy is not None and accuracy.folds:
        said.append(
            f"The model was cross-validated on {np.unique(accuracy.predictions['fold']).size} "
            f"{accuracy.folds} folds, and the figures pool the held-out predictions."
        )
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES)
    return " ".join([*said, f"The run used Python {platform.python_version()}, {versions}."])


def _setting_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_setting_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(_setting_text(item) for item in value)
    if hasattr(value, "attrs") or hasattr(value, "wkt"):  # never the coordinates of reference
        return str(getattr(value, "attrs", {}).get("source", "in memory"))
    return describe_source(value) if hasattr(value, "extra_fields") else shown(str(value))
