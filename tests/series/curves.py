"""Series with known curves."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.helpers import cube


def modis_dates(first=2001, years=3):
    starts = [pd.Timestamp(year, 1, 1) for year in range(first, first + years)]
    return pd.DatetimeIndex([day + pd.Timedelta(days=16 * k) for day in starts for k in range(23)])


def days_of(dates):
    return np.array((dates - dates[0]).days, float)


def as_series(values, dates):
    """Label (date,) or (date, pixel) values as one row of pixels."""
    values = np.asarray(values, np.float32).reshape(len(dates), 1, -1)
    return cube(values).rename(band="time").assign_coords(time=dates)


def pixels_of(image):
    """Give (time, pixel) of the first band."""
    return image.values[:, 0].reshape(len(image), -1)


def seasons(dates, *spans, base=0.2, height=0.6, width=10):
    """A double logistic for each (first, last) day of every year, counted from 1 January."""
    values = np.full(len(dates), float(base))
    for year in range(dates[0].year - 1, dates[-1].year + 2):
        days = np.array((dates - pd.Timestamp(year, 1, 1)).days)
        for first, last in spans:
            values += height * (expit((days - first) / width) - expit((days - last) / width))
    return values
