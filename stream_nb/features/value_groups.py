"""Grouping the items of many dictionaries of features, so that Python has to look at only one of each group."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_nb.arrays import Floats, Ids, Ints
from stream_nb.documents import MAX_MAGNITUDE
from stream_nb.features.text.hashing import absorb
from stream_nb.native import pyobjects as py
from stream_nb.native.jit import inlined, kernel, signed, unsigned
from stream_nb.native.probing import find, new_salt, scramble
from stream_nb.native.pystrings import code_point, text_at

_SALT = new_salt()
_TYPE_IDS = np.array(list(map(id, (str, float, int, bool, type(None)))))
_STR, _FLOAT, _INT, _BOOL, _NONE = range(5)
_UNIQUE = uint64(0)  # in place of the key of an item that is a group of its own


class ValueGroups(NamedTuple):
    """A group is the equal values of one name or, where numbers are measurements, its numbers."""

    names: list[str]  # of each group's first item
    values: list[Any]
    groups: Ints  # by item
    numbers: Floats  # by item: its measurement, or NaN if its group has only one value


def group_values(features: list[dict[str, Any]], items: int, categorical: Collection[str] | None) -> ValueGroups:
    """Group the dictionaries' items. Numbers are measurements, except under the `categorical` names (None for all)."""
    firsts: list[Any] = []
    groups, numbers = np.empty(items, np.int64), np.empty(items)
    hashes = np.array(list(map(hash, categorical or ())), np.int64).view(uint64)
    scratch = np.zeros(4 << items.bit_length(), uint64), np.zeros(3, np.int64), np.zeros(1, np.intc)
    _group(id(features), _TYPE_IDS, categorical is not None, hashes, _SALT, *scratch, id(firsts), groups, numbers)
    return ValueGroups(firsts[::2], firsts[1::2], groups, numbers)


@kernel
def _group(
    features: int,
    type_ids: Ints,
    any_measured: bool,
    categorical: Ids,
    salt: uint64,
    slots: Ids,
    cursor: Ints,
    overflow: NDArray[np.intc],
    firsts: int,
    groups: Ints,
    numbers: Floats,
) -> None:
    """Fill `groups` and `numbers`, and append the name and value of each group's first item to the list `firsts`."""
    gil, mask = py.hold_gil(), uint64(len(slots) - 2)
    item = count = signed(0)
    for row in range(py.list_size(features)):
        own, cursor[0] = py.list_item(features, row), 0
        while item < len(groups) and py.dict_next(own, cursor.ctypes, cursor[1:].ctypes, cursor[2:].ctypes):
            name, value, key, number = cursor[1], cursor[2], _UNIQUE, np.nan
            if py.type_of(name) == type_ids[_STR]:
                key, number = _key(name, value, type_ids, any_measured, categorical, salt, overflow)
            slot = find(slots, key, salt, mask)
            if not slots[slot]:
                slots[slot], slots[slot + uint64(1)] = key, count
                py.list_append(firsts, name)
                py.list_append(firsts, value)
                count += 1
            groups[unsigned(item)], numbers[unsigned(item)] = slots[slot + uint64(1)], number
            item += 1
    py.release_gil(gil)


@inlined
def _key(
    name: int, value: int, type_ids: Ints, measured: bool, categorical: Ids, salt: uint64, overflow: NDArray[np.intc]
) -> tuple[uint64, float]:
    """Return a hash that the items of one group share, and the item's measurement or NaN."""
    kind, name_hash, number = py.type_of(value), py.object_hash(name), np.nan
    # Python gives two strings of different widths the same hash if their bytes are the same.
    key = absorb(absorb(salt, name_hash), uint64(kind + py.str_length(name)))
    if kind == type_ids[_STR]:
        text = text_at(value)
        for index in range(text.length):
            key = absorb(key, code_point(text, index))
        return scramble(key) | uint64(1), number
    if kind == type_ids[_FLOAT]:
        number = py.float_value(value)
        content = signed(np.float64(number).view(np.int64))
    elif kind == type_ids[_INT]:
        number = content = py.int_value(value, overflow.ctypes)
        if overflow[0]:
            return _UNIQUE, np.nan
    elif kind == type_ids[_BOOL] or kind == type_ids[_NONE]:
        content = value
    else:
        return _UNIQUE, np.nan
    for other in categorical:
        measured &= other != name_hash
    if not (measured and abs(number) <= MAX_MAGNITUDE):
        key, number = absorb(key, uint64(content)), np.nan
    return scramble(key) | uint64(1), number
