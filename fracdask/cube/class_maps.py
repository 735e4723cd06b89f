"""The one place where any raster of codes becomes a class map of the data model."""

from collections.abc import Hashable, Iterable, Mapping

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.cf_values import (
    coding_of,
    declared_nodata,
    with_declared_sign,
    without_stale_coding,
)
from fracdask.cube.crs import Raster
from fracdask.cube.decoding import COMMON_FILLS
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.legend import Classes, Legend, legend_of
from fracdask.cube.provenance import Provenance
from fracdask.engine.blocks import reduce_blocks
from fracdask.engine.chunks import as_dask
from fracdask.engine.shortcuts import shortcuts_of
from fracdask.engine.windows import Window
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.kernels.raster.class_counts import codes_to_layers

MOST_CLASSES = 1000
GAP_CODE = "gap_code"  # the attribute for the no data between tiles, which no background fills
_FLOAT_NODATA = np.iinfo(np.int32).min


def as_class_map(
    layer: xr.DataArray | xr.Dataset,
    *,
    classes: Classes = None,
    nodata: float | Iterable[float] | None = None,
    ambiguous_zero: bool = False,
    dated: bool = False,
) -> xr.DataArray:
    """Normalise a raster of codes: lazy integers on (y, x), with a legend.

    ``classes`` replaces the layer's own legend, and ``nodata`` adds to its no-data codes. A layer
    with no legend from either is scanned for its codes. With ``ambiguous_zero``, as for reference,
    a 0 among them is ambiguous even where the layer declares another no-data value. Only if it
    may be ``dated`` does it keep a time dimension.
    """
    record, layer = Provenance.find(layer), _single_layer(with_yx(layer), dated)
    layer = with_declared_sign(without_stale_coding(layer))
    source, grid, embedded = source_of(layer, "The class map"), Grid.of(layer), Legend.of(layer)
    data = as_dask(layer.data)
    given = [] if nodata is None else [*map(float, nodata if np.iterable(nodata) else [nodata])]  # type: ignore[list-item]
    names, unnamed = _named_codes({} if classes is None else classes, embedded, source)
    given += unnamed
    declared = [*(embedded.nodata if embedded else ()), *declared_nodata(layer)]
    if embedded and 0 not in embedded.names:
        declared.append(0)
    if (outside := _invalid_code(layer)) is not None:
        kept = [*names, *(embedded.names if embedded else ())]
        data = data.map_blocks(
            _in_range, coding_of(layer).valid_range, kept, outside, dtype=data.dtype
        )
        declared.append(outside)
    fills = [*given, *(code for code in declared if code not in names)]
    if data.dtype.kind == "f":
        data = data.map_blocks(_whole_codes, fills=fills, source=source, dtype=np.int32)
        fills = [_FLOAT_NODATA]
    elif data.dtype.kind == "b":
        data, names = data.astype(np.uint8), names or {0: "0", 1: "1"}
    limits = np.iinfo(data.dtype)
    codes = tuple(dict.fromkeys(int(code) for code in fills if limits.min <= code <= limits.max))
    zero_settled = bool(given or (declared and not ambiguous_zero))
    names = names or (
        dict(embedded.names) if embedded else _scan(data, codes, zero_settled, source)
    )
    undeclared = classes is None and not (embedded or given or declared)
    if undeclared and (usual := names.keys() & COMMON_FILLS):
        notify(f"{source} declares no no-data value; {listing(usual)} is taken as that.")
        codes = (*codes, *usual)
    legend = Legend(
        {code: name for code, name in names.items() if code not in {*fills, *codes}},
        codes,
        embedded.colours if embedded else {},
    )
    if not 0 < len(legend.names) <= MOST_CLASSES:
        raise InputError(
            f"{source} has {len(legend.names)} classes besides no data; "
            f"fracdask takes 1 to {MOST_CLASSES}. Check that it is a class map."
        )
    attrs = {**legend.attrs(), "source": source, "grid_mapping": "spatial_ref"}
    if GAP_CODE in layer.attrs and layer.dtype.kind != "f":
        attrs[GAP_CODE] = layer.attrs[GAP_CODE]
    times = {"time": layer["time"].variable} if "time" in layer.dims else {}
    class_map = xr.DataArray(data, {**grid.coords(), **times}, layer.dims, "label", attrs)
    class_map.encoding.update(shortcuts_of(layer))
    return class_map if record is None else record.attach(class_map)


def _invalid_code(layer: xr.DataArray) -> float | None:
    """Choose the code for all values outside a layer's valid range, if it has one."""
    if not layer.attrs.keys() & {"valid_range", "valid_min", "valid_max"}:
        return None
    if layer.dtype.kind == "f":
        return np.nan
    (low, high), limits = coding_of(layer).valid_range, np.iinfo(layer.dtype)
    codes = (*declared_nodata(layer), limits.max, limits.min)
    return next((c for c in codes if limits.min <= c <= limits.max and not low <= c <= high), None)


def _in_range(
    block: np.ndarray, limits: tuple[float, float], named: list[int], fill: float
) -> np.ndarray:
    valid = ((block >= limits[0]) & (block <= limits[1])) | np.isin(block, named)
    return np.where(valid, block, block.dtype.type(fill))


def _named_codes(
    classes: Classes, legend: Legend | None, source: str
) -> tuple[dict[int, str], list[int]]:
    """Return the names by code, and the codes whose name is None, which are no data.

    ``classes`` goes by code, or renames some classes of the map's own ``legend``.
    """
    if not isinstance(classes, Mapping | pd.Series):
        raise InputError(
            f"classes= maps codes to covers, as in {{1: 'roof', 2: 'tree'}}, not {classes!r}."
        )
    try:
        names = {int(code): name for code, name in classes.items()}
    except (TypeError, ValueError):
        if legend is None:
            raise InputError(
                f"{source} has no legend, so classes= maps its codes to covers, as in "
                f"{{1: 'roof', 2: 'tree'}}, not {classes!r}."
            ) from None
        for name in classes.keys():  # noqa: SIM118 (a Series iterates over its values)
            require_choice(f"class of {source}:", name, legend.covers)
        names = {code: classes.get(name, name) for code, name in legend.names.items()}
    named = {code: str(name).strip() for code, name in names.items() if name is not None}
    return named, [code for code in names if code not in named]


def sole_layer(data: xr.Dataset, source: str) -> Hashable:
    """Name the one raster of a dataset that is to be a map, leaving aside those that qualify it."""
    layers = {name: v for name, v in data.data_vars.items() if {"y", "x"} <= set(v.dims)}
    ancillary = " ".join(v.attrs.get("ancillary_variables", "") for v in layers.values()).split()
    rasters = [name for name in layers if name not in ancillary]
    if len(legends := [name for name in rasters if "flag_meanings" in layers[name].attrs]) == 1:
        if len(rasters) > 1:
            notify(f"{source}: the map is '{legends[0]}', the only variable with a legend.")
        return legends[0]
    if len(rasters) != 1:
        raise InputError(
            f"{source} has no variable named fraction, quantity or label, but the layers "
            f"{rasters}. Select the one to use; of a file, as FILE:VARIABLE."
        )
    return rasters[0]


def _single_layer(layer: Raster, dated: bool) -> xr.DataArray:
    source = source_of(layer, "The class map")
    if isinstance(layer, xr.Dataset):
        mappings = [name for name, variable in layer.data_vars.items() if not variable.ndim]
        layer = layer.set_coords(mappings)  # or the CRS would stay behind
        layer = layer["label" if "label" in layer.data_vars else sole_layer(layer, source)]
    others = [dim for dim in layer.dims if dim not in ("y", "x") and not (dated and dim == "time")]
    if any(layer.sizes[dim] > 1 for dim in others):
        raise InputError(
            f"{source} has the shape {dict(layer.sizes)}, but a class map is one layer of codes. "
            "Select that layer."
        )
    return layer.squeeze(others, drop=True).transpose(..., "y", "x").assign_attrs(source=source)


def is_repeated(block: np.ndarray) -> bool:
    """Tell whether a block is one stored value, which is how empty parts of a file are read."""
    return block.size > 1 and not any(block.strides)


def _whole_codes(block: np.ndarray, fills: list[float], source: str) -> np.ndarray:
    if is_repeated(block):
        return np.broadcast_to(_whole_codes(block[:1, :1], fills, source), block.shape)
    missing = ~(np.abs(block) < 2**31) | np.isin(block, [v for v in fills if abs(v) < 2**31])
    codes = np.where(missing, 0, block).astype(np.int32)
    if (broken := (codes != block) & ~missing).any():
        raise InputError(
            f"{source} holds {block[broken][0]:g}, which is no class code. If it was resampled, "
            "resample it again with the nearest neighbour. If it is percent cover or another "
            "variable, name it with fraction= or quantity= (--fraction, --quantity)."
        )
    codes[missing] = _FLOAT_NODATA
    return codes


def distinct_codes(block: np.ndarray) -> np.ndarray:
    """List the codes in a block, looking only where they change."""
    flat = (block[:1, :1] if is_repeated(block) else block).ravel()
    return np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]])


def _few_codes(block: np.ndarray, _: Window, source: str) -> np.ndarray:
    codes = distinct_codes(block)
    if codes.size > MOST_CLASSES + 1:
        raise InputError(
            f"{source} holds more than {MOST_CLASSES} different values, the most classes that "
            "fracdask takes. Check that it is a class map."
        )
    return codes


def _scan(
    data: da.Array, nodata: tuple[int, ...], zero_settled: bool, source: str
) -> dict[int, str]:
    parts = reduce_blocks(_few_codes, [data], source, label="Finding classes")
    found = np.unique(np.concatenate(parts)).tolist()
    if 0 in found and 0 not in nodata and not zero_settled:
        raise InputError(
            f"{source} has no legend and does not declare 0 as no data, so 0 may be unlabelled "
            "ground or a class. If it is unlabelled, pass nodata=0 (--reference-nodata 0 in "
            "'fracdask map', else --nodata 0). If it is a class, name every code in classes= "
            "(--classes 0=other,1=...). If the values are percent cover, use fd.open_fractions "
            "(--fraction NAME)."
        )
    return {code: str(code) for code in found if code not in nodata}


def class_positions(class_map: xr.DataArray) -> da.Array:
    """Return each pixel's position among a normalised class map's covers; no data is past them."""
    meta = np.empty((0,) * class_map.ndim, np.uint16)
    source = source_of(class_map)
    return class_map.data.map_blocks(cover_positions, legend_of(class_map), source, meta=meta)


def cover_positions(block: np.ndarray, legend: Legend, source: str) -> np.ndarray:
    """Do the work of `class_positions` for one block."""
    covers, limits = {name: i for i, name in enumerate(legend.covers)}, np.iinfo(block.dtype)
    known = [code for code in (*legend.names, *legend.nodata) if limits.min <= code <= limits.max]
    positions = np.array(
        [covers[legend.names[c]] if c in legend.names else len(covers) for c in known]
    )
    rows = np.ascontiguousarray(block).reshape(-1, block.shape[-1])
    out = np.empty(rows.shape, np.uint16)
    if not known or codes_to_layers(rows, np.array(known, block.dtype), positions, out):
        legend.require_known(distinct_codes(block), source)
    return out.reshape(block.shape)
