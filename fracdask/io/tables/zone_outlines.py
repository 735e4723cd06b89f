"""The outlines that a table by zone remembers, so that it can be written as polygons."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import pandas as pd

from fracdask.io.paths import without_folders

if TYPE_CHECKING:
    from fracdask.io.zones import Zones

_ATTRIBUTE = "zones"


class _Source(str):
    """The name of the zones' file, which pandas can save, with the zones, which it does not."""

    zones: Zones

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # pandas copies attributes deeply, at every step


def remembering(zones: Zones | None, table: pd.DataFrame) -> pd.DataFrame:
    """Let a table remember the zones that its column ``zone`` names."""
    if zones is not None:
        table = table.copy(deep=False)
        table.attrs[_ATTRIBUTE] = source = _Source(without_folders(zones.source))
        source.zones = zones
    return table


def with_outlines(table: pd.DataFrame) -> pd.DataFrame:
    """Give each row the polygon of its zone, if the table remembers its zones."""
    source = table.attrs.get(_ATTRIBUTE)
    if not isinstance(source, _Source) or "zone" not in table or "geometry" in table:
        return table
    import geopandas

    outlines, rows = (
        source.zones.outlines(),
        pd.Index(source.zones.names).get_indexer(table["zone"]),
    )
    return geopandas.GeoDataFrame(table, geometry=outlines.values.take(rows, allow_fill=True))
