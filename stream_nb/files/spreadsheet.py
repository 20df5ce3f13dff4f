"""Reads a sheet of an Excel or OpenDocument workbook as the rows of text that a CSV file of it would hold."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from stream_nb.files.columns import plain_name
from stream_nb.files.layout import Table, TableRow, find_layout
from stream_nb.files.options import BadFile, BadRow, FileOptions

_EXACT_BELOW = 2**53  # a cell's number is a 64-bit float


def open_sheet(data: BinaryIO, options: FileOptions, *, labeled: bool) -> Table:
    """Return the sheet that the options name, or else the only visible one that has the required columns."""
    try:
        with CalamineWorkbook.from_filelike(data) as workbook:
            names = _candidates(workbook, options.sheet)
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except PasswordError:
        raise BadFile("is protected by a password: save a copy without one") from None
    except CalamineError as error:
        remedy = "delete any stray cells far from the table, and save it again as .xlsx or CSV"
        raise BadFile(f"cannot be read as an Excel workbook ({error}): {remedy}") from None
    tables = {sheet.name: Table(partial(_rows, sheet, options.decimal == "comma")) for sheet in sheets if sheet.height}
    if not tables:
        raise BadFile("has no rows; give a workbook with documents, or choose its sheet with --sheet")
    usable = [table for table in tables.values() if len(tables) == 1 or _has_columns(table, options, labeled)]
    if len(usable) != 1:
        raise BadFile(f"has several sheets ({_listed(list(tables))}); choose one with --sheet")
    return usable[0]


def _candidates(workbook: CalamineWorkbook, choice: str | None) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if choice is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    by_name = [name for name in names if name == choice] or [n for n in names if plain_name(n) == plain_name(choice)]
    if found := by_name or [name for number, name in enumerate(names, 1) if str(number) == choice]:
        return found
    raise BadFile(f"has no sheet {choice!r}; give --sheet one of {_listed(names)}")


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:20]))


def _has_columns(table: Table, options: FileOptions, labeled: bool) -> bool:
    with suppress(BadRow):
        return bool(find_layout(table, options, labeled=labeled))
    return False


def _rows(sheet: CalamineSheet, decimal_comma: bool) -> Iterator[TableRow]:
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [cell if type(cell) is str else _cell_text(cell, decimal_comma) for cell in row]
        if any(map(str.strip, cells)):
            yield number, cells


def _cell_text(value: object, decimal_comma: bool) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, int | float):
        return str(value)  # a date or a time
    if abs(value) < _EXACT_BELOW and value == int(value):
        return str(int(value))
    text = repr(value) if abs(value) < _EXACT_BELOW else f"{value:.16E}"
    return text.replace(".", ",") if decimal_comma else text
