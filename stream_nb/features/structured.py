"""The `features` of documents, read into arrays."""

from collections.abc import Container, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from stream_nb.arrays import Floats, Ids, Ints
from stream_nb.documents import MAX_MAGNITUDE, Content, Contents, text_hash
from stream_nb.features.ids import CATEGORY, KIND_SHIFT
from stream_nb.spec import ModelSpec

ValueType = Literal["category", "number", "boolean"]
VALUE_TYPES: tuple[ValueType, ...] = ("category", "number", "boolean")

# A column is a feature's name and value type. A value's id is its kind, its name's hash, and 32 bits of its own.
_NAME_BITS = KIND_SHIFT - 32


def value_type(spec: ModelSpec, name: str, value: Any) -> ValueType | None:
    """Return how a value is modelled, or None for null, a list, an object, or a number that is out of range."""
    if isinstance(value, str):
        return "category"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, (int, float)) and abs(value) <= MAX_MAGNITUDE:
        return "category" if spec.traits.numbers_are_categories or name in spec.categorical else "number"
    return None


def column_id(name: str, type_: ValueType) -> int:
    return VALUE_TYPES.index(type_) << _NAME_BITS | text_hash(name) >> 64 - _NAME_BITS


def type_of_column(column: int) -> ValueType:
    return VALUE_TYPES[column >> _NAME_BITS]


def column_of(category_ids: Ids) -> Ints:
    return (category_ids >> np.uint64(32)).view(np.int64) & (1 << _NAME_BITS) - 1


def code(value: str | float) -> str:
    """Return a value as the name of a category.

    >>> code(1), code(1.0), code(1.5), code("DE"), code(True)
    ('1', '1', '1.5', 'DE', 'true')
    """
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if value == int(value) else value)


class Fields(NamedTuple):
    """The usable values of some documents' features, as parallel arrays in the order of the documents."""

    documents: Ints
    columns: Ints
    values: Floats  # of numbers and booleans
    ids: Ids  # of categories and booleans
    names: list[str]

    def part(self, values: slice) -> "Fields":
        return Fields(
            self.documents[values], self.columns[values], self.values[values], self.ids[values], self.names[values]
        )

    def of_type(self, type_: ValueType) -> Ints:
        """Return the positions of the values of one type."""
        return np.flatnonzero(self.columns >> _NAME_BITS == VALUE_TYPES.index(type_))


def read_fields(spec: ModelSpec, documents: Sequence[Content], only: Container[int] | None = None) -> Fields | None:
    """Return the usable values, or None if there are none. Scoring reads `only` the columns that were learned."""
    if isinstance(documents, Contents) and not any(documents.features):
        return None
    parsed_values: list[tuple[Any, ...]] = []  # column, value, id, name
    rows, ends = [row for row, document in enumerate(documents) if document.features], [0]
    columns: dict[tuple[str, ValueType], int] = {}
    strings: dict[tuple[str, str], tuple[Any, ...]] = {}  # a cache, since string values mostly repeat
    for row in rows:
        for pair in (documents[row].features or {}).items():
            name, value = pair
            is_string = type(value) is str
            if is_string and (parsed := strings.get(pair)):
                parsed_values.append(parsed)
            elif type_ := value_type(spec, name, value):
                column = columns.get((name, type_))
                if column is None:
                    column = columns[name, type_] = column_id(name, type_)
                if only is not None and column not in only:
                    continue
                parsed = (
                    (column, value, 0, name) if type_ == "number" else (column, value is True, _id(column, value), name)
                )
                parsed_values.append(parsed)
                if is_string:
                    strings[pair] = parsed
        ends.append(len(parsed_values))
    if not parsed_values:
        return None
    column_ids, values, ids, names = ([parsed[part] for parsed in parsed_values] for part in range(4))
    owners = np.repeat(rows, np.diff(ends))
    return Fields(owners, np.array(column_ids), np.array(values, float), np.array(ids, np.uint64), names)


def _id(column: int, value: str | float) -> int:
    return CATEGORY << KIND_SHIFT | (column & (1 << _NAME_BITS) - 1) << 32 | text_hash(code(value), column) >> 32
