"""Lazy windows of one file that GDAL reads."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import rasterio
from dask.tokenize import tokenize
from numpy.typing import DTypeLike
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import MemoryFile
from rasterio.session import DummySession

from fracdask.cube.crs import CrsLike, as_crs
from fracdask.cube.grid import Grid, require_unrotated
from fracdask.engine.graphs import Chunks, from_windows
from fracdask.engine.windows import Window, window_shape
from fracdask.errors import InputError, listing
from fracdask.io.fingerprints import Fingerprint, held_by
from fracdask.io.formats import format_of
from fracdask.io.paths import (
    RefusedError,
    RemoteFile,
    Result,
    Stamp,
    UnreadableError,
    address_of,
    files_under,
    is_archive,
    is_readable_here,
    name_of,
    opened_file,
    patiently,
    shown,
    stamp,
    unreadable,
)
from fracdask.io.remote import gdal_options, is_remote, split_query
from fracdask.io.remote_cogs import Cog
from fracdask.io.truncation import (
    TIFF_MARKS,
    require_complete,
    require_complete_content,
    truncated_error,
)

GDAL_ERRORS = (RasterioError, CPLE_BaseError)
MOST_PIXELS_A_SIDE = 2**24
_GDAL_OPTIONS = {
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",  # or GDAL leaves a file beside each gzipped input
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # look for side files by name: folders can be huge
}
# An error in one of GDAL's own threads is lost, and leaves zeros or no data. dask has the threads.
_ONE_THREAD = {"GDAL_NUM_THREADS": 1, "VRT_NUM_THREADS": 1}
_DESTINATION = re.compile(r'<DstRect xOff="(.+?)" yOff="(.+?)" xSize="(.+?)" ySize="(.+?)"')
_NO_SIDE_FILES = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}
# The side files that change a raster's values, and how each begins.
_SIDE_FILES = {".aux.xml": (b"<PAM", b"<?xml"), ".msk": TIFF_MARKS}

_expected: ContextVar[Fingerprint | None] = ContextVar("expected", default=None)
_fingerprints: weakref.WeakKeyDictionary[Any, Fingerprint] = weakref.WeakKeyDictionary()


def _gdal_name(path: str) -> str:
    """Name a raster as GDAL does; an archive stands for the one raster in it."""
    if not is_archive(path):
        return re.sub(r"^(gs|az)://", r"/vsi\1/", path)
    rasters = [file for file in files_under(path) if format_of(file) in ("geotiff", "raster")]
    if len(rasters) != 1:
        names = [re.sub(r"^/vsi\w+/", "", file) for file in rasters]
        remedy = f"Name one, or a glob: {listing(names, 3)}" if names else "Unpack it"
        raise InputError(f"{path} holds {len(rasters)} rasters, not one. {remedy}.")
    return rasters[0]


class _PixelReader(rasterio.DatasetReader):
    """A file on disk, opened without its CRS or any credentials, which take most of the time."""

    def read_crs(self) -> None:
        return None


@contextlib.contextmanager
def opened(
    path: str, *, only_pixels: bool = False, **shortcuts: Any
) -> Iterator[rasterio.DatasetReader]:
    """Open a raster; any failure to read it becomes an `InputError`.

    Each task opens the file anew, which needs no lock and frees GDAL's cache with each chunk.
    """
    options: dict[str, Any] = {k: v for k, v in _GDAL_OPTIONS.items() if k not in os.environ}
    options |= gdal_options(path) | _ONE_THREAD | shortcuts
    if expected := _expected.get():
        options |= expected.options
    reader = _PixelReader if only_pixels else rasterio.open
    try:
        with rasterio.Env(**options), reader(_gdal_name(path)) as dataset:
            if expected and expected.metadata and _metadata(dataset) != expected.metadata:
                raise unreadable(path, "its metadata or mask differs from when it was opened")
            yield dataset
    except GDAL_ERRORS as error:
        raise unreadable(path, error.__cause__ or error) from None


@contextlib.contextmanager
def opened_in_memory(path: str, content: bytes) -> Iterator[rasterio.DatasetReader]:
    """Open what was fetched of a GeoTIFF on a server, under the name of that file."""
    try:
        with (
            rasterio.Env(DummySession(), **_ONE_THREAD, **_NO_SIDE_FILES),  # no credentials
            MemoryFile(content, dirname=uuid.uuid4().hex, filename=shown(path)) as file,
            file.open(driver="GTiff") as dataset,
        ):
            yield dataset
    except GDAL_ERRORS as error:
        raise unreadable(path, error.__cause__ or error) from None


def _metadata(dataset: rasterio.DatasetReader) -> str:
    """Hash what GDAL silently goes on without when a server's answer is cut short."""
    grid = dataset.shape, dataset.transform, bool(dataset.crs)
    coding = dataset.nodatavals, dataset.scales, dataset.offsets, dataset.mask_flag_enums[0]
    tags = dataset.descriptions, dataset.tags(), dataset.tags(1), dataset.tags(ns="ENVI")
    return tokenize(repr((grid, coding, tags)))


def shortcuts_for(dataset: rasterio.DatasetReader) -> dict[str, Any]:
    """Choose the options that make `opened` faster for reading this file's pixels."""
    options: dict[str, Any] = {}
    if is_remote(address_of(dataset.name)):
        return dict(fingerprint(dataset).options)
    if dataset.driver == "GTiff" and len(dataset.files) == 1:
        options |= _NO_SIDE_FILES
    on_disk = Path(dataset.name).is_file()
    if dataset.driver == "GTiff" and on_disk:
        options["only_pixels"] = True
    # Bypassing the block cache saves a copy, but reads strips of interleaved pixels once a band.
    apart = dataset.count == 1 or dataset.interleaving == Interleaving.band
    if dataset.compression is None and on_disk:
        if dataset.driver == "GTiff" and (apart or dataset.block_shapes[0][1] < dataset.width):
            options["GTIFF_DIRECT_IO"] = True
        elif dataset.driver == "ENVI" and apart:
            options["GDAL_ONE_BIG_READ"] = True
    return options


@contextlib.contextmanager
def inspected(
    path: str, alone: bool = False, pixels: bool = True
) -> Iterator[rasterio.DatasetReader]:
    """Open a raster for its metadata, after checking that it and all that it rests on are whole.

    A server is not asked for the side files of a raster that is ``alone``, as a STAC asset is.
    Without ``pixels``, only those of an alpha band can be read, and a header may be enough.
    """
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        stack, dataset = patiently(functools.partial(_inspect, path, alone, pixels))
        with stack:
            yield dataset


def _inspect(
    path: str, alone: bool, pixels: bool
) -> tuple[contextlib.ExitStack, rasterio.DatasetReader]:
    with contextlib.ExitStack() as stack:
        dataset, found = (
            _inspect_remote(path, alone, pixels, stack)
            if is_remote(path)
            else _inspect_local(path, stack)
        )
        _fingerprints[dataset] = found
        return stack.pop_all(), dataset


def _with_bands(path: str, stack: contextlib.ExitStack, **options: Any) -> rasterio.DatasetReader:
    dataset = stack.enter_context(opened(path, **options))
    if dataset.count == 0:
        raise InputError(
            f"{shown(path)} holds no raster bands of its own. Open one of its parts: "
            f"{shown(listing(dataset.subdatasets)) or 'it has none'}."
        )
    return dataset


def _inspect_local(
    path: str, stack: contextlib.ExitStack
) -> tuple[rasterio.DatasetReader, Fingerprint]:
    stamps = {path: stamp(path)}  # before it is read, so that no change falls between the two
    dataset = _with_bands(path, stack)
    require_whole(dataset)
    sides = [dataset.name + end for end in _SIDE_FILES if Path(dataset.name + end).is_file()]
    _require_side_files(dataset, sides)
    files = _files_of(dataset)
    raw = _inspect_files(dataset, files, stamps)
    return dataset, Fingerprint(tuple(stamps.items()), raw=raw)


def _inspect_remote(
    path: str, alone: bool, pixels: bool, stack: contextlib.ExitStack
) -> tuple[rasterio.DatasetReader, Fingerprint]:
    """Open a raster in few requests, and let no failed one pass for a side file that is absent."""
    stamps: dict[str, Stamp | None] = {path: None}
    options, file = {}, None
    with contextlib.suppress(UnreadableError):  # GDAL has more ways to sign in, such as .netrc
        file = RemoteFile(path)
    if file is not None:
        stamps[path] = file.stamp
        require_complete_content(path, file)  # type: ignore[arg-type]
        stamps |= {} if alone else dict(_remote_side_files(path))
    if _is_tile(path) and len(stamps) == 1 and (alone or file is not None):
        options = _NO_SIDE_FILES
    if options and file is not None and not pixels and (cog := Cog.of(path, file)):
        dataset = stack.enter_context(opened_in_memory(path, cog.header))
        planes = dataset.count if dataset.interleaving == Interleaving.band else 1
        plain = cog.has_blocks(dataset.shape, dataset.block_shapes[0], planes)
        if plain and _is_placed(dataset) and ColorInterp.alpha not in dataset.colorinterp:
            found = Fingerprint(tuple(stamps.items()), _metadata(dataset), options, cog=cog)
            return dataset, found
        stack.close()
    dataset = _with_bands(path, stack, **options)
    metadata = _metadata(dataset)
    if options and not _is_placed(dataset):
        options, metadata = {}, ""  # it may have a world file
    if not (alone and options):  # each read compares too, but can then only fail
        stack.close()
        dataset = _with_bands(path, stack, **options)
        if metadata not in ("", metadata := _metadata(dataset)):
            raise unreadable(path, "its server gives other metadata each time")
    _require_side_files(dataset, list(stamps)[1:])
    raw = dataset.driver not in ("GTiff", "JP2OpenJPEG", "VRT")
    if file is not None and dataset.driver == "ENVI":
        _require_whole_envi(dataset, path)
    if file is not None and not options:
        raw |= _inspect_files(dataset, _files_of(dataset)[1:], stamps)
    return dataset, Fingerprint(tuple(stamps.items()), metadata, options, raw)


def _is_placed(dataset: rasterio.DatasetReader) -> bool:
    return bool(dataset.crs) and not dataset.transform.is_identity


def _is_tile(path: str) -> bool:
    """Tell GeoTIFF and JPEG 2000, which need no other file and whose cut blocks do not decode."""
    return format_of(path) == "geotiff" or name_of(path).lower().endswith(".jp2")


def _remote_side_files(path: str) -> Iterator[tuple[str, Stamp]]:
    address, query = split_query(path)
    for end, beginnings in _SIDE_FILES.items():
        with contextlib.suppress(RefusedError):
            file = RemoteFile(side := f"{address}{end}{query}")
            if file.read(8).startswith(beginnings):  # some servers answer any address with a page
                yield side, file.stamp


def _files_of(dataset: rasterio.DatasetReader) -> list[str]:
    return [address_of(file) for file in dataset.files]


def _require_side_files(dataset: rasterio.DatasetReader, sides: list[str]) -> None:
    """Refuse a raster whose mask or metadata lies beside it, and that GDAL opened without it."""
    for side in sides:
        if name_of(side).endswith(".msk"):
            used = dataset.mask_flag_enums[0] not in ([MaskFlags.all_valid], [MaskFlags.nodata])
        else:
            used = not is_remote(side) or side in _files_of(dataset)
            with opened_file(side) as file:
                if not re.search(rb"</PAMDataset>|<PAMDataset\s*/>", file.read()):
                    raise truncated_error(side)
        if not used:
            raise UnreadableError(
                f"{shown(side)} belongs to {shown(dataset.name)}, but GDAL cannot read it. Fetch "
                "both to one folder, or delete it if it is a leftover."
            )


def _inspect_files(
    dataset: rasterio.DatasetReader, files: list[str], stamps: dict[str, Stamp | None]
) -> bool:
    """Check and stamp a raster's files, and those of a VRT's sources in turn.

    Tells whether any is raw and remote. Of a VRT's GeoTIFF and JPEG 2000 tiles on servers, which
    may be thousands, none is asked for.
    """
    raw = False
    for file in files:
        is_source = (
            dataset.driver == "VRT" and format_of(file) != "side file" and file not in stamps
        )
        is_tile = _is_tile(file)
        if is_remote(file) and is_tile:
            continue
        if file not in stamps and (found := stamp(file)) is not None:
            stamps[file] = found
        if is_readable_here(file):
            require_complete(file)
        if is_source and is_tile:
            sides = (file + end for end in _SIDE_FILES)
            stamps |= {side: found for side in sides if (found := stamp(side))}
        elif is_source and format_of(file) in ("virtual", "raster"):
            with contextlib.ExitStack() as stack:
                try:
                    source = stack.enter_context(opened(file))
                except UnreadableError:  # raw bytes that only the VRT describes; else reading fails
                    raw |= is_remote(file)
                    continue
                if source.driver == "ENVI":
                    _require_whole_envi(source, file)
                raw |= is_remote(file) and source.driver != "VRT"
                raw |= _inspect_files(source, _files_of(source), stamps)
    if dataset.driver == "ENVI" and dataset.name.startswith(("/vsizip/", "/vsitar/")):
        _require_whole_envi(dataset, dataset.name)
    return raw


def require_whole(dataset: rasterio.DatasetReader) -> None:
    """Refuse a truncated file on disk, whose missing part GDAL may read as zeros."""
    if dataset.driver not in ("ENVI", "GTiff") or not (file := Path(dataset.name)).is_file():
        return
    if dataset.driver == "ENVI":
        _require_whole_envi(dataset, dataset.name)
    elif file.stat().st_size < (expected := _last_block_end(dataset)):
        raise truncated_error(dataset.name, expected)


def _last_block_end(dataset: rasterio.DatasetReader) -> int:
    rows, columns = (
        (n - 1) // b for n, b in zip(dataset.shape, dataset.block_shapes[0], strict=True)
    )
    keys = (f"BLOCK_{fact}_{columns}_{rows}" for fact in ("OFFSET", "SIZE"))
    return sum(int(dataset.get_tag_item(key, "TIFF", dataset.count) or 0) for key in keys)


def _require_whole_envi(dataset: rasterio.DatasetReader, path: str) -> None:
    if not (is_remote(path) or is_readable_here(path)):
        return
    header = dataset.tags(ns="ENVI")
    expected = int(header.get("header_offset", 0)) + (
        dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
    )
    with opened_file(path) as file:
        whole = file.seek(0, os.SEEK_END) >= expected
        if header.get("file_compression") == "1":  # gzip ends with the size of its content
            file.seek(-4, os.SEEK_END)
            whole = int.from_bytes(file.read(), "little") == expected % 2**32
    if not whole:
        raise truncated_error(path, expected)
    if any(text.count("{") > text.count("}") for text in header.values()):
        raise truncated_error(f"The header of {path}")


def grid_of(dataset: rasterio.DatasetReader, crs: CrsLike = None) -> Grid:
    """Read a file's grid; ``crs`` stands in where it has none."""
    require_unrotated(dataset.transform, shown(dataset.name))
    if max(dataset.shape) > MOST_PIXELS_A_SIDE:
        raise InputError(
            f"{shown(dataset.name)} claims {dataset.height:,} × {dataset.width:,} pixels, and a "
            f"side has at most {MOST_PIXELS_A_SIDE:,}. Check its header, or cut it into tiles."
        )
    return Grid(dataset.shape, dataset.transform, as_crs(dataset.crs or crs))


def fingerprint(dataset: rasterio.DatasetReader) -> Fingerprint:
    """Identify the present content of a raster: of all its files, if it is being `inspected`."""
    if dataset not in _fingerprints:
        path = address_of(dataset.name)
        _fingerprints[dataset] = Fingerprint(((path, stamp(path)),))
    return _fingerprints[dataset]


def read_as_inspected(
    expected: Fingerprint, read: Callable[..., Result], *arguments: Any
) -> Result:
    """Call a function that opens and reads a raster, unless that is no longer what it was."""
    token = _expected.set(expected)
    try:
        values = read(*arguments)
        if expected.raw and tokenize(values) != tokenize(read(*arguments)):
            raise unreadable(expected.stamps[0][0], "its server gives other values each time")
        return values
    finally:
        _expected.reset(token)
        expected.require_unchanged()


def read_window(
    dataset: rasterio.DatasetReader,
    indexes: Any,
    window: Window,
    step: int = 1,
    masks: bool = False,
) -> np.ndarray:
    """Read bands as they are stored, or their masks, at one pixel in ``step``.

    The window counts pixels of the coarsened grid. GDAL takes them from overviews where it can.
    """
    spans = tuple(
        (span.start * step, min(span.stop * step, size))
        for span, size in zip(window, dataset.shape, strict=True)
    )
    shape = window_shape(window) if step > 1 else None
    if masks and dataset.mask_flag_enums[0] == [MaskFlags.all_valid]:
        raise unreadable(address_of(dataset.name), "its mask is lost")
    values = (dataset.read_masks if masks else dataset.read)(indexes, window=spans, out_shape=shape)
    if dataset.driver == "VRT":
        for band in np.unique(dataset.indexes if indexes is None else indexes).tolist():
            _require_sources(dataset, band, spans, step)
    return values


def _require_sources(dataset: rasterio.DatasetReader, band: int, spans: Any, step: int) -> None:
    """Fail if a source of a VRT under a window does not open.

    GDAL may say so only once in a process, and rasterio takes a failure without a message for
    success. A checksum that fails always has one, and one pixel's is enough to open a source.
    """
    (top, bottom), (left, right) = spans
    for source in dataset.tags(band, ns="vrt_sources").values():
        place = _DESTINATION.search(source)
        x, y, width, height = map(float, place.groups()) if place else (0, 0, right, bottom)
        rows = max(top, round(y)), min(bottom, round(y + height))
        columns = max(left, round(x)), min(right, round(x + width))
        if rows[0] >= rows[1] or columns[0] >= columns[1]:
            continue
        name = re.search(r">([^<]*)</SourceFilename>", source)
        if step > 1 or not (name and format_of(name[1]) == "virtual"):  # which has sources itself
            rows, columns = (rows[0], rows[0] + 1), (columns[0], columns[0] + 1)
        try:
            dataset.checksum(band, window=(rows, columns))
        except GDAL_ERRORS:
            cause = f"its source {name[1] if name else ''} does not open"
            raise unreadable(address_of(dataset.name), cause) from None


def lazy_blocks(
    read: Callable[[Any], np.ndarray], chunks: Chunks, dtype: DTypeLike, identity: object
) -> da.Array:
    """Build a dask array whose chunks come from ``read(slices)``, tried again if it fails.

    ``identity`` must differ whenever the values could, since it names the array. If it holds
    a raster's `fingerprint`, each chunk is read from that version of the raster.
    """
    name = f"read-{tokenize(identity, chunks)}"
    if (expected := next(held_by(identity, Fingerprint), None)) is not None:
        read = functools.partial(read_as_inspected, expected, read)
    return from_windows(functools.partial(read_patiently, read), chunks, dtype, name)


def read_patiently(read: Callable[[Any], Result], part: Any) -> Result:
    """Read part of files that have been opened before, outlasting a passing failure."""
    return patiently(functools.partial(read, part), opened_before=True)
