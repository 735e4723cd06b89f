"""One file that GDAL reads, as a scene."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags

from fracdask.cube.bands import Bands
from fracdask.cube.chunks import Window
from fracdask.cube.probe import probe_windows
from fracdask.errors import InputError, listing, notify
from fracdask.io import raster
from fracdask.io.band_metadata import bad_bands, bands_of, codings_of, date_of
from fracdask.io.file_names import band_in, dates_as_band_names, stem_of
from fracdask.io.locations import is_remote
from fracdask.io.scenes import Part, Scene


@dataclass(frozen=True)
class RasterPart(Part):
    """Bands of a GDAL raster. If it is ``dated``, its bands are the dates of one band."""

    alpha: int | None = None
    masked: bool = False
    dated: bool = False
    shortcuts: dict[str, Any] = field(default_factory=dict, repr=False)

    def stored(self, dates: slice, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        indexes = list(range(dates.start + 1, dates.stop + 1) if self.dated else self.indexes)
        with raster.opened(self.path, **self.shortcuts) as dataset:
            raster.require_whole(dataset)
            values, hidden = raster.read_window(dataset, indexes, window, self.step), None
            if self.alpha or self.masked:
                flags = raster.read_window(dataset, self.alpha or 1, window, self.step, self.masked)
                hidden = flags == 0
        return values[:, None] if self.dated else values[None], hidden


def raster_scene(path: str, crs: Any = None) -> Scene:
    """Read a file's metadata; ``crs`` stands in where it has none."""
    with raster.inspected(path) as dataset:
        if any("complex" in dtype for dtype in dataset.dtypes):
            raise InputError(f"{path} holds complex numbers. Convert them to amplitudes first.")
        bands, alpha = bands_of(dataset), _alpha_band(dataset)
        part = RasterPart(
            path=path,
            stamp=raster.fingerprint(dataset),
            grid=raster.grid_of(dataset, crs),
            block=dataset.block_shapes[0],
            dtype=np.dtype(dataset.dtypes[0]),
            indexes=dataset.indexes,
            codings=tuple(codings_of(dataset)),
            masked=dataset.mask_flag_enums[0] == [MaskFlags.per_dataset],
            shortcuts=raster.shortcuts_for(dataset),
            alpha=alpha,
        )
        # rasterio reads together only bands of one type.
        parts: Sequence[Part] = [part]
        if len(set(dataset.dtypes)) > 1:
            parts = [
                replace(part.take([i]), dtype=np.dtype(t)) for i, t in enumerate(dataset.dtypes)
            ]
        bad, date = bad_bands(dataset), date_of(dataset)
    notes = ["no data: where the file's mask says so"] * part.masked
    if bad.any():
        notes.append(f"left out bands flagged bad: {listing(np.array(bands.names)[bad])}")
    if alpha:
        notes.append(f"no data: where the alpha band, number {alpha}, is 0")
        bad[alpha - 1] = True
    if bad.all():
        raise InputError(f"{path} flags all its bands as bad. Correct 'bbl' in its header.")
    if len(bands) == 1 and bands.numbered:
        bands = bands.renamed([band_in(stem_of(path)) or bands.names[0]])
    usual = tuple(np.flatnonzero(~bad).tolist())
    scene = Scene(tuple(parts), bands, (date,) if date else (), usual=usual, notes=tuple(notes))
    dates = dates_as_band_names(bands.names)
    return bands_as_dates(scene, dates) if dates else scene


def bands_as_dates(scene: Scene, times: tuple[np.datetime64, ...]) -> Scene:
    """Read the bands of a scene's one file as the dates of one band."""
    part = scene.parts[0]
    if len(scene.parts) > 1 or len(set(part.codings)) > 1 or not isinstance(part, RasterPart):
        raise InputError(
            f"The bands of {scene.source} are not all stored alike, so they cannot be the dates "
            "of one band. Save one file a date."
        )
    name = band_in(scene.bands.names[0]) or band_in(stem_of(scene.source)) or "band_1"
    return Scene((replace(part, dated=True).take([0]),), Bands.named([name]), times)


def _alpha_band(dataset: rasterio.DatasetReader) -> int | None:
    """Find a band that is tagged as alpha and is one; GDAL tags any fourth band of bytes so."""
    if dataset.count == 1 or ColorInterp.alpha not in dataset.colorinterp:
        return None
    index = dataset.colorinterp.index(ColorInterp.alpha) + 1
    windows = probe_windows(dataset.shape)
    seen = np.concatenate([raster.read_window(dataset, index, w).ravel() for w in windows])
    if not seen.any():
        seen = dataset.read(index, out_shape=tuple(min(side, 256) for side in dataset.shape))
    if 2 * np.isin(seen, (255, 65535)).sum() >= np.count_nonzero(seen):
        return index
    notify(f"{dataset.name}: band {index} is tagged as alpha but holds data, so it is a band.")
    return None


def each_file(
    open_one: Callable[[Any], Any], items: Sequence[Any], paths: Sequence[str]
) -> list[Any]:
    """Open many things in order, several at a time where the wait is for a server."""
    if len(items) < 2 or not any(is_remote(path) for path in paths):
        return [open_one(item) for item in items]
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(open_one, items))
