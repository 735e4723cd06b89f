"""Correcting mapped areas with a probability sample, and giving them intervals."""

from typing import Any

import numpy as np
import pandas as pd

from fracdask.accuracy.maps import Answer
from fracdask.accuracy.pairing import Pairs
from fracdask.accuracy.weighting import is_designed, weighted
from fracdask.accuracy.zones import Zones
from fracdask.errors import notify
from fracdask.scoring.estimators import Design, bounded, class_estimates, normal_reach
from fracdask.scoring.metrics import ratio
from fracdask.scoring.places import Places

_REPLICATES = 500
_FEW = 30


def corrected(
    table: pd.DataFrame, answer: Answer, zones: Zones | None, samples: Any, design: str | None,
    level: float, seed: int, options: dict[str, Any],
) -> pd.DataFrame:  # fmt: skip
    """Correct a table of mapped areas, which is indexed by time, zone and cover."""
    pairs = Pairs.of(answer, samples, **options)
    if not is_designed(pairs, design):
        notify(
            "The samples lack a stratum and a weight, so they are not known to be a probability "
            "sample: areas are as mapped, with no interval. Use fd.draw, or declare their design= "
            "(--design)."
        )
        return table
    pairs = weighted(pairs, answer, design, zones).unflattered(answer, neighbours=False)
    place, stratum = Places.of(pairs.places).unit, pairs.stratum
    weight = pairs.places["weight"].values
    inside = zones.holding(pairs.places) if zones else np.ones((len(place), 1), bool)
    draws = None if answer.times is None else _resampled(place, stratum, seed)
    names, parts, replicates = pairs.true.columns.rename("cover"), {}, []
    mapped, true = pairs.mapped.to_numpy(), pairs.true.to_numpy()
    for (step, zone), own in table.groupby(["time", "zone"]):
        own = own.droplevel([0, 1]).reindex(names)
        own = own.fillna({"km2": 0, "common_km2": 0}).ffill()
        now = pairs.step == step
        here, total = inside[now, zone, None].astype(np.float64), own["mapped_km2"].iloc[0]
        sample = Design(stratum[now], weight[now], place=place[now])
        own = own.assign(uncorrected_km2=own["km2"], n=int(here.sum()), lower=np.nan, upper=np.nan)
        base, values = np.zeros(len(names)), true[now] * here
        if answer.kind == "fraction":
            base, values = own["km2"].to_numpy(), values - mapped[now] * here
        enough = np.unique(place[now & inside[:, zone]]).size > 1
        if enough and answer.kind == "label":
            own = _with(own, class_estimates(sample, mapped[now] * here, values, total, level))
        elif enough:
            shift, error = sample.ratio(values, here)
            margin = total * normal_reach(level) * error
            own = _with(own, bounded(base + total * shift, margin, total))
        parts[step, zone] = own
        if draws is not None:
            weights = draws[:, place[now]] * weight[now]
            means = ratio(weights @ values, enough * (weights @ here))
            replicates.append((base + total * means).clip(0, total).T)
    result = pd.concat(parts, names=["time", "zone"])
    _warn_of_few(result["n"])
    first = ["km2", "lower", "upper"]
    result = result[[*first, *result.columns.drop(first)]]
    if replicates:
        result.attrs["replicates"] = np.vstack(replicates)
    return result


def _with(table: pd.DataFrame, estimates: pd.DataFrame) -> pd.DataFrame:
    estimates = estimates.set_axis(table.index)
    return table.assign(km2=estimates.pop("area").fillna(table["km2"]), **estimates)


def _resampled(place: np.ndarray, stratum: np.ndarray, seed: int) -> np.ndarray:
    """Give (replicate, place) factors of the weights, by the bootstrap of Rao and Wu."""
    random, stratum = np.random.default_rng(seed), stratum[np.unique(place, return_index=True)[1]]
    factors = np.ones((_REPLICATES, stratum.size), np.float32)
    for members in pd.Series(stratum).groupby(stratum).indices.values():
        if (n := members.size) > 1:
            factors[:, members] = random.multinomial(n - 1, [1 / n] * n, _REPLICATES) * n / (n - 1)
    return factors


def _warn_of_few(n: pd.Series) -> None:
    n = n.groupby(["time", "zone"]).first()
    if none := int((n < 2).sum()):
        notify(f"{none} of {n.size} zones or times have under two samples, and stay as mapped.")
    if few := int(n.between(2, _FEW - 1).sum()):
        notify(f"{few} of {n.size} estimates rest on under {_FEW} samples; intervals are rough.")
