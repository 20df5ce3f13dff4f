"""Summing a batch's changes by feature and class."""

import numpy as np
from numpy import int64, uint64

from stream_nb.arrays import Ids, Ints
from stream_nb.counts.delta import Cells
from stream_nb.counts.table_kernels import CLASS_MASK
from stream_nb.features.batch import Tokens
from stream_nb.native.hash_map import Slots
from stream_nb.native.intrinsics import prefetch
from stream_nb.native.jit import kernel, unsigned
from stream_nb.native.probing import find, home, scramble

_CLASS_BITS = CLASS_MASK.bit_length()
_GROWTH = 0.7  # n words hold about n ** 0.7 distinct ones (Heaps' law), so one guess spares most rehashing


class CellSums(Slots):
    """A hash table that sums the changes to each cell, so that a delta names a cell only once.

    >>> sums = CellSums()
    >>> sums.add(Tokens(np.array([7, 7, 9, 9], np.uint64), np.array([0, 3, 4])), np.array([1, 1]), np.array([1, -1]))
    >>> sums.cells()
    Cells(ids=array([7], dtype=uint64), classes=array([1]), counts=array([2]))
    """

    _MAX_LOAD = 0.4

    def add(self, tokens: Tokens, classes: Ints, weights: Ints) -> None:
        """Add each document's weight to its class's count of each of its ids."""
        ids, starts = tokens
        done, before, expected = 0, self._size, len(ids) // 128
        while done < len(classes):
            room = self._reserve(max(expected, int(starts[done + 1] - starts[done])))
            done, added = _add(self._slots, self._salt, room, ids, starts, classes, weights, done)
            self._size += added
            seen = max(int(starts[done]), 1)
            expected = min(int((self._size - before) * ((len(ids) / seen) ** _GROWTH - 1)), len(ids) - seen)

    def cells(self) -> Cells:
        """Return the cells whose sum is not zero."""
        ids, (classes, counts) = np.empty(self._size + 1, uint64), np.empty((2, self._size + 1), int64)
        size = _list_cells(self._slots, self._salt, ids, classes, counts)
        return Cells(ids[:size], classes[:size], counts[:size])


@kernel
def _add(
    slots: Ids, salt: uint64, room: int, ids: Ids, starts: Ints, classes: Ints, weights: Ints, first: int
) -> tuple[int, int]:
    """Return the document that it stopped at, and how many cells it created. A key is id XOR a hash of the class."""
    mask, added = uint64(len(slots) - 2), 0
    for document in range(first, len(classes)):
        start, end = unsigned(starts[document]), unsigned(starts[document + 1])
        if added + starts[document + 1] - starts[document] > room:
            return document, added
        number, change = uint64(classes[document]), uint64(weights[document] << _CLASS_BITS)
        class_mask = scramble(salt + number)
        for i in range(start, end):
            prefetch(slots, home(ids[i] ^ class_mask, salt, mask))
        for i in range(start, end):
            slot = find(slots, ids[i] ^ class_mask, salt, mask)
            added += slots[slot] == 0
            slots[slot], slots[slot + unsigned(1)] = ids[i] ^ class_mask, (slots[slot + unsigned(1)] | number) + change
    return len(classes), added


@kernel
def _list_cells(slots: Ids, salt: uint64, ids: Ids, classes: Ints, counts: Ints) -> int:
    size = unsigned(0)
    for slot in range(0, len(slots), 2):
        number = slots[slot + 1] & uint64(CLASS_MASK)
        ids[size], classes[size] = slots[slot] ^ scramble(salt + number), number
        counts[size] = int64(slots[slot + 1]) >> _CLASS_BITS
        size += unsigned(counts[size] != 0)
    return int(size)
