"""A map's values beside those of the reference, under the map's names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.leakage import TrainingGround, units_at
from fracdask.accuracy.map_values import MapValues
from fracdask.cube.fractions import REST, SUM_TOLERANCE, largest_cover
from fracdask.cube.grid import source_of
from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.cube.samples import sample_years
from fracdask.cube.time_steps import steps_of
from fracdask.errors import InputError, listing, notify
from fracdask.reference.sampling import at_reference
from fracdask.reference.sources import Reference, ReferenceOptions
from fracdask.scoring.survey import unsampled

MOST_PAIRED = 1_000_000
_FAR_FROM_HALF = 1.5  # other tools' regressions overshoot 0–1, but not by as much as this


@dataclass(frozen=True, eq=False)
class Pairs:
    """Mapped and true values at the same places.

    Attributes
    ----------
    samples : xarray.Dataset
        The samples' coordinates, with the map's time ``step`` of each.
    mapped, true : pandas.DataFrame
        A column for each cover, target or class; a label is 1 in its class. A cover that the
        reference says nothing of is NaN in ``true``.
    training_row : ndarray or None
        The training sample whose out-of-fold prediction each place shows, or −1.
    """

    samples: xr.Dataset
    mapped: pd.DataFrame
    true: pd.DataFrame
    left_out: int = 0
    training_row: np.ndarray | None = None

    @classmethod
    def of(cls, answer: MapValues, reference: Reference, **options: Any) -> Pairs:
        """Read the map at the reference, which is anything that `reference_samples` takes."""
        kind = "label" if answer.kind == "label" and answer.threshold is None else "fraction"
        options = {"n": MOST_PAIRED, **options, "answer": kind}
        samples = at_reference(answer.as_image(), reference, ReferenceOptions(**options))
        source, found = source_of(samples, "The reference"), answer_of(samples)
        if found == "fraction" and answer.threshold is not None:
            samples, found = _hardened(samples, answer), "label"
        if found != answer.kind:
            raise InputError(f"{source} holds a {found}, but {answer.source} a {answer.kind}.")
        values = samples["features"].transpose("sample", "band").values
        if found == "label":
            mapped = _indicators(values[:, 0], answer.names)
            true = _indicators(*pd.factorize(samples["label"].values)).sort_index(axis=1)
        else:
            mapped, true = _columns(samples["features"]), _columns(samples[found])
        far = found == "fraction" and max(values.max() - 0.5, 0.5 - values.min()) > _FAR_FROM_HALF
        if far and not answer.raw:
            raise answer.no_shares()
        true = in_the_maps_names(true, answer, source)
        mapped = mapped.reindex(columns=true.columns, fill_value=0.0)
        places = samples.drop_vars(list(samples.data_vars))
        places = places.drop_dims(["band", ANSWER_DIMS[found]], errors="ignore")
        step = np.zeros(len(true), np.int64)
        if answer.times is not None and "time" in places.coords:
            step = steps_of(places["time"].values, answer.map, places.coords.get("time_end"))
        return cls(places.assign_coords(step=("sample", step)), mapped, true)

    def meets_training(self, answer: MapValues) -> bool:
        """Tell whether any sample lies on a pixel or an object that trained the map."""
        if answer.record is None or (ground := TrainingGround.of(answer)) is None:
            return False
        units = units_at(answer, self.samples["x"].values, self.samples["y"].values)
        return bool(np.isin(units, ground.units).any())

    def without_leakage(self, answer: MapValues, *, neighbours: bool) -> Pairs:
        """Put out-of-fold predictions at the map's training places, or leave those out.

        With ``neighbours``, so are places that may share a native pixel or a polygon with one.
        Weights grow so that each stratum keeps its area.
        """
        if (ground := TrainingGround.of(answer)) is None:
            return self
        x, y = self.samples["x"].values, self.samples["y"].values
        units, near = units_at(answer, x, y), ground.near(x, y) if neighbours else None
        shown, training_row = ground.without_leakage(
            self.mapped[answer.names], units, self.years, near, self.step
        )
        keep, known = shown.notna().all(axis=1).to_numpy(), training_row >= 0
        if neighbours and "group" in self.samples.coords:
            group = pd.Series(self.samples["group"].values)
            keep = keep & (known | ~group.isin(group[np.isin(units, ground.units)].dropna()).values)
        if not keep.any():
            raise InputError(
                f"All {keep.size} reference samples are at or beside the places that "
                f"{answer.source} was trained on, and it has no out-of-fold predictions for them. "
                "Use reference from other places, or fd.validate."
            )
        mapped = shown.reindex(columns=self.mapped.columns, fill_value=0.0)
        counts = {
            "at training places count with their out-of-fold predictions": known.sum(),
            "at or near training places are left out": np.sum(~keep),
        }
        if told := [f"{count} {what}" for what, count in counts.items() if count]:
            notify(f"Of {keep.size} reference samples, {' and '.join(told)}.")
        places = self.samples
        if "weight" in places.coords:
            weight, keys = pd.Series(places["weight"].values), [self.step, self.stratum]
            whole, rest = (w.groupby(keys).transform("sum") for w in (weight, weight * keep))
            if "stratum" in places.coords and (lost := (rest == 0).to_numpy()).any():
                raise unsampled(
                    f"{s} (but at training places)" for s in set(places["stratum"].values[lost])
                )
            places = places.assign_coords(weight=("sample", (weight * whole / rest).to_numpy()))
        return replace(
            self,
            samples=places.isel(sample=keep),
            mapped=mapped[keep],
            true=self.true[keep],
            left_out=int(np.sum(~keep)),
            training_row=training_row[keep],
        )

    @property
    def scored(self) -> list[str]:
        """The covers, targets or classes that the reference speaks of."""
        return list(self.true.columns[self.true.iloc[0].notna()])

    @property
    def out_of_fold(self) -> int:
        """The number of places that show an out-of-fold prediction."""
        return 0 if self.training_row is None else int(np.sum(self.training_row >= 0))

    @property
    def out_of_fold_steps(self) -> np.ndarray:
        """The time steps in which out-of-fold predictions stand in for the map."""
        return np.unique(self.step[[] if self.training_row is None else self.training_row >= 0])

    @property
    def step(self) -> np.ndarray:
        """The position of each sample in the map's time."""
        return self.samples["step"].values

    @property
    def stratum(self) -> np.ndarray:
        """A number for each sample's stratum."""
        if "stratum" not in self.samples.coords:
            return np.zeros(len(self.true), np.int64)
        return pd.factorize(self.samples["stratum"].values, use_na_sentinel=False)[0]

    @property
    def years(self) -> np.ndarray:
        """Each sample's year, NaN where unknown."""
        return sample_years(self.samples)


def _indicators(positions: np.ndarray, names: Iterable[object]) -> pd.DataFrame:
    names = [str(name) for name in names]
    marks = np.arange(len(names), dtype=positions.dtype)[:, None] == positions
    return pd.DataFrame(marks.astype(np.float32).T, columns=names, copy=False)


def _columns(layer: xr.DataArray) -> pd.DataFrame:
    layer = layer.transpose("sample", ...)
    values = layer.values.astype(np.float64, order="F")
    return pd.DataFrame(values, columns=layer[layer.dims[1]].values, copy=False)


def _hardened(samples: xr.Dataset, answer: MapValues) -> xr.Dataset:
    """Label reference fractions by the threshold that made the map's labels."""
    names = samples["cover"].values.tolist()
    shares = samples["fraction"].transpose("cover", "sample").values
    if set(map_spelling(names, answer)).isdisjoint(answer.names[:-1]):
        raise no_shared_name(names, answer, source_of(samples, "The reference"))
    positions = largest_cover(merged_covers(shares, names, answer), answer.threshold)
    labels = np.array(answer.names, object)[positions]
    return samples.drop_dims("cover").assign(label=("sample", labels))


def merged_covers(shares: Any, names: Sequence[str], answer: MapValues) -> Any:
    """Sum (cover, ...) reference into the covers of a map that `harden` made with a threshold."""
    spelled, nothing = np.array(map_spelling(names, answer)), 0 * shares.sum(axis=0)
    covers = answer.names[:-1]
    return np.stack(
        [nothing + shares[spelled == c].sum(axis=0) if c in spelled else nothing for c in covers]
    )


def map_spelling(names: Any, answer: MapValues) -> list[str]:
    """Spell the reference's names as the map does.

    One quantity is the map's one, by any name. A map's class "other" is every class that it does
    not name, and beside one class, the reference's "other" is the second of a map of two.
    """
    if answer.kind == "quantity" and len(names) == len(answer.names) == 1:
        return answer.names
    folded = {name.casefold(): name for name in answer.names}
    names = [n if n in answer.names else folded.get(n.casefold(), n) for n in map(str, names)]
    unmatched = [name for name in answer.names if name not in names]
    if answer.kind != "label" or len(unmatched) == len(answer.names):
        return names
    if REST in answer.names:
        return [name if name in answer.names else REST for name in names]
    if len(names) == len(answer.names) == 2:
        return [unmatched[0] if name == REST else name for name in names]
    return names


def no_shared_name(names: Any, answer: MapValues, source: str) -> InputError:
    """Say that the reference and the map have no cover or class in common."""
    return InputError(
        f"{source} has {listing(names)}, and {answer.source} has {listing(answer.names)}: "
        "no name is in both. Give the reference the map's names, with classes= (--classes)."
    )


def in_the_maps_names(true: pd.DataFrame, answer: MapValues, source: str) -> pd.DataFrame:
    """Give the reference the map's spelling and order; classes that only it has come last."""
    names = pd.Index(map_spelling(true.columns, answer))
    if merged := [name for name in true.columns[names == REST] if name.casefold() != REST]:
        notify(f"{source}: {listing(merged)} count as the map's '{REST}'.")
    true = true.set_axis(names, axis=1) if names.is_unique else true.T.groupby(names).sum().T
    unlisted = [name for name in true.columns if name not in answer.names]
    if len(unlisted) == true.shape[1]:
        raise no_shared_name(unlisted, answer, source)
    if answer.kind == "label":
        if unlisted == [REST] and true.shape[1] == 2:
            raise InputError(
                f"{source} tells only {true.columns.drop(REST)[0]} from the rest, and "
                f"{answer.source} has {listing(answer.names)}. Call the map's other classes "
                f"'{REST}' when opening it (classes=, --map-classes), or use fd.harden(cover=)."
            )
        if unlisted:
            notify(f"The map never shows {listing(unlisted)}; those samples count as errors.")
        return true.reindex(columns=[*answer.names, *unlisted], fill_value=0.0)
    # Where the shared covers fill every pixel, the map's other covers are known to be absent.
    full = answer.kind == "fraction" and not unlisted
    full = full and true.to_numpy().sum(axis=1).min() > 1 - SUM_TOLERANCE
    if not full and (unscored := [name for name in answer.names if name not in true]):
        others = f", only {listing(unlisted)}" if unlisted else ""
        notify(f"{source} has no {listing(unscored)}{others}; the map is not checked for that.")
    elif unlisted and len(answer.names) > 1:
        notify(f"{source} also has {listing(unlisted)}, which the map does not show.")
    return true.reindex(columns=answer.names, fill_value=0.0 if full else np.nan)
