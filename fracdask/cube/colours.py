"""The colour of each cover in some data, which every plot and file of those data uses."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from fracdask.cube.legend import Legend, class_colours
from fracdask.cube.provenance import Provenance


def own_colours(*sources: object) -> dict[str, str] | None:
    """Collect the colours that covers have from a legend, be it of the data or of their origin."""
    colours: dict[str, str] = {}
    for data in sources:
        layer: Any = data.get("label") if isinstance(data, xr.Dataset) else data
        if isinstance(layer, xr.DataArray) and (legend := Legend.of(layer)):
            colours = legend.cover_colours | colours
        colours = (Provenance.of(data).colours or {}) | colours
    return colours or None


def colours_of(data: object, names: Sequence[str]) -> dict[str, str]:
    """Give each of some covers of a map, samples or a table its hex colour."""
    return class_colours(names, own_colours(data))
