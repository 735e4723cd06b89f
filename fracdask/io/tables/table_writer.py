"""Writing tables: CSV, Excel, GeoParquet and GeoPackage."""

from __future__ import annotations

import functools
import itertools
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from pyproj import CRS

from fracdask.cube.crs import as_crs, crs_of
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.cube.provenance import Provenance, without_provenance
from fracdask.cube.samples import SAMPLE_COORDS
from fracdask.errors import InputError, listing
from fracdask.io.planes import chunk_batches, flat_layers
from fracdask.io.staging import unwritten_error
from fracdask.io.tables.table_reader import PROVENANCE_COLUMN
from fracdask.io.tables.workbooks import write_workbook
from fracdask.io.tables.zone_outlines import with_outlines
from fracdask.io.vectors import GUIDE_LAYER, OWN_LAYER, has_geometry, vector_name

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_RESERVED = ("x", "y", "crs", "geometry")


def write_table(data: Any, path: Path) -> None:
    """Write a table, samples, a library or the valid pixels of a raster, as ``path`` names."""
    crs = _crs_in(data) if isinstance(data, pd.DataFrame) else crs_of(data)
    parts = (_checked(part) for part in _parts(data))
    if path.suffix.lower() in (".parquet", ".gpkg"):
        parts = (with_outlines(part) for part in parts)
    match path.suffix.lower():
        case ".csv":
            with path.open("w", encoding="utf-8", newline="") as stream:
                for number, part in enumerate(parts):
                    _defused(part).to_csv(stream, index=False, header=number == 0)
        case ".xlsx":
            write_workbook(parts, path)
        case ".parquet":
            _write_parquet(parts, path, crs)
        case _:
            _write_geopackage(parts, path, crs)


def _crs_in(table: pd.DataFrame) -> CRS | None:
    """Read the one CRS that a plain table names for its x and y, as a CSV of samples does."""
    if has_geometry(table) or not {"x", "y", "crs"} <= set(table.columns):
        return None
    named = table["crs"].dropna().unique().tolist()
    return as_crs(named[0]) if len(named) == 1 else None


def _write_geopackage(parts: Iterable[pd.DataFrame], path: Path, crs: CRS | None) -> None:
    if vector_name(str(path)) != str(path):  # pyogrio cannot write to such a path
        with tempfile.TemporaryDirectory() as folder:
            _write_layer(parts, plain := Path(folder, "plain.gpkg"), path, crs)
            shutil.move(plain, path)
    else:
        _write_layer(parts, path, path, crs)


def _write_layer(parts: Iterable[pd.DataFrame], file: Path, path: Path, crs: CRS | None) -> None:
    """Write the GeoPackage that is called ``path`` into ``file``."""
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    rows, write = 0, functools.partial(pyogrio.write_dataframe, path=file, driver="GPKG")
    try:
        for number, part in enumerate(parts):
            frame = _located(part.drop(columns="crs", errors="ignore") if crs else part, crs, path)
            guides = frame.select_dtypes("geometry").columns.drop(frame.active_geometry_name)
            main = _for_geopackage(frame.drop(columns=guides))
            write(main, layer=path.stem, append=number > 0, layer_metadata=OWN_LAYER)
            for name in guides:  # second, since other tools open a file at its first layer
                shapes = frame[name].drop_duplicates().to_frame().set_geometry(name)
                layer = f"{name} 2" if name.lower() == path.stem.lower() else name
                write(shapes, layer=layer, layer_metadata=GUIDE_LAYER)
            rows += len(frame)
        written = pyogrio.read_info(file, layer=path.stem)["features"]
    except (DataLayerError, DataSourceError) as error:
        raise unwritten_error(path, error) from None
    if written != rows:
        raise unwritten_error(path, f"only {written:,} of {rows:,} rows reached the disk")


def _parts(data: Any) -> Iterator[pd.DataFrame]:
    if isinstance(data, pd.DataFrame):
        named = any(data.index.names) or data.index.dtype.kind not in "iu"
        yield data.reset_index() if named else data
    elif {"y", "x"} <= set(data.dims):
        footprints = Provenance.of(data).footprints
        yield from (with_record(rows, data) if footprints else rows for rows in _pixel_rows(data))
    else:
        yield with_record(sample_rows(data.compute()).assign(**_placing(data)), data)


def _placing(data: xr.Dataset) -> dict[str, Any]:
    """Return the columns that spatial folds need, which `open_samples` reads back."""
    if "x" not in data.coords or "sample" not in data.dims:
        return {}
    crs = crs_of(data)
    columns = {"crs": crs.to_string()} if crs else {}
    if "resolution" in data.coords:
        return {**columns, "native_resolution": float(data["resolution"].max())}
    return columns


def with_record(table: pd.DataFrame, data: xr.Dataset) -> pd.DataFrame:
    """Add a column with the provenance of samples or a library, if a later step needs it."""
    record = replace(Provenance.of(data), labelled_pixels=None, colours=None)
    if record == Provenance():
        return table
    if record.training is not None:  # too long to repeat in every row
        return table.assign(**{PROVENANCE_COLUMN: pd.Series([record.to_json(with_locations=True)])})
    return table.assign(**{PROVENANCE_COLUMN: record.to_json()})


def _checked(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=str)
    if (repeated := table.columns.duplicated()).any():
        raise InputError(f"Several columns would be called {listing(table.columns[repeated])}.")
    return table


def _free(names: list[str], taken: Collection[Any], variable: Any) -> list[str]:
    """Put the variable's name before those that are taken: a cover 'x' is 'fraction x'."""
    return [f"{variable} {name}" if name in taken else name for name in names]


def sample_rows(data: xr.Dataset) -> pd.DataFrame:
    """Make one row per sample or spectrum, with a column for each band and cover."""
    row = "spectrum" if "spectrum" in data.dims else "sample"
    if row not in data.dims:
        plain = without_provenance(data).drop_vars("spatial_ref", errors="ignore")
        return plain.to_dataframe().reset_index()
    coords = [name for name in data.coords if data[name].dims == (row,)]
    coords.sort(key=lambda name: (*SAMPLE_COORDS, name).index(name))
    columns = [data[name].to_series().reset_index(drop=True) for name in coords]
    for name, variable in data.data_vars.items():
        if variable.ndim == 1:
            columns.append(pd.Series(variable.values, name=name))
            continue
        variable = variable.transpose(row, ...)
        by = "wavelength" if row == "spectrum" and "wavelength" in data.coords else variable.dims[1]
        prefix = "" if name in (*ANSWER_DIMS, "features") or row == "spectrum" else f"{name} "
        taken = {*_RESERVED, *data.data_vars, *coords}
        if name != "features" and "features" in data:  # bands are matched by name, so keep theirs
            taken.update(data["band"].values)
        names = _free([f"{prefix}{n}" for n in data[by].values], taken, name)
        columns.append(pd.DataFrame(variable.values, columns=names))
    return pd.concat(columns, axis=1)


def _pixel_rows(data: xr.Dataset) -> Iterator[pd.DataFrame]:
    """One row per pixel that holds any data, chunk by chunk."""
    flat = flat_layers(data, list(data.data_vars))
    for (rows, columns), blocks in itertools.chain.from_iterable(chunk_batches(flat)):
        values: dict[str, Any] = {}
        for part, block in zip(flat, blocks, strict=True):
            taken = {*_RESERVED, *data.data_vars, *values} - {part.variable}
            names = _free(part.names, taken, part.variable)
            for name, plane in zip(names, block.reshape(len(block), -1), strict=True):
                values[name] = _decoded(plane, part.legend, part.fill)
        table = pd.DataFrame(values)
        x, y = np.meshgrid(flat[0].grid.x[columns], flat[0].grid.y[rows])
        places = pd.DataFrame({"x": x.ravel(), "y": y.ravel()})
        yield pd.concat([places, table], axis=1)[table.notna().any(axis=1)]


def _decoded(values: np.ndarray, legend: Legend | None, fill: Any) -> Any:
    if legend:
        return pd.Series(values).map(legend.names).astype("string")
    if values.dtype.kind in "iu":
        return pd.arrays.IntegerArray(values, values == fill)
    return values


def _defused(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def defuse(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky else cell

    table = table.to_wkt() if hasattr(table, "to_wkt") else table.copy()
    for name in table.columns:
        if table[name].dtype.kind not in "biufmM":
            table[name] = table[name].astype(object).map(defuse)
    return table.rename(columns=defuse)


def _write_parquet(parts: Iterable[pd.DataFrame], path: Path, crs: CRS | None) -> None:
    import pyarrow
    import pyarrow.parquet

    first, rest = next(parts := iter(parts)), parts
    mixed = [name for name in first if pd.api.types.infer_dtype(first[name]) == "mixed-integer"]
    first = first.astype(dict.fromkeys(mixed, "string"))
    if has_geometry(first):
        first.to_parquet(path, index=False)
        return
    schema = written = pyarrow.Table.from_pandas(first, preserve_index=False).schema
    if placed := crs is not None and {"x", "y"} <= set(first.columns):
        written = _with_points(written, crs)
    with pyarrow.parquet.ParquetWriter(path, written, compression="zstd") as writer:
        for part in itertools.chain([first], rest):
            table = pyarrow.Table.from_pandas(part, schema, preserve_index=False)
            writer.write_table(table.append_column("geometry", _points(part)) if placed else table)


def _with_points(schema: Any, crs: Any) -> Any:
    """Add a column of points to a schema, and declare it as GeoParquet does."""
    import pyarrow

    column = {"encoding": "WKB", "geometry_types": ["Point"], "crs": crs.to_json_dict()}
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
    schema = schema.append(pyarrow.field("geometry", pyarrow.binary()))
    return schema.with_metadata({**schema.metadata, b"geo": json.dumps(geo)})


def _points(table: pd.DataFrame) -> Any:
    """Spell the columns x and y as well-known binary, without an object for each of millions."""
    import pyarrow

    points = np.ones(len(table), [("little", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")])
    points["x"], points["y"] = table["x"], table["y"]
    buffers, kind = [None, pyarrow.py_buffer(points.tobytes())], pyarrow.binary(points.itemsize)
    return pyarrow.Array.from_buffers(kind, len(points), buffers).cast(pyarrow.binary())


def _for_geopackage(frame: GeoDataFrame) -> Any:
    """Number the columns that SQLite, which ignores letter case, would take for another."""
    seen, names = Counter(["geom"] if _has_row_ids(frame) else ["geom", "fid"]), []
    for name in frame.columns:
        seen[name.lower()] += 1
        repeats = seen[name.lower()] if name != frame.active_geometry_name else 1
        names.append(name if repeats == 1 else f"{name} {repeats}")
    return frame.set_axis(names, axis=1)


def _has_row_ids(frame: pd.DataFrame) -> bool:
    """Tell whether the column 'fid' can be what a GeoPackage takes it for."""
    return "fid" in frame and frame["fid"].dtype.kind in "iu" and frame["fid"].is_unique


def _located(table: pd.DataFrame, crs: CRS | None, path: Path) -> Any:
    import geopandas

    if isinstance(table, geopandas.GeoDataFrame):
        return table
    if not {"x", "y"} <= set(table.columns):
        raise InputError(f"{path.name}: these rows have no places. Write them as .csv or .xlsx.")
    points = geopandas.points_from_xy(table["x"], table["y"], crs=crs)
    return geopandas.GeoDataFrame(table.drop(columns=["x", "y"]), geometry=points)
