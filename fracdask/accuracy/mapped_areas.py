"""Adding up a map's pixels on the ground, chunk by chunk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csc_array, csr_array

from fracdask.accuracy.map_values import MapValues
from fracdask.cube.class_maps import class_positions
from fracdask.cube.crs import to_metres
from fracdask.cube.grid import Grid, from_pixels
from fracdask.engine.blocks import reduce_blocks
from fracdask.engine.compute import serial_blas
from fracdask.engine.graphs import Chunks
from fracdask.engine.windows import Window, moved
from fracdask.errors import InputError, listing, notify
from fracdask.io.zones import PolygonZones, RasterZones, Zones
from fracdask.raster.polygons import Polygons, metres_per_unit
from fracdask.reference.aggregation import aggregate

_FEWEST_NODES, _MOST_NODES = 9, 129
_STRIP_PIXELS = 2**19  # summed at once, since each takes several times its own size in km²
_NODE_METRES = 2000  # over which a pixel's area changes in a straight line, to eight digits


@dataclass(frozen=True)
class PixelAreas:
    """The ground area of a grid's pixels in km², measured on a lattice and interpolated."""

    rows: np.ndarray
    columns: np.ndarray
    km2: np.ndarray

    @classmethod
    def of(cls, grid: Grid) -> "PixelAreas":
        """Measure a grid that has a CRS."""
        assert grid.crs is not None
        sides = (
            np.abs([grid.transform.e, grid.transform.a]) * grid.shape * metres_per_unit(grid.crs)
        )
        nodes = np.clip(sides / _NODE_METRES, _FEWEST_NODES, _MOST_NODES).astype(int)
        rows, columns = (
            np.linspace(0, n - 1, min(n, most)) for n, most in zip(grid.shape, nodes, strict=True)
        )
        x, y = np.meshgrid(*from_pixels(grid, columns + 0.5, rows + 0.5))
        dx, dy = grid.transform.a / 4, grid.transform.e / 4
        across = to_metres(x + dx, y, grid.crs) - to_metres(x - dx, y, grid.crs)
        down = to_metres(x, y + dy, grid.crs) - to_metres(x, y - dy, grid.crs)
        km2 = 4e-6 * np.linalg.norm(np.cross(across, down), axis=-1)
        return cls(rows, columns, np.nan_to_num(km2))

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the areas of single pixels."""
        from scipy.ndimage import map_coordinates

        lattice = [
            np.interp(pixels, at, np.arange(at.size))
            for pixels, at in ((rows, self.rows), (columns, self.columns))
        ]
        return map_coordinates(self.km2, lattice, order=1, mode="nearest")

    def within(self, window: Window) -> np.ndarray:
        """Return the (y, x) areas of one window."""
        rows, columns = (np.arange(span.start, span.stop) for span in window)
        first, last = np.interp(rows[[0, -1]], self.rows, np.arange(self.rows.size))
        near = slice(int(first), int(last) + 2)
        down = [np.interp(rows, self.rows, unit) for unit in np.eye(self.rows.size)[near]]
        return np.transpose(down) @ [
            np.interp(columns, self.columns, km2) for km2 in self.km2[near]
        ]


def mapped_areas(answer: MapValues, zones: Zones | None) -> pd.DataFrame:
    """Tabulate the map as it is, by the positions of ``time`` and ``zone``, and ``cover``."""
    data, count = answer.data.rechunk({0: -1}), len(answer.names)
    laid, areas = _on_grid(zones, answer.grid, data.chunks[2:]), PixelAreas.of(answer.grid)
    looping: dict[str, Any] = {"merge": _add, "label": "Summing areas"}
    if isinstance(laid, da.Array):
        by_zone = reduce_blocks(_sum_in_raster, [data, laid], areas, count, **looping)
    else:
        needed = None if laid is None else laid.touch
        by_zone = reduce_blocks(_sum, [data], laid, areas, count, where=needed, **looping)
    sums = np.zeros((len(data), len(zones.names) if zones else 1, 2 * count + 3))
    if by_zone is not None:
        sums[:, by_zone.zones] = by_zone.km2.swapaxes(0, 1)
    if zones:
        _require_overlap(on_map := sums[0, :, -2:].sum(axis=1), zones, answer)
    if isinstance(zones, PolygonZones):  # a raster of zones counts only where the map is
        assert isinstance(laid, Polygons)
        sums[..., -1] += zones.beyond(answer.grid, laid, on_map)
    if (sums[..., :count].max(axis=-1) > 1.001 * sums[..., -2]).any() or (sums < 0).any():
        raise answer.no_shares()
    keys = [range(sums.shape[0]), range(sums.shape[1]), answer.names]
    columns = {
        "km2": sums[..., :count].ravel(),
        "mapped_km2": sums[..., -2].repeat(count),
        "missing_km2": sums[..., -1].repeat(count),
        "common_km2": sums[..., count:-3].ravel(),
        "common_ground_km2": sums[..., -3].repeat(count),
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_product(keys, names=["time", "zone", "cover"]))


def _require_overlap(km2: np.ndarray, zones: Zones, answer: MapValues) -> None:
    if not km2.any():
        raise InputError(f"No zone lies on {answer.source}. Check the CRS of each.")
    if outside := [name for name, size in zip(zones.names, km2, strict=True) if not size]:
        notify(f"These zones lie outside the map: {listing(outside)}.")


def _on_grid(zones: Zones | None, grid: Grid, chunks: Chunks) -> Polygons | da.Array | None:
    """Lay zones on a grid: as polygons, as (y, x) numbers from 1, or as (zone, y, x) shares."""
    if not isinstance(zones, RasterZones):
        return None if zones is None else Polygons.on(grid, zones.geometries)
    if Grid.of(zones.class_map).matches(grid):
        return (class_positions(zones.class_map) + 1) % (len(zones.names) + 1)
    like = xr.DataArray(da.empty(grid.shape, chunks=chunks), grid.coords(), ("y", "x"))
    cells = aggregate(zones.class_map, like=like, min_coverage=0)
    return (cells["fraction"].sel(cover=zones.names) * cells["coverage"]).fillna(0).data


class _Sums(NamedTuple):
    """Some zones' km² by time: each cover, each on common pixels, those, mapped and missing."""

    zones: np.ndarray
    km2: np.ndarray  # (zone, time, figure)


def _zone_grounds(
    laid: Polygons | np.ndarray | None, window: Window, km2: np.ndarray
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield batches of a chunk's zones, with a dense or sparse (zone, pixel) matrix of km²."""
    if laid is None:
        yield np.zeros(1, np.int64), km2[None]
    elif isinstance(laid, Polygons):
        for zones, ground in laid.sparse_shares(window):
            ground.data *= km2[ground.indices]
            yield zones, ground
    elif laid.ndim == 2:
        ground = csc_array((km2, laid.ravel(), np.arange(km2.size + 1, dtype=np.int32))).tocsr()
        zones = np.flatnonzero(np.diff(ground.indptr)[1:])
        yield zones, ground[zones + 1]
    else:
        for zone in np.flatnonzero(laid.any(axis=(1, 2))):
            yield np.array([zone]), km2 * laid[zone].reshape(1, -1)


def _sum_in_raster(
    block: np.ndarray, laid: np.ndarray, window: Window, areas: PixelAreas, count: int
) -> _Sums:
    return _sum(block, window, laid, areas, count)


def _sum(
    block: np.ndarray,
    window: Window,
    laid: Polygons | np.ndarray | None,
    areas: PixelAreas,
    count: int,
) -> _Sums:
    (height, width), parts = block.shape[-2:], []
    for top in range(0, height, step := max(_STRIP_PIXELS // width, 1)):
        rows = slice(top, min(top + step, height))
        strip = moved((rows, window[1]), window[0].start, 0)
        zones = laid[..., rows, :] if isinstance(laid, np.ndarray) else laid
        grounds = _zone_grounds(zones, strip, areas.within(strip).ravel())
        parts.append(_sum_strip(block[..., rows, :], grounds, count))
    return _add(parts)


def _sum_strip(block: np.ndarray, grounds: Iterator[tuple[np.ndarray, Any]], count: int) -> _Sums:
    block = block.reshape(*block.shape[:2], -1)
    valid = block[:, 0] < count if block.dtype.kind == "u" else np.isfinite(block).all(axis=1)
    always = np.logical_and.reduce(valid)
    parts = [_Sums(np.empty(0, np.int64), np.empty((0, len(block), 2 * count + 3)))]
    with serial_blas():
        for zones, ground in grounds:
            shared, steps = ground @ always, []
            for step, seen in zip(block, valid, strict=True):
                covers = common = _cover_sums(step, ground, seen, count)
                mapped = shared
                if not np.array_equal(seen, always):
                    common, mapped = _cover_sums(step, ground, always, count), ground @ seen
                missing = np.zeros(zones.size) if seen.all() else ground @ ~seen
                steps.append(np.column_stack([covers, common, shared, mapped, missing]))
            parts.append(_Sums(zones, np.stack(steps, axis=1)))
    return _add(parts)


def _cover_sums(step: np.ndarray, ground: Any, valid: np.ndarray, count: int) -> np.ndarray:
    """Sum the (zone, cover) km² of the ``valid`` pixels."""
    if step.dtype.kind != "u":
        layers = step if valid.all() else np.where(valid, step, 0)
        return np.column_stack([ground @ layer for layer in layers])
    labels = step[0] if valid.all() else np.where(valid, step[0], count)
    if isinstance(ground, np.ndarray):
        return np.bincount(labels, ground[0], count)[None, :count]
    by_label = ground.data, labels[ground.indices], ground.indptr  # entries at one place add up
    return csr_array(by_label, (ground.shape[0], count + 1)).toarray()[:, :count]


def _add(parts: list[_Sums]) -> _Sums:
    zones = np.unique(np.concatenate([part.zones for part in parts]))
    total = np.zeros((zones.size, *parts[0].km2.shape[1:]))
    for part in parts:
        total[np.searchsorted(zones, part.zones)] += part.km2
    return _Sums(zones, total)
