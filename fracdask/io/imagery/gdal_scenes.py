"""One file that GDAL reads, and what it says of its bands, as a scene."""

import contextvars
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags

from fracdask.cube.bands import Bands, numbered_names, to_nanometres
from fracdask.cube.crs import CrsLike
from fracdask.cube.dates import as_dates, date_in
from fracdask.cube.decoding import COMMON_FILLS, HUGE, BandCoding
from fracdask.cube.probe import probe_windows
from fracdask.engine.windows import Window
from fracdask.errors import InputError, listing, notify
from fracdask.io import gdal
from fracdask.io.imagery.acquisitions import instant_in
from fracdask.io.imagery.file_names import band_in, dates_as_band_names, stem_of
from fracdask.io.imagery.scenes import Part, Scene
from fracdask.io.paths import name_of
from fracdask.io.remote import is_remote
from fracdask.io.remote_cogs import Cog

DATE_TAG, NAME_TAG = "fracdask_time", "fracdask_name"
_OPENERS = 32
# Set in their threads, which start no more: each thread takes long to open its first CRS.
_opening = contextvars.ContextVar("opening", default=False)


@dataclass(frozen=True)
class RasterPart(Part):
    """Bands of a GDAL raster.

    Where it holds several dates, ``by_date`` lists the file's bands of each, and ``indexes``
    count within those.
    """

    alpha: int | None = None
    masked: bool = False
    by_date: tuple[tuple[int, ...], ...] = ()
    shortcuts: dict[str, Any] = field(default_factory=dict, repr=False)

    def stored(self, dates: slice, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        if (wanted := self.cog_blocks(window)) is None:
            return gdal.read_as_inspected(self.stamp, self._read, dates, window)
        cog, blocks = wanted
        with gdal.opened_in_memory(self.path, cog.with_blocks(blocks)) as dataset:
            return gdal.read_window(dataset, list(self.indexes), window)[None], None

    def cog_blocks(self, window: Window) -> tuple[Cog, list[int]] | None:
        cog = self.stamp.cog
        if cog is None or self.masked or self.by_date or self.step > 1:
            return None
        return cog, cog.blocks_under(self.grid.shape, self.block, self.indexes, window)

    def _read(self, dates: slice, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        indexes = list(self.indexes)
        if self.by_date:
            indexes = [bands[index - 1] for bands in self.by_date[dates] for index in self.indexes]
        with gdal.opened(self.path, **self.shortcuts) as dataset:
            gdal.require_whole(dataset)
            values, hidden = gdal.read_window(dataset, indexes, window, self.step), None
            if self.alpha or self.masked:
                flags = gdal.read_window(dataset, self.alpha or 1, window, self.step, self.masked)
                hidden = flags == 0
        return values.reshape(-1, len(self.indexes), *values.shape[1:]), hidden


def raster_scene(path: str, crs: CrsLike = None, alone: bool = False) -> Scene:
    """Read a file's metadata; ``crs`` stands in where it has none.

    A file that is ``alone``, as a product's or an item's is, keeps nothing in side files.
    """
    with gdal.inspected(path, alone, pixels=False) as dataset:
        if any("complex" in dtype for dtype in dataset.dtypes):
            raise InputError(f"{path} holds complex numbers. Convert them to amplitudes first.")
        bands, alpha = bands_of(dataset), _alpha_band(dataset)
        part = RasterPart(
            path=path,
            stamp=gdal.fingerprint(dataset),
            grid=gdal.grid_of(dataset, crs),
            block=dataset.block_shapes[0],
            dtype=np.dtype(dataset.dtypes[0]),
            indexes=dataset.indexes,
            codings=tuple(codings_of(dataset)),
            masked=dataset.mask_flag_enums[0] == [MaskFlags.per_dataset],
            shortcuts=gdal.shortcuts_for(dataset),
            alpha=alpha,
        )
        # rasterio reads together only bands of one type.
        parts: Sequence[Part] = [part]
        if len(set(dataset.dtypes)) > 1:
            parts = [
                replace(part.take([i]), dtype=np.dtype(t)) for i, t in enumerate(dataset.dtypes)
            ]
        bad, date, dated = bad_bands(dataset), date_of(dataset), dated_bands(dataset)
        instant = _instant_of(dataset)
    if dated is not None:
        return _as_series(part, bands, *dated)
    notes = ["no data: where the file's mask says so"] if part.masked else []
    left_out = (f"bands flagged bad: {listing(np.array(bands.names)[bad])}",) if bad.any() else ()
    if alpha:
        notes.append(f"no data: where the alpha band, number {alpha}, is 0")
        bad[alpha - 1] = True
    if bad.all():
        raise InputError(f"{path} flags all its bands as bad. Correct 'bbl' in its header.")
    if len(bands) == 1 and bands.numbered:
        bands = bands.renamed([band_in(stem_of(path)) or bands.names[0]])
    usual = tuple(np.flatnonzero(~bad).tolist())
    times = (date,) if date else ()
    scene = Scene(tuple(parts), bands, times, usual=usual, notes=tuple(notes), left_out=left_out)
    dates = dates_as_band_names(bands.names)
    return bands_as_dates(scene, dates) if dates else replace(scene, instant=instant)


def bands_as_dates(scene: Scene, times: tuple[np.datetime64, ...]) -> Scene:
    """Read the bands of a scene's one file as the dates of one band."""
    part = scene.parts[0]
    if len(scene.parts) > 1 or len(set(part.codings)) > 1 or not isinstance(part, RasterPart):
        raise InputError(
            f"The bands of {scene.source} are not all stored alike, so they cannot be the dates "
            "of one band. Save one file per date."
        )
    name = band_in(scene.bands.names[0]) or band_in(stem_of(scene.source)) or "band_1"
    by_date = tuple((index,) for index in part.indexes)
    return Scene((replace(part, by_date=by_date).take([0]),), Bands.named([name]), times)


def _as_series(part: RasterPart, bands: Bands, times: list[str], names: list[str]) -> Scene:
    """Read a file whose bands each have a date and a name, as `write` leaves a dated raster."""
    days, distinct = list(dict.fromkeys(times)), list(dict.fromkeys(names))
    index_of = {pair: index for index, pair in enumerate(zip(times, names, strict=True), 1)}
    by_date = tuple(tuple(index_of[day, name] for name in distinct) for day in days)
    first = [index - 1 for index in by_date[0]]
    part = replace(part.take(first), by_date=by_date, indexes=tuple(range(1, len(first) + 1)))
    dates = tuple(as_dates(days, part.path).values)
    return Scene((part,), bands.take(first).renamed(distinct), dates)


def dated_bands(dataset: rasterio.DatasetReader) -> tuple[list[str], list[str]] | None:
    """Return each band's date and name, if the tags of `write` give every name on every date."""
    if DATE_TAG not in dataset.tags(1):
        return None
    tags = [dataset.tags(index) for index in dataset.indexes]
    times, names = ([band.get(tag, "") for band in tags] for tag in (DATE_TAG, NAME_TAG))
    pairs = set(zip(times, names, strict=True))
    complete = all(times) and len(pairs) == len(set(times)) * len(set(names)) == dataset.count
    return (times, names) if complete else None


def _alpha_band(dataset: rasterio.DatasetReader) -> int | None:
    """Find a band that is tagged as alpha and is one; GDAL tags any fourth band of bytes so."""
    if dataset.count == 1 or ColorInterp.alpha not in dataset.colorinterp:
        return None
    index = dataset.colorinterp.index(ColorInterp.alpha) + 1
    windows = probe_windows(dataset.shape)
    seen = np.concatenate([gdal.read_window(dataset, index, w).ravel() for w in windows])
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
    if len(items) < 2 or _opening.get() or not any(is_remote(path) for path in paths):
        return [open_one(item) for item in items]
    # The context carries the job's collection of notices into the threads.
    (context := contextvars.copy_context()).run(_opening.set, True)
    with ThreadPoolExecutor(_OPENERS) as pool:
        return list(pool.map(lambda item: context.copy().run(open_one, item), items))


_DATE_TAGS = (
    "acquisitiondatetime",
    "acquisition_time",
    "acquisition_date",
    "date_acquired",
    "sensing_time",
    "rangebeginningdate",
    "datetime",
    "date",
    "time",
)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?", text)]


def _per_band(dataset: rasterio.DatasetReader, key: str, domain: str | None = None) -> np.ndarray:
    """Read a number for each band from its tags or the ENVI header; NaN where there is none."""
    listed = _numbers(_folded(dataset.tags(ns="ENVI")).get(key, ""))
    if len(listed) == dataset.count:
        return np.array(listed)
    texts = (_folded(dataset.tags(index, ns=domain)).get(key, "") for index in dataset.indexes)
    return np.array([(*_numbers(text), np.nan)[0] for text in texts])


def _folded(*tags: dict[str, str]) -> dict[str, str]:
    return {key.lower(): value for domain in tags for key, value in domain.items()}


def bands_of(dataset: rasterio.DatasetReader) -> Bands:
    """Read names and wavelengths; bands without distinct names are numbered."""
    # GDAL appends the wavelength to the names in an ENVI header.
    names = [
        re.sub(r"\s*\([\d.]+ ?\w*\)$", "", text or "").strip("'\" ")
        for text in dataset.descriptions
    ]
    numbered = numbered_names(dataset.indexes)
    names = [name or number for name, number in zip(names, numbered, strict=True)]
    stored, widths = _per_band(dataset, "wavelength"), _per_band(dataset, "fwhm")
    unit = _folded(dataset.tags(ns="ENVI"), dataset.tags(), dataset.tags(1)).get("wavelength_units")
    if (unit or "").casefold() == "index":
        stored = np.zeros(dataset.count)
    if np.isnan(stored).all():  # GDAL's own place for them
        stored = _per_band(dataset, "central_wavelength_um", "IMAGERY")
        widths, unit = _per_band(dataset, "fwhm_um", "IMAGERY"), "um"
    stored[stored <= 0] = np.nan
    wavelength = to_nanometres(stored, unit)
    return Bands.named(
        names if len(set(names)) == len(names) else numbered,
        wavelength=wavelength,
        fwhm=np.round(widths * wavelength / stored, 6),
        resolution=_per_band(dataset, "native_resolution"),
    )


def bad_bands(dataset: rasterio.DatasetReader) -> np.ndarray:
    """Flag the bands that a bad-band list marks."""
    return _per_band(dataset, "bbl") == 0


def codings_of(dataset: rasterio.DatasetReader) -> list[BandCoding]:
    """Read each band's no-data value, scale, offset and valid range."""
    header = _folded(dataset.tags(ns="ENVI"))
    divisor = (*_numbers(header.get("reflectance_scale_factor", "")), 1.0)[0] or 1.0
    shared, scales, offsets = dataset.tags(), dataset.scales, dataset.offsets
    gains, shifts = (
        _numbers(header.get(f"data_reflectance_{term}_values", "")) for term in ("gain", "offset")
    )
    if len(gains) == dataset.count:  # they outrank the gains that give radiance
        scales, offsets = gains, shifts if len(shifts) == len(gains) else [0.0] * len(gains)
    modis = re.search(
        r"(?:M[OY]D|VNP|VJ1)(09|13)[QACG]", name_of(dataset.name) + shared.get("SHORTNAME", "")
    )
    codings = []
    for position, nodata in enumerate(dataset.nodatavals):
        tags = _folded(shared, dataset.tags(position + 1))
        limits = _numbers(tags.get("valid_range", "")) or [
            (*_numbers(tags.get(key, "")), default)[0]
            for key, default in (("valid_min", -HUGE), ("valid_max", HUGE))
        ]
        fills: tuple[float, ...] | None
        fills = None if nodata is None else () if np.isnan(nodata) else (nodata,)
        scale = scales[position] if scales[position] not in (0, 1) else 1 / divisor
        if modis and scale > 1:  # its scale of 10,000 is a divisor
            scale = 1 / scale
        if modis:  # its fill often goes undeclared
            fill = -3000 if modis[1] == "13" else -28672
            fills = tuple(dict.fromkeys((fill, *(COMMON_FILLS if fills is None else fills))))
        valid = (limits[0], limits[1]) if len(limits) == 2 else (-HUGE, HUGE)
        codings.append(BandCoding(fills, scale, offsets[position], valid))
    return codings


def date_of(dataset: rasterio.DatasetReader) -> np.datetime64 | None:
    """Read the day of observation. TIFFTAG_DATETIME is not it: that is when the file was made."""
    return date_in(_date_tag(dataset)[1])


def _instant_of(dataset: rasterio.DatasetReader) -> np.datetime64 | None:
    """Read the time of observation, where it has a zone or its tag is defined as UTC."""
    key, text = _date_tag(dataset)
    zoned = re.search(r"\d(Z|[-+]\d\d:\d\d)(?!\d)", text)
    return instant_in(text) if zoned or key in ("acquisitiondatetime", "sensing_time") else None


def _date_tag(dataset: rasterio.DatasetReader) -> tuple[str, str]:
    tags = _folded(*(dataset.tags(ns=domain) for domain in (None, "ENVI", "IMAGERY")))
    dated = ((key, tags[key]) for key in _DATE_TAGS if key in tags and date_in(tags[key]))
    return next(dated, ("", ""))
