"""Opening imagery."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import rasterio
import xarray as xr
from rasterio.enums import MaskFlags

from fracdask.cube.bands import Bands, to_nanometres
from fracdask.cube.chunks import ChunkSpec, Window, plan_chunks
from fracdask.cube.decoding import BandCoding, decode, zero_is_fill
from fracdask.cube.images import make_image
from fracdask.cube.probe import as_columns, probe_windows, remember_probe
from fracdask.errors import InputError, listing, notify
from fracdask.io import raster
from fracdask.io.band_metadata import bad_bands, bands_of, codings_of


@dataclass(frozen=True)
class _Reader:
    path: str
    indexes: tuple[int, ...]
    codings: tuple[BandCoding, ...]
    masked: bool

    def read(self, dataset: rasterio.DatasetReader, window: Window) -> np.ndarray:
        values = decode(raster.read_window(dataset, list(self.indexes), window), self.codings)
        if self.masked:
            spans = tuple((span.start, span.stop) for span in window)
            np.copyto(values, np.nan, where=dataset.read_masks(1, window=spans) == 0)
        return values

    def __call__(self, window: Window) -> np.ndarray:
        with raster.opened(self.path) as dataset:
            return self.read(dataset, window)


def open_image(
    source: raster.PathLike,
    *,
    bands: Sequence[str | int] | None = None,
    names: Sequence[str] | None = None,
    nodata: float | None = None,
    scale: float | None = None,
    offset: float | None = None,
    wavelengths: Sequence[float] | None = None,
    resolution: float | Sequence[float] | None = None,
    crs: Any = None,
    chunks: ChunkSpec = None,
) -> xr.DataArray:
    """Open imagery lazily.

    Parameters
    ----------
    source : path
        Any raster that GDAL reads.
    bands : sequence of str or int, optional
        The bands to keep, by name or by number from 1.
    names, wavelengths, resolution : sequence, optional
        Names, centre wavelengths and native pixel sizes in metres, in place of the file's.
    nodata : float, optional
        The no-data value, in place of the file's and of the common fill values.
    scale, offset : float, optional
        Stored values become ``value * scale + offset``, in place of the file's own terms.
    crs : optional
        The CRS of a file that has none.
    chunks : int or (int, int), optional
        Rows and columns of a chunk. By default they follow the file's blocks.

    Returns
    -------
    xarray.DataArray
        float32 on (band, y, x), with NaN for no data.
    """
    path = raster.locate(source)
    with raster.inspected(path) as dataset:
        grid, own = raster.grid_of(dataset, crs), bands_of(dataset)
        if bands is None:
            bad = bad_bands(dataset)
            keep = np.flatnonzero(~bad).tolist()
            if bad.any():
                notify(
                    f"{source}: left out bands flagged bad: {listing(np.array(own.names)[bad])}."
                )
        else:
            keep = own.recognised().select(bands, str(source))
        own = own.take(keep)
        for option, values in (("names", names), ("wavelengths", wavelengths)):
            if values is not None and len(values) != len(own):
                raise InputError(f"{source} has {len(own)} bands, but {option} has {len(values)}.")
        described = Bands.named(
            names or own.names,
            wavelength=own.wavelength if wavelengths is None else to_nanometres(wavelengths),
            fwhm=own.fwhm,
            resolution=resolution or grid.resolution,
        ).recognised()
        given = {"nodata": None if nodata is None else (nodata,), "scale": scale, "offset": offset}
        overrides: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
        stored = codings_of(dataset)
        codings = tuple(replace(stored[i], **overrides) for i in keep)
        masked = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        reader = _Reader(path, tuple(i + 1 for i in keep), codings, masked)
        data = raster.lazy_windows(
            reader,
            (len(keep), *grid.shape),
            plan_chunks(grid.shape, 4 * len(keep), dataset.block_shapes[0], chunks),
            np.float32,
            (raster.fingerprint(dataset), reader),
        )
        applied = _applied(codings, np.dtype(dataset.dtypes[0]))
        image = make_image(
            data, grid, described, source=str(source), scale=codings[0].scale, applied=applied
        )
        windows = probe_windows(grid.shape)
        remember_probe(image, as_columns([reader.read(dataset, window) for window in windows]))
    return image


def _applied(codings: tuple[BandCoding, ...], dtype: np.dtype) -> list[str]:
    coding = codings[0]
    fills = listing(f"{value:.10g}" for value in coding.fills(dtype)) or "none"
    said = [f"no data: {fills}" if coding.nodata is not None else f"no data (assumed): {fills}"]
    if zero_is_fill(dtype, codings):
        said.append("no data (assumed): 0 in every band")
    if (coding.scale, coding.offset) != (1, 0):
        said.append(f"value = stored × {coding.scale:g} + {coding.offset:g}")
    return said
