"""Looking up a span of characters in a fixed list of names, such as HTML's tags, by a hash."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from stream_nb.arrays import Ids
from stream_nb.features.text.characters import CODE, Characters
from stream_nb.native.jit import inlined, jit_helper, signed, unsigned

_PRIME = 0x100000001B3  # of the FNV-1a hash


def key_of(name: str) -> int:
    return reduce(lambda key, letter: (key ^ ord(letter)) * _PRIME % 2**64, name, len(name))


def keywords(names: str | Iterable[str]) -> Ids:
    """Return the sorted hashes of these names. A string is split at spaces."""
    return np.array(sorted(map(key_of, names.split() if isinstance(names, str) else names)), np.uint64)


@inlined
def find_keyword(chars: Characters, begin: int, end: int, keys: Ids) -> int:
    """Return the position of chars[begin:end] among the keywords, or -1."""
    key = np.uint64(end - begin)
    for index in range(begin, end):
        key = (key ^ np.uint64(chars[unsigned(index)] & CODE)) * np.uint64(_PRIME)
    low, left = signed(0), len(keys)
    while left > 1:
        low += (left >> 1) * (keys[unsigned(low + (left >> 1))] <= key)
        left -= left >> 1
    return low if keys[unsigned(low)] == key else -1


@jit_helper
def is_keyword(chars: Characters, begin: int, end: int, keys: Ids) -> bool:
    return find_keyword(chars, begin, end, keys) >= 0
