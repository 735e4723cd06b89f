"""Joining the samples that several sources give for one image."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.fractions import REST, largest_cover, sums_to_one
from fracdask.cube.grid import source_of
from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import OUTLINE
from fracdask.errors import InputError, listing
from fracdask.reference.thinning import thinned


def as_fractions(samples: xr.Dataset) -> xr.Dataset:
    """Take each labelled sample as wholly its class."""
    labels = samples["label"].values.astype(str)
    covers = np.unique(labels)
    pure = (labels[:, None] == covers).astype(np.float32)
    samples = samples.drop_vars("label").assign(fraction=(("sample", "cover"), pure))
    return samples.assign_coords(cover=covers.tolist())


def as_labels(samples: xr.Dataset) -> xr.Dataset:
    """Label samples with their largest cover; what the covers leave over is "other"."""
    shares = samples["fraction"].transpose("cover", "sample").values
    names = np.array([*samples["cover"].values, REST], object)
    labels = names[largest_cover(shares, remainder=True)]
    return samples.drop_dims("cover").assign(label=("sample", labels))


def joined(parts: Sequence[xr.Dataset], n: int, seed: int) -> xr.Dataset:
    """Join samples of one image, keeping ``n`` at most. Of those at one place, the later counts."""
    if len(parts) == 1:
        return parts[0]
    source = listing(dict.fromkeys(source_of(part) for part in parts))
    if len(answers := {answer_of(part) for part in parts}) > 1:
        raise InputError(f"{source} mix {listing(sorted(answers))}. Give reference of one kind.")
    records, class_counts = list(map(Provenance.of, parts)), list(map(_classes, parts))
    parts = _with_same_names(parts, answers.pop(), source)
    if any("group" in part.coords for part in parts):
        sources = list(dict.fromkeys(map(source_of, parts)))
        parts = [part.assign_coords(group=("sample", _groups(part, sources))) for part in parts]
    if len({part["time"].dtype.kind == "M" for part in parts if "time" in part.coords}) > 1:
        raise InputError(f"{source} mix years and dates. Give all times in one of the two forms.")
    if any("time_end" in part.coords for part in parts) and all("time" in p.coords for p in parts):
        parts = [p.assign_coords(time_end=p.get("time_end", p["time"]).variable) for p in parts]
    if any(OUTLINE in part.coords for part in parts):
        parts = [p.assign_coords(resolution=_coarsest(parts)) for p in parts]
    shared = set.intersection(*(set(part.variables) for part in parts))
    parts = [part.drop_vars(set(part.variables) - shared) for part in parts]
    samples = xr.concat(
        parts,
        "sample",
        data_vars="minimal",
        coords="minimal",
        compat="override",
        join="exact",
        combine_attrs="override",
    )
    counts = [record.labelled_pixels for record in records if record.labelled_pixels]
    signs = (
        record.footprints
        for record, classes in zip(records, class_counts, strict=True)
        if classes > 1 or _classes(samples) == 1  # else the others have brought further covers
    )
    samples = Provenance(
        footprints=next(filter(None, signs), None),
        labelled_pixels=sum(counts) or None,
        lost_strata=tuple(stratum for record in records for stratum in record.lost_strata),
        recipe=records[0].recipe,
    ).attach(samples.drop_attrs(deep=False))
    places = pd.DataFrame({k: samples[k].values for k in ("x", "y", "time") if k in samples.coords})
    origin = pd.Series(np.repeat(np.arange(len(parts)), [part.sizes["sample"] for part in parts]))
    latest = origin.groupby([places[k] for k in places], dropna=False).transform("max")
    kept = np.flatnonzero(origin == latest)
    kept = kept[thinned(kept, n, seed)]
    return samples.isel(sample=kept).assign_attrs(source=source)


def _coarsest(parts: Sequence[xr.Dataset]) -> tuple[str, np.ndarray]:
    return "band", np.fmax.reduce([part["resolution"].values for part in parts])


def _classes(samples: xr.Dataset) -> int:
    return (
        len(set(samples["label"].values)) if "label" in samples else samples.sizes.get("cover", 0)
    )


def _with_same_names(parts: Sequence[xr.Dataset], answer: str, source: str) -> list[xr.Dataset]:
    """Give each part all covers; those that it lacks are 0, if its own fill the pixel."""
    if (dim := ANSWER_DIMS[answer]) is None:
        return list(parts)
    names = list(dict.fromkeys(name for part in parts for name in part[dim].values.tolist()))
    for part in parts:
        complete = answer == "fraction" and sums_to_one(part[answer].sum(dim)).all()
        if part.sizes[dim] < len(names) and not complete:
            raise InputError(
                f"{source_of(part)} gives {listing(part[dim].values)}, and nothing on the rest of "
                f"{listing(names)} ({source}). Give each reference the same columns."
            )
    return [part.reindex({dim: names}, fill_value=0) for part in parts]


def _groups(part: xr.Dataset, sources: list[str]) -> np.ndarray:
    """Spell groups so that names hold across sources, and numbers only within their own."""
    if "group" not in part.coords:
        return np.array(
            [f"{x} {y}" for x, y in zip(part["x"].values, part["y"].values, strict=True)], object
        )
    groups = part["group"].values
    prefix = f"source {sources.index(source_of(part)) + 1}, " if groups.dtype.kind in "iu" else ""
    return np.array([f"{prefix}{group}" for group in groups], object)
