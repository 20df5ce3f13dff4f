"""Turns the rows of a CSV file, a TSV file or a sheet into messages."""

from collections.abc import Iterator
from typing import Any

from stream_nb.files.cells import FeatureReader
from stream_nb.files.layout import Layout, Table, TableRow, find_layout
from stream_nb.files.options import BadRow, FileOptions
from stream_nb.files.vectors import read_vector

_TOTALS = ("total", "totals", "grand total", "sum")


def read_table(table: Table, options: FileOptions, *, labeled: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row's line and message, with its id and labels as they are written."""
    layout = find_layout(table, options, labeled=labeled)
    columns = layout.columns
    names = {column: layout.names[column].strip() or f"column_{column + 1}" for column in columns.used}
    features = FeatureReader(
        {column: names[column] for column in columns.features}, columns.categories, options.decimal
    )
    features.infer_types(_data_rows(table, layout))
    for line, cells in _data_rows(table, layout):
        message: dict[str, Any] = {}
        for column in columns.id:
            message["id"] = cells[column].strip()
        if columns.text:
            message["text"] = "\n".join([cells[column] for column in columns.text])
            if not message["text"] and cells[0].strip(" :").lower() in _TOTALS and 0 not in columns.label:
                raise BadRow(line, "this row holds totals, not a document; remove it")
        if columns.features:
            message["features"] = features.read(line, cells)
        for column in columns.vector:
            if vector := read_vector(line, cells[column]):
                message["vector"] = vector
            elif not (columns.text or columns.features):
                message["text"] = None  # the reader skips such a row
        for column in columns.author:
            if author := cells[column].strip():
                message["author"] = author
        if len(columns.label) > 1:
            message["labels"] = {names[column]: cells[column] for column in columns.label}
        elif columns.label:
            message["label"] = cells[columns.label[0]]
        yield line, message


def _data_rows(table: Table, layout: Layout) -> Iterator[TableRow]:
    needed, width, delimiter = max(layout.columns.used) + 1, layout.width, table.delimiter
    text_is_last, other_names = width - 1 in layout.columns.text, layout.names[1:]
    for line, cells in table.rows():
        # Files that were joined end to end repeat their header.
        if line < layout.first_line or (
            cells[0].removeprefix("\ufeff") == layout.names[0] and cells[1:] == other_names
        ):
            continue
        if len(cells) < needed:
            hint = "" if table.quoted else ", or pass --quotes csv if a quoted cell spans lines"
            raise BadRow(line, f"the row has {len(cells)} of {width} cells; complete or remove it{hint}")
        if delimiter and len(cells) > width and any(map(str.strip, cells[width:])):
            if not text_is_last:
                hint = "" if table.quoted else ", and pass --quotes csv"
                remedy = f"quote any that holds {delimiter!r}{hint}"
                raise BadRow(line, f"the row has {len(cells)} cells, not {width}; {remedy}")
            # The last column is unquoted text that holds the delimiter, so join its pieces again.
            cells[width - 1 :] = [delimiter.join(cells[width - 1 :]).rstrip(delimiter)]
        yield line, cells
