"""Writing a table as an Excel workbook, in which text stays text."""

import datetime
import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fracdask.errors import InputError

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 2**20, 2**14, 2**15 - 1
_NARROWEST, _WIDEST = 12, 50  # characters
_REMEDY = "Write it as .csv or .parquet."


def write_workbook(parts: Iterable[pd.DataFrame], path: Path) -> None:
    """Write the parts of a table, one under another, to one sheet."""
    from openpyxl import Workbook
    from openpyxl.utils import get_column_letter

    book, first = Workbook(write_only=True), next(parts := iter(parts))
    sheet, rows = book.create_sheet("table"), 1
    sheet.freeze_panes = "A2"
    for number, name in enumerate(first.columns[:_MOST_COLUMNS], 1):
        texts = (cell for cell in (name, *first[name].iloc[:100]) if isinstance(cell, str))
        width = np.clip(max(map(len, texts)) + 2, _NARROWEST, _WIDEST)
        sheet.column_dimensions[get_column_letter(number)].width = int(width)
    try:
        sheet.append([_cell(name, sheet, path) for name in first.columns])
        for part in itertools.chain([first], parts):
            if (rows := rows + len(part)) > _MOST_ROWS or part.shape[1] > _MOST_COLUMNS:
                raise InputError(
                    f"{path.name}: a sheet has at most {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} "
                    f"columns, and this table has more. {_REMEDY}"
                )
            for row in zip(*(_values(column) for _, column in part.items()), strict=True):
                sheet.append([_cell(value, sheet, path) for value in row])
    finally:
        sheet.close()
    book.save(path)


def _values(column: pd.Series) -> list[Any]:
    if column.dtype == np.float32:  # 0.1, and not 0.100000001490116
        column = pd.Series(column.to_numpy().astype(str).astype(float))
    return column.astype(object).where(column.notna(), None).tolist()


def _cell(value: Any, sheet: Any, path: Path) -> Any:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if isinstance(value, datetime.datetime):
        return value.date() if value.time() == datetime.time() else value.replace(tzinfo=None)
    if value is None or (isinstance(value, int | float | np.number) and math.isfinite(value)):
        return value
    if len(text := str(value)) > _MOST_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
        raise InputError(
            f"{path.name}: the text {text[:30]!r} is too long for a cell, or has control "
            f"characters. {_REMEDY}"
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # openpyxl would make a formula of "=1+1", and an error of "#N/A"
    cell.quotePrefix = text.lstrip().startswith(("=", "+", "-", "@"))  # also once it is edited
    return cell
