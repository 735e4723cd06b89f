"""Numbers as people type them: decimal commas, grouped thousands, percent signs."""

import numpy as np
import pandas as pd

from fracdask.errors import InputError

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-", "–", "—")
_SPACED = r"[-+]?\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d*)?"
_WITH_POINT = r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+|\.\d+)(?:\.\d*)?(?:[eE][-+]?\d+)?"
_WITH_COMMA = r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+|,\d+)(?:,\d*)?(?:[eE][-+]?\d+)?"


class Cells:
    """One column of text, with the ways in which each cell reads as a number."""

    def __init__(self, texts: pd.Series) -> None:
        self.texts = texts
        self.missing = texts.str.lower().isin(_MISSING)
        self.percent = texts.str.endswith("%")
        digits = texts.str.normalize("NFKC").str.removesuffix("%").str.strip().str.replace("−", "-")
        grouped = digits.str.fullmatch(_SPACED)
        self.digits = digits.mask(grouped, digits.str.replace("[ '’]", "", regex=True))
        self.with_point = self.digits.str.fullmatch(_WITH_POINT)
        self.with_comma = self.digits.str.fullmatch(_WITH_COMMA)
        self.is_number = self.with_point | self.with_comma

    @property
    def numeric(self) -> bool:
        """Whether the column holds only numbers and gaps."""
        return bool((self.is_number | self.missing).all())

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        only = {".": self.with_point & ~self.with_comma, ",": self.with_comma & ~self.with_point}
        return {mark for mark, cells in only.items() if cells.any()}

    def numbers(self, marks: set[str], point_is_usual: bool, source: str) -> pd.Series:
        """Read a numeric column. ``marks`` settle cells such as 1,234, if they are just one."""
        doubtful = self.with_point & self.with_comma & self.digits.str.contains("[.,]")
        if len(marks) != 1:
            if point_is_usual and "," not in marks:
                doubtful &= self.digits.str.contains(",")
            if doubtful.any():
                row = doubtful.idxmax()
                raise InputError(
                    f"{source}, row {row}: '{self.texts[row]}' in the column '{self.texts.name}' "
                    "may have a decimal mark or a thousands separator. Say which mark the file "
                    "uses with decimal='.' or decimal=',', or save it without thousands separators."
                )
        comma = self.with_comma & (~self.with_point | (marks == {","}))
        plain = self.digits.str.replace(",", "").mask(
            comma, self.digits.str.replace(".", "").str.replace(",", ".")
        )
        values = plain.mask(self.missing).astype(np.float64)
        values = values.mask(self.percent, values / 100)
        whole = (values % 1 == 0).all() and (values.abs() < 2**53).all()
        return values.astype(np.int64) if whole else values


def with_numbers(
    texts: pd.DataFrame, source: str, decimal: str | None, point_is_usual: bool
) -> pd.DataFrame:
    """Convert the columns of stripped text that hold numbers; in the rest, blanks are missing."""
    columns = [Cells(texts.iloc[:, i]) for i in range(texts.shape[1])]
    everywhere = {mark for cells in columns if cells.numeric for mark in cells.marks}
    converted = [
        cells.numbers({decimal} if decimal else cells.marks or everywhere, point_is_usual, source)
        if cells.numeric
        else cells.texts.mask(cells.texts.isin(("", "NA", "#N/A")))
        for cells in columns
    ]
    table = pd.concat(converted, axis=1)
    table.attrs["alike"] = {
        own.name: pair
        for cells, own in zip(columns, converted, strict=True)
        if own.dtype.kind == "f" and (pair := _alike_as_numbers(cells.texts, own))
    }
    return table


def _alike_as_numbers(texts: pd.Series, numbers: pd.Series) -> list[str]:
    """Find spellings of one number, such as 1.1 and 1.10, that as labels would be two classes."""
    distinct = numbers[~texts.duplicated() & (numbers % 1 > 0)]
    repeated = distinct[distinct.duplicated()]
    return texts[distinct.index[distinct == repeated.iloc[0]]].tolist() if len(repeated) else []
