"""Giving objects the labels of the reference that lies on them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.grid import source_of
from fracdask.cube.maps import answer_of
from fracdask.cube.provenance import Provenance, amended
from fracdask.errors import InputError, listing, notify
from fracdask.objects.painting import paint
from fracdask.objects.segment_ids import as_segments, ids_at, require_same_segmentation
from fracdask.options import with_options_of
from fracdask.raster.pixel_values import pixels_of
from fracdask.reference.sampling import reference_samples
from fracdask.reference.sources import Reference, ReferenceOptions

_PIXELS_USED = 2_000_000  # of reference; more are thinned at random


@with_options_of(ReferenceOptions, without=["answer"])
def label_objects(
    objects: xr.Dataset, segments: xr.DataArray, reference: Reference, **options: Any
) -> xr.Dataset:
    """Label objects from points, polygons or a class map, making samples to learn from.

    An object takes the commonest class of the reference in it. Polygons and class maps must
    cover half of the object, or it must hold most of one polygon: a sliver labels nothing.

    Parameters
    ----------
    objects : xarray.Dataset
        From `object_features`.
    segments : xarray.DataArray
        The ids that they were made from.
    reference : path, GeoDataFrame, class map or samples, or several
        The classes.
    **options
        How to read the reference: ``field``, ``classes``, ``group``, ``nodata``, ``crs``,
        ``background``, ``within`` and the others of `reference_samples`.

    Returns
    -------
    xarray.Dataset
        The objects that got a ``label``. Those labelled mainly by one polygon share a ``group``,
        so that they stay in one fold. Their ``x`` and ``y`` are the labelled place nearest the
        centroid. Objects in which two classes tie are left out and counted.
    """
    if not isinstance(objects, xr.Dataset) or not {"segment", "pixels"} <= set(objects.coords):
        raise InputError("label_objects takes what fd.object_features gives, then the segments.")
    require_same_segmentation(segments := as_segments(segments), objects)
    known = pd.Series(1.0, pd.Index(objects["segment"].values, name="segment"))
    inside = paint(segments, known).assign_attrs(source="the segments")
    found = reference_samples(
        inside, reference, **{"n": _PIXELS_USED, **options, "answer": "label"}
    )
    source = source_of(found, "The reference")
    if answer_of(found) != "label":
        raise InputError(
            f"{source} gives a {answer_of(found)}. Name a column of classes (--field)."
        )
    ids = ids_at(segments, *pixels_of(found, segments))
    hits = pd.DataFrame({"object": known.index.get_indexer(pd.Index(ids))})
    hits["label"] = pd.Categorical.from_codes(*pd.factorize(found["label"].values, sort=True))
    hits["x"], hits["y"] = found["x"].values, found["y"].values
    if "group" in found.coords:
        hits["group"] = found["group"].values
    classes = set(hits["label"].cat.categories)
    if (record := Provenance.of(found)).labelled_pixels:
        thinned = len(hits) == options.get("n", _PIXELS_USED)
        each = record.labelled_pixels / len(hits) if thinned else 1
        hits = hits[hits["object"].isin(_well_covered(hits, objects["pixels"].values / each))]
    winners = _commonest(hits, source)
    if winners.empty:
        raise InputError(f"{source} covers half of no object. Segment more finely, or use points.")
    if lost := classes - set(winners["label"]):
        notify(f"No object is mostly {listing(sorted(lost))}. Finer segments may find some.")
    labelled = objects.isel(sample=winners["object"].to_numpy())
    labelled = labelled.assign(label=("sample", winners["label"].to_numpy(object)))
    labels, won = hits["label"].cat, np.full(len(known), -1)
    won[winners["object"]] = labels.categories.get_indexer(winners["label"])
    places = _places(hits[won[hits["object"]] == labels.codes], objects)
    labelled = labelled.assign_coords(
        {name: ("sample", places[name].to_numpy()) for name in places}
    )
    labelled = labelled.assign_attrs(found.attrs)
    return amended(labelled, footprints=record.footprints, colours=record.colours)


def _well_covered(hits: pd.DataFrame, sizes: np.ndarray) -> np.ndarray:
    """List the objects that are half labelled, or that hold most of a polygon."""
    covered = np.flatnonzero(2 * np.bincount(hits["object"], minlength=sizes.size) >= sizes)
    if "group" not in hits:
        return covered
    shares = hits.groupby("group")["object"].value_counts(normalize=True)
    return np.union1d(covered, shares[shares > 0.5].index.get_level_values("object"))


def _commonest(hits: pd.DataFrame, source: str) -> pd.DataFrame:
    """Return each ``object`` with its commonest ``label``, in order, leaving out ties."""
    counts = hits.groupby(["object", "label"], observed=True).size()
    best = counts[counts == counts.groupby("object").transform("max")].index.to_frame(index=False)
    if (tied := best["object"].duplicated(keep=False)).any():
        notify(f"Left out {best['object'][tied].nunique()} objects where classes of {source} tie.")
    return best[~tied]


def _places(hits: pd.DataFrame, objects: xr.Dataset) -> pd.DataFrame:
    """Give each object its main ``group``, and the labelled place nearest its centroid."""
    if "group" in hits:
        sizes = hits.groupby(["object", "group"], dropna=False)["x"].transform("size")
        hits = hits[sizes == sizes.groupby(hits["object"]).transform("max")]
    distance = np.hypot(*(hits[axis] - objects[axis].values[hits["object"]] for axis in "xy"))
    return hits.loc[distance.groupby(hits["object"]).idxmin()].filter(["x", "y", "group"])
