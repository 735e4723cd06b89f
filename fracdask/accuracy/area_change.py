"""The area that changed between two dates, corrected by a probability sample if there is one."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fracdask.accuracy.areas import map_can_assist
from fracdask.accuracy.calibration import responses
from fracdask.accuracy.change_maps import (
    change_strata,
    gains_and_losses,
    stratum_of_change,
    two_steps,
)
from fracdask.accuracy.map_values import MapValues
from fracdask.accuracy.mapped_areas import mapped_areas
from fracdask.accuracy.pairs import Pairs
from fracdask.accuracy.sampling_design import is_designed, weighted
from fracdask.cube.crs import Raster
from fracdask.cube.dates import When, dates_of
from fracdask.errors import OptionError, listing, notify
from fracdask.io.paths import PathLike
from fracdask.io.tables.zone_outlines import remembering
from fracdask.io.zones import Zones, ZoneSource, placed_zones
from fracdask.models.model import Model
from fracdask.options import with_options_of, without_none
from fracdask.reference.sources import ReferenceOptions
from fracdask.scoring.locations import Locations
from fracdask.scoring.survey import (
    Design,
    class_estimates,
    normal_quantile,
    student_quantile,
    unsampled,
)

_CHANGED = 0.05  # of a fraction
_FEW_CHANGED = 10
_GROUND = ["mapped_km2", "missing_km2"]


@with_options_of(ReferenceOptions, without=["answer"])
def area_change(
    map: Raster | PathLike,
    start: When | None = None,
    end: When | None = None,
    *,
    samples: Any = None,
    zones: ZoneSource | None = None,
    zone_field: str | None = None,
    design: str | None = None,
    level: float = 0.95,
    model: Model | PathLike | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Return the area that changed between two dates, over the ground that is mapped on both.

    Parameters
    ----------
    map : xarray.Dataset or path
        Dated fractions or labels.
    start, end : int, str or date, optional
        A year, or the date of a step. By default the first and the last.
    samples : samples, GeoDataFrame or path, optional
        A probability sample with a row for each place and date, as from ``draw(change=)``.
    zones, zone_field, level, model : optional
        As in `area`.
    design : {"random", "stratified"}, optional
        Declares places without weights a simple random sample, or one within this map's strata of
        change.
    **options
        How to read the samples, as in `assess`.

    Returns
    -------
    pandas.DataFrame
        For fractions, by ``zone`` and ``cover``: ``net_km2`` with ``lower`` and ``upper``,
        ``gain_km2`` and ``loss_km2``. For labels, by ``zone``, ``from`` and ``to``: ``km2``,
        ``lower`` and ``upper``. ``uncorrected_km2`` is the map's own figure, ``n`` counts the
        places used, and ``basis`` is as in `trend`. A "mapped" row has no interval, and a
        "calibrated" one no gain or loss.

    Notes
    -----
    A place with only one date passes its weight to the rest of its stratum. A "calibrated" row
    needs training places that were labelled in these very two years.
    """
    answer, zones = MapValues.of(map, model, options.get("merge")), placed_zones(zones, zone_field)
    steps, _ = two_steps(answer, start, end), normal_quantile(level)
    if samples is None and (given := without_none({**options, "merge": None, "design": design})):
        raise OptionError(f"area_change takes {listing(given)} only with samples= (--samples).")
    labels = answer.kind == "label"
    mapped = mapped_areas((change_strata if labels else gains_and_losses)(answer, steps), zones)
    pairs = None if samples is None else Pairs.of(answer, samples, **options)
    pairs = pairs and _probability_sample(pairs, answer, steps, design, zones)
    assisted = pairs is not None and not labels and map_can_assist(pairs, answer)
    inside = None if pairs is None or not zones else zones.holding(pairs.samples)
    parts = []
    for zone, (_, rows) in enumerate(mapped.groupby("zone")):
        km2, ground = rows["km2"].to_numpy(), rows[_GROUND].iloc[0]
        table = _mapped_transitions(km2, answer) if labels else _mapped_net(km2, answer)
        if pairs is not None and ground["mapped_km2"] > 0:
            here = np.ones(len(pairs.true), bool) if inside is None else inside[:, zone]
            sample = _Sample(pairs, here, ground["mapped_km2"], level)
            if sample.size > 1:
                table = sample.transitions(table) if labels else sample.net(table, assisted)
        parts.append(table.assign(**ground))
    if pairs is None and not labels:
        _calibrate(parts, answer, steps, zones, level)
    names = zones.names if zones else [""]
    result = pd.concat(parts, keys=names, names=["zone"]).reset_index()
    if count := int((result["basis"] == "mapped").sum()):
        notify(
            f"{count} of {len(result)} changes of area are as mapped, with the map's errors and no "
            "interval. Label a sample from fd.draw(change=) on both dates."
        )
    result.attrs = {"level": level, "period": [str(date) for date in dates_of(answer.map)[steps]]}
    return remembering(zones, result) if zones else result.drop(columns="zone")


def _as_mapped(index: pd.Index, name: str, km2: np.ndarray, **more: np.ndarray) -> pd.DataFrame:
    columns = {name: km2, "lower": np.nan, "upper": np.nan, **more, "uncorrected_km2": km2}
    return pd.DataFrame(columns, index).assign(n=0, basis="mapped")


def _mapped_transitions(km2: np.ndarray, answer: MapValues) -> pd.DataFrame:
    return _as_mapped(_from_to(answer.names), "km2", km2)


def _from_to(names: Any) -> pd.MultiIndex:
    return pd.MultiIndex.from_tuples(itertools.product(names, repeat=2), names=["from", "to"])


def _mapped_net(km2: np.ndarray, answer: MapValues) -> pd.DataFrame:
    gain, loss = km2.reshape(2, -1)
    covers = pd.Index(answer.names, name="cover")
    return _as_mapped(covers, "net_km2", gain - loss, gain_km2=gain, loss_km2=loss)


def _calibrate(
    parts: list[pd.DataFrame],
    answer: MapValues,
    steps: list[int],
    zones: Zones | None,
    level: float,
) -> None:
    """Replace each zone's mapped net changes by calibrated ones, where that can be done."""
    first, last = dates_of(answer.map).year[steps]
    ground = np.array([part["mapped_km2"].iloc[0] for part in parts])
    for (zone, cover), response in responses(answer, zones, ground, steps).items():
        if response.clear:
            part, span, unlearned = parts[zone], last - first, response.unlearned
            net = (
                part.loc[cover, "net_km2"]
                + unlearned.get(str(last), 0)
                - unlearned.get(str(first), 0)
            )
            rate = response.calibrate(net / span, level=level)
            limits = sorted([span * rate["lower"], span * rate["upper"]])
            columns = ["net_km2", "lower", "upper", "gain_km2", "loss_km2", "basis"]
            part.loc[cover, columns] = [span * rate["slope"], *limits, np.nan, np.nan, "calibrated"]


def _probability_sample(
    pairs: Pairs, answer: MapValues, steps: list[int], design: str | None, zones: Zones | None
) -> Pairs | None:
    """Return weighted places at the start, followed by the same at the end; None if unfit."""
    if not is_designed(pairs, design):
        notify(
            "The samples lack a stratum and a weight, so they are not known to be a probability "
            "sample. Use fd.draw(change=), or declare their design= (--design)."
        )
        return None
    if (both := _on_both_dates(pairs, steps)) is None:
        return None
    strata, count = change_strata(answer, steps), len(both.true) // 2
    before, after = np.split(both.mapped[answer.names].to_numpy(np.float32), 2)
    if answer.kind == "label":
        found = before.argmax(axis=1) * len(answer.names) + after.argmax(axis=1)
    else:
        found = stratum_of_change((after - before).T)
    shown = pd.get_dummies(pd.Categorical.from_codes(found, strata.names), dtype=np.float64)
    places = both.samples.isel(sample=slice(count))
    places = places.assign_coords(step=("sample", np.zeros(count, np.int64)))
    drawn = weighted(Pairs(places, shown, shown), strata, design, zones).samples
    keys = {k: ("sample", np.tile(drawn[k].values, 2)) for k in ("weight", "stratum") if k in drawn}
    both = replace(both, samples=both.samples.assign_coords(keys))
    return _on_both_dates(both.without_leakage(answer, neighbours=False), steps)


def _on_both_dates(pairs: Pairs, steps: list[int]) -> Pairs | None:
    """Keep the places that have both dates. They take the weight of the rest of their stratum."""
    samples = pairs.samples
    place = samples["x"].values + 1j * samples["y"].values
    dated = [np.flatnonzero(pairs.step == step) for step in steps]
    _, *shared = np.intersect1d(*(place[rows] for rows in dated), return_indices=True)
    kept = np.concatenate([rows[found] for rows, found in zip(dated, shared, strict=True)])
    if kept.size < 4:
        notify("Under two places are labelled on both dates, so the samples cannot correct change.")
        return None
    stratum, start = pairs.stratum, kept[: kept.size // 2]
    either = np.concatenate(dated)
    either = either[np.unique(place[either], return_index=True)[1]]
    if "stratum" in samples.coords:
        names = samples["stratum"].values
        if lost := set(names[either]) - set(names[start]):
            raise unsampled(f"{name} (on both dates)" for name in sorted(lost))
    samples = samples.isel(sample=kept)
    if "weight" in samples.coords:
        weight = pairs.samples["weight"].values
        whole, rest = (np.bincount(stratum[r], weight[r])[stratum[start]] for r in (either, start))
        samples = samples.assign_coords(weight=("sample", np.tile(weight[start] * whole / rest, 2)))
    row = None if pairs.training_row is None else pairs.training_row[kept]
    return Pairs(samples, pairs.mapped.iloc[kept], pairs.true.iloc[kept], training_row=row)


class _Sample:
    """The places of `_probability_sample`, and which of them lie on ``total`` km² of interest."""

    def __init__(self, pairs: Pairs, here: np.ndarray, total: float, level: float) -> None:
        count = len(here) // 2
        places = pairs.samples.isel(sample=slice(count))
        unit = Locations.of(places).unit
        self.design = Design(pairs.stratum[:count], places["weight"].values, place=unit)
        self.here, self.size = (
            here[:count, None].astype(np.float64),
            np.unique(unit[here[:count]]).size,
        )
        self.true, self.mapped = (
            np.split(side.to_numpy(), 2) for side in (pairs.true, pairs.mapped)
        )
        self.names, self.total, self.level = pairs.true.columns, total, level

    def transitions(self, table: pd.DataFrame) -> pd.DataFrame:
        """Estimate each from-to pair as a class of its own."""
        mapped, true = (
            (before[:, :, None] * after[:, None]).reshape(len(before), -1) * self.here
            for before, after in (self.mapped, self.true)
        )
        found = class_estimates(self.design, mapped, true, self.total, self.level)
        estimates = {
            "km2": found["area"].values,
            **{k: found[k].values for k in ("lower", "upper")},
        }
        table = table.reindex(_from_to(self.names)).fillna({"uncorrected_km2": 0})
        return table.assign(**estimates, n=self.size, basis="corrected")

    def net(self, table: pd.DataFrame, assisted: bool) -> pd.DataFrame:
        """Estimate gain and loss with one multiple of the map, so that they differ by the net."""
        design, here, total = self.design, self.here, self.total
        true, mapped = (after - before for before, after in (self.true, self.mapped))
        slope = design.slope(true, mapped) if assisted else 0.0
        gain, loss = (
            slope * table[name].to_numpy()
            + total
            * design.ratio(((sign * true).clip(0) - slope * (sign * mapped).clip(0)) * here, here)[
                0
            ]
            for sign, name in ((1, "gain_km2"), (-1, "loss_km2"))
        )
        residuals, nothing = (true - slope * mapped) * here, np.zeros_like(mapped)
        error = design.ratio(residuals, here)[1]
        few = (here * (np.abs(true) >= _CHANGED)).sum(axis=0) < _FEW_CHANGED
        unseen = design.allowance(residuals, nothing, here, few, self.level)[1]
        # Once enough changes were seen, one that was missed is taken to be no larger.
        unseen *= np.where(few, 1, np.abs(here * true).max(axis=0))
        margin = total * np.hypot(
            student_quantile(self.level, design.freedom(here)) * error, unseen
        )
        net, deficit = (gain - loss).clip(-total, total), np.minimum(gain, loss).clip(max=0)
        result = table.assign(
            net_km2=net,
            lower=np.maximum(net - margin, -total),
            upper=np.minimum(net + margin, total),
            gain_km2=gain - deficit,
            loss_km2=loss - deficit,
            n=self.size,
            basis="corrected",
        )
        return result.where(result["net_km2"].notna(), table, axis=0)
