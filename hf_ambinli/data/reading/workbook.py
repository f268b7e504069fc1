"""Excel workbooks. Only the saved values of cells are read: no formula or macro is run."""

import itertools
import warnings
from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import ParseError

from ...core.errors import AmbiNLIError, first_line, listed
from ..table import Table
from .grid import HEADER_SEARCH_ROWS, known_names, table_from_grid
from .options import ReadOptions


def read_workbook(file: IO[bytes], name: str, options: ReadOptions) -> Table:
    import openpyxl

    try:
        with warnings.catch_warnings():
            # About styles and extensions, which say nothing of the values.
            warnings.filterwarnings("ignore", module="openpyxl")
            sheets = {
                sheet.title: sheet for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            }
            title = _pick_sheet(sheets, name, options)
            return table_from_grid(_rows(sheets[title]), name, "row", options).noting(f"the sheet {title!r}")
    except AmbiNLIError:
        raise
    except (KeyError, ValueError, TypeError, IndexError, ParseError) as error:
        raise AmbiNLIError(f"{name} is not a whole workbook ({first_line(error)}). Save it again.") from None


def _pick_sheet(sheets: dict[str, Any], name: str, options: ReadOptions) -> str:
    if options.split in sheets:
        return str(options.split)
    starts = {
        title: [row for _, row in itertools.islice(_rows(sheet), HEADER_SEARCH_ROWS)]
        for title, sheet in sheets.items()
    }
    with_header = [title for title, rows in starts.items() if any(known_names(row, options) for row in rows)]
    candidates = with_header or [title for title, rows in starts.items() if any(map(any, rows))] or list(sheets)[:1]
    if options.split is not None or len(candidates) != 1:
        raise AmbiNLIError(f"{name} has the sheets {listed(sheets)}. Pick one with split=, or as FILE:SHEET.")
    return candidates[0]


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    # Some writers record a wrong size, past which rows would be lost.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        yield number, [_as_text(cell) for cell in row]


def _as_text(cell: Any) -> str:
    return "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
