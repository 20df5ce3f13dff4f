"""Measuring a list of strings in a kernel, which is ten times as fast as a loop in Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_nb.arrays import Ints
from stream_nb.native import pyobjects as py
from stream_nb.native.jit import kernel

_EMPTY = ""


def locate(items: list[Any]) -> tuple[Ints, Ints]:
    """Return each string's `id` and length. Anything else gets the `id` of an empty string, and the length -1.

    >>> locate(["abc", None, ""])[1].tolist()
    [3, -1, 0]
    """
    identities, lengths = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
    _locate(id(items), id(str), id(_EMPTY), identities, lengths)
    return identities, lengths


def lengths_of(items: Sequence[object]) -> Ints:
    """Return each string's length, and -1 for anything else."""
    return locate(items if isinstance(items, list) else list(items))[1]


@kernel
def _locate(items: int, str_type: int, empty: int, identities: Ints, lengths: Ints) -> None:
    gil = py.hold_gil()
    for row in range(len(lengths)):
        item = py.list_item(items, row)
        if py.type_of(item) == str_type or py.is_subtype(py.type_of(item), str_type):
            identities[row], lengths[row] = item, py.str_length(item)
        else:
            identities[row], lengths[row] = empty, -1
    py.release_gil(gil)
