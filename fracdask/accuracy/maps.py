"""A map's answer as one lazy array, whatever the answer and wherever the map was made."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.chunks import as_dask
from fracdask.cube.class_maps import as_class_map, distinct_codes
from fracdask.cube.grid import Grid, Raster, source_of, with_yx
from fracdask.cube.images import make_image
from fracdask.cube.legend import Legend, declared_nodata, legend_of
from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.cube.shares import normalized
from fracdask.errors import InputError
from fracdask.io.raster import PathLike
from fracdask.io.reference_files import is_raster, open_reference


def open_map(path: PathLike, **reading: Any) -> Raster:
    """Open a store, or a raster of fractions or classes, keeping its partly labelled pixels."""
    if not is_raster(path):
        raise InputError(f"{path} is no map. Give a store, or a raster of fractions or classes.")
    return open_reference(path, min_coverage=0, **reading)


@dataclass(frozen=True, eq=False)
class Answer:
    """The answer of a map.

    Attributes
    ----------
    map : xarray.Dataset
        The whole map.
    kind : {"fraction", "quantity", "label"}
        Which answer it holds.
    names : list of str
        Its covers, targets or classes.
    data : dask.array.Array
        (time, name, y, x) values with NaN for no data; an undated map has one step. Labels are
        (time, 1, y, x) positions in ``names``, with ``len(names)`` for no data.
    """

    map: xr.Dataset
    kind: str
    names: list[str]
    data: da.Array
    grid: Grid
    source: str

    @classmethod
    def of(cls, map: Raster | PathLike) -> Answer:
        """Take a map, its answer alone, a class map, or the path of one."""
        map = with_yx(open_map(map) if isinstance(map, str | Path) else map)
        source = source_of(map, "The map")
        if isinstance(map, xr.DataArray):
            kinds = [
                kind for kind, dim in ANSWER_DIMS.items() if dim in map.dims or kind == map.name
            ]
            map = map.to_dataset(name=[*kinds, "label"][0])
        kind = answer_of(map)
        layer, dim = map[kind], ANSWER_DIMS[kind]
        if "time" not in layer.dims:
            layer = layer.drop_vars("time", errors="ignore").expand_dims("time")
        if dim is None:
            names, data = _positions(layer.assign_attrs(source=source))
        else:
            if dim not in layer.coords:
                raise InputError(f"{source} does not name its {dim}s: it has no such coordinate.")
            layer = layer if dim in layer.dims else layer.expand_dims(dim)
            names = [str(name) for name in layer[dim].values]
            data = as_dask(layer.transpose("time", dim, "y", "x").data).rechunk({1: -1})
            data = data if data.dtype.kind == "f" else data.astype(np.float32)
            for fill in declared_nodata(layer):
                data = data if np.isnan(fill) else da.where(data == fill, np.nan, data)
        return cls(map, kind, names, data, Grid.of(map), source)

    @property
    def times(self) -> xr.Variable | None:
        """The map's dates, if it has a time dimension."""
        return self.map["time"].variable if "time" in self.map[answer_of(self.map)].dims else None

    @property
    def attrs(self) -> dict[Any, Any]:
        """The attributes of the answer's variable."""
        return self.map[answer_of(self.map)].attrs

    @property
    def raw(self) -> bool:
        """Whether the fractions are a solution of `unmix` that need not be shares."""
        return self.attrs.get("constraint", "full") != "full"

    @property
    def threshold(self) -> float | None:
        """The share that a cover needed when `harden` made these labels; the last is the rest."""
        return float(self.attrs["threshold"]) if "threshold" in self.attrs else None

    def normalized(self) -> Answer:
        """Make shares of raw fractions."""
        if self.kind != "fraction":
            return self
        marked = self.map.assign(fraction=self.map["fraction"].assign_attrs(constraint="full"))
        data = self.data.map_blocks(normalized, 1, dtype=self.data.dtype)
        return replace(self, map=marked, data=data)

    def as_image(self) -> xr.DataArray:
        """Dress the values as an image, so that they can be sampled like one."""
        data, names = self.data.astype(np.float32), self.names
        if self.kind == "label":
            data, names = da.where(data < len(names), data, np.float32(np.nan)), ["label"]
        data = data[0] if self.times is None else data
        image = make_image(data, self.grid, Bands.named(names), self.times, source=self.source)
        if self.times is None and "time" in self.map.coords:
            return image.assign_coords(time=self.map["time"].variable)
        return image

    def no_shares(self) -> InputError:
        """Say that the fractions are far outside 0–1."""
        return InputError(
            f"{self.source} holds fractions outside 0–1. If they are percent or have a code for "
            "no data, open the file with fd.open_fractions."
        )

    def require_area(self) -> None:
        """Refuse a map whose values are not shares of known ground."""
        if self.kind == "quantity":
            raise InputError(f"{self.source} holds a quantity; areas are of fractions or labels.")
        if self.grid.crs is None or self.grid.crs.ellipsoid is None:
            raise InputError(f"{self.source} has no CRS, so its area is unknown. Assign one.")
        if self.raw:
            raise InputError(
                f"{self.source} holds raw unmixing weights, not shares. Pass normalize=True "
                "(--normalize) to area or unmix."
            )


def _positions(layer: xr.DataArray) -> tuple[list[str], da.Array]:
    steps = [as_class_map(layer.isel(time=i, drop=True)) for i in range(layer.sizes["time"])]
    legends = [legend_of(step) for step in steps]
    names = list(dict.fromkeys(name for legend in legends for name in legend.covers))
    arrays = [
        step.data.map_blocks(_position, legend, names, source_of(step), meta=np.empty((0, 0), "u2"))
        for step, legend in zip(steps, legends, strict=True)
    ]
    return names, da.stack(arrays)[:, None]


def _position(codes: np.ndarray, legend: Legend, names: list[str], source: str) -> np.ndarray:
    found = distinct_codes(codes)
    legend.require_known(found, source)
    known = legend.names
    positions = [names.index(known[code]) if code in known else len(names) for code in found]
    if codes.dtype == np.uint8:
        table = np.zeros(256, np.uint16)
        table[found] = positions
        return table.take(codes)
    return np.array(positions, np.uint16)[np.searchsorted(found, codes)]
