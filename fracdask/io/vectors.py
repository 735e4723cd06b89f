"""Opening points, lines and polygons."""

from __future__ import annotations

import codecs
import io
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


VectorSource: TypeAlias = "PathLike | GeoDataFrame | GeoSeries | shapely.Geometry"
PIXEL_OUTLINES = "pixel_outlines"  # the layer that only guides the eye, beside points to label
OWN_LAYER = {"written_by": "fracdask"}  # the metadata of each layer that `write` makes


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


def vector_layers(path: str) -> list[str]:
    """Name the layers of a file that have geometry; none if it is no vector file."""
    import pyogrio

    try:
        return [name for name, kind in pyogrio.list_layers(vector_name(path)) if kind is not None]
    except pyogrio.errors.DataSourceError:
        return []


def own_layers(path: str) -> list[str]:
    """Name the layers of a GeoPackage that fracdask wrote."""
    import pyogrio

    def metadata(layer: str) -> dict[str, str]:
        return pyogrio.read_info(vector_name(path), layer=layer)["layer_metadata"] or {}

    return [name for name in vector_layers(path) if OWN_LAYER.items() <= metadata(name).items()]


def _read(path: str, layer: str | None, encoding: str | None) -> GeoDataFrame:
    import geopandas
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    if "://" not in path and not path.startswith("/vsi") and not Path(path).exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if is_archive(path):
        path = _unpacked(path)
    parquet = format_of(path) == "parquet"
    layers = [] if parquet else vector_layers(path)
    if layer is None and len(layers) > 1:
        layers = [name for name in layers if name != PIXEL_OUTLINES or name not in own_layers(path)]
    if layer is not None:
        require_choice(f"layer of {path}", layer, layers)
    elif len(layers) > 1:
        raise InputError(f"{path} has the layers {listing(layers)}. Name one: {path}:{layers[0]}")
    layer = layer or next(iter(layers), None)
    parts = _shapefile_parts(path, layer)
    for part in parts.values():
        require_complete(part)
    is_local = Path(path).exists()
    try:
        if parquet:
            return geopandas.read_parquet(path if is_local else io.BytesIO(read_bytes(path)))
        options: dict[str, Any] = {
            "layer": layer,
            "encoding": _encoding(parts, encoding),
            "on_invalid": "fix",
        }
        options["mixed_offsets_as_utc"] = False  # in UTC, a date may be another day
        if is_remote(path) and not parts:  # GDAL would take an answer cut short for the end
            frame = pyogrio.read_dataframe(read_bytes(path), **options)
        else:
            frame = pyogrio.read_dataframe(vector_name(path), **options)
    except InputError:
        raise
    except (DataLayerError, DataSourceError, ValueError, OSError) as error:
        raise InputError(
            shown(f"{path} cannot be read as points, lines or polygons: {error} Export it again.")
        ) from None
    return geopandas.GeoDataFrame(frame)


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


def _encoding(parts: dict[str, str], given: str | None) -> str | None:
    """Choose the encoding of a shapefile's text; None leaves it to GDAL."""
    if given is not None:
        try:
            return codecs.lookup(given).name
        except LookupError:
            raise InputError(f"Unknown encoding '{given}'. Give one such as 'cp1252'.") from None
    if ".dbf" not in parts or ".cpg" in parts:
        return None
    with opened_file(parts[".dbf"]) as file:
        header = file.read(32)
        fields = file.read(max(0, int.from_bytes(header[8:10], "little") - 32))
        names = b" ".join(fields[i : i + 11].partition(b"\0")[0] for i in range(0, len(fields), 32))
        text = names + file.read()
    # Text in a code page is all but never valid UTF-8, and many programs set the header's code
    # page whatever they write.
    try:
        text.decode("utf-8")
    except UnicodeDecodeError:
        if header[29]:
            return None
        raise InputError(
            f"{shown(parts['.dbf'])} declares no encoding, and its text is not UTF-8. Name it with "
            "encoding= of fd.open_vectors, such as 'cp1252', or in a .cpg file beside it."
        ) from None
    return "utf-8"


def open_area(area: VectorSource, grid: Grid, owner: str) -> GeoDataFrame:
    """Read polygons that limit work on a grid; a bare shapely geometry is in the grid's CRS."""
    is_bare = hasattr(area, "wkt") and not hasattr(area, "crs")
    frame = open_vectors(area, crs=grid.crs if is_bare else None)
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
