"""Array types, and small operations on arrays that several packages need."""

from itertools import repeat
from operator import is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ids = NDArray[np.uint64]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Flags = NDArray[np.bool_]


def narrow(values: Ints) -> NDArray[Any]:
    """Return the values in the smallest type that holds them all."""
    bits = max(int(values.max(initial=0)), -int(values.min(initial=0))).bit_length()
    return values.astype(next((f"<i{size}" for size in (1, 2, 4) if bits < 8 * size), "<i8"))


def starts_of(lengths: Ints) -> Ints:
    """Return where consecutive runs of these lengths start, and then where the last one ends."""
    return np.concatenate(([0], np.cumsum(lengths)))


def is_none(column: list[Any]) -> NDArray[np.bool_]:
    if all(column):
        return np.zeros(len(column), bool)
    return np.fromiter(map(is_, column, repeat(None)), bool, len(column))
