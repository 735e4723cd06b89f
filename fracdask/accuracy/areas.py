"""The ground area of each cover, corrected by a probability sample if there is one."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import dask.array as da
import numpy as np
import pandas as pd

from fracdask.accuracy.calibration import responses
from fracdask.accuracy.map_values import MapValues
from fracdask.accuracy.mapped_areas import mapped_areas
from fracdask.accuracy.pairs import Pairs
from fracdask.accuracy.sampling_design import is_designed, weighted
from fracdask.cube.colours import own_colours
from fracdask.cube.crs import Raster
from fracdask.cube.dates import dates_of
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import OUTLINE
from fracdask.engine.chunks import as_dask
from fracdask.errors import OptionError, listing, notify
from fracdask.io.paths import PathLike
from fracdask.io.tables.area_tables import NO_SKILL_BASIS
from fracdask.io.tables.zone_outlines import remembering
from fracdask.io.zones import Zones, ZoneSource, placed_zones
from fracdask.models.model import Model
from fracdask.options import with_options_of, without_none
from fracdask.reference.sources import ReferenceOptions
from fracdask.scoring.locations import Locations
from fracdask.scoring.metrics import ratio
from fracdask.scoring.survey import Design, class_estimates, fraction_estimates

_FEW_TRAINED = 0.1
_REPLICATES = 500
_FEW = 30


class _Unchanging(dict):
    """An attribute that tables share; pandas would copy it deeply at every step."""

    def __deepcopy__(self, memo: dict) -> Self:
        return self


@with_options_of(ReferenceOptions, without=["answer"])
def area(
    map: Raster | PathLike,
    *,
    samples: Any = None,
    zones: ZoneSource | None = None,
    zone_field: str | None = None,
    design: str | None = None,
    normalize: bool = False,
    level: float = 0.95,
    seed: int = 0,
    model: Model | PathLike | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Return the area of each cover on the ellipsoid, corrected by a probability sample if any.

    Parameters
    ----------
    map : xarray.Dataset, class map or path
        Fractions or labels, in any CRS.
    samples : samples, GeoDataFrame or path, optional
        Labelled places. With ``weight`` (and ``stratum``), as from `draw`, they are a probability
        sample. Labels get the stratified estimator, and fractions the regression estimator.
    zones : GeoDataFrame, class map or path, optional
        Areas to report by. A pixel counts by its share of a zone.
    zone_field : str, optional
        The column that names the zones; polygons of one name are one zone.
    design : {"random", "stratified"}, optional
        Declares samples without weights a simple random sample, or one that is stratified by this
        map's classes.
    normalize : bool, default False
        Make shares of the raw solution of `unmix` first, as its own ``normalize`` does.
    level : float, default 0.95
        The confidence level.
    seed : int, default 0
        Seeds the resampled areas of a dated map, which `trend` uses.
    model : Model or path, optional
        As in `assess`.
    **options
        How to read the samples, as in `assess`. ``merge`` also groups the map's covers.

    Returns
    -------
    pandas.DataFrame
        For each ``time``, ``zone`` and ``cover`` its ``km2``, beside the ``mapped_km2`` and
        ``missing_km2`` of that ground, and its ``percent`` of the mapped ground. A dated map adds
        ``common_km2``, over the pixels that are valid at every time. A map of `mesma` adds the
        ``fallback_km2`` that had no valid model, and each cover's ``modelled_km2`` on the rest.
        A probability sample adds ``lower``, ``upper``, ``standard_error``,
        ``uncorrected_km2`` and the ``n`` samples used; for fractions ``label_worth``, and for
        labels the accuracies of `ErrorMatrix.areas`. ``basis`` says whether a row is "corrected"
        or as "mapped", and columns ``response_…`` hold what calibrates its `trend`.

    Notes
    -----
    Labels whose strata are the map's classes get the stratified estimator of Olofsson et al.
    (2014), and with other strata that of Stehman (2014). Fractions get λ times the mapped area,
    plus the ground's area times the weighted mean of reference − λ · map. λ, from 0 to 2 and shared
    by all covers, minimises the variance. ``label_worth`` is how many labels without the map one
    label with it is worth.

    Points left unlabelled pass their weight to the rest of their stratum, and a stratum with no
    usable point is an error. Where the strata are the map's own, their areas are taken from the
    map, so points may be deleted or added; if every point lies in one of the ``zones``, the areas
    are those within the zones. Samples at one place or in one ``group`` count as one draw in the
    variance. Each zone and time is corrected by its own samples: with under two it stays as mapped,
    and with under 30 a notice calls the interval rough.

    At the map's training pixels, out-of-fold predictions replace its values, and a pixel without
    one is left out. Predictions from spatial folds would bias the estimate, so where over a tenth
    of the sample has such, λ is 0 and a notice says so.

    An interval allows for what the sample may have missed: three points' worth of a stratum, added
    in quadrature to the normal margin, or to Student's for fractions. That counts in full for a
    cover under 5% or over 95%, and fades for the others. The margins of accuracies allow for it
    too. Intervals are held to the ground's area, and have no finite-population correction. For a
    dated map, ``attrs["replicates"]`` holds 500 resamples of the places, the same for all times.

    Zones may overlap, and the part of one that lies outside the map counts as missing. Their names
    are by default in a column called "zone" or "name", or else in the first column of text whose
    values all differ, or else in the only one of text.
    """
    answer = MapValues.of(map, model, options.get("merge"))
    answer = answer.normalized() if normalize else answer
    answer.require_area()
    given = without_none({**options, "merge": None, "design": design, "model": model})
    if samples is None and given:
        raise OptionError(f"area takes {listing(given)} only with samples= (--samples).")
    zones = placed_zones(zones, zone_field)
    table = (_with_fallback if "fallback" in answer.map else mapped_areas)(answer, zones)
    ground = table.pop("common_ground_km2").groupby("zone").first().to_numpy()
    if samples is not None:
        table = corrected(table, answer, zones, samples, design, level, seed, options)
    table["percent"] = 100 * ratio(table["km2"].to_numpy(), table["mapped_km2"].to_numpy())
    table["basis"] = _basis(table, answer)
    if answer.times is not None and answer.kind == "fraction" and "lower" not in table:
        table = table.join(_response_columns(table.index, answer, zones, ground))
    table, colours = remembering(zones, _labelled(table, answer, zones)), own_colours(answer.map)
    table.attrs["level"] = level
    return Provenance(colours=colours).attach(table) if colours else table


def _with_fallback(answer: MapValues, zones: Zones | None) -> pd.DataFrame:
    """Tabulate a map of `mesma`, and in the same pass its ground with and without a model."""
    if answer.kind != "fraction":
        return mapped_areas(answer, zones)
    flag = answer.map["fallback"].broadcast_like(answer.map["fraction"].isel(cover=0, drop=True))
    flag = as_dask(flag.transpose(..., "y", "x").data == 1).reshape(-1, 1, *answer.grid.shape)
    layers = [answer.data, answer.data * ~flag, flag.astype(np.float32)]
    count, data = len(answer.names), da.concatenate(layers, axis=1).rechunk({1: -1})
    names = [*answer.names, *(f"<modelled {name}>" for name in answer.names), "<fallback>"]
    whole = mapped_areas(replace(answer, names=names, data=data), zones)
    km2 = whole["km2"].to_numpy().reshape(-1, len(names))
    table = whole[whole.index.isin(answer.names, level="cover")]
    table = table.set_axis(table.index.remove_unused_levels())
    return table.assign(
        modelled_km2=km2[:, count:-1].ravel(), fallback_km2=km2[:, -1].repeat(count)
    )


def _basis(table: pd.DataFrame, answer: MapValues) -> np.ndarray:
    training = answer.provenance.training
    unskilled = table.index.isin(training.unskilled if training else [], level="cover")
    corrected = table.get("lower", pd.Series(np.nan, table.index)).notna()
    return np.select([corrected, unskilled], ["corrected", NO_SKILL_BASIS], "mapped")


def _response_columns(
    rows: pd.Index, answer: MapValues, zones: Zones | None, ground: np.ndarray
) -> pd.DataFrame:
    """Tabulate how the map follows true change, where `trend` can calibrate it by that."""
    years = dates_of(answer.map).year
    parts = [pd.DataFrame(index=rows[:0])]
    for (zone, cover), response in responses(answer, zones, ground).items():
        if response.clear:
            keys = pd.MultiIndex.from_product(
                [range(len(years)), [zone], [cover]], names=rows.names
            )
            parts.append(pd.DataFrame(response.columns(pd.Series(years, keys))))
    return pd.concat(parts)


def _labelled(table: pd.DataFrame, answer: MapValues, zones: Zones | None) -> pd.DataFrame:
    """Name times and zones, and drop the columns of those that do not apply."""
    replicates, table = table.attrs.pop("replicates", None), table.reset_index()
    if zones:
        table["zone"] = pd.Index(zones.names)[table["zone"]]
    else:
        del table["zone"]
    if answer.times is None:
        return table.drop(columns=["time", "common_km2"])
    table["time"] = answer.times.values[table["time"]]
    if replicates is not None:
        keys = table.filter(["time", "zone", "cover"]).to_dict("list")
        table.attrs["replicates"] = _Unchanging(keys, **replicates)
    return table


def corrected(
    table: pd.DataFrame,
    answer: MapValues,
    zones: Zones | None,
    samples: Any,
    design: str | None,
    level: float,
    seed: int,
    options: dict[str, Any],
) -> pd.DataFrame:
    """Correct a table of mapped areas, which is indexed by time, zone and cover."""
    pairs = Pairs.of(answer, samples, **options)
    if not is_designed(pairs, design):
        notify(
            "The samples lack a stratum and a weight, so they are not known to be a probability "
            "sample: areas are as mapped, with no interval. Use fd.draw, or declare their design= "
            "(--design)."
        )
        return table
    pairs = weighted(pairs, answer, design, zones, table if answer.kind == "label" else None)
    # A model's out-of-fold value for a plot is not the mean of its map over that plot.
    trained_on_plots = OUTLINE in pairs.samples.coords and pairs.meets_training(answer)
    if trained_on_plots:
        notify("The plots lie where the map was trained, so the estimates rest on them alone.")
    else:
        pairs = pairs.without_leakage(answer, neighbours=False)
    assisted = answer.kind == "fraction" and not trained_on_plots and map_can_assist(pairs, answer)
    keys = [*(table.index.unique(key) for key in ("time", "zone")), pairs.true.columns]
    table = table.reindex(pd.MultiIndex.from_product(keys, names=table.index.names))
    table = table.fillna({"km2": 0, "common_km2": 0}).ffill()  # classes that the map lacks
    members = zones.members(pairs.samples) if zones else [np.arange(len(pairs.true))]
    estimates, replicates = _estimates(table, pairs, answer, members, assisted, level, seed)
    result = table.assign(uncorrected_km2=table["km2"], **estimates)
    result["km2"] = result.pop("area").fillna(table["km2"])
    _warn_of_few(result["n"])
    _name_unresolved(result)
    first = ["km2", "lower", "upper"]
    result = result[[*first, *result.columns.drop(first)]]
    if answer.times is not None:
        result.attrs["replicates"] = _Unchanging(km2=replicates)
    return result


def _estimates(
    table: pd.DataFrame,
    pairs: Pairs,
    answer: MapValues,
    members: list[np.ndarray],
    assisted: bool,
    level: float,
    seed: int,
) -> tuple[dict[str, np.ndarray], list[list[float]]]:
    """Return the columns of estimates, and for a dated map the resampled km² of each row."""
    place, stratum, steps = Locations.of(pairs.samples).unit, pairs.stratum, pairs.step
    weight, shape = pairs.samples["weight"].values, (-1, len(members), pairs.true.shape[1])
    km2, ground = (table[name].to_numpy().reshape(shape) for name in ("km2", "mapped_km2"))
    mapped, true, n = pairs.mapped.to_numpy(), pairs.true.to_numpy(), np.zeros(km2.shape, np.int64)
    columns = {name: np.full(km2.shape, np.nan) for name in ("area", "lower", "upper")}
    draws = None if answer.times is None else _resampled(place, stratum, seed)
    replicates: dict[int, np.ndarray] = {}
    sampled = [zone for zone, held in enumerate(members) if held.size]
    for step in np.unique(steps):
        now = np.flatnonzero(steps == step)
        sample = Design(stratum[now], weight[now], place=place[now])
        slope = sample.slope(true[now], mapped[now]) if assisted else 0.0
        for zone in sampled:
            held, total = members[zone][steps[members[zone]] == step], ground[step, zone, 0]
            n[step, zone], rows = held.size, np.searchsorted(now, held)
            if sample.places_among(rows) < 2 or not total > 0:
                continue
            design, (here, shown, observed) = sample.within(rows, mapped[held], true[held])
            if answer.kind == "label":
                found = class_estimates(design, shown, observed, total, level)
            else:
                found = fraction_estimates(
                    design, shown, observed, here, km2[step, zone], total, slope, level
                )
            for name, values in found.items():
                if name not in columns:
                    columns[name] = np.full(km2.shape, np.nan)
                columns[name][step, zone] = values
            if draws is not None:
                weights = draws[:, place[held]] * weight[held]
                sums = weights @ (true[held] - slope * mapped[held])
                means = ratio(sums, weights.sum(axis=1, keepdims=True))
                resampled = (slope * km2[step, zone] + total * means).clip(0, total).T
                replicates.update(enumerate(resampled, (step * shape[1] + zone) * shape[2]))
    unknown = [np.nan] * _REPLICATES  # one list serves all the rows that have none
    lists = [replicates[row].tolist() if row in replicates else unknown for row in range(n.size)]
    return {name: values.ravel() for name, values in {"n": n, **columns}.items()}, lists


def map_can_assist(pairs: Pairs, answer: MapValues) -> bool:
    """Tell whether the map's values at a sample are like those elsewhere, and say so if not.

    Predictions of spatial folds are not: they are extrapolated, and err in other ways than the map.
    """
    training = answer.provenance.training
    if (
        not training
        or training.folds == "place"
        or pairs.out_of_fold <= _FEW_TRAINED * len(pairs.true)
    ):
        return True
    notify(
        "The samples lie where the map was trained, and were held out by region, so the estimates "
        "rest on the samples alone. For a narrower interval, train on them with a "
        "stratum and a weight."
    )
    return False


def _name_unresolved(table: pd.DataFrame) -> None:
    rare = table[(table["upper"] > 2 * table["km2"]) & (table["km2"] < 0.05 * table["mapped_km2"])]
    if len(rare):
        notify(
            f"The sample is too small to measure {listing(rare.index.unique('cover'))}: it cannot "
            f"rule out {(rare['upper'] / rare['mapped_km2']).max():.1%} of the ground. More points "
            "in the largest strata narrow that."
        )


def _resampled(place: np.ndarray, stratum: np.ndarray, seed: int) -> np.ndarray:
    """Return (replicate, place) factors of the weights, by the bootstrap of Rao and Wu."""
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
