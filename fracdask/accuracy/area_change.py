"""The area that changed between two dates, corrected by a probability sample if there is one."""

from __future__ import annotations

import math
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
from fracdask.accuracy.sampling_design import is_designed, weighted, with_strata_named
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
    measured = mapped if labels else None  # transitions are the strata of labels
    pairs = pairs and _probability_sample(pairs, answer, steps, design, zones, measured)
    ground = mapped[_GROUND].groupby("zone").first()
    km2 = mapped["km2"].to_numpy().reshape(len(ground), -1)
    if labels:
        result = _mapped_transitions(km2, answer.names if pairs is None else pairs.true.columns)
    else:
        result = _mapped_net(km2, answer.names)
    if pairs is not None:
        sample = _Sample(pairs, level, assisted=not labels and map_can_assist(pairs, answer))
        result = sample.correct(result, zones, ground["mapped_km2"].to_numpy())
    elif not labels:
        _calibrate(result, answer, steps, zones, ground["mapped_km2"].to_numpy(), level)
    result = result.join(ground).reset_index()
    result["zone"] = pd.Index(zones.names if zones else [""])[result["zone"]]
    if count := int((result["basis"] == "mapped").sum()):
        notify(
            f"{count} of {len(result)} changes of area are as mapped, with the map's errors and no "
            "interval. Label a sample from fd.draw(change=) on both dates."
        )
    result.attrs = {"level": level, "period": [str(date) for date in dates_of(answer.map)[steps]]}
    return remembering(zones, result) if zones else result.drop(columns="zone")


def _as_mapped(keys: dict[str, Any], name: str, km2: np.ndarray, **more: Any) -> pd.DataFrame:
    """Tabulate (zone, ...) figures of the map; ``keys`` names the rows of one zone."""
    index = pd.MultiIndex.from_product([range(len(km2)), *keys.values()], names=["zone", *keys])
    figures = {name: km2, "lower": np.nan, "upper": np.nan, **more, "uncorrected_km2": km2}
    columns = {key: np.broadcast_to(values, km2.shape).ravel() for key, values in figures.items()}
    return pd.DataFrame(columns, index).assign(n=0, basis="mapped")


def _mapped_transitions(km2: np.ndarray, names: Any) -> pd.DataFrame:
    """The map shows none of the classes that only the reference has, which come last."""
    count = math.isqrt(km2.shape[1])
    more = (0, len(names) - count)
    km2 = np.pad(km2.reshape(-1, count, count), ((0, 0), more, more))
    return _as_mapped({"from": names, "to": names}, "km2", km2)


def _mapped_net(km2: np.ndarray, names: list[str]) -> pd.DataFrame:
    gain, loss = np.split(km2, 2, axis=1)
    return _as_mapped({"cover": names}, "net_km2", gain - loss, gain_km2=gain, loss_km2=loss)


def _calibrate(
    table: pd.DataFrame,
    answer: MapValues,
    steps: list[int],
    zones: Zones | None,
    ground: np.ndarray,
    level: float,
) -> None:
    """Replace each zone's mapped net changes by calibrated ones, where that can be done."""
    first, last = dates_of(answer.map).year[steps]
    for (zone, cover), response in responses(answer, zones, ground, steps).items():
        if response.clear:
            row, span, unlearned = (zone, cover), last - first, response.unlearned
            net = table.at[row, "net_km2"] + unlearned.get(str(last), 0)
            net -= unlearned.get(str(first), 0)
            rate = response.calibrate(net / span, level=level)
            limits = sorted([span * rate["lower"], span * rate["upper"]])
            columns = ["net_km2", "lower", "upper", "gain_km2", "loss_km2", "basis"]
            table.loc[row, columns] = [span * rate["slope"], *limits, np.nan, np.nan, "calibrated"]


def _probability_sample(
    pairs: Pairs,
    answer: MapValues,
    steps: list[int],
    design: str | None,
    zones: Zones | None,
    measured: pd.DataFrame | None,
) -> Pairs | None:
    """Return weighted places at the start, followed by the same at the end; None if unfit."""
    if not is_designed(pairs, design):
        notify(
            "The samples lack a stratum and a weight, so they are not known to be a probability "
            "sample. Use fd.draw(change=), or declare their design= (--design)."
        )
        return None
    strata = change_strata(answer, steps)
    if (both := _on_both_dates(with_strata_named(pairs, strata.names), steps)) is None:
        return None
    count = len(both.true) // 2
    before, after = np.split(both.mapped[answer.names].to_numpy(np.float32), 2)
    if answer.kind == "label":
        found = before.argmax(axis=1) * len(answer.names) + after.argmax(axis=1)
    else:
        found = stratum_of_change((after - before).T)
    shown = pd.get_dummies(pd.Categorical.from_codes(found, strata.names), dtype=np.float64)
    places = both.samples.isel(sample=slice(count))
    places = places.assign_coords(step=("sample", np.zeros(count, np.int64)))
    drawn = weighted(Pairs(places, shown, shown), strata, design, zones, measured).samples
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
    """The places of `_probability_sample`, with their values at the start and at the end."""

    def __init__(self, pairs: Pairs, level: float, *, assisted: bool) -> None:
        count = len(pairs.true) // 2
        self.places, self.level = pairs.samples.isel(sample=slice(count)), level
        unit = Locations.of(self.places).unit
        self.design = Design(pairs.stratum[:count], self.places["weight"].values, place=unit)
        self.true, self.mapped = (
            side.to_numpy().reshape(2, count, -1) for side in (pairs.true, pairs.mapped)
        )
        changes = (after - before for before, after in (self.true, self.mapped))
        self.slope = self.design.slope(*changes) if assisted else 0.0

    def correct(self, table: pd.DataFrame, zones: Zones | None, ground: np.ndarray) -> pd.DataFrame:
        """Correct the mapped changes of each zone that holds two places or more."""
        members = zones.members(self.places) if zones else [np.arange(self.true.shape[1])]
        columns = {
            name: column.to_numpy(copy=True).reshape(ground.size, -1)
            for name, column in table.items()
        }
        for zone, (rows, total) in enumerate(zip(members, ground, strict=True)):
            if not (rows.size and total > 0) or (n := self.design.places_among(rows)) < 2:
                continue
            if "km2" in columns:
                found = self._transitions(rows, total)
            else:
                found = self._net(rows, total, columns["gain_km2"][zone], columns["loss_km2"][zone])
            known = np.isfinite(found["lower"])
            for name, values in found.items():
                columns[name][zone, known] = values[known]
            columns["n"][zone, known], columns["basis"][zone, known] = n, "corrected"
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, table.index)

    def _transitions(self, rows: np.ndarray, total: float) -> dict[str, np.ndarray]:
        """Estimate each from-to pair as a class of its own."""
        sides = (
            (before[rows, :, None] * after[rows, None]).reshape(rows.size, -1)
            for before, after in (self.mapped, self.true)
        )
        design, (_, mapped, true) = self.design.within(rows, *sides)
        found = class_estimates(design, mapped, true, total, self.level)
        return {"km2": found["area"], "lower": found["lower"], "upper": found["upper"]}

    def _net(
        self, rows: np.ndarray, total: float, mapped_gain: np.ndarray, mapped_loss: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Estimate gain and loss with one multiple of the map, so that they differ by the net."""
        changes = (after[rows] - before[rows] for before, after in (self.true, self.mapped))
        (design, (here, true, mapped)), slope = self.design.within(rows, *changes), self.slope
        gain, loss = (
            slope * km2
            + total * design.ratio((sign * true).clip(0) - slope * (sign * mapped).clip(0), here)[0]
            for sign, km2 in ((1, mapped_gain), (-1, mapped_loss))
        )
        residuals, nothing = true - slope * mapped, np.zeros_like(mapped)
        error = design.ratio(residuals, here)[1]
        few = (np.abs(true) >= _CHANGED).sum(axis=0) < _FEW_CHANGED
        unseen = design.allowance(residuals, nothing, here, few, self.level)[1]
        # Once enough changes were seen, one that was missed is taken to be no larger.
        unseen *= np.where(few, 1, np.abs(true).max(axis=0))
        margin = total * np.hypot(
            student_quantile(self.level, design.freedom(here)) * error, unseen
        )
        net, deficit = (gain - loss).clip(-total, total), np.minimum(gain, loss).clip(max=0)
        return {
            "net_km2": net,
            "lower": np.maximum(net - margin, -total),
            "upper": np.minimum(net + margin, total),
            "gain_km2": gain - deficit,
            "loss_km2": loss - deficit,
        }
