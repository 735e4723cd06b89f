"""The HTML report: one self-contained file."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from fracdask.io.outputs import staged_output
from fracdask.io.raster import PathLike

_PAGE = jinja2.Environment(autoescape=True).from_string(
    """<!doctype html><html lang="en"><meta charset="utf-8"><title>{{ title }}</title>
<body style="font-family:sans-serif;max-width:60em;margin:auto"><h1>{{ title }}</h1>
{% for note in notes %}<p>{{ note }}</p>{% endfor %}
{% for name, png in figures.items() %}<h2>{{ name }}</h2>
<img style="max-width:100%" alt="{{ name }}" src="data:image/png;base64,{{ png }}">{% endfor %}
{% for name, table in tables.items() %}<h2>{{ name }}</h2>{{ table.to_html()|safe }}{% endfor %}
{% for name, value in settings.items() %}<p>{{ name }}: {{ value }}</p>{% endfor %}"""
)


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return base64.b64encode(buffer.getvalue()).decode()


def _panels(fraction: xr.DataArray) -> tuple[Figure, Any]:
    figure = Figure((3 * fraction.sizes["cover"], 3), layout="constrained")
    axes = figure.subplots(1, fraction.sizes["cover"], squeeze=False)[0]
    for ax, cover in zip(axes, fraction["cover"].values, strict=True):
        ax.set_title(cover, parse_math=False)
    return figure, axes


def report(
    path: PathLike,
    *,
    title: str = "Land-cover fractions",
    image: xr.DataArray | None = None,
    map: xr.Dataset | None = None,
    accuracy: Any = None,
    areas: pd.DataFrame | None = None,
    tables: Mapping[str, pd.DataFrame] | None = None,
    figures: Mapping[str, Figure] | None = None,
    settings: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    overwrite: bool = False,
) -> None:
    """Write the maps, observed against predicted, and the tables."""
    drawn, shown = {}, {}
    if map is not None and "fraction" in map:
        step = 1 + max(map.sizes["y"], map.sizes["x"]) // 400
        fraction = map["fraction"].isel(time=-1, missing_dims="ignore")[:, ::step, ::step].compute()
        drawn["Fractions"], axes = _panels(fraction)
        for ax, layer in zip(axes, fraction, strict=True):
            ax.imshow(layer, vmin=0, vmax=1)
    if accuracy is not None:
        shown[accuracy.title] = accuracy.metrics
        if "cover" in (pairs := accuracy.predictions)["observed"].dims:
            drawn["Observed against predicted"], axes = _panels(pairs["observed"])
            for i, ax in enumerate(axes):
                ax.plot(pairs["observed"].isel(cover=i), pairs["predicted"].isel(cover=i), ".")
                ax.set(xlabel="observed", ylabel="predicted")
    if areas is not None:
        shown["Areas"] = areas
    pngs = {name: _png(figure) for name, figure in {**drawn, **(figures or {})}.items()}
    page = _PAGE.render(
        title=title,
        notes=notes,
        figures=pngs,
        tables={**shown, **(tables or {})},
        settings=settings or {},
    )
    with staged_output(path, overwrite) as scratch:
        scratch.write_text(page, encoding="utf-8")
