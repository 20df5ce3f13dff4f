"""Turns the rows of a CSV or TSV file into messages."""

from collections.abc import Iterator
from typing import Any, TextIO

from stream_nb.files.cells import FeatureReader
from stream_nb.files.layout import Layout, Record, find_layout
from stream_nb.files.options import BadRow, FileOptions


def read_table(text: TextIO, options: FileOptions, *, labeled: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    layout = find_layout(text, options, labeled=labeled)
    columns = layout.columns
    names = {column: layout.names[column].strip() or f"column_{column + 1}" for column in columns.used}
    features = FeatureReader(
        {column: names[column] for column in columns.features}, columns.categories, options.decimal
    )
    features.infer_types(_rows(text, layout))
    for line, cells in _rows(text, layout):
        message: dict[str, Any] = {}
        for column in columns.id:
            message["id"] = cells[column].strip()
            if not message["id"]:
                raise BadRow(line, "the id is empty; fill it in, or pass --id-column '' to make ids from the documents")
        if columns.text:
            message["text"] = "\n".join(cells[column] for column in columns.text)
        if columns.features:
            message["features"] = features.read(line, cells)
        for column in columns.author:
            if author := cells[column].strip():
                message["author"] = author
        labels = {names[column]: label for column in columns.label if (label := cells[column].strip())}
        if labeled and not labels:
            raise BadRow(line, "the label is empty; fill it in or remove the row")
        if len(columns.label) > 1:
            message["labels"] = labels
        elif labels:
            (message["label"],) = labels.values()
        yield line, message


def _rows(text: TextIO, layout: Layout) -> Iterator[Record]:
    needed, width, delimiter = max(layout.columns.used) + 1, layout.width, layout.dialect.delimiter
    text_is_last = width - 1 in layout.columns.text
    for line, cells in layout.dialect.records(text):
        # Files that were joined end to end repeat their header.
        if line < layout.first_line or [cells[0].removeprefix("\ufeff"), *cells[1:]] == layout.names:
            continue
        if len(cells) < needed:
            raise BadRow(line, f"the row has {len(cells)} of {width} cells; complete or remove it")
        if any(map(str.strip, cells[width:])):
            if not text_is_last:
                raise BadRow(line, f"the row has {len(cells)} cells, not {width}; quote any that holds {delimiter!r}")
            # The last column is unquoted text that holds the delimiter, so join its pieces again.
            cells[width - 1 :] = [delimiter.join(cells[width - 1 :]).rstrip(delimiter)]
        yield line, cells
