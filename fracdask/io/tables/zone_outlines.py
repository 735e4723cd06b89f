"""The outlines that a table by zone remembers, so that it can be written as polygons."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import pandas as pd
from dask.tokenize import tokenize

if TYPE_CHECKING:
    from fracdask.io.zones import Zones

_ATTRIBUTE = "zones"


class _Remembered(str):
    """A hash of the zones, which pandas saves and compares, with the zones, which it does not."""

    zones: Zones

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # pandas copies attributes deeply, at every step


def remembering(zones: Zones | None, table: pd.DataFrame) -> pd.DataFrame:
    """Let a table remember the zones that its column ``zone`` names."""
    if zones is not None:
        table = table.copy(deep=False)
        table.attrs[_ATTRIBUTE] = kept = _Remembered(tokenize(zones.source, zones.names))
        kept.zones = zones
    return table


def with_outlines(table: pd.DataFrame) -> pd.DataFrame:
    """Give each row the polygon of its zone, if the table remembers its zones."""
    kept = table.attrs.get(_ATTRIBUTE)
    if not isinstance(kept, _Remembered) or "zone" not in table or "geometry" in table:
        return table
    import geopandas

    outlines, rows = (
        kept.zones.outlines(),
        pd.Index(kept.zones.names).get_indexer(table["zone"]),
    )
    return geopandas.GeoDataFrame(table, geometry=outlines.values.take(rows, allow_fill=True))
