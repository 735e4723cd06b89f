"""Where pixels are: shape, transform and CRS as one value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import rioxarray  # noqa: F401 (gives every result the accessor .rio)
import xarray as xr
from affine import Affine
from pyproj import CRS

from fracdask.cube.axes import ROUNDING, metres_in_unit, spacing, spatial_axes
from fracdask.cube.cf_values import numbers_in
from fracdask.cube.crs import (
    CrsLike,
    Raster,
    as_crs,
    attribute_of,
    crs_coordinate,
    crs_of,
    grid_mapping_of,
    reproject,
    same_crs,
    transformer,
)
from fracdask.cube.longitudes import nearest_to, shifts_of, turn_of
from fracdask.errors import InputError, notify

_EARTH_RADIUS = 6_371_008.8


def source_of(data: Raster, fallback: str = "The image") -> str:
    """Name ``data`` in a message: by its file where it has one."""
    return str(data.attrs.get("source") or data.encoding.get("source") or fallback)


def require_unrotated(transform: Affine, source: str) -> None:
    """Refuse a grid whose rows do not run along x."""
    if abs(transform.b) > 1e-9 * abs(transform.a) or abs(transform.d) > 1e-9 * abs(transform.e):
        raise InputError(
            f"{source} is on a rotated grid. Warp it to a north-up grid first, "
            "for example with gdalwarp."
        )


def _stored_transform(data: Raster) -> Affine | None:
    """Read the transform that a library left; one that is malformed says nothing."""
    terms = numbers_in(grid_mapping_of(data).get("GeoTransform", []))
    if terms.size == 6:
        stored = Affine.from_gdal(*map(float, terms))
    elif (terms := numbers_in(attribute_of(data, "transform"))).size in (6, 9):
        stored = Affine(*map(float, terms[:6]))
    else:
        return None
    return stored if np.isfinite(stored.determinant) and stored.determinant else None


def _in_unit_of(crs: CRS | None, axis: xr.Variable, mapping: dict[Any, Any]) -> float:
    """Return the factor from an axis's own unit, such as km, to that of the CRS."""
    if crs is None or not crs.is_projected or (metres := metres_in_unit(axis, mapping)) is None:
        return 1.0
    factor = metres / crs.axis_info[0].unit_conversion_factor
    return 1.0 if abs(factor - 1) < 1e-4 else factor  # "ft" is written for either foot


def _continuous(x: np.ndarray, crs: CRS | None) -> np.ndarray:
    """Count on where longitudes jump, as from 179 to −180."""
    if not (turn := turn_of(crs)) or not (abs(np.diff(x)) > turn / 2).any():
        return x
    x = np.unwrap(x, period=turn).astype(x.dtype)
    return x - turn if x.max() > turn else x


def _marks_corners(first: float, step: float, origin: float, size: float, habit: bool) -> bool:
    """Tell whether an axis holds the corners of the pixels of a stored transform.

    Slicing, and striding or coarsening by an odd number, keep corners on whole pixels and centres
    on half pixels. An even number can swap the two; then the ``habit`` of the library that
    stored the transform decides, unless the axis starts just where centres would.
    """
    stride, phase = abs(step / size), (first - origin) / size
    if abs(stride - round(stride)) > ROUNDING or abs(2 * phase - round(2 * phase)) > 20 * ROUNDING:
        return False
    stride, halves = round(stride), round(2 * phase)
    if stride % 2:
        return halves % 2 == 0
    return halves == 0 or (habit and halves != stride and (halves != 1 or stride == 2))


def _lost_its_transform(data: Raster, column: float, row: float) -> bool:
    """Tell a cube of stackstac without attributes: its corners are whole pixels from the origin."""
    whole = all(abs(place - round(place)) < ROUNDING for place in (column, row))
    if stacked := whole and "epsg" in data.coords:
        notify(f"{source_of(data)} has no transform; x and y are taken as stackstac's corners.")
    return stacked


@dataclass(frozen=True)
class Grid:
    """An unrotated grid. ``transform`` maps (column, row) of pixel corners to (x, y)."""

    shape: tuple[int, int]
    transform: Affine
    crs: CRS | None

    @classmethod
    def of(cls, data: Raster | Grid) -> Grid:
        """Read the grid of a raster from its coordinates."""
        if isinstance(data, Grid):
            return data
        data = with_yx(data)
        source, stored = source_of(data), _stored_transform(data)
        shape, crs = (data.sizes["y"], data.sizes["x"]), crs_of(data)
        if stored is not None:
            require_unrotated(stored, source)
        if "x" not in data.coords or "y" not in data.coords:
            return cls(shape, stored or Affine.identity(), crs)
        mapping, columns = grid_mapping_of(data), _continuous(data["x"].values, crs)
        x, width = spacing(columns, stored.a if stored else None, "x", source)
        y, height = spacing(data["y"].values, stored.e if stored else None, "y", source)
        left, top = x - width / 2, y - height / 2
        habit = "GeoTransform" not in mapping  # stackstac's, not rioxarray's
        if stored is None and not mapping and _lost_its_transform(data, x / width, y / height):
            left, top = x, y
        elif (
            stored
            and _marks_corners(x, width, stored.c, stored.a, habit)
            and _marks_corners(y, height, stored.f, stored.e, habit)
        ):
            left, top = left + stored.a / 2, top + stored.e / 2
        if stored and max(abs((left - stored.c) / width), abs((top - stored.f) / height)) < 1e-6:
            left, top = stored.c, stored.f
        across, down = (_in_unit_of(crs, data[axis].variable, mapping) for axis in "xy")
        transform = Affine(width * across, 0, left * across, 0, height * down, top * down)
        return cls(shape, transform, crs)

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return self.shape, tuple(self.transform), self.crs.to_wkt() if self.crs else None

    @property
    def x(self) -> np.ndarray:
        """The x of each column's centre."""
        return self.transform.c + self.transform.a * (np.arange(self.shape[1]) + 0.5)

    @property
    def y(self) -> np.ndarray:
        """The y of each row's centre."""
        return self.transform.f + self.transform.e * (np.arange(self.shape[0]) + 0.5)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, bottom, right and top."""
        t = self.transform
        left, right = sorted((t.c, t.c + t.a * self.shape[1]))
        bottom, top = sorted((t.f, t.f + t.e * self.shape[0]))
        return left, bottom, right, top

    @property
    def resolution(self) -> float:
        """The longer side of a pixel in metres; NaN without a CRS."""
        if self.crs is None:
            return np.nan
        width, height = abs(self.transform.a), abs(self.transform.e)
        unit = self.crs.axis_info[0].unit_conversion_factor
        if self.crs.is_geographic:
            width *= np.cos(unit * (self.bounds[1] + self.bounds[3]) / 2)
            unit *= _EARTH_RADIUS
        return float(max(width, height) * unit)

    def coords(self) -> dict[str, xr.Variable]:
        """Build the ``y``, ``x`` and ``spatial_ref`` coordinates, with CF attributes."""
        axes = {axis.get("axis"): axis for axis in self.crs.cs_to_cf()} if self.crs else {}
        geotransform = " ".join(repr(float(term)) for term in self.transform.to_gdal())
        return {
            "y": xr.Variable("y", self.y, axes.get("Y")),
            "x": xr.Variable("x", self.x, axes.get("X")),
            "spatial_ref": crs_coordinate(self.crs, GeoTransform=geotransform),
        }

    def window(self, rows: slice, columns: slice) -> Grid:
        """Cut out a part; the slices need a start and a stop, which may lie outside."""
        t = self.transform
        moved = Affine(t.a, 0, t.c + t.a * columns.start, 0, t.e, t.f + t.e * rows.start)
        return Grid((rows.stop - rows.start, columns.stop - columns.start), moved, self.crs)

    def coarsened(self, factor: int) -> Grid:
        """Merge ``factor`` × ``factor`` pixels, keeping the partial cells at the far edges."""
        t = self.transform
        shape = (-(-self.shape[0] // factor), -(-self.shape[1] // factor))
        return Grid(shape, Affine(t.a * factor, 0, t.c, 0, t.e * factor, t.f), self.crs)

    def nesting(self, fine: Grid) -> tuple[tuple[int, int], tuple[int, int]] | None:
        """Return (first edge, step) of this grid's rows and columns in pixels of ``fine``.

        A negative step means that the axes run opposite ways. Returns None unless every edge
        of this grid is an edge of ``fine``.
        """
        if not same_crs(self.crs, fine.crs):
            return None
        coarse, other = self.transform, fine.transform
        axes = []
        for first, step, count in (
            ((coarse.f - other.f) / other.e, coarse.e / other.e, self.shape[0]),
            ((coarse.c - other.c) / other.a, coarse.a / other.a, self.shape[1]),
        ):
            drift = abs(first - round(first)) + abs(step - round(step)) * count
            if round(step) == 0 or drift > 5 * ROUNDING:
                return None
            axes.append((round(first), round(step)))
        return axes[0], axes[1]

    def shifts_onto(self, left: float, right: float) -> list[float]:
        """List the whole turns that, added to a range of x, make it overlap the grid."""
        west, _, east, _ = self.bounds
        margin, shifts = ROUNDING * min(abs(self.transform.a), right - left), shifts_of(self.crs)
        return shifts[(left + shifts < east - margin) & (right + shifts > west + margin)].tolist()

    def span_of(self, left: float, right: float) -> tuple[float, float]:
        """Spell a range of x in the grid's longitudes; over both its ends, it is a full turn."""
        if not turn_of(self.crs) or not np.isfinite(right - left):
            return left, right
        shifts, (west, _, east, _) = self.shifts_onto(left, right) or [0.0], self.bounds
        if len(shifts) > 1:
            return west, max(east, west + turn_of(self.crs))
        return left + shifts[0], right + shifts[0]

    def wrapped(self, x: np.ndarray) -> np.ndarray:
        """Spell the longitudes that lie outside the grid as near to it as they can be."""
        if not turn_of(self.crs):
            return x
        west, _, east, _ = self.bounds
        return np.where((x >= west) & (x <= east), x, nearest_to(x, (west + east) / 2, self.crs))

    def matches(self, other: Grid) -> bool:
        """Tell whether both are the same pixels in the same order, rounding aside."""
        return self.shape == other.shape and self.nesting(other) == ((0, 1), (0, 1))

    def shares_pixels(self, other: Grid) -> bool:
        """Tell whether both are cut from one lattice of pixels, in whichever order."""
        nesting = self.nesting(other)
        return nesting is not None and all(abs(step) == 1 for _, step in nesting)


def with_yx(data: Any) -> Any:
    """Rename a raster's spatial dimensions to ``y`` and ``x``."""
    if not isinstance(data, Raster):
        raise InputError(
            f"Expected an xarray raster, not {type(data).__name__}. "
            "Open files with fd.open_image, fd.open_classes or fd.open_store."
        )
    if (axes := spatial_axes(data)) is None:
        raise InputError(
            f"{source_of(data)} has the dimensions {tuple(data.dims)}. "
            "Rename its spatial ones to 'y' and 'x'."
        )
    if along := {data[name].dims[0]: name for name in axes if name not in data.dims}:
        data = data.swap_dims(along)
    renames = {old: new for old, new in zip(axes, "yx", strict=True) if old != new}
    return data.rename(renames) if renames else data


def with_crs(data: Any, crs: CrsLike) -> Any:
    """Give a raster on y and x a CRS, if it has none."""
    if crs is None or crs_of(data) is not None:
        return data
    kept = {key: text for key, text in grid_mapping_of(data).items() if key == "GeoTransform"}
    grid = Grid.of(data.assign_coords(spatial_ref=crs_coordinate(as_crs(crs), **kept)))
    return data.assign_coords(grid.coords())


def require_comparable(first: Any, second: Any, first_name: str, second_name: str) -> None:
    """Refuse to match grids or vectors by place when only one of the two has a ``crs``."""
    if (first.crs is None) != (second.crs is None):
        lacking, other = (second_name, first_name) if first.crs else (first_name, second_name)
        raise InputError(
            f"{lacking} has no CRS, so it cannot be placed on {other}. "
            "Pass crs= when opening it (--crs for an image, --reference-crs for reference), "
            "or assign one to the file."
        )


def to_pixels(
    grid: Grid, x: np.ndarray, y: np.ndarray, crs: CRS | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (columns, rows), in which pixel corners are whole numbers."""
    x, y = reproject(x, y, crs, grid.crs)
    t = grid.transform
    return (grid.wrapped(x) - t.c) / t.a, (y - t.f) / t.e


def from_pixels(grid: Grid, columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (x, y) in the grid's CRS."""
    t = grid.transform
    return t.c + t.a * columns, t.f + t.e * rows


def bounds_in(grid: Grid, crs: CRS | None) -> tuple[float, float, float, float]:
    """Return a box in ``crs`` that holds the grid; it is endless where that cannot be told.

    One across 180° reaches east of it.
    """
    if crs is None or grid.crs is None or same_crs(grid.crs, crs):
        return grid.bounds
    box = transformer(grid.crs.srs, crs.srs).transform_bounds(*grid.bounds, densify_pts=64)
    if not np.isfinite(box).all():
        return -np.inf, -np.inf, np.inf, np.inf
    return box if box[0] < box[2] else (box[0], box[1], box[2] + turn_of(crs), box[3])
