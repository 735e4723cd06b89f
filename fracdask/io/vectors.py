"""Opening points, lines and polygons."""

from __future__ import annotations

import codecs
import functools
import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from fracdask.cube.crs import CrsLike, Raster, as_crs
from fracdask.cube.grid import Grid, require_comparable
from fracdask.errors import InputError, listing, require_choice
from fracdask.io.formats import RASTER_FORMATS, TABLE_FORMATS, VECTOR_FORMATS, format_of
from fracdask.io.paths import (
    PathLike,
    files_under,
    is_archive,
    is_file,
    locate,
    opened_file,
    read_bytes,
    shown,
)
from fracdask.io.remote import is_remote
from fracdask.io.truncation import require_complete
from fracdask.options import checked

if TYPE_CHECKING:
    import shapely
    from geopandas import GeoDataFrame, GeoSeries
    from pandas import DataFrame


VectorSource: TypeAlias = "PathLike | GeoDataFrame | GeoSeries | shapely.Geometry"
OWN_LAYER = {"written_by": "fracdask"}  # the metadata of each layer that `write` makes
GUIDE_LAYER = {**OWN_LAYER, "role": "guide"}  # and of one that only shows a further geometry column
_CODE_PAGE = 29  # the byte of a dBASE header that names it


@checked
def open_vectors(
    source: Any, *, layer: str | None = None, crs: CrsLike = None, encoding: str | None = None
) -> GeoDataFrame:
    """Read points, lines or polygons.

    Parameters
    ----------
    source : path, GeoDataFrame, GeoSeries or shapely geometry
        GeoParquet or any vector file that GDAL reads. ``"file.gpkg:roads"`` names a layer.
    layer : str, optional
        The layer to read, where the file has several with geometry.
    crs : optional
        The CRS of a source that has none.
    encoding : str, optional
        That of a shapefile's text, such as ``"cp1252"``. By default it is the one that the file
        declares, or else UTF-8.

    Returns
    -------
    geopandas.GeoDataFrame
        Geometry as it is stored, also where invalid. Column names lose outer spaces.
    """
    import geopandas
    import shapely

    if isinstance(source, shapely.Geometry):
        source = geopandas.GeoSeries([source])
    if isinstance(source, geopandas.GeoSeries):
        source = geopandas.GeoDataFrame(geometry=source)
    if isinstance(source, geopandas.GeoDataFrame):
        frame, name = source, source.attrs.get("source", "The GeoDataFrame")
    elif isinstance(source, str | Path):
        path, named = split_layer(source)
        frame, name = _read(path, layer or named, encoding), shown(str(source))
    else:
        raise InputError(f"Expected a vector file or a GeoDataFrame, not {type(source).__name__}.")
    if frame.active_geometry_name is None or frame.geometry.isna().all():
        raise InputError(f"{name} holds no geometry. Check that it was saved with its features.")
    frame = frame.rename(columns=lambda column: str(column).strip())
    if frame.crs is None and crs is not None:
        frame = frame.set_crs(as_crs(crs))
    if frame.crs and frame.crs.is_geographic and abs(frame.total_bounds).max() > 400:
        raise InputError(
            f"{name} is said to be in degrees ({frame.crs.name}), but its bounds are "
            f"{listing(frame.total_bounds.round())}. Assign its true CRS, as with ogr2ogr -a_srs."
        )
    frame.attrs["source"] = name
    return frame


def has_geometry(table: object) -> bool:
    """Tell vectors from a plain table, which may have a column of text called geometry."""
    return getattr(table, "active_geometry_name", None) is not None


def split_layer(source: str | Path) -> tuple[str, str | None]:
    """Split ``file.gpkg:layer``."""
    path, _, layer = str(source).rpartition(":")
    if Path(path).suffix and Path(locate(path)).exists() and not Path(source).exists():
        return locate(path), layer
    return locate(source), None


def vector_name(path: str) -> str:
    """Name a file so that pyogrio does not take a "!" or ";" in its path for part of an address."""
    if not {"!", ";"} & set(path) or "://" in path or path.startswith("/vsi"):
        return path
    return f"/vsizip/{path}" if path.lower().endswith(".zip") else f"/vsisubfile/0,{path}"


def _for_pyogrio(file: str | bytes) -> str | bytes:
    return file if isinstance(file, bytes) else vector_name(file)


def vector_layers(file: str | bytes) -> list[str]:
    """Name the layers of a file that have geometry; none if it is no vector file."""
    import pyogrio

    try:
        return [name for name, kind in pyogrio.list_layers(_for_pyogrio(file)) if kind is not None]
    except pyogrio.errors.DataSourceError:
        return []


def own_layers(file: str | bytes, mark: dict[str, str] = OWN_LAYER) -> list[str]:
    """Name the layers of a GeoPackage that fracdask wrote with some metadata."""
    import pyogrio

    def metadata(layer: str) -> dict[str, str]:
        return pyogrio.read_info(_for_pyogrio(file), layer=layer)["layer_metadata"] or {}

    return [name for name in vector_layers(file) if mark.items() <= metadata(name).items()]


def _read(path: str, layer: str | None, encoding: str | None) -> GeoDataFrame:
    import geopandas
    from pyogrio.errors import DataLayerError, DataSourceError

    if "://" not in path and not path.startswith("/vsi") and not Path(path).exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if is_archive(path):
        path = _unpacked(path)
    try:
        if format_of(path) != "parquet":
            with warnings.catch_warnings():  # what was fetched into memory has no name
                warnings.filterwarnings("ignore", "File /vsimem/.* non conformant file extension")
                return geopandas.GeoDataFrame(_read_layer(path, layer, encoding))
        _chosen_layer(path, [], layer)
        return geopandas.read_parquet(path if Path(path).exists() else io.BytesIO(read_bytes(path)))
    except InputError:
        raise
    except (DataLayerError, DataSourceError, ValueError, OSError) as error:
        raise InputError(
            f"{path} cannot be read as points, lines or polygons: {error} Export it again."
        ) from None


def _read_layer(path: str, layer: str | None, encoding: str | None) -> DataFrame:
    # GDAL would take a server's answer that is cut short for the end of the file.
    file = read_bytes(path) if is_remote(path) and not path.lower().endswith(".shp") else path
    if len(layers := vector_layers(file)) > 1 and layer is None:
        guides = own_layers(file, GUIDE_LAYER)
        layers = [name for name in layers if name not in guides]
    layer = _chosen_layer(path, layers, layer)
    parts = _shapefile_parts(path, layer)
    for part in parts.values():
        require_complete(part)
    dbase = None if ".cpg" in parts else parts.get(".dbf")
    options = {"on_invalid": "fix", "mixed_offsets_as_utc": False}  # in UTC, it may be another day
    try:
        return read_features(file, encoding, dbase, layer=layer, **options)
    except UnicodeError:
        raise InputError(
            f"The text of {dbase or path} is not {encoding or 'UTF-8'}. Name its encoding= in "
            "fd.open_vectors, such as 'cp1252', or in a .cpg file beside a shapefile."
        ) from None


def _chosen_layer(path: str, layers: list[str], layer: str | None) -> str | None:
    if layer is not None:
        require_choice(f"layer of {path}", layer, layers)
    elif len(layers) > 1:
        raise InputError(f"{path} has the layers {listing(layers)}. Name one: {path}:{layers[0]}")
    return layer or next(iter(layers), None)


def read_features(
    file: str | bytes, encoding: str | None, dbase: str | None, **options: Any
) -> DataFrame:
    """Read a layer. ``dbase`` is the table of its attributes, if no .cpg file names its encoding.

    That is tried as UTF-8 first: text in a code page is all but never valid UTF-8, and many
    programs name a code page in the header whatever they write.
    """
    import pyogrio

    read = functools.partial(pyogrio.read_dataframe, _for_pyogrio(file), **options)
    if encoding is not None:
        try:
            encoding = codecs.lookup(encoding).name
        except LookupError:
            raise InputError(f"Unknown encoding '{encoding}'. Give one such as 'cp1252'.") from None
    elif dbase is not None:
        try:
            return read(encoding="utf-8")
        except UnicodeError:
            with opened_file(dbase) as table:
                if not table.read(_CODE_PAGE + 1)[_CODE_PAGE]:
                    raise
    return read(encoding=encoding)


def _unpacked(archive: str) -> str:
    """Find the one vector file in an archive, however deep; several are its layers."""
    files = [file for file in files_under(archive) if format_of(file) in VECTOR_FORMATS]
    return files[0] if len(files) == 1 else archive


def _shapefile_parts(path: str, layer: str | None) -> dict[str, str]:
    """Find the files of a shapefile by their suffixes, in any letter case."""
    if is_archive(path) or Path(path).is_dir():
        shapes = (file for file in files_under(path) if file.lower().endswith(".shp"))
        path = next((file for file in shapes if Path(file).stem == layer), path)
    if not path.lower().endswith(".shp"):
        return {}
    ends = (".shp", ".shx", ".dbf", ".cpg")
    files = ((end, path[:-4] + spelling) for end in ends for spelling in (end.upper(), end))
    return {end: file for end, file in files if is_file(file)}


def open_region(region: VectorSource, crs: CrsLike) -> GeoDataFrame:
    """Read polygons. ``crs`` is that of a bare shapely geometry, and stands in for no file's."""
    is_bare = hasattr(region, "wkt") and not hasattr(region, "crs")
    return open_vectors(region, crs=crs if is_bare else None)


def open_area(area: VectorSource, grid: Grid, owner: str) -> GeoDataFrame:
    """Read polygons that limit work on a grid; a bare shapely geometry is in the grid's CRS."""
    frame = open_region(area, grid.crs)
    require_comparable(frame, grid, frame.attrs["source"], owner)
    return frame


def is_raster(source: object) -> bool:
    """Tell whether an object or a file is a raster, and not vectors or a table."""
    if not isinstance(source, str | Path):
        return isinstance(source, Raster)
    path, layer = split_layer(source)
    if (kind := format_of(path)) in (*TABLE_FORMATS, "vectors", *RASTER_FORMATS):
        return kind in RASTER_FORMATS
    if kind == "geopackage" and not Path(path).exists():
        return False
    return layer is None and not vector_layers(_unpacked(path) if is_archive(path) else path)
