"""Growing tables from 64-bit keys to numbers."""

import numpy as np
from numpy import int64, uint64

from stream_nb.model.batch import Tokens
from stream_nb.model.compiled import at, kernel
from stream_nb.model.delta import Cells, Ids, Ints
from stream_nb.model.probing import AHEAD, find, home, new_salt, prefetch, rehash, scramble
from stream_nb.model.table_kernels import CLASS_MASK

_CLASS_BITS = CLASS_MASK.bit_length()


class _Slots:
    _FULLEST: float

    def __init__(self) -> None:
        self._slots, self._salt, self._size = np.zeros(16, uint64), new_salt(), 0

    def __len__(self) -> int:
        return self._size

    def _reserve(self, more: int) -> int:
        """Returns how many more keys fit."""
        if 2 * (self._size + more) > self._FULLEST * len(self._slots):
            old, self._slots = self._slots, np.zeros(2 << int((self._size + more) / self._FULLEST).bit_length(), uint64)
            rehash(old, self._slots, self._salt)
        return int(self._FULLEST * len(self._slots) / 2) - self._size


class Lookup(_Slots):
    """
    >>> lookup = Lookup()
    >>> lookup.put(np.array([7, 9, 7], np.uint64), np.array([1, 2, 3]))
    >>> lookup.get(np.array([7, 8, 9], np.uint64)).tolist()
    [3, 0, 2]
    """

    _FULLEST = 0.75

    def put(self, keys: Ids, numbers: Ints) -> None:
        self._reserve(len(keys))
        self._size += _put(self._slots, self._salt, keys, numbers)

    def get(self, keys: Ids) -> Ints:
        numbers = np.empty(len(keys), int64)
        _get(self._slots, self._salt, keys, numbers)
        return numbers

    def keys(self) -> Ids:
        """In the order of their numbers."""
        keys, numbers = self._slots[::2], self._slots[1::2]
        used = keys != 0
        return np.asarray(keys[used][numbers[used].argsort()])


class CellSums(_Slots):
    """
    >>> sums = CellSums()
    >>> sums.add(Tokens(np.array([7, 7, 9, 9], np.uint64), np.array([0, 3, 4])), np.array([1, 1]), np.array([1, -1]))
    >>> sums.cells()
    Cells(ids=array([7], dtype=uint64), classes=array([1]), counts=array([2]))
    """

    _FULLEST = 0.4

    def add(self, tokens: Tokens, classes: Ints, weights: Ints) -> None:
        """Adds each document's weight to its class's count of each of its ids."""
        ids, starts = tokens
        done, wanted = 0, len(ids) // 32
        while done < len(classes):
            room = self._reserve(max(wanted, int(starts[done + 1] - starts[done])))
            done, added = _add(self._slots, self._salt, room, ids, starts, classes, weights, done)
            self._size += added
            wanted = min(self._size, len(ids) - int(starts[done]))

    def cells(self) -> Cells:
        """Each cell once, and none of zero."""
        ids, (classes, counts) = np.empty(self._size + 1, uint64), np.empty((2, self._size + 1), int64)
        size = _list_cells(self._slots, self._salt, ids, classes, counts)
        return Cells(ids[:size], classes[:size], counts[:size])


@kernel
def _put(slots: Ids, salt: uint64, keys: Ids, numbers: Ints) -> int:
    mask, added = uint64(len(slots) - 2), 0
    for i in range(len(keys)):
        prefetch(slots, home(keys[min(i + AHEAD, len(keys) - 1)], salt, mask))
        slot = find(slots, keys[i], salt, mask)
        added += slots[slot] == 0
        slots[slot], slots[slot + at(1)] = keys[i], numbers[i]
    return added


@kernel
def _get(slots: Ids, salt: uint64, keys: Ids, numbers: Ints) -> None:
    mask = uint64(len(slots) - 2)
    for i in range(len(keys)):
        prefetch(slots, home(keys[min(i + AHEAD, len(keys) - 1)], salt, mask))
        numbers[i] = slots[find(slots, keys[i], salt, mask) + at(1)]


@kernel
def _add(
    slots: Ids, salt: uint64, room: int, ids: Ids, starts: Ints, classes: Ints, weights: Ints, first: int
) -> tuple[int, int]:
    """A cell's key is its id under a mask for its class. Returns the document it stopped at, and the keys it added."""
    mask, added = uint64(len(slots) - 2), 0
    for document in range(first, len(classes)):
        start, end = at(starts[document]), at(starts[document + 1])
        if added + starts[document + 1] - starts[document] > room:
            return document, added
        number, change = uint64(classes[document]), uint64(weights[document] << _CLASS_BITS)
        class_mask = scramble(salt + number)
        for i in range(start, end):
            prefetch(slots, home(ids[i] ^ class_mask, salt, mask))
        for i in range(start, end):
            slot = find(slots, ids[i] ^ class_mask, salt, mask)
            added += slots[slot] == 0
            slots[slot], slots[slot + at(1)] = ids[i] ^ class_mask, (slots[slot + at(1)] | number) + change
    return len(classes), added


@kernel
def _list_cells(slots: Ids, salt: uint64, ids: Ids, classes: Ints, counts: Ints) -> int:
    size = at(0)
    for slot in range(0, len(slots), 2):
        number = slots[slot + 1] & uint64(CLASS_MASK)
        ids[size], classes[size] = slots[slot] ^ scramble(salt + number), number
        counts[size] = int64(slots[slot + 1]) >> _CLASS_BITS
        size += at(counts[size] != 0)
    return int(size)
