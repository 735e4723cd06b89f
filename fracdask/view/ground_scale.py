"""How long a map's units are on the ground, and the scale bar that shows it."""

import math
from typing import NamedTuple

import numpy as np
from pyproj import CRS

from fracdask.cube.crs import to_metres


class GroundScale(NamedTuple):
    """The metres in one unit of the CRS, ``across`` and ``up`` a map of ``width`` units."""

    across: float
    up: float
    width: float

    @classmethod
    def of(cls, left: float, right: float, y: float, crs: CRS | None) -> "GroundScale | None":
        """Measure at the middle of a map; None if that is no place on the ground."""
        if crs is None:
            return None
        x, step = (left + right) / 2, (right - left) / 1000
        centre, *near = to_metres(np.array([x, x + step, x]), np.array([y, y, y + step]), crs)
        across, up = (float(np.linalg.norm(point - centre)) / step for point in near)
        return (
            cls(across, up if crs.is_geographic else across, right - left) if across > 0 else None
        )

    def bar(self) -> tuple[float, str]:
        """Return a round length of up to a third of the map, in the map's units and in words."""
        longest = 0.3 * self.width * self.across
        power = 10 ** math.floor(math.log10(longest))
        metres = max(digit * power for digit in (1, 2, 5) if digit * power <= longest)
        return metres / self.across, f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
