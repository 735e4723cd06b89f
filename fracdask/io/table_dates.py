"""Years and dates as people type them in tables."""

import numpy as np
import pandas as pd

from fracdask.errors import InputError

_FORMS = ("%d-%m-%Y", "%m-%d-%Y", "%Y-%m-%d", "%d-%b-%Y", "%b-%d,-%Y", "%d-%B-%Y", "%B-%d,-%Y")


def holds_iso_dates(values: pd.Series) -> bool:
    """Tell whether a column has only years, ISO dates and gaps."""
    return _parse_dates(values.astype("string").str.removesuffix(".0"), "ISO8601") is not None


def date_column(table: pd.DataFrame, column: str, source: str) -> np.ndarray:
    """Read a column as years, or as dates in the one order of day and month that fits them all."""
    values = table[column]
    if values.dropna().astype(str).str.fullmatch(r" *\d{4} *").all():  # years, also as text
        values = pd.to_numeric(values.astype(object))
    if pd.api.types.is_numeric_dtype(values):
        if values.dropna().between(1000, 9999).all():
            return values.to_numpy()
        values = values.astype("Int64")
    texts = values.astype("string").str.strip()
    if (dates := _parse_dates(texts, "ISO8601")) is not None:
        return dates
    dashed = texts.str.replace(r"[./ -]+", "-", regex=True)
    valid = [dates for form in _FORMS if (dates := _parse_dates(dashed, form)) is not None]
    if not valid or any(not np.array_equal(d, valid[0], equal_nan=True) for d in valid):
        cause = "may have the day or the month first" if valid else "does not hold only dates"
        raise InputError(
            f"{source}: the column '{column}' ('{texts.dropna().iloc[0]}', ...) {cause}. "
            "Write years, or dates as YYYY-MM-DD."
        )
    return valid[0]


def _parse_dates(texts: pd.Series, form: str) -> np.ndarray | None:
    try:
        dates = pd.to_datetime(texts, format=form, utc=True)
    except ValueError:
        return None
    return dates.dt.tz_localize(None).to_numpy("datetime64[ns]")
