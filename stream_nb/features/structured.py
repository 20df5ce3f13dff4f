"""The `features` of documents, read into arrays."""

from collections.abc import Container, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from stream_nb.arrays import Floats, Ids, Ints
from stream_nb.documents import MAX_MAGNITUDE, text_hash
from stream_nb.features.ids import CATEGORY, KIND_SHIFT
from stream_nb.features.value_groups import group_values
from stream_nb.spec import ModelSpec

ValueType = Literal["category", "number", "boolean"]
VALUE_TYPES: tuple[ValueType, ...] = ("category", "number", "boolean")

# A column is a feature's name and value type. A value's id is its kind, its name's hash, and 32 bits of its own.
_NAME_BITS = KIND_SHIFT - 32
_UNUSED = -1  # in place of a column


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
    groups: Ints
    names: list[str]  # by group

    def part(self, values: slice) -> "Fields":
        arrays = self.documents[values], self.columns[values], self.values[values], self.ids[values]
        return Fields(*arrays, self.groups[values], self.names)

    def name(self, position: int) -> str:
        return self.names[self.groups.item(position)]

    def of_type(self, type_: ValueType) -> Ints:
        """Return the positions of the values of one type."""
        return np.flatnonzero(self.columns >> _NAME_BITS == VALUE_TYPES.index(type_))


def read_fields(spec: ModelSpec, listed: Sequence[Any], only: Container[int] | None = None) -> Fields | None:
    """Return the usable values of each document's features, or None. Scoring reads `only` the learned columns."""
    if not any(listed):
        return None
    features = [own if type(own) is dict else dict(own or ()) for own in listed]
    sizes = np.fromiter(map(len, features), np.int64, len(features))
    categorical = None if spec.traits.numbers_are_categories else spec.categorical
    names, values, groups, numbers = group_values(features, int(sizes.sum()), categorical)

    columns, constants, ids = [_UNUSED] * len(names), [0.0] * len(names), [0] * len(names)  # by group
    column_of_name = cache(column_id)
    for group, (name, value) in enumerate(zip(names, values, strict=True)):
        if (type_ := value_type(spec, name, value)) and (only is None or column_of_name(name, type_) in only):
            column = columns[group] = column_of_name(name, type_)
            constants[group], ids[group] = (value, 0) if type_ == "number" else (value is True, _id(column, value))
    owners, by_group = np.repeat(np.arange(len(features)), sizes), np.array(columns)
    if _UNUSED in columns:
        used = np.flatnonzero(by_group.take(groups) != _UNUSED)
        owners, groups, numbers = owners[used], groups[used], numbers[used]
    if not len(groups):
        return None
    np.copyto(numbers, np.array(constants, float).take(groups), where=np.isnan(numbers))
    return Fields(owners, by_group.take(groups), numbers, np.array(ids, np.uint64).take(groups), groups, names)


def _id(column: int, value: str | float) -> int:
    return CATEGORY << KIND_SHIFT | (column & (1 << _NAME_BITS) - 1) << 32 | text_hash(code(value), column) >> 32
