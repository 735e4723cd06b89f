"""Dated scenes become the features of a year, in the jobs that map one image."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.dates import as_times, dates_of, starts_with_year, year_starts
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.cube.probe import probe
from fracdask.errors import listing, notify
from fracdask.feature_steps.recipes import PERCENTILES, features, has_several_dates_a_year
from fracdask.io.tables.table_reader import find_column
from fracdask.io.writing import stored
from fracdask.options import listed
from fracdask.reference.columns import table_name, time_columns
from fracdask.reference.sources import Reference, ReferenceOptions, open_sources

FEATURES = "features.zarr"


def features_of_scenes(
    image: xr.DataArray, reference: Reference, referencing: Mapping[str, Any]
) -> xr.DataArray | None:
    """Summarise dated scenes, lazily; None for one image, or where reference is of single days.

    Scenes within twelve months give one image, and a longer series one for each year.
    """
    if "time" not in image.dims:
        return None
    scenes = as_image(image)
    if not has_several_dates_a_year(scenes):
        return None
    times = _times(reference, ReferenceOptions(**referencing))
    dates = dates_of(scenes)
    once = dates.max() < dates.min() + pd.DateOffset(years=1)
    elsewhen = len(times) and not times.year.isin(dates.year).any()
    if once and elsewhen and referencing.get("time") is None:  # as for a single scene
        notify(
            f"The reference is dated {listing(np.unique(times.year))}, and is taken to hold for "
            f"the scenes of {listing(np.unique(dates.year))}."
        )
    elif times.is_year_start.all():
        once = once and times.nunique() < 2
    else:
        return None
    notify(
        f"The {len(dates)} dates of {source_of(scenes)} are mapped by each band's "
        f"{listing(PERCENTILES)}{'' if once else ' in each year'}. To map each date alone, give "
        "the reference's day with time= (--time)."
    )
    return features(scenes, statistics=PERCENTILES, period="all" if once else "year")


def stored_features(image: xr.DataArray, source: str, out: Path) -> xr.DataArray:
    """Compute features once, into the job's folder; ``source`` names them in messages."""
    kept = as_image(stored(image, out / FEATURES).assign_attrs(source=source))
    probe(kept)  # it is remembered, or each later step would read whole chunks for it
    return kept


def _times(reference: Reference, options: ReferenceOptions) -> pd.DatetimeIndex:
    """List when the reference holds. A year, or a period, is the first day of its year."""
    given = listed(options.time)
    if given and all(map(starts_with_year, given)):
        return year_starts(as_times([str(time) for time in given], "time= (--time)"))
    found = [np.array([], "M8[s]")]
    for source in open_sources(reference, options):
        if not isinstance(source, pd.DataFrame):
            name = given[0] if given and given[0] in source.variables else "time"
            values = source[name].values.ravel() if name in source.variables else []
            period = "time_end" in source.variables
        elif columns := time_columns(source, options.time, dated=True):
            values = source[find_column(source, columns[0], table_name(source))]
            period = len(columns) > 1
        else:
            continue
        days = year_starts(as_times(values, "The time of the reference")).dropna().values
        found.append(days.astype("M8[Y]") if period else days)
    return pd.DatetimeIndex(np.concatenate(found))
