"""The shape of a CSV or TSV file: its delimiter, its quoting, and where its header is."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TextIO

from stream_nb.files.columns import USUAL_NAMES, ColumnError, Columns, find_columns, plain_name
from stream_nb.files.options import BadRow, FileOptions

DELIMITERS = "\t,;|"
SAMPLE_ROWS = 200
TITLE_ROWS = 10
MAX_CELL_CHARACTERS = 64_000_000

Record = tuple[int, list[str]]


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool
    spaced: bool = False  # a space follows each delimiter

    def records(self, text: TextIO) -> Iterator[Record]:
        """Yield each row that is not blank, from the start of the file, with the line on which it begins."""
        text.seek(0)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        quote = '"' if self.quoted else None
        reader = csv.reader(text, delimiter=self.delimiter, quotechar=quote, strict=True, skipinitialspace=self.spaced)
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            remedy = 'close the quote, write a quote inside quotes as "", or pass --quotes plain'
            raise BadRow(line, f"the quoting is broken ({error}); {remedy}") from None

    def sample(self, text: TextIO) -> list[Record]:
        records: list[Record] = []
        with suppress(BadRow):  # the full read reports it
            records.extend(islice(self.records(text), SAMPLE_ROWS))
        return records


class Layout(NamedTuple):
    dialect: Dialect
    names: list[str]  # empty for a column that the header leaves unnamed
    columns: Columns
    first_line: int  # rows begin here or later
    width: int  # cells past this belong to no column


def find_layout(text: TextIO, options: FileOptions, *, labeled: bool) -> Layout:
    delimiter = options.delimiter or max(
        DELIMITERS, key=lambda delimiter: _delimiter_score(text, delimiter, options, labeled)
    )
    dialect = _dialect(text, delimiter, options)
    sample = dialect.sample(text) or [next(dialect.records(text), (1, [""]))]
    start = 0 if options.no_header else _find_header(sample, options, labeled)
    line, names = sample[start]
    rows = [cells for _, cells in sample[start + (not options.no_header) :]]
    width = max(_filled_width(rows), 0 if options.no_header else _last_filled(names))
    try:
        columns = _required_columns(_numbered(names) if options.no_header else names, options, labeled)
    except ColumnError as error:
        raise BadRow(line, str(error)) from None
    if not rows and next(islice(dialect.records(text), start + (not options.no_header), None), None) is None:
        raise BadRow(line, "there are no rows under this header; give a file with documents")
    _check_first_row(line, names, rows, columns, options)
    width = max(width, max(columns.used) + 1)
    if options.no_header:
        return Layout(dialect, _numbered(names), columns, line, width)
    return Layout(dialect, names, columns, line + 1, width)


def _dialect(text: TextIO, delimiter: str, options: FileOptions) -> Dialect:
    quoted = options.quotes == "csv" if options.quotes else delimiter != "\t" or _tabs_are_quoted(text)
    spaces = [cells[1].startswith(" ") for _, cells in Dialect(delimiter, quoted).sample(text) if len(cells) > 1]
    return Dialect(delimiter, quoted, spaced=2 * sum(spaces) > len(spaces))


def _tabs_are_quoted(text: TextIO) -> bool:
    """Return whether a TSV file uses CSV quoting.

    TSV has no standard. It does if the whole file parses that way, and no quoted cell swallows whole rows.
    """
    text.seek(0)
    first = text.readline().rstrip("\r\n").split("\t")
    if all(cell.startswith('"') and cell.endswith('"') for cell in first) and len(first) > 1:
        return True
    unescaped = False
    try:
        for _, cells in Dialect("\t", True).records(text):
            lines = "\t".join(cells).split("\n")
            if len(lines) > 1 and all(line.count("\t") == len(cells) - 1 > 0 for line in lines if line.strip()):
                return False
            unescaped = unescaped or any('"' in cell for cell in cells)
    except BadRow:
        return False
    if not unescaped:
        return True
    # A writer that quotes would have doubled those quotes.
    text.seek(0)
    return any('""' in line for line in text)


def _delimiter_score(text: TextIO, delimiter: str, options: FileOptions, labeled: bool) -> tuple[bool, float]:
    """Score a delimiter: whether it gives a header with the required names, then the share of rows of equal width."""
    sample = Dialect(delimiter, delimiter != "\t" and options.quotes != "plain", spaced=True).sample(text)
    if not sample:
        return False, 0.0
    unquoted = [(line, [cell.strip('"') for cell in cells]) for line, cells in sample]
    header = _header_by_name(unquoted, options, labeled)
    if header is not None:
        return True, sum(len(cells) == len(sample[header][1]) for _, cells in sample) / len(sample)
    width, rows = Counter(len(cells) for _, cells in sample).most_common(1)[0]
    return False, rows / len(sample) if width > 1 else 0.5


def _header_by_name(sample: list[Record], options: FileOptions, labeled: bool) -> int | None:
    """Return the index of the first row that names the required columns. Columns given by number prove nothing."""
    for index, (_, cells) in enumerate(() if options.no_header else sample[:TITLE_ROWS]):
        with suppress(ColumnError):
            columns = _required_columns(cells, options, labeled)
            with suppress(ColumnError):
                if columns == _required_columns([f"\0{number}" for number in range(len(cells))], options, labeled):
                    continue
            return index
    return None


def _find_header(sample: list[Record], options: FileOptions, labeled: bool) -> int:
    """Return the header's index: the row with the requested names, or the usual ones, or the first below a title."""
    for index in (_header_by_name(sample, options, labeled), _header_by_name(sample, FileOptions(), labeled=True)):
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
    if not (columns.text or columns.features or only_labels or (columns.id and options.text_column == "")):
        raise ColumnError(f"found no text column; pass --text-column or --feature-columns{hint}", names)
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
