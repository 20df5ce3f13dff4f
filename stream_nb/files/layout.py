"""Finds a table's header, and which of its columns to read."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from stream_nb.files.columns import USUAL_NAMES, ColumnError, Columns, find_columns, plain_name
from stream_nb.files.options import BadRow, FileOptions

SAMPLE_ROWS = 200
TITLE_ROWS = 10

TableRow = tuple[int, list[str]]  # the line on which it begins, and its cells


class Table(NamedTuple):
    """A CSV or TSV file, or a sheet."""

    rows: Callable[[], Iterator[TableRow]]  # those that are not blank, from the start
    delimiter: str | None = None  # None for a sheet, whose cells cannot run into each other
    quoted: bool = True

    def sample(self) -> list[TableRow]:
        rows: list[TableRow] = []
        with suppress(BadRow):  # the full read reports it
            rows.extend(islice(self.rows(), SAMPLE_ROWS))
        return rows


class Layout(NamedTuple):
    names: list[str]  # empty for a column that the header leaves unnamed
    columns: Columns
    first_line: int  # rows begin here or later
    width: int  # cells past this belong to no column


def find_layout(table: Table, options: FileOptions, *, labeled: bool) -> Layout:
    sample = table.sample() or [next(table.rows(), (1, [""]))]
    start = 0 if options.no_header else _find_header(sample, options, labeled)
    line, names = sample[start]
    rows = [cells for _, cells in sample[start + (not options.no_header) :]]
    width = max(_filled_width(rows), 0 if options.no_header else _last_filled(names))
    try:
        columns = _required_columns(_numbered(names) if options.no_header else names, options, labeled)
    except ColumnError as error:
        raise BadRow(line, str(error)) from None
    if not rows and next(islice(table.rows(), start + (not options.no_header), None), None) is None:
        raise BadRow(line, "there are no rows under this header; give a file with documents")
    _check_first_row(line, names, rows, columns, options)
    width = max(width, max(columns.used) + 1)
    if options.no_header:
        return Layout(_numbered(names), columns, line, width)
    return Layout(names, columns, line + 1, width)


def header_by_name(sample: list[TableRow], options: FileOptions, labeled: bool) -> int | None:
    """Return the index of the first row that names the required columns. Columns given by number prove nothing."""
    for index, (_, cells) in enumerate(() if options.no_header else sample[:TITLE_ROWS]):
        with suppress(ColumnError):
            columns = _required_columns(cells, options, labeled)
            with suppress(ColumnError):
                if columns == _required_columns([f"\0{number}" for number in range(len(cells))], options, labeled):
                    continue
            return index
    return None


def _find_header(sample: list[TableRow], options: FileOptions, labeled: bool) -> int:
    """Return the header's index: the row with the requested names, or the usual ones, or the first below a title."""
    for index in (header_by_name(sample, options, labeled), header_by_name(sample, FileOptions(), labeled=True)):
        if index is not None:
            return index
    if _filled_width([cells for _, cells in sample]) < 2:
        return 0
    return next((index for index, (_, cells) in enumerate(sample[:TITLE_ROWS]) if _last_filled(cells) > 1), 0)


def _required_columns(names: list[str], options: FileOptions, labeled: bool) -> Columns:
    columns = find_columns(names, options, labeled=labeled)
    hint = "" if options.no_header else ", with --no-header if this row is data"
    if labeled and not columns.label:
        raise ColumnError(f"found no label column; name it with --label-column{hint}", names)
    only_labels = labeled and columns.id and len(columns.used) >= sum(bool(name.strip()) for name in names)
    has_document = columns.text or columns.features or columns.vector
    if not (has_document or only_labels or (columns.id and options.text_column == "")):
        remedy = "pass --text-column, --feature-columns or --vector-column"
        raise ColumnError(f"found no text column; {remedy}{hint}", names)
    return columns


def _check_first_row(
    line: int, first: list[str], rows: list[list[str]], columns: Columns, options: FileOptions
) -> None:
    """Refuse a data row taken for the header, or the reverse, which can happen when columns are given by number."""
    for column in columns.label:
        name = plain_name(first[column])
        repeats = sum(plain_name(cells[column]) == name for cells in rows if cells != first and column < len(cells))
        usual = name in USUAL_NAMES["label"]
        if options.no_header and usual and not repeats:
            raise BadRow(line, "this row looks like a header; leave out --no-header")
        if not options.no_header and name and not usual and repeats and (options.label_column or "").isdecimal():
            raise BadRow(line, f"this row looks like data, as {first[column]!r} is a label below; pass --no-header")


def _numbered(cells: list[str]) -> list[str]:
    return [f"column_{number}" for number in range(1, len(cells) + 1)]


def _last_filled(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _filled_width(rows: list[list[str]]) -> int:
    """Return the median number of cells in a row, not counting empty cells at its end."""
    return sorted(map(_last_filled, rows))[(len(rows) - 1) // 2] if rows else 0
