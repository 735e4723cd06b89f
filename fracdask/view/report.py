"""The report: one self-contained HTML file that says what was done and how well."""

import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fracdask.accuracy.result import Accuracy
from fracdask.cube.crs import Raster, crs_name
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import as_image
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.errors import listing
from fracdask.io.paths import PathLike, describe_source
from fracdask.io.staging import staged_output
from fracdask.models.model import Model
from fracdask.models.prediction import predict
from fracdask.options import checked
from fracdask.view import accuracy_plots, canvas, map_plots
from fracdask.view.canvas import on_axes, on_panels
from fracdask.view.page import Part, render
from fracdask.view.preview import preview

_SIDE = 700
_MOST_PANELS = 24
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
    tables: Mapping[str, pd.DataFrame] | None = None,
    figures: Mapping[str, Figure] | None = None,
    settings: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    overwrite: bool = False,
) -> None:
    """Write a report with a section for each part that is given.

    Parameters
    ----------
    path : path
        The HTML file. It holds its pictures, runs no script and loads nothing.
    title, summary : str, optional
        The heading, and a paragraph under it.
    image, map : xarray objects, optional
        What went in and what came out; of several dates, the last is drawn.
    model : Model, optional
        With ``image``, shows where the model does not apply if the map has no such layer.
    accuracy : Accuracy, optional
        From `validate` or `assess`.
    areas : pandas.DataFrame, optional
        From `area`.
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
        image = None if image is None else as_image(image)
        small_image = None if image is None else preview(image, _side(image))
        small = _small_map(map)
        applicable = small.get("applicable")
        if applicable is None and model is not None and small_image is not None:
            applicable = predict(small_image, model, applicability=True)["applicable"].compute()
        sections = {
            "What went in": [] if image is None else list(_inputs(image, small_image)),
            "Maps": list(_maps(small)),
            "Accuracy": [] if accuracy is None else list(_accuracy(accuracy)),
            "Where the model does not apply": _applicability(applicable),
            "Areas": [] if areas is None else [Part.of_table(areas, _area_caption(areas))],
        }
        for heading, figure in (figures or {}).items():
            sections.setdefault(heading, []).append(Part.of_figure(figure))
        for heading, table in (tables or {}).items():
            sections.setdefault(heading, []).append(Part.of_table(table))
        sections["Notes"] = [Part(note) for note in notes]
        sections["Methods"] = _methods(model, accuracy, settings or {})
        scratch.write_text(render(title, summary, sections), encoding="utf-8")


def _side(image: xr.DataArray) -> int:
    """Keep the preview of an image with many bands as small in memory as one with few."""
    return min(_SIDE, int(np.sqrt(2e7 / image.sizes["band"])))


def _small_map(map: xr.Dataset | None) -> xr.Dataset:
    if map is None:
        return xr.Dataset()
    map = map.assign_coords(Grid.of(map).coords())
    shown = [name for name, layer in map.items() if name not in _NOT_SHOWN and "x" in layer.dims]
    return xr.Dataset({name: preview(map[name], _SIDE, whole=True) for name in shown})


def _drawn(plot: Callable[..., Any], data: Any, caption: str, *more: Any) -> Part:
    """Draw a plot of one panel."""
    height = canvas.map_size(Grid.of(data), 5)[1] + 0.7 if isinstance(data, Raster) else 4.8
    return Part.of_figure(on_axes(plot, (7.6, height), data, *more), caption)


def _in_panels(plot: Callable[..., Any], data: Any, caption: str, *more: Any) -> Part:
    """Draw a plot that lays out its own panels."""
    return Part.of_figure(on_panels(plot, data, *more), caption)


def _inputs(image: xr.DataArray, small: Any) -> Iterator[Part]:
    grid = Grid.of(image)
    facts = {
        "Image": source_of(image, "in memory"),
        "Size": f"{grid.shape[0]:,} rows × {grid.shape[1]:,} columns"
        + (f" of {grid.resolution:.4g} m" if grid.crs else ""),
        "CRS": crs_name(grid.crs) or "none",
        "Bands": f"{image.sizes['band']}: {listing(image['band'].values)}",
    }
    if "time" in image.dims:
        first, last = (str(date)[:10] for date in image["time"].values[[0, -1]])
        facts["Dates"] = f"{image.sizes['time']}, from {first} to {last}"
    if applied := image.attrs.get("applied"):
        facts["On reading"] = "; ".join(applied)
    yield Part(facts=facts)
    yield _drawn(map_plots.composite, small, "The image. Grey is no data.")


def _maps(small: xr.Dataset) -> Iterator[Part]:
    if "fraction" in small:
        shown = small.isel(cover=slice(_MOST_PANELS))
        if small.sizes["cover"] > 1:
            yield _drawn(map_plots.fractions_rgb, small, "Each cover's colour, mixed by its share.")
        yield _in_panels(map_plots.fractions, shown, "The share of each cover in each pixel.")
    if "label" in small:
        yield _drawn(map_plots.classes, small, "The class of each pixel.")
    if "quantity" in small:
        yield _in_panels(map_plots.layer, small, "The predicted quantities.", "quantity")
    if "lower" in small:
        yield _in_panels(map_plots.interval, small, "Darker pixels are less certain.")
    if "agreement" in small:
        yield _drawn(map_plots.agreement, small, "Errors are likelier where the learners differ.")
    if "rmse" in small:
        yield _in_panels(map_plots.layer, small, "How badly the library fits each pixel.", "rmse")
    for name, layer in small.items():
        few_panels = layer[..., 0, 0].size <= _MOST_PANELS
        if name not in _DRAWN_APART and layer.dtype.kind == "f" and few_panels:
            yield _in_panels(map_plots.layer, small, layer.attrs.get("long_name", name), name)


def _accuracy(accuracy: Accuracy) -> Iterator[Part]:
    yield Part.of_table(accuracy.main_metrics, " ".join([f"{accuracy.title}.", *accuracy.notes]))
    if accuracy.optimism is not None:
        caption = "Random folds put neighbours on both sides, and so flatter the model."
        yield Part.of_table(accuracy.optimism, caption)
    if accuracy.of_labels:
        yield _drawn(accuracy_plots.error_matrix, accuracy, "The error matrix, in samples.")
    elif len(accuracy.metrics) <= _MOST_PANELS:
        caption = "Predictions for samples that the model had not seen, with the line of equality."
        yield _in_panels(accuracy_plots.observed_predicted, accuracy, caption)
    if "fold" in accuracy.predictions and "x" in accuracy.predictions.coords:
        caption = "Each fold is predicted by a model that was trained on the others."
        yield _drawn(_folds_without_coordinates, accuracy, caption)


def _folds_without_coordinates(accuracy: Accuracy, ax: Axes) -> None:
    """Show how the folds lie, but not where: a report is passed on, and plots may be secret."""
    accuracy_plots.folds(accuracy, ax=ax).set(xticks=[], yticks=[], xlabel="", ylabel="")


def _applicability(applicable: xr.DataArray | None) -> list[Part]:
    if applicable is None:
        return []
    outside, inside = (int((applicable == code).sum()) for code in (0, 1))
    caption = (
        f"{outside / max(outside + inside, 1):.1%} of the pixels shown are farther from every "
        "training sample than validation tested. The accuracy above does not hold for them."
    )
    return [_drawn(map_plots.applicability, applicable, caption)]


def _area_caption(areas: pd.DataFrame) -> str:
    if "lower" in areas and areas["lower"].notna().any():
        return "Square kilometres, corrected by a probability sample, with 95% intervals."
    return (
        "Square kilometres of ground, as mapped. They carry the map's bias; "
        "an interval needs a probability sample."
    )


def _methods(
    model: Model | None, accuracy: Accuracy | None, settings: Mapping[str, Any]
) -> list[Part]:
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
    said.append(f"The run used Python {platform.python_version()}, {versions}.")
    given = {name: _setting_text(value) for name, value in settings.items() if value is not None}
    if not given:
        return [Part(" ".join(said))]
    return [Part(" ".join([*said, "These settings repeat it:"])), Part(facts=given)]


def _setting_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_setting_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(_setting_text(item) for item in value)
    if hasattr(value, "attrs") or hasattr(value, "wkt"):  # never the coordinates of reference
        return str(getattr(value, "attrs", {}).get("source", "in memory"))
    return describe_source(value) if hasattr(value, "extra_fields") else str(value)
