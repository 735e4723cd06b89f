"""Putting covers into coarser groups, in libraries, samples, class maps and maps."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from fracdask.cube.crs import Raster
from fracdask.cube.grid import source_of
from fracdask.cube.legend import Legend, legend_of
from fracdask.cube.libraries import as_library, covers_of, fields_of
from fracdask.cube.maps import answer_in, answer_of, as_map, with_answer_dimension
from fracdask.cube.provenance import Provenance, TrainingLocations
from fracdask.errors import InputError, listing, notify, require_choice, unknown

Groups: TypeAlias = Mapping[Any, Any]
_ADDITIVE = ("fraction", "probability")


def group_covers(data: Raster, groups: str | Groups) -> Raster:
    """Put covers into coarser classes, such as vegetation, impervious and soil.

    Parameters
    ----------
    data : library, samples, class map or map
        Fractions and probabilities are added up, and labels renamed; a class map keeps its codes.
        Layers that do not add up, such as intervals, are left out with a notice.
    groups : mapping or str
        ``{"roof": "impervious"}`` or ``{"impervious": ["roof", "pavement"]}``; covers that are not
        named stay as they are. For a library, also another of its class columns, by name.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        Of the same kind as ``data``, and as lazy. A group takes the place of its first cover.

    Notes
    -----
    A grouped map is still scored by its out-of-fold predictions. For intervals of the groups, group
    before training. With ``merge=`` in `assess` and `area`, either side may be coarse already.
    """
    if not isinstance(data, Raster):
        raise InputError(
            f"group_covers takes a library, samples, a class map or a map, not "
            f"{type(data).__name__}. Open a file first; where reference is read, merge= groups it."
        )
    if isinstance(data, xr.DataArray) and "band" in data.dims and data.ndim == 2:
        return _grouped_library(as_library(data), groups)
    names, whole = new_names(groups), _normalised(data)
    for cover in names:
        require_choice(f"cover of {source_of(data, 'the data')}:", cover, covers_in(whole))
    result = regrouped(whole, names)
    if isinstance(data, xr.Dataset):
        return result
    return result[answer_of(result)].assign_attrs(source=source_of(whole))


def new_names(groups: str | Groups) -> dict[str, str]:
    """Return the group of each cover that is named, in either form of `group_covers`."""
    if not isinstance(groups, Mapping):
        raise InputError(
            f"Groups are a mapping such as {{'vegetation': ['tree', 'grass']}}, not {groups!r}."
        )
    names: dict[str, str] = {}
    for key, value in groups.items():
        several = np.iterable(value) and not isinstance(value, str)
        for cover, group in [(one, key) for one in value] if several else [(key, value)]:
            if names.setdefault(str(cover), str(group)) != str(group):
                raise InputError(f"{cover} is in both {names[str(cover)]} and {group}. Choose one.")
    return names


def covers_in(data: xr.Dataset) -> list[str]:
    """List the covers or classes of samples or of a normalised map."""
    if (answer := answer_of(data)) == "quantity":
        raise InputError(f"{source_of(data, 'The data')} holds a quantity, and no covers to group.")
    if answer == "fraction":
        return [str(cover) for cover in data["cover"].values]
    if "sample" in data.dims:
        return sorted(set(map(str, data["label"].values)))
    return legend_of(data["label"]).covers


def merged(parts: Sequence[xr.Dataset], groups: Groups | None) -> list[xr.Dataset]:
    """Apply ``merge=`` to the parts of a map or reference, which may be coarse or lack a cover."""
    if not groups:
        return list(parts)
    names = new_names(groups)
    covers = list(dict.fromkeys(cover for part in parts for cover in covers_in(part)))
    _review(names, covers, listing(dict.fromkeys(map(source_of, parts))))
    return [regrouped(part, names) for part in parts]


def _review(names: Mapping[str, str], covers: Collection[str], source: str) -> None:
    """Refuse what looks mistyped, and name the other covers that are not there."""
    fed = {group for cover, group in names.items() if cover in covers}
    coarse = set(covers) - fed
    absent = [c for c, group in names.items() if c not in covers and group not in coarse]
    unnamed = [cover for cover in covers if cover not in names]
    for cover in absent:
        if len(absent) == len(names) or difflib.get_close_matches(cover, unnamed, cutoff=0.8):
            raise unknown(f"cover of {source}, in merge= (--merge):", cover, covers)
    if absent:
        notify(f"{source} has no {listing(absent)} to merge; its covers are {listing(covers)}.")


def regrouped(data: xr.Dataset, names: Mapping[str, str]) -> xr.Dataset:
    """Give new ``names`` to those covers that samples or a normalised map have."""
    result = _summed(data, names) if "cover" in data.dims else data
    if "label" in data and "sample" in data.dims:
        labels = [names.get(str(label), label) for label in data["label"].values]
        result = result.assign(label=data["label"].variable.copy(data=np.array(labels, object)))
    elif "label" in data:
        legend = legend_of(data["label"])
        renamed = {code: names.get(name, name) for code, name in legend.names.items()}
        attrs = Legend(renamed, legend.nodata).attrs()
        result = result.assign(label=result["label"].assign_attrs(attrs))
    record = Provenance.find(data)
    return result if record is None else _regrouped_record(record, names, data).attach(result)


def _normalised(data: Raster) -> xr.Dataset:
    if "sample" not in data.dims:
        return as_map(data)
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=answer_in(data) or "label", promote_attrs=True)
    return with_answer_dimension(data, answer_of(data))


def _grouped_library(library: xr.DataArray, groups: str | Groups) -> xr.DataArray:
    if isinstance(groups, str):
        require_choice(f"column of {source_of(library)}:", groups, fields_of(library))
        return library.assign_coords(cover=("spectrum", library[groups].values.astype(str)))
    for cover in (names := new_names(groups)):
        require_choice(f"cover of {source_of(library)}:", cover, covers_of(library)[0])
    covers = [names.get(cover, cover) for cover in library["cover"].values.tolist()]
    return library.assign_coords(cover=("spectrum", covers))


def _members(covers: Sequence[Any], names: Mapping[str, str]) -> dict[str, list[int]]:
    members: dict[str, list[int]] = {}
    for position, cover in enumerate(map(str, covers)):
        members.setdefault(names.get(cover, cover), []).append(position)
    return members


def _summed(data: xr.Dataset, names: Mapping[str, str]) -> xr.Dataset:
    members = _members(data["cover"].values.tolist(), names)
    if len(members) == data.sizes["cover"]:
        return data.assign_coords(cover=list(members))
    layers = {name: layer.variable for name, layer in data.items() if "cover" in layer.dims}
    if lost := [name for name in layers if name not in _ADDITIVE]:
        notify(
            f"Left out {listing(lost)} of {source_of(data, 'the map')}, which cannot be added up. "
            "To have them for groups, group the reference or library before mapping."
        )
    result = data.drop_dims("cover").assign_coords(cover=list(members))
    whole = Provenance.of(data).constraint == "full"
    add = functools.partial(_sums, members=list(members.values()), whole=whole)
    for name in (name for name in _ADDITIVE if name in layers):
        layer = layers[name].transpose("cover", ...)
        values = layer.data
        if layer.chunks is None:
            values = add(values)
        else:
            values = values.rechunk({0: -1})
            values = values.map_blocks(
                add,
                chunks=((len(members),), *values.chunks[1:]),
                meta=np.empty((0,) * values.ndim, values.dtype),
            )
        result[name] = xr.Variable(layer.dims, values, layer.attrs).transpose(*layers[name].dims)
    return result


def _sums(values: np.ndarray, members: list[list[int]], whole: bool) -> np.ndarray:
    sums = values[[own[0] for own in members]]
    for position, own in enumerate(members):
        for other in own[1:]:
            sums[position] += values[other]
    if whole:  # rounding may lift a whole pixel over one
        sums[(sums > 1) & (sums <= 1.001)] = 1
    return sums


def _regrouped_record(record: Provenance, names: Mapping[str, str], data: xr.Dataset) -> Provenance:
    """Group the out-of-fold predictions too, so that a map is still scored without leaks."""
    members = _members(covers_in(data), names)
    held = record.never_shrinks and names.get(record.never_shrinks, record.never_shrinks)
    # Classes that were hardened at a threshold are no longer so once they are joined.
    joined = "label" in data and len(members) < len(covers_in(data))
    training = record.training and _regrouped_training(record.training, names, "label" in data)
    return replace(
        record,
        training=training,
        names=tuple(_members(record.names, names)),
        never_shrinks=held if len(members.get(held or "", ())) == 1 else None,
        threshold=None if joined else record.threshold,
    )


def _regrouped_training(
    training: TrainingLocations, names: Mapping[str, str], labels: bool
) -> TrainingLocations:
    members = _members(training.names, names)
    join = np.max if labels else np.sum  # the group of the largest score stays the largest

    def columns(values: np.ndarray) -> np.ndarray:
        return np.column_stack([join(values[:, own], axis=1) for own in members.values()])

    return replace(
        training,
        names=list(members),
        out_of_fold=columns(training.out_of_fold),
        fitted=columns(training.fitted),
        observed=None if training.observed is None else columns(training.observed),
    )
