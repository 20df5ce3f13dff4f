"""Reads data frames, series and arrays as documents and labels. It imports none of their libraries."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from stream_nb.errors import InvalidInput
from stream_nb.files.columns import USUAL_NAMES, plain_name
from stream_nb.files.options import BadRow
from stream_nb.files.vectors import parse_vector

_DOCUMENT_FIELDS = ("id", "text", "author", "features", "vector")
_LABEL_FIELDS = ("label", "labels", "source", "time")

Columns = dict[str, list[Any]]


def is_one_document(data: Any) -> bool:
    """Return whether this is a string, a dictionary, or one row of a data frame."""
    if isinstance(data, str | bytes | Mapping):
        return True
    is_pandas_series = hasattr(data, "iloc") and data.ndim == 1
    return is_pandas_series and data.index.dtype.kind == "O" and "text" in data.index


def as_documents(data: Any, labels: Any = None, *, learning: bool = False) -> list[Any]:
    """Return a string or a dictionary for each row. `labels` are those given beside `data`, if any.

    >>> as_documents(np.array([["free prize"], ["lunch?"]]))
    [{'text': 'free prize'}, {'text': 'lunch?'}]
    >>> as_documents(np.array([[1.5, np.nan]]))
    [{'features': {'0': 1.5}}]
    """
    if is_one_document(data):
        if not hasattr(data, "iloc"):
            return [data]
        row = zip(data.index, _values(data), strict=True)
        return [{name: _vector(value) if name == "vector" else value for name, value in row}]
    if (columns := _columns(data)) is not None:
        return _rows(columns, labels, learning)
    values = _values(data)
    if hasattr(data, "dtype") and not learning:  # pandas reads an empty text as missing
        return ["" if value is None else value for value in values]
    return values


def as_labels(labels: Any, documents: int) -> list[Any]:
    """Return a label for each document, given one for each or one for all."""
    if isinstance(labels, str) or not np.iterable(labels):
        return [plain(labels)] * documents
    if (columns := _columns(labels)) is None:
        values = list(map(plain, _values(labels)))
    elif len(columns) == 1:
        (values,) = columns.values()
    else:
        raise InvalidInput(f"the labels have {len(columns)} columns; give one")
    if len(values) != documents:
        raise InvalidInput(f"there are {documents} documents but {len(values)} labels")
    if not isinstance(labels, list | tuple) and (columns or hasattr(labels, "dtype")):
        _require_labels(values)
    return values


def as_ids(ids: Any) -> list[str]:
    """Return the ids, given one, several, or a data frame with the column `id`."""
    if isinstance(ids, str) or not np.iterable(ids):
        return [str(ids)]
    if (columns := _columns(ids)) is None:
        return list(map(str, _values(ids)))
    if "id" not in columns:
        raise InvalidInput("the table has no column `id`; give the ids themselves")
    return list(map(str, columns["id"]))


def plain(value: Any) -> Any:
    """Return a numpy scalar as the Python one, and anything else unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def _columns(data: Any) -> Columns | None:
    """Return the columns of a data frame, a structured array or a two-dimensional one. None for anything else."""
    if hasattr(data, "toarray"):
        raise InvalidInput("a sparse matrix holds no text; pass the texts themselves, with no vectorizer")
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return {str(number): _values(column) for number, column in enumerate(np.asarray(data).T)}
    if isinstance(data, np.ndarray):
        names: Any = data.dtype.names
    else:
        names = getattr(data, "column_names" if hasattr(type(data), "column_names") else "columns", None)
    if names is None or (getattr(data, "ndim", 2) == 1 and not isinstance(data, np.ndarray)):
        return None
    if len(set(map(str, names))) < len(names):
        raise InvalidInput("two columns have one name; rename one")
    return {str(name): _values(data[name]) for name in names}


def _values(column: Iterable[Any]) -> list[Any]:
    """Return the elements of a series or an array as Python values, with None for the missing ones."""
    series: Any = column
    if hasattr(series, "notna"):  # pandas has several kinds of missing value
        series = np.where(series.notna(), np.asarray(series, object), np.array(None))
    for method in ("to_pylist", "to_list", "tolist"):  # Arrow; pandas and Polars; numpy
        if hasattr(series, method):
            return [None if isinstance(v, float) and v != v else plain(v) for v in getattr(series, method)()]
    if not np.iterable(column):
        raise InvalidInput(f"a document is a string or a dictionary, not {type(column).__name__}")
    return list(column)


def _rows(columns: Columns, labels: Any, learning: bool) -> list[dict[str, Any]]:
    """Return each row as a message. Columns that are not fields of a message become features."""
    rows = len(next(iter(columns.values()), ()))
    fields = {field: columns.pop(name) for field in _DOCUMENT_FIELDS if (name := _find(columns, (field,)))}
    given_column = columns.pop(str(getattr(labels, "name", None)), None)
    label_name = _find(columns, USUAL_NAMES["label"][:-1] if learning and labels is None else ("label",))
    if label_name:
        columns["label"] = columns.pop(label_name)
    holds_labels = given_column is not None or "label" in columns or "labels" in columns
    if holds_labels:
        fields |= {field: columns.pop(field) for field in _LABEL_FIELDS if field in columns}
    if "vector" in fields:
        fields["vector"] = list(map(_vector, fields["vector"]))
    if "time" in fields:
        fields["time"] = [time.isoformat() if isinstance(time, datetime) else time for time in fields["time"]]
    if learning and labels is None and "labels" not in fields:
        _require_labels(fields.get("label", []))
    if "text" not in fields and (name := _find(columns, USUAL_NAMES["text"]) or _only_strings(columns)):
        fields["text"] = columns.pop(name)
    # Beside a text and its label, other columns often give the label away, as `label_name` or `votes` would.
    if learning and holds_labels and "text" in fields:
        columns = {}

    messages = [{field: values[row] for field, values in fields.items()} for row in range(rows)]
    for row, message in enumerate(messages):
        if columns:
            features = {name: values[row] for name, values in columns.items() if values[row] is not None}
            message["features"] = features | (message.get("features") or {})
        elif not learning and "text" in fields and message["text"] is None and not message.get("features"):
            message["text"] = ""
    return messages


def _vector(value: Any) -> Any:
    """Return the numbers in a string, which is how a frame that was read from CSV holds them."""
    if isinstance(value, str):
        with suppress(BadRow):  # then it is treated like any invalid vector
            return parse_vector(0, value)
    return value


def _find(columns: Columns, names: tuple[str, ...]) -> str | None:
    """Return the column with the first of these names that any has, ignoring case."""
    by_plain_name = {plain_name(column): column for column in columns}
    return next((by_plain_name[name] for name in names if name in by_plain_name), None)


def _only_strings(columns: Columns) -> str | None:
    """Return the name of the column, if there is just one and it holds strings."""
    if len(columns) != 1:
        return None
    ((name, values),) = columns.items()
    return name if any(isinstance(value, str) for value in values) else None


def _require_labels(values: list[Any]) -> None:
    """Refuse a missing value in a column of labels. As None, it would withdraw a label."""
    if None in values:
        raise InvalidInput(f"document {values.index(None) + 1}: the label is missing; drop such rows first")
