"""Hash maps from non-zero 64-bit keys to integers, which grow as needed."""

import numpy as np
from numpy import int64, uint64

from stream_nb.arrays import Flags, Ids, Ints
from stream_nb.native.intrinsics import prefetch
from stream_nb.native.jit import kernel, unsigned
from stream_nb.native.probing import AHEAD, find, home, new_salt, rehash


class Slots:
    """The storage of a hash map, laid out as `probing` describes."""

    _MAX_LOAD: float

    def __init__(self) -> None:
        self._slots, self._salt, self._size = np.zeros(16, uint64), new_salt(), 0

    def __len__(self) -> int:
        return self._size

    def _reserve(self, more: int) -> int:
        """Grow until `more` new keys fit, and return how many now do."""
        if 2 * (self._size + more) > self._MAX_LOAD * len(self._slots):
            old, self._slots = (
                self._slots,
                np.zeros(2 << int((self._size + more) / self._MAX_LOAD).bit_length(), uint64),
            )
            rehash(old, self._slots, self._salt)
        return int(self._MAX_LOAD * len(self._slots) / 2) - self._size


class Lookup(Slots):
    """A map that is read and written by the array. A missing key gives 0.

    >>> lookup = Lookup()
    >>> lookup.put(np.array([7, 9, 7], np.uint64), np.array([1, 2, 3]))
    >>> lookup.get(np.array([7, 8, 9], np.uint64)).tolist()
    [3, 0, 2]
    """

    _MAX_LOAD = 0.75

    def put(self, keys: Ids, numbers: Ints) -> None:
        self._reserve(len(keys))
        self._size += _put(self._slots, self._salt, keys, numbers)

    def get(self, keys: Ids) -> Ints:
        numbers = np.empty(len(keys), int64)
        _get(self._slots, self._salt, keys, numbers)
        return numbers

    def items(self) -> tuple[Ids, Ints]:
        keys, numbers = self._slots[::2], self._slots[1::2]
        used = keys != 0
        return keys[used], numbers[used].view(int64)


def contains(members: Ids, keys: Ids) -> Flags:
    """Return which keys are among the members, as `np.isin` does, but without sorting."""
    lookup = Lookup()
    lookup.put(members, np.ones(len(members), int64))
    return np.asarray(lookup.get(keys) != 0)


@kernel
def _put(slots: Ids, salt: uint64, keys: Ids, numbers: Ints) -> int:
    mask, added = uint64(len(slots) - 2), 0
    for i in range(len(keys)):
        prefetch(slots, home(keys[min(i + AHEAD, len(keys) - 1)], salt, mask))
        slot = find(slots, keys[i], salt, mask)
        added += slots[slot] == 0
        slots[slot], slots[slot + unsigned(1)] = keys[i], numbers[i]
    return added


@kernel
def _get(slots: Ids, salt: uint64, keys: Ids, numbers: Ints) -> None:
    mask = uint64(len(slots) - 2)
    for i in range(len(keys)):
        prefetch(slots, home(keys[min(i + AHEAD, len(keys) - 1)], salt, mask))
        numbers[i] = slots[find(slots, keys[i], salt, mask) + unsigned(1)]
