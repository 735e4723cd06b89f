"""The ground area of each cover."""

from typing import Any

import pandas as pd

from fracdask.accuracy.correction import corrected
from fracdask.accuracy.maps import Answer
from fracdask.accuracy.summing import mapped_areas
from fracdask.accuracy.zones import Zones, as_zones
from fracdask.cube.grid import Raster
from fracdask.errors import InputError, listing
from fracdask.io.raster import PathLike


def area(
    map: Raster | PathLike,
    *,
    samples: Any = None,
    zones: Any = None,
    zone_field: str | None = None,
    design: str | None = None,
    normalize: bool = False,
    level: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Give the area of each cover on the ellipsoid, corrected by a probability sample if any.

    Parameters
    ----------
    map : xarray.Dataset, class map or path
        Fractions or labels, in any CRS.
    samples : samples, GeoDataFrame or path, optional
        Labelled places. With ``weight`` (and ``stratum``), as from `draw`, they are a probability
        sample. Labels get the stratified estimator, and fractions the difference estimator.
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
    **options
        How to read the samples, as in `assess`.

    Returns
    -------
    pandas.DataFrame
        For each ``time``, ``zone`` and ``cover`` its ``km2``, beside the ``mapped_km2`` and
        ``missing_km2`` of that ground. A dated map adds ``common_km2``, over the pixels that are
        valid at every time. A probability sample adds ``lower``, ``upper``, ``uncorrected_km2``
        and the ``n`` samples used, and for labels the accuracies of `ErrorMatrix.areas`.
    """
    answer = Answer.of(map).normalized() if normalize else Answer.of(map)
    answer.require_area()
    if samples is None and (given := [*options, *["design"] * bool(design)]):
        raise InputError(f"area takes {listing(given)} only with samples= (--samples).")
    zones = None if zones is None else as_zones(zones, zone_field)
    table = mapped_areas(answer, zones)
    if samples is not None:
        table = corrected(table, answer, zones, samples, design, level, seed, options)
    return _labelled(table, answer, zones)


def _labelled(table: pd.DataFrame, answer: Answer, zones: Zones | None) -> pd.DataFrame:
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
        table.attrs["replicates"] = {**keys, "km2": replicates.tolist()}
    return table
