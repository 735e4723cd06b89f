"""Class codes with their names and own colours, kept in the attributes of label layers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.cf_values import declared_nodata, numbers_in
from fracdask.engine.pixels import Layer
from fracdask.errors import InputError, listing, plural

Classes = Mapping[Any, str] | None

CODE_COLOURS = "code_colours"
_NOT_A_CLASS = {"", "na", "nodata", "no data", "no_data", "unclassified"}


@dataclass(frozen=True)
class Legend:
    """A name for each class code, and the codes that mean no data. Codes may share a name."""

    names: Mapping[int, str]
    nodata: tuple[int, ...] = ()
    colours: Mapping[int, str] = field(default_factory=dict, compare=False)  # a file's own, as hex

    @classmethod
    def of(cls, layer: xr.DataArray) -> Legend | None:
        """Read the legend from CF flag attributes, if the layer has them."""
        attrs = layer.attrs
        if "flag_values" not in attrs or "flag_meanings" not in attrs:
            return None
        codes = numbers_in(attrs["flag_values"]).astype(np.int64).tolist()
        if "class_names" in attrs:
            legend = cls(
                dict(zip(codes, np.atleast_1d(attrs["class_names"]).tolist(), strict=True))
            )
        else:
            source = attrs.get("source", layer.encoding.get("source", layer.name))
            legend = cls.of_flags(codes, attrs["flag_meanings"], str(source))
        nodata = (*declared_nodata(layer), *np.atleast_1d(attrs.get("nodata_codes", [])))
        nodata = (*(int(code) for code in nodata if np.isfinite(code)), *legend.nodata)
        pairs = re.findall(r"(-?\d+)=(#[\da-f]{6})", str(attrs.get(CODE_COLOURS, "")))
        return cls(legend.names, tuple(dict.fromkeys(nodata)), {int(c): rgb for c, rgb in pairs})

    @classmethod
    def of_flags(cls, codes: Sequence[int], meanings: str | Sequence[str], source: str) -> Legend:
        """Pair CF's flag values with their meanings, which some files separate with commas."""
        readings = (
            [meanings.split(), meanings.split(",")] if isinstance(meanings, str) else [meanings]
        )
        if (names := next((r for r in readings if len(r) == len(codes)), None)) is None:
            raise InputError(
                f"{source} has {len(codes)} flag_values but {len(readings[0])} flag_meanings. "
                "Give each code one meaning, without spaces."
            )
        return cls.of_entries({c: name.strip(" ,") for c, name in zip(codes, names, strict=True)})

    @classmethod
    def of_entries(cls, entries: Mapping[int, str]) -> Legend:
        """Take another program's legend, in which some names stand for no data."""
        entries = {code: name.strip() for code, name in entries.items()}
        names = {c: name for c, name in entries.items() if name.casefold() not in _NOT_A_CLASS}
        return cls(names, tuple(c for c, name in entries.items() if name and c not in names))

    @classmethod
    def for_classes(cls, names: Sequence[str]) -> Legend:
        """Give codes to class names: their own where all are integers, else 1, 2, 3 and so on."""
        codes = list(range(1, len(names) + 1))
        if all(re.fullmatch(r"-?\d{1,9}(\.0)?", name) for name in names):
            numbers = [int(float(name)) for name in names]
            codes = numbers if len(set(numbers)) == len(numbers) else codes
        spare = next(code for code in (0, 255, min(-1, min(codes) - 1)) if code not in codes)
        return cls(dict(zip(codes, names, strict=True)), (spare,))

    def layer(self, name: str = "label") -> Layer:
        """Describe a layer of these codes, in the smallest type that holds them."""
        codes = (*self.names, *self.nodata)
        dtype = np.result_type(np.min_scalar_type(min(codes)), np.min_scalar_type(max(codes)))
        return Layer(name, dtype=dtype, attrs=self.attrs())

    @property
    def covers(self) -> list[str]:
        """The distinct names, in the legend's order."""
        return list(dict.fromkeys(self.names.values()))

    @property
    def cover_colours(self) -> dict[str, str]:
        """The colour of each cover that has one: that of its first code."""
        named = reversed(list(self.names.items()))
        return {name: self.colours[code] for code, name in named if code in self.colours}

    def attrs(self) -> dict[str, Any]:
        """Build CF flag attributes; ``class_names`` keeps what CF's spelling cannot."""
        names = list(self.names.values())
        attrs: dict[str, Any] = {
            "flag_values": list(self.names),
            "flag_meanings": " ".join(re.sub(r"\s+", "_", name) for name in names),
            "class_names": names,
        }
        if self.nodata:
            attrs["_FillValue"] = self.nodata[0]
        if len(self.nodata) > 1:
            attrs["nodata_codes"] = list(self.nodata)
        if pairs := [f"{code}={rgb}" for code, rgb in self.colours.items() if code in self.names]:
            attrs[CODE_COLOURS] = " ".join(pairs)
        return attrs

    def require_known(self, codes: Iterable[float], source: str) -> None:
        """Refuse codes that are neither in the legend nor no data."""
        unlisted = sorted({int(code) for code in codes} - {*self.names, *self.nodata})
        if unlisted:
            raise InputError(
                f"{source} holds the {plural('code', len(unlisted))} {listing(unlisted)}, which "
                f"the legend ({listing(self.names)}) does not list. Name each in classes= "
                "(--classes), or declare it no data with nodata= (--reference-nodata in "
                "'fracdask map', else --nodata)."
            )


def legend_of(class_map: xr.DataArray) -> Legend:
    """Return the legend of a normalised class map, which always has one."""
    legend = Legend.of(class_map)
    assert legend is not None
    return legend
