"""Samples from a map of fractions, quantities or classes."""

from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.class_maps import cover_positions
from fracdask.cube.crs import Raster
from fracdask.cube.dates import When, as_time
from fracdask.cube.fractions import as_shares
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS, answer_of, footprints_in, polygon_coverage
from fracdask.cube.provenance import Provenance, amended
from fracdask.cube.samples import footprints_error, make_samples
from fracdask.cube.time_steps import steps_of
from fracdask.engine.chunks import as_dask
from fracdask.engine.compute import compute
from fracdask.errors import InputError, notify
from fracdask.reference.point_samples import with_features
from fracdask.reference.sources import UNLABELLED, ReferenceOptions
from fracdask.reference.thinning import draw_cells


def sample_map(
    image: xr.DataArray, reference: xr.Dataset, time: When | None, options: ReferenceOptions
) -> xr.Dataset:
    """Sample a normalised image at the labelled cells of an undated map that shares its pixels."""
    grid, answer = Grid.of(reference), answer_of(reference)
    source, layer = source_of(reference, "The reference"), reference[answer]
    legend = Legend.of(layer) if answer == "label" else None
    names = [] if legend else layer[ANSWER_DIMS[answer]].values.tolist()
    layers = [reference[name] for name in (answer, "group") if name in reference]
    arrays = [as_dask(part.transpose(..., "y", "x").data) for part in layers]
    coverage = polygon_coverage(reference)
    sign = None if options.background in UNLABELLED else footprints_in(reference)

    def candidates(wanted: int) -> tuple[int, xr.Dataset, np.ndarray]:
        drawn = draw_cells(arrays, legend.nodata if legend else (), wanted, options.seed)
        if not drawn.total and sign:
            raise footprints_error(sign)
        if not drawn.total:
            raise InputError(
                f"{source} labels no pixel of {source_of(image, 'the image')} in full. Check "
                "that the two overlap, or lower min_coverage (--min-coverage)."
            )
        rows = drawn.cells // grid.shape[1]
        columns = drawn.cells - rows * grid.shape[1]
        values = _named(drawn.values[0], legend, source) if legend else drawn.values[0].T
        values = as_shares(values, source) if answer == "fraction" else values
        values = np.ascontiguousarray(values)
        groups = _own_groups(drawn.values[1], drawn.cells) if len(arrays) > 1 else None
        places = {"x": grid.x[columns], "y": grid.y[rows], "group": groups}
        samples = make_samples(None, None, answer, values, names, crs=grid.crs, **places)
        return drawn.total, samples, drawn.cells

    samples = in_reading_order(
        with_features(image, candidates, source, time, options, of_pixels=True)
    )
    if coverage is not None:
        (touched,) = compute((coverage > 0).sum())
        if partly := touched - Provenance.of(samples).labelled_pixels:
            notify(
                f"Left out {partly} pixels that {source} covers only in part. To keep more, lower "
                "min_coverage (--min-coverage)."
            )
    return amended(samples, footprints=sign)


def in_reading_order(samples: xr.Dataset) -> xr.Dataset:
    """Sort samples from north to south, then from west to east."""
    x, y = samples["x"].values, samples["y"].values
    if ((y[1:] < y[:-1]) | ((y[1:] == y[:-1]) & (x[1:] >= x[:-1]))).all():
        return samples
    return samples.isel(sample=np.lexsort((x, -y)))


def steps_in_use(image: xr.DataArray, reference: Raster, time: Any) -> np.ndarray:
    """Choose the time steps of a map that the image can be sampled at."""
    source, times = source_of(reference, "The reference"), reference["time"].values
    if time is None and "time" in image.dims:
        steps = np.flatnonzero(steps_of(times, image) >= 0)
        if 0 < steps.size < times.size:
            notify(
                f"Left out {times.size - steps.size} time steps of {source} outside the image's."
            )
    elif time is None and "time" not in image.coords:
        raise InputError(f"{source} has {times.size} time steps. Choose one with time= (--time).")
    else:
        steps = steps_of([as_time(str(image["time"].values) if time is None else time)], reference)
    if not (steps >= 0).any():
        raise InputError(f"{source} and {source_of(image)} share no time. Check their dates.")
    return steps


def _named(codes: np.ndarray, legend: Legend, source: str) -> np.ndarray:
    return np.array(legend.covers, object)[cover_positions(codes, legend, source)]


def _own_groups(groups: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Make each cell that lies in no polygon a group of its own, with a negative number."""
    return np.where(groups >= 0, groups, -1 - cells).astype(np.int64)
