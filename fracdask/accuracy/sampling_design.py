"""A map's strata, and the area that each point of a probability sample stands for."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fracdask.accuracy.map_values import MapValues
from fracdask.accuracy.mapped_areas import mapped_areas
from fracdask.accuracy.pairs import Pairs
from fracdask.cube.fractions import largest_cover
from fracdask.cube.provenance import Provenance, amended
from fracdask.cube.samples import has_design
from fracdask.errors import InputError, notify, require_choice
from fracdask.io.zones import Zones
from fracdask.scoring.survey import require_weights, unsampled

_QUARTERS = ("0-25%", "25-50%", "50-75%", "75-100%")
_NOTABLE_CHANGE = 1.1  # of one stratum's weights against another's


def strata_of(answer: MapValues) -> MapValues:
    """Label a map with its strata: its classes, its largest fraction, or a lone one's quarters."""
    answer.require_area()
    if answer.kind == "label":
        return answer
    lone = len(answer.names) == 1
    names = [f"{answer.names[0]} {quarter}" for quarter in _QUARTERS] if lone else answer.names
    data = answer.data.map_blocks(_stratum, len(names), drop_axis=1, dtype=np.uint16)
    return replace(answer, kind="label", names=names, data=data[:, None])


def _stratum(fractions: np.ndarray, count: int) -> np.ndarray:
    """Return positions among the strata for (any, cover, ...) values; no data is ``count``."""
    lone = fractions.shape[1] == 1
    found = (4 * fractions[:, 0]).clip(0, 3) if lone else largest_cover(fractions.swapaxes(0, 1))
    return np.where(np.isfinite(fractions).all(axis=1), found, count).astype(np.uint16)


def stratum_code(name: str) -> str:
    """Disguise a stratum's name, since a labeller who sees the map's class leans towards it."""
    return f"s{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def with_strata_named(pairs: Pairs, names: Sequence[str]) -> Pairs:
    """Undo `stratum_code` for the strata that have one of some names."""
    if "stratum" not in pairs.samples.coords:
        return pairs
    name_of = {stratum_code(name): name for name in names}

    def named(strata: Iterable[Any]) -> list[Any]:
        return [name_of.get(stratum, stratum) for stratum in strata]

    strata = np.array(named(pairs.samples["stratum"].values), object)
    places = pairs.samples.assign_coords(stratum=("sample", strata))
    if lost := Provenance.of(places).lost_strata:
        places = amended(places, lost_strata=tuple(named(lost)))
    return replace(pairs, samples=places)


def is_designed(pairs: Pairs, design: str | None) -> bool:
    """Tell whether samples are a probability sample, by their weights or as declared."""
    require_choice("design", design, (None, "random", "stratified"))
    return design is not None or has_design(pairs.samples)


def weighted(
    pairs: Pairs,
    answer: MapValues,
    design: str | None,
    zones: Zones | None = None,
    measured: pd.DataFrame | None = None,
) -> Pairs:
    """Give each point of a probability sample its weight.

    Where the strata are the map's own, their areas come from the map, so that the weights hold
    however many points were deleted, left unlabelled or added. The strata's `mapped_areas` in the
    zones, if ``measured`` already, spare a pass over the map.
    """
    if (mapped_strata := _own_strata(pairs, answer)) is not None:
        pairs = with_strata_named(pairs, mapped_strata[0].names)
    places = pairs.samples
    if design == "stratified":
        if mapped_strata is None:
            raise InputError(f"{answer.source} has no strata. Give the samples their weights.")
        places = places.assign_coords(stratum=("sample", mapped_strata[1]))
    given = "weight" in places.coords
    weight = pd.Series(places["weight"].values if given else 1.0, range(len(pairs.true)))
    require_weights(weight.to_numpy())
    strata = places["stratum"].values.astype(str) if "stratum" in places.coords else None
    if mapped_strata is not None and strata is not None and (strata == mapped_strata[1]).all():
        totals = weight.groupby([pairs.step, strata]).transform("sum")
        change = _stratum_areas(mapped_strata[0], pairs, strata, zones, measured) / totals
        if given and (by := change.groupby(pairs.step)).max().div(by.min()).max() > _NOTABLE_CHANGE:
            notify(
                f"The samples' weights do not add up to the strata of {answer.source}, and are "
                "scaled so that they do. If they were drawn in a part of the map, mask the rest."
            )
        weight = weight * change
    elif lost := Provenance.of(places).lost_strata:
        raise unsampled(lost)
    elif not given and design != "random":
        raise InputError(
            "The samples are stratified, but not by the classes of the map, and have no "
            "weights. Add a column 'weight': each stratum's area over its number of samples."
        )
    return replace(pairs, samples=places.assign_coords(weight=("sample", weight.to_numpy())))


def _own_strata(pairs: Pairs, answer: MapValues) -> tuple[MapValues, np.ndarray] | None:
    """Return the map's strata and the name of each sample's, if it has any."""
    try:
        strata = strata_of(answer)
    except InputError:
        return None
    mapped = pairs.mapped[answer.names].to_numpy()
    found = mapped.argmax(axis=1) if answer.kind == "label" else _stratum(mapped, 0)
    return strata, np.array(strata.names)[found]


def _stratum_areas(
    strata: MapValues,
    pairs: Pairs,
    names: np.ndarray,
    zones: Zones | None,
    measured: pd.DataFrame | None,
) -> np.ndarray:
    """Return the km² of each sample's stratum at its time; within the zones, if all lie there."""
    if zones:
        times_held = np.bincount(np.concatenate(zones.members(pairs.samples)), minlength=len(names))
        if (times_held != 1).any():
            zones = measured = None
    measured = mapped_areas(strata, zones) if measured is None else measured
    km2 = measured["km2"].groupby(["time", "cover"]).sum()
    keys = pd.MultiIndex.from_arrays([pairs.step, names])
    lacking = km2[(km2 > 0) & ~km2.index.isin(keys) & km2.index.isin(pairs.step, "time")]
    if len(lacking):
        raise unsampled(lacking.index.unique("cover"))
    return km2.reindex(keys).to_numpy()
