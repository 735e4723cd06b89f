"""The HTML report: one self-contained file."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from fracdask.accuracy.validation import Accuracy

_PAGE = jinja2.Environment(autoescape=True).from_string(
    """<!doctype html><html lang="en"><meta charset="utf-8"><title>{{ title }}</title>
<body style="font-family:sans-serif;max-width:60em;margin:auto"><h1>{{ title }}</h1>
{% for note in notes %}<p>{{ note }}</p>{% endfor %}
{% for figure in figures %}<img alt="" src="data:image/png;base64,{{ figure }}">{% endfor %}
{% for name, table in tables %}<h2>{{ name }}</h2>{{ table.to_html()|safe }}{% endfor %}"""
)


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return base64.b64encode(buffer.getvalue()).decode()


def report(
    path: Path, *, title: str, map: xr.Dataset, accuracy: Accuracy, areas: pd.DataFrame,
    notes: Sequence[str] = (),
) -> None:  # fmt: skip
    """Write the maps, observed against predicted, and the tables."""
    step = 1 + max(map.sizes["y"], map.sizes["x"]) // 400
    fraction = map["fraction"][:, ::step, ::step].compute()
    figure = Figure((3 * len(fraction), 6), layout="constrained")
    axes = figure.subplots(2, len(fraction), squeeze=False)
    for i, cover in enumerate(fraction["cover"].values):
        axes[0, i].imshow(fraction[i], vmin=0, vmax=1)
        axes[0, i].set_title(cover, parse_math=False)
        pairs = accuracy.predictions.isel(cover=i)
        axes[1, i].plot(pairs["observed"], pairs["predicted"], ".")
        axes[1, i].set(xlabel="observed", ylabel="predicted")
    tables = [(accuracy.title, accuracy.metrics), ("Areas", areas)]
    page = _PAGE.render(title=title, notes=notes, figures=[_png(figure)], tables=tables)
    path.write_text(page, encoding="utf-8")
