"""Samples from a map of fractions, quantities or classes."""

from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.chunks import as_dask
from fracdask.cube.execution import compute
from fracdask.cube.grid import Grid, Raster, require_comparable, source_of, with_yx
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.cube.samples import as_shares, make_samples
from fracdask.errors import InputError, notify
from fracdask.reference.aggregation import aggregate, as_reference_map
from fracdask.reference.fields import Classes
from fracdask.reference.footprints import UNDECLARED, footprint_doubt
from fracdask.reference.joining import joined
from fracdask.reference.lots import draw_cells
from fracdask.reference.pairing import with_features
from fracdask.reference.timing import as_time, steps_of

_MOST_COARSER = 1.5  # a fraction of a larger pixel says little about the smaller ones in it


def sample_map(
    image: xr.DataArray, reference: Raster, classes: Classes, time: Any, n: int, seed: int
) -> xr.Dataset:
    """Sample a normalised image at the labelled cells of a map on any grid."""
    if with_yx(reference).sizes.get("time", 1) > 1:
        steps = steps_in_use(image, reference, time)
        parts = [sample_map(image, reference.isel(time=i), classes, None, n, seed) for i in steps]
        return joined(parts, n, seed)
    if "time" in reference.dims:
        reference = reference.isel(time=0)
    reference = _on_pixels_of(image, as_reference_map(reference, classes))
    grid, answer = Grid.of(reference), answer_of(reference)
    source, layer = source_of(reference, "The reference"), reference[answer]
    if time is None and "time" in reference.coords:
        time = reference["time"].values
    legend = Legend.of(layer) if answer == "label" else None
    names = [] if legend else layer[ANSWER_DIMS[answer]].values.tolist()
    layers = [reference[name] for name in (answer, "group") if name in reference]
    arrays = [as_dask(own.transpose(..., "y", "x").data) for own in layers]
    polygons = "group" in reference and "coverage" in reference
    coverage, doubt = as_dask(reference["coverage"].data) if polygons else None, None
    if UNDECLARED.items() <= reference.attrs.items():
        doubt = footprint_doubt(source, legend.covers if legend else names, coverage)

    def candidates(wanted: int) -> tuple[int, xr.Dataset]:
        drawn = draw_cells(arrays, legend.nodata if legend else (), wanted, seed)
        if not drawn.total:
            raise InputError(
                doubt
                or f"{source} labels no pixel of {source_of(image, 'the image')} in full. Check "
                "that the two overlap, or lower min_coverage (--min-coverage)."
            )
        rows, columns = np.divmod(drawn.cells, grid.shape[1])
        values = _named(drawn.values[0], legend, source) if legend else drawn.values[0]
        values = as_shares(values, source) if answer == "fraction" else values
        groups = _own_groups(drawn.values[1], drawn.cells) if len(arrays) > 1 else None
        places = {"x": grid.x[columns], "y": grid.y[rows], "group": groups}
        return drawn.total, make_samples(None, None, answer, values, names, crs=grid.crs, **places)

    samples = in_reading_order(with_features(image, candidates, source, time, n, "labelled pixels"))
    if coverage is not None:
        (touched,) = compute((coverage > 0).sum())
        if partly := touched - samples.attrs["labelled_pixels"]:
            notify(
                f"Left out {partly} pixels that {source} covers only in part. To keep more, lower "
                "min_coverage (--min-coverage)."
            )
    return samples.assign_attrs({"unfit_for_training": doubt} if doubt else {})


def in_reading_order(samples: xr.Dataset) -> xr.Dataset:
    """Sort samples from north to south, then from west to east."""
    return samples.isel(sample=np.lexsort((samples["x"].values, -samples["y"].values)))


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
        steps = steps_of([as_time(image["time"].values if time is None else time)], reference)
    if not (steps >= 0).any():
        raise InputError(f"{source} and {source_of(image)} share no time. Check their dates.")
    return steps


def _on_pixels_of(image: xr.DataArray, reference: xr.Dataset) -> xr.Dataset:
    own, grid, source = Grid.of(reference), Grid.of(image), source_of(reference, "The reference")
    require_comparable(own, grid, source, source_of(image))
    if own.shares_pixels(grid):
        return reference
    if "label" in reference:
        return _most_common(aggregate(reference, like=image))
    sizes = (own.resolution, grid.resolution) if grid.crs else (own.transform.a, grid.transform.a)
    if abs(sizes[0]) > _MOST_COARSER * abs(sizes[1]):
        raise InputError(
            f"{source} has larger pixels than {source_of(image)}, so its values do not hold for "
            "the image's. Bring the image to its grid with fd.stack(image, like=reference), or "
            "aggregate finer reference with like=image."
        )
    return aggregate(reference, like=image)


def _most_common(fractions: xr.Dataset) -> xr.Dataset:
    """Label each cell with its largest cover."""
    shares, covers = fractions["fraction"], fractions["cover"].values.tolist()
    codes = (shares.fillna(0).argmax("cover") + 1).where(shares.notnull().all("cover"), 0)
    codes.attrs = Legend(dict(enumerate(covers, 1)), (0,)).attrs()
    return fractions.drop_dims("cover").assign(label=codes.astype(np.int16))


def _named(codes: np.ndarray, legend: Legend, source: str) -> np.ndarray:
    distinct, index = np.unique(codes, return_inverse=True)
    legend.require_known(distinct, source)
    return np.array([legend.names[code] for code in distinct.tolist()], object)[index]


def _own_groups(groups: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Make each cell that lies in no polygon a group of its own, with a negative number."""
    return np.where(groups >= 0, groups, -1 - cells).astype(np.int64)
