"""The one table of file formats, by the ends of their names."""

import os

_SUFFIXES = {
    "geotiff": (".tif", ".tiff"),
    "raster": (".jp2", ".img", ".bsq", ".bil", ".bip", ".dat"),
    "virtual": (".vrt",),
    "netcdf": (".nc", ".nc4", ".cdf"),
    "zarr": (".zarr",),
    "text": (".csv", ".tsv", ".txt"),
    "excel": (".xlsx", ".xlsm"),
    "parquet": (".parquet", ".pq", ".geoparquet"),
    "geopackage": (".gpkg",),
    "vectors": (".shp", ".geojson", ".fgb", ".kml", ".gml"),
    "library": (".sli", ".esl", ".lib", ".slb", ".spl"),
    "spectrum": (".asd", ".sed", ".sig"),
    "model": (".npz",),
    "archive": (".zip", ".tar"),
    "side file": (
        *(".aux.xml", ".ovr", ".msk", ".hdr", ".tfw", ".prj", ".qml", ".properties"),
        *(".vat.dbf", ".vat.cpg"),
    ),
}
RASTER_FORMATS = ("geotiff", "raster", "virtual", "netcdf", "zarr")
TABLE_FORMATS = ("text", "excel", "parquet")
VECTOR_FORMATS = ("geopackage", "vectors")
ZARR_ROOTS = ("zarr.json", ".zmetadata", ".zgroup")  # the metadata at the top of Zarr data
WRITTEN_TABLES = (".csv", ".xlsx", ".parquet", ".gpkg")
WRITTEN = (".zarr", ".tif", ".tiff", ".nc", ".sli", *WRITTEN_TABLES)


def suffixes_of(*formats: str) -> tuple[str, ...]:
    """List the ends that the names of files of some formats have."""
    return tuple(suffix for name in formats for suffix in _SUFFIXES[name])


def format_of(path: str | os.PathLike[str]) -> str | None:
    """Name the format of a file or an address, in any letter case; None if it is unknown."""
    text = os.fspath(path)
    name = (text.partition("?")[0] if "://" in text else text).rstrip("/").lower()
    return next((kind for kind, suffixes in _SUFFIXES.items() if name.endswith(suffixes)), None)
