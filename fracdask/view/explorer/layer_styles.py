"""One layer of the explorer: the pictures that it makes, and their scales and colours."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from fracdask.cube.cf_values import declared_nodata
from fracdask.cube.colours import colours_of
from fracdask.cube.fractions import SUM_TOLERANCE
from fracdask.cube.grid import Grid
from fracdask.cube.legend import Legend
from fracdask.cube.provenance import Provenance
from fracdask.view import colouring
from fracdask.view.explorer.keys import Key, Ramp, Swatches, figure
from fracdask.view.shading import Shading, meaning

Positions = tuple[int, ...]

LAYERS_OF_SHARES = ("fraction", "probability", "coverage", "shade")
_DIFFERENCES = ("change", "slope", "size")  # of `change`, `trend` and `breaks`
_ROUNDING = 1e-4
_BOTH_SIDES = 0.1  # of its longer side of zero, the least that a diverging scale has on the other


@dataclass(frozen=True, eq=False)
class Shown:
    """One variable to explore, on (y, x) and at most ``time`` and one other dimension.

    ``together`` holds the bands or covers that make one picture between them, if any do.
    ``measure`` names the variable whose scale it has: its own, or the one that it is a limit of.
    """

    name: str
    data: xr.DataArray
    grid: Grid
    together: Positions = ()
    measure: Hashable = None
    stretches: dict[Positions, np.ndarray] = field(default_factory=dict)
    signs: set[str] = field(default_factory=set)  # what `notice` has found

    @property
    def dim(self) -> str | None:
        """The dimension of bands, covers or targets."""
        return next((str(dim) for dim in self.data.dims if dim not in ("time", "y", "x")), None)

    @property
    def is_image(self) -> bool:
        """Whether it is imagery, and not a map."""
        return self.dim == "band" and bool(self.together)

    @property
    def labels(self) -> list[str]:
        """The names along `dim`."""
        return [str(label) for label in self.data[self.dim].values] if self.dim else [self.name]

    @functools.cached_property
    def dates(self) -> list[str]:
        """The steps of time, as years where each is one."""
        if "time" not in self.data.dims:
            return []
        dates = self.data.get_index("time").astype(str)
        yearly = all(date.endswith("-01-01") for date in dates)
        return [date[:4] if yearly else date for date in dates]

    @property
    def legend(self) -> Legend | None:
        """The classes, if the values are codes."""
        return Legend({0: "no", 1: "yes"}) if self.data.dtype == bool else Legend.of(self.data)

    @functools.cached_property
    def colours(self) -> dict[str, str]:
        """The colour of each class, or of each of the `labels`."""
        names = self.legend.covers if self.legend else self.labels
        return colours_of(self.data, names)

    @property
    def of_shares(self) -> bool:
        """Whether the values are shares of a pixel, or come from arithmetic on such."""
        return self.measure in LAYERS_OF_SHARES

    def choices(self) -> list[tuple[str, Positions]]:
        """List the pictures that can be made, with the positions along `dim` that each needs."""
        each: list[tuple[str, Positions]] = [(name, (i,)) for i, name in enumerate(self.labels)]
        if not self.together:
            return each
        if len(self.together) == 1:
            return sorted(each, key=lambda choice: choice[1] != self.together)
        return [("composite" if self.dim == "band" else "all", self.together), *each]

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """Make floats of stored values, with NaN for no data."""
        return np.where(np.isin(values, declared_nodata(self.data)), np.nan, values)

    def date_near(self, other: "Shown", date: int) -> int:
        """Find the step that is closest to one of another layer; the last if none compares."""
        if other.dates[date] in self.dates:
            return self.dates.index(other.dates[date])
        if self.data["time"].dtype.kind != "M" or other.data["time"].dtype.kind != "M":
            return len(self.dates) - 1
        return int(abs(self._moments - other._moments[date]).argmin())

    @property
    def _moments(self) -> np.ndarray:
        """The dates, where a whole year stands at its middle."""
        return self.data["time"].values + np.timedelta64(182 * (len(self.dates[0]) == 4), "D")

    def title(self, positions: Positions) -> str:
        """Name a picture, with its unit."""
        lone = len(positions) == 1 and self.labels != [self.name]
        name = f"{self.name}: {self.labels[positions[0]]}" if lone else self.name
        return f"{name} (%)" if self.whole == 100 else meaning(self.data, name)

    def notice(self, values: np.ndarray) -> None:
        """Learn from some `numbers` whether shares are percent, and whether they are differences.

        Arithmetic keeps the name "fraction", so only the values can tell.
        """
        if not self.of_shares or not (known := values[np.isfinite(values)]).size:
            return
        # Unconstrained fractions leave 0–1 without being either, so all covers must speak.
        bounded = Provenance.of(self.data).constraint == "full"
        if not bounded and not len(values) == len(self.labels) > 1:
            return
        size = abs(known).max() if bounded else np.median(abs(known)) / 2
        if size > 1 + SUM_TOLERANCE or self.data.attrs.get("units") in ("%", "percent"):
            self.signs.add("percent")
        losses, gains = -known[known < -_ROUNDING].sum(), known[known > 0].sum()
        if losses > (0 if bounded else 0.8 * gains):
            self.signs.add("difference")

    @property
    def whole(self) -> int:
        """The value of a share that fills its pixel."""
        return 100 if "percent" in self.signs else 1

    @property
    def is_difference(self) -> bool:
        """Whether zero belongs in the middle of the scale."""
        return "difference" in self.signs or self.measure in _DIFFERENCES

    def paint(self, values: np.ndarray, positions: Positions) -> tuple[np.ndarray, Key]:
        """Colour (position, y, x) `numbers`; give (y, x, 4) bytes and their key."""
        self.notice(values)
        names, title = [self.labels[position] for position in positions], self.title(positions)
        if (legend := self.legend) is not None:
            key = Swatches(title, self.colours)
            return colouring.class_rgba(values[0], legend, self.colours), key
        if len(names) == 1:
            ramp = Ramp(title, self._shading(values, positions))
            return ramp.rgba(values[0]), ramp
        if not self.of_shares:
            knots = self._stretch(values, positions)
            ends = (" to ".join(map(figure, limits)) for limits in knots)
            ranges = (f"{name}: {span}" for name, span in zip(names, ends, strict=True))
            key = Swatches(title, dict(zip(ranges, ("red", "lime", "blue"), strict=False)))
            return colouring.composite_rgba(values, knots), key
        full: float = self.whole
        if self.is_difference:
            full = abs(self._stretch(values, positions)).max() or 1
            title = f"{title}: gains, from white at 0 to {figure(full)}"
        elif positions in self.stretches:
            full = self.stretches[positions].max() or 1
        shares = (values / full).clip(0, 1)
        colours = {name: self.colours[name] for name in names}
        return colouring.blend_rgba(shares, names, colours), Swatches(title, colours)

    def _shading(self, values: np.ndarray, positions: Positions) -> Shading:
        if self.of_shares and not self.is_difference and positions not in self.stretches:
            return Shading.between(0, self.whole)
        low, high = self._stretch(values, positions)[0]
        if self.is_difference or min(-low, high) > _BOTH_SIDES * max(-low, high):
            return Shading.about_zero(max(abs(low), abs(high)) or 1)
        return Shading("gray", low, high) if self.is_image else Shading.between(low, high)

    def stretch_to(self, values: np.ndarray, positions: Positions) -> np.ndarray:
        """Fit the colours to some values, and keep that unless they are all alike."""
        knots = colouring.stretch_knots(values)
        if (knots[:, 0] == knots[:, 1]).any():  # as where under 2% of a map has changed
            knots = colouring.stretch_knots(values, "full")
        if np.isfinite(values).any() and (knots[:, 0] != knots[:, 1]).any():
            self.stretches[positions] = knots
        return knots

    def _stretch(self, values: np.ndarray, positions: Positions) -> np.ndarray:
        """Keep the first stretch, so that a colour means the same at every place and date."""
        kept = self.stretches.get(positions)
        return self.stretch_to(values, positions) if kept is None else kept
