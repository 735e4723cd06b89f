"""Naming bands, and matching those of an image to those that a model or library needs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.sensors import COLOUR_ALIASES, COLOURS, SENSORS, THERMAL
from fracdask.errors import InputError, listing, unknown

BAND_FACTS = ("wavelength", "fwhm", "resolution")
_METRES = 1e-4  # wavelengths under this are in metres
_NANOMETRES_IN = {
    **dict.fromkeys(("millimeters", "mm"), 1e6),
    **dict.fromkeys(("centimeters", "cm"), 1e7),
    **dict.fromkeys(("meters", "m"), 1e9),
    "angstroms": 0.1,
}
_NUMBERING = ("sentinel-2", "landsat-8", "landsat-5", "modis")  # each numbers its bands its own way


def band_key(name: object) -> str:
    """Reduce a band name to what its spellings share: 'B02', "'b2'" and 'SR_B2' give 'b2'."""
    key = re.sub(r"[\s'\"_]", "", str(name)).casefold()
    key = re.sub(r"^(?:sr|st|surrefl)?b0*(?=\d+a?$)", "b", key)
    return COLOUR_ALIASES.get(key, key)


def numbered_names(numbers: Iterable[int]) -> list[str]:
    """Name bands that have no names, by their numbers from 1."""
    return [f"band_{number}" for number in numbers]


def to_nanometres(values: Any, unit: str | None = None) -> np.ndarray:
    """Convert wavelengths; with no known unit, values all under 100 are micrometres.

    Values that are all from 300 on are nanometres, whatever a header says: no imaging
    spectrometer measures at 0.3 mm.
    """
    values = np.asarray(values, dtype=np.float64)
    unit = (unit or "").strip().casefold()
    if unit.startswith(("wavenumber", "cm-1", "1/cm")):
        return np.round(1e7 / values, 6)
    if unit in _NANOMETRES_IN:
        return np.round(values * _NANOMETRES_IN[unit], 6)
    if unit.startswith(("micro", "um", "µm", "μm")) and (values < 300).any():
        return np.round(values * 1000, 6)
    if unit.startswith(("nano", "nm")) or (values >= 100).any():
        return values
    return np.round(values * 1000, 6)


def guessed_nanometres(wavelength: Any) -> np.ndarray:
    """Convert wavelengths whose values tell if they are metres, micrometres or nanometres."""
    wavelength = np.asarray(wavelength, np.float64)
    in_metres = ((wavelength > 0) & (wavelength < _METRES)).any()
    return to_nanometres(wavelength * (1e6 if in_metres else 1))


@dataclass(frozen=True, eq=False)
class Bands:
    """The names of some bands, with their facts in nanometres and metres; NaN is unknown."""

    names: tuple[str, ...]
    wavelength: np.ndarray
    fwhm: np.ndarray
    resolution: np.ndarray

    @classmethod
    def named(cls, names: Iterable[object], **facts: Any) -> Bands:
        """Describe bands by name, with any of the facts as a number or one number a band."""
        texts = tuple(str(name) for name in names)
        given = (np.nan if facts.get(fact) is None else facts[fact] for fact in BAND_FACTS)
        return cls(texts, *(np.broadcast_to(v, len(texts)).astype(np.float64) for v in given))

    @classmethod
    def of(cls, data: xr.DataArray | xr.Dataset) -> Bands:
        """Read the coordinates on ``band`` of an image, a library or samples."""
        facts = {
            fact: data[fact].values
            for fact in BAND_FACTS
            if fact in data.coords and data[fact].dims == ("band",)
        }
        if "band" in data.coords:
            return cls.named(data["band"].values, **facts)
        return cls.named(numbered_names(range(1, data.sizes["band"] + 1)), **facts)

    @classmethod
    def of_sensor(cls, sensor: str) -> Bands:
        """List a known sensor's bands, thermal ones last."""
        table = {**SENSORS[sensor], **THERMAL.get(sensor, {})}
        return cls(tuple(table), *np.array(list(table.values()), np.float64).T)

    @classmethod
    def joined(cls, groups: Sequence[Bands]) -> Bands:
        """Put groups of bands end to end."""
        facts = (np.concatenate([getattr(group, fact) for group in groups]) for fact in BAND_FACTS)
        return cls(tuple(name for group in groups for name in group.names), *facts)

    def renamed(self, names: Iterable[object]) -> Bands:
        """Give the same bands other names."""
        return replace(self, names=tuple(str(name) for name in names))

    def in_nanometres(self) -> Bands:
        """Convert wavelengths of an unknown unit, and widths that are in the same one."""
        converted = guessed_nanometres(self.wavelength)
        with np.errstate(invalid="ignore"):  # 0 stands for an unknown wavelength in some files
            scaled = np.round(self.fwhm * converted / self.wavelength, 6)
        fwhm = np.where(self.fwhm < self.wavelength, scaled, self.fwhm)
        return replace(self, wavelength=converted, fwhm=fwhm)

    def on_pixels_of(self, metres: Any) -> Bands:
        """Take the size of the pixels for the resolution of bands that have none."""
        return replace(
            self, resolution=np.where(np.isnan(self.resolution), metres, self.resolution)
        )

    def __len__(self) -> int:
        return len(self.names)

    def take(self, indices: Sequence[int] | np.ndarray) -> Bands:
        """Select bands by position."""
        facts = (getattr(self, fact)[list(indices)] for fact in BAND_FACTS)
        return Bands(tuple(self.names[i] for i in indices), *facts)

    def coords(self) -> dict[str, Any]:
        """Build the coordinates on ``band``, leaving out facts that no band has."""
        coords: dict[str, Any] = {"band": list(self.names)}
        for fact, unit in zip(BAND_FACTS, ("nm", "nm", "m"), strict=True):
            if np.isfinite(values := getattr(self, fact)).any():
                coords[fact] = ("band", values, {"units": unit})
        return coords

    @property
    def numbered(self) -> bool:
        """Whether the names are only numbers, as 'band_3' and 'Layer 3' are."""
        return all(re.fullmatch(r"(band|layer|lyr\.?)?\d+", band_key(name)) for name in self.names)

    @property
    def anonymous(self) -> bool:
        """Whether the bands have neither wavelengths nor names beyond their numbers."""
        return self.numbered and not np.isfinite(self.wavelength).any()

    def recognised(self, sensor: str | None = None) -> Bands:
        """Fill in a sensor's facts by name, unless the bands' wavelengths are another's.

        With no ``sensor``, the names must tell it, as 'B04', 'B8A' and 'SR_B6' do.
        """
        if not (told := sensor or _sensor_told_by(self.names)):
            return self
        table = Bands.of_sensor(told)
        found = [table.find(name) for name in self.names]
        unknown_names = [name for name, i in zip(self.names, found, strict=True) if i is None]
        if not sensor and any(re.fullmatch(r"b\d+", band_key(name)) for name in unknown_names):
            return self
        known = Bands.joined([table, Bands.named(["unknown"])])
        known = known.take([-1 if i is None else i for i in found])
        if (np.abs(self.wavelength - known.wavelength) > 0.02 * known.wavelength).any():
            return self
        stated = np.isfinite(self.wavelength)
        return Bands(
            self.names,
            np.where(stated, self.wavelength, known.wavelength),
            np.where(stated, self.fwhm, known.fwhm),
            np.where(np.isnan(self.resolution), known.resolution, self.resolution),
        )

    def find(self, name: object) -> int | None:
        """Find a band by any spelling of its name, or by the colour that its wavelength has."""
        if name in self.names:
            return self.names.index(name)
        key, keys = band_key(name), [band_key(known) for known in self.names]
        if key in keys:
            return keys.index(key)
        if key in COLOURS:
            low, typical, high = COLOURS[key]
            inside = (self.wavelength >= low) & (self.wavelength <= high)
            if inside.any():
                return int(np.where(inside, np.abs(self.wavelength - typical), np.inf).argmin())
        return None

    def select(self, wanted: Iterable[object], source: str) -> list[int]:
        """Find the positions of bands given by name or by number from 1."""
        positions = []
        for band in [wanted] if isinstance(wanted, str | int) else wanted:
            position = None if isinstance(band, int | np.integer) else self.find(band)
            if position is None and str(band).isdigit() and 1 <= int(str(band)) <= len(self):
                position = int(str(band)) - 1
            if position is None:
                raise unknown(f"band of {source}:", band, self.names)
            positions.append(position)
        return positions


def _numbers_of(names: Iterable[str]) -> set[str]:
    return {key for key in map(band_key, names) if re.fullmatch(r"b\d+a?", key)}


def _is_landsats(names: Iterable[str]) -> bool:
    return any(re.fullmatch(r"s[rt]_b\d+", name.casefold()) for name in names)


def _sensor_told_by(names: Sequence[str]) -> str | None:
    """Tell a sensor from the way that its provider, or Earth Engine, names its bands."""
    folded = {name.casefold() for name in names}
    if folded & {"sr_b6", "st_b10"}:
        return "landsat-8"
    if "st_b6" in folded or {f"sr_b{number}" for number in (1, 2, 3, 4, 5, 7)} <= folded:
        return "landsat-5"
    if any(re.fullmatch(r"sur_refl_b0\d", name) for name in folded):
        return "modis"
    padded = any(re.fullmatch(r"b(0\d|8a)", name) for name in folded)
    return "sentinel-2" if padded or ({"b11", "b12"} <= folded and "b10" not in folded) else None


def _possible_sensors(bands: Bands) -> set[str]:
    """List the sensors whose numbering fits the bands' names and any wavelengths."""
    possible = set()
    for sensor in _NUMBERING:
        table = Bands.of_sensor(sensor)
        centres = dict(zip(map(band_key, table.names), table.wavelength, strict=True))
        known = np.array([centres.get(band_key(name), np.nan) for name in bands.names])
        if (
            _numbers_of(bands.names) <= set(centres)
            and not (abs(bands.wavelength - known) > 0.04 * known).any()
            and (sensor.startswith("landsat") or not _is_landsats(bands.names))
        ):
            possible.add(sensor)
    return possible


def _numbers_may_differ(have: Bands, need: Bands) -> bool:
    """Tell whether a band number with no wavelength may mean another band on the other side."""
    sides = (have, need)
    bare = [b for b in sides if _numbers_of(np.array(b.names)[np.isnan(b.wavelength)])]
    if not bare or not _numbers_of(have.names) & _numbers_of(need.names):
        return False
    possible = [_possible_sensors(bands) for bands in sides]
    if not all(possible):
        return False
    if not possible[0] & possible[1]:
        return True
    if len(bare) == 2 or len(_possible_sensors(bare[0])) == 1:
        return False
    # From 5 to 7, Sentinel-2 has the red edge and Landsat the infrared.
    disputed = _numbers_of(need.names) & {"b5", "b6", "b7"}
    unlike = _numbers_of(have.names) != _numbers_of(need.names)
    return _is_landsats(bare[0].names) or (bool(disputed) and unlike)


def _match_one(have: Bands, need: Bands, index: int) -> int | None:
    wavelength, named = need.wavelength[index], have.find(need.names[index])
    if np.isfinite(wavelength) and np.isfinite(have.wavelength).any():
        # Half a band's width allows for twin satellites; names mean other bands on other sensors.
        tolerance = np.fmax(np.fmin(have.fwhm, need.fwhm[index]) / 2, 0.004 * wavelength)
        distance = np.abs(have.wavelength - wavelength)
        distance = np.where(distance <= tolerance, distance, np.inf)
        if named is not None and (
            np.isnan(have.wavelength[named]) or distance[named] == distance.min() < np.inf
        ):
            return named
        return int(distance.argmin()) if np.isfinite(distance).any() else None
    if named is None:
        colours = (i for i, name in enumerate(have.names) if need.find(name) == index)
        return next(colours, None)
    return named


def find_bands(have: Bands, need: Bands, source: str, owner: str) -> list[int | None]:
    """Return the position in ``have`` of each band in ``need``, or None where there is none.

    Bands match by wavelength or by name. Position is used only when one side has neither and the
    counts agree. ``source`` and ``owner`` name the two sides in the error.
    """
    have, need = have.recognised(), need.recognised()
    if _numbers_may_differ(have, need):
        raise InputError(
            f"{source} has the bands {listing(have.names)} and {owner} has {listing(need.names)}. "
            "They may be of different sensors, on which one number means different bands. Say "
            "what they are with wavelengths= (--wavelengths), or by colour with names= (--names)."
        )
    found = [_match_one(have, need, index) for index in range(len(need))]
    found = [None if position in found[:i] else position for i, position in enumerate(found)]
    if have.anonymous or need.anonymous:
        if len(have) != len(need):
            raise InputError(
                f"{source} has {len(have)} bands and {owner} has {len(need)}, and there are no "
                "names or wavelengths on both to match them by. Choose bands with bands= "
                "(--bands), or name them with names= (--names)."
            )
        return list(range(len(need))) if None in found else found
    return found


def match_bands(have: Bands, need: Bands, source: str, owner: str) -> list[int]:
    """Do as `find_bands`, but refuse bands that lack any of those needed."""
    found = find_bands(have, need, source, owner)
    if missing := [name for name, at in zip(need.names, found, strict=True) if at is None]:
        raise InputError(
            f"{source} lacks {len(missing)} of the {len(need)} bands of {owner}: "
            f"{listing(missing)}. Its {len(have)} bands are {listing(have.names)}. If those are "
            "the same bands, say so with names= or wavelengths= (--names, --wavelengths)."
        )
    return [position for position in found if position is not None]
