"""Figures as people read them: rounded, and in a unit that suits the scene."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

MISSING = "–"


def figure(value: float, *, signed: bool = False) -> str:
    """Round to three digits or to a whole number, but to no more than four decimals."""
    if not np.isfinite(value):
        return MISSING
    if abs(value) < 5e-5:
        return "0"
    decimals = min(max(2 - math.floor(math.log10(abs(value))), 0), 4)
    return f"{value:{'+' if signed else ''},.{decimals}f}"


def percent(share: float) -> str:
    """Spell a share, and never let a small one pass for none or a large one for all."""
    if not np.isfinite(share):
        return MISSING
    if 0 < share < 0.0005 or 0.9995 <= share < 1 - 1e-6:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}"


def date_text(dates: pd.Series) -> pd.Series:
    """Spell dates as years where all fall on 1 January, and else as days."""
    if dates.dtype.kind != "M":
        return dates.astype(str)
    return dates.dt.strftime("%Y" if (dates.dt.day_of_year == 1).all() else "%Y-%m-%d")


class AreaUnit(NamedTuple):
    """A unit of area, and how many of it make a square kilometre."""

    name: str
    per_km2: float

    @classmethod
    def of(cls, table: pd.DataFrame | None) -> "AreaUnit":
        """Choose by the typical ground of a table of areas or of their change."""
        ground = np.nan
        if table is not None and (column := table.filter(["mapped_km2", "km2"])).size:
            ground = column.iloc[:, 0].where(column.iloc[:, 0] > 0).median()
        return cls("m²", 1e6) if ground < 0.02 else cls("ha", 100) if ground < 20 else cls("km²", 1)

    def figure(self, km2: float, *, signed: bool = False) -> str:
        """Spell an area without the unit."""
        return figure(km2 * self.per_km2, signed=signed)

    def text(self, km2: float, *, signed: bool = False) -> str:
        """Spell an area with the unit."""
        return f"{self.figure(km2, signed=signed)} {self.name}"


def interval_name(table: pd.DataFrame) -> str:
    """Name the intervals of a table by their level, if it still knows that."""
    level = table.attrs.get("level")
    return "confidence interval" if level is None else f"{100 * level:g}% interval"
