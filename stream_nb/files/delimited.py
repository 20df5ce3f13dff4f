"""Splits a CSV or TSV file into cells, finding its delimiter and its quoting."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Literal, NamedTuple, TextIO

from stream_nb.files.layout import Table, TableRow, header_by_name
from stream_nb.files.options import BadRow, FileOptions

DELIMITERS = "\t,;|"
MAX_CELL_CHARACTERS = 64_000_000

# "mixed" is TSV whose writer quoted the cells that span lines, and left quote marks in other cells as they were.
Quoting = Literal["csv", "plain", "mixed"]


class Dialect(NamedTuple):
    delimiter: str
    quoting: Quoting
    spaced: bool = False  # a space follows each delimiter

    def rows(self, text: TextIO) -> Iterator[TableRow]:
        """Yield each row that is not blank, from the start of the file, with the line on which it begins."""
        text.seek(0)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        if self.quoting == "mixed":
            yield from _mixed_rows(text)
            return
        quote = '"' if self.quoting == "csv" else None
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

    def table(self, text: TextIO) -> Table:
        return Table(lambda: self.rows(text), self.delimiter, quoted=self.quoting == "csv")


def open_delimited(text: TextIO, options: FileOptions, *, labeled: bool) -> Table:
    delimiter = options.delimiter or max(DELIMITERS, key=lambda one: _delimiter_score(text, one, options, labeled))
    quoting = options.quotes or (_tab_quoting(text) if delimiter == "\t" else "csv")
    sample = Dialect(delimiter, quoting).table(text).sample()
    spaces = [cells[1].startswith(" ") for _, cells in sample if len(cells) > 1]
    return Dialect(delimiter, quoting, spaced=2 * sum(spaces) > len(spaces)).table(text)


def _delimiter_score(text: TextIO, delimiter: str, options: FileOptions, labeled: bool) -> tuple[bool, float]:
    """Score a delimiter: whether it gives a header with the required names, then the share of rows of equal width."""
    quoting: Quoting = "plain" if delimiter == "\t" or options.quotes == "plain" else "csv"
    sample = Dialect(delimiter, quoting, spaced=True).table(text).sample()
    if not sample:
        return False, 0.0
    unquoted = [(line, [cell.strip('"') for cell in cells]) for line, cells in sample]
    header = header_by_name(unquoted, options, labeled)
    if header is not None:
        return True, sum(len(cells) == len(sample[header][1]) for _, cells in sample) / len(sample)
    width, rows = Counter(len(cells) for _, cells in sample).most_common(1)[0]
    return False, rows / len(sample) if width > 1 else 0.5


def _tab_quoting(text: TextIO) -> Quoting:
    """Return how a TSV file uses quote marks, for which there is no standard."""
    if _follows_csv_rules(text):
        return "csv"
    spans_lines = any("\n" in cell for _, cells in Dialect("\t", "mixed").rows(text) for cell in cells)
    return "mixed" if spans_lines else "plain"


def _follows_csv_rules(text: TextIO) -> bool:
    """Return whether a whole TSV file parses with CSV quoting, and no quoted cell swallows whole rows."""
    text.seek(0)
    first = text.readline().rstrip("\r\n").split("\t")
    if all(cell.startswith('"') and cell.endswith('"') for cell in first) and len(first) > 1:
        return True
    unescaped = False
    try:
        for _, cells in Dialect("\t", "csv").rows(text):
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


def _mixed_rows(text: TextIO) -> Iterator[TableRow]:
    """Yield the rows of a TSV file, with CSV quoting for each row that parses that way and none for the others."""
    ahead: list[str] = []  # lines that were read in search of a closing quote, last first
    number = 1
    while line := ahead.pop() if ahead else text.readline():
        cells, used = line.rstrip("\r\n").split("\t"), 1
        if line.startswith('"') or '\t"' in line:
            taken = [line]
            with suppress(csv.Error):
                quoted = next(csv.reader(chain([line], _take(ahead, text, taken)), delimiter="\t", strict=True))
                whole_rows = (one for one in taken if one.count("\t") == len(quoted) - 1 > 0)
                if len(list(islice(whole_rows, 2))) < 2:
                    cells, used = quoted, len(taken)
            ahead += reversed(taken[used:])
        if any(map(str.strip, cells)):
            yield number, cells
        number += used


def _take(ahead: list[str], text: TextIO, taken: list[str]) -> Iterator[str]:
    """Yield the next lines, and record them in `taken`. Stop at a second line with a tab, which begins another row."""
    with_tabs = 0
    while with_tabs < 2 and (line := ahead.pop() if ahead else text.readline()):
        taken.append(line)
        with_tabs += "\t" in line
        yield line
