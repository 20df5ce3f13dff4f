"""Sparse counts by feature and class, which grow and shrink with what is counted."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ids, Ints
from stream_nb.counts import table_kernels as kernels
from stream_nb.counts.delta import Cells
from stream_nb.native.allocator import release_buffers
from stream_nb.native.hash_map import Lookup
from stream_nb.native.probing import new_salt, rehash

MAX_CLASSES = kernels.CLASS_MASK + 1

_FREE_LISTS = 18
_SPARSE_BELOW = 1 << 22  # slots; a small table is kept emptier, which shortens its probes
_LARGE = 1 << 22  # 64-bit words; before slots of this size double, free buffers are released, to keep the peak low
_MOVED_AT_ONCE = 1 << 19  # 64-bit words


class CellRows(NamedTuple):
    """Cells, each one class's count of one feature. `owners` are the features' positions in the query, rising."""

    owners: Ints
    classes: Ints
    counts: Ints


def drop_tickets(slots: Ids) -> None:
    slots[1::2] &= np.uint64(0xFFFFFFFF << 32)


def _enlarged(pool: Ints, needed: int) -> Ints:
    """Return a copy with room to spare. `resize` would hold the GIL while it copies and clears."""
    larger = np.zeros(needed + needed // 3, np.int64)
    larger[: len(pool)] = pool
    return larger


class CountTable:
    """A hash table from feature id to cells. `table_kernels` describes its layout.

    >>> table = CountTable()
    >>> _ = table.add(Cells(np.array([7, 7, 9], np.uint64), np.array([0, 0, 1]), np.array([1, 2, 5])))
    >>> table.read(np.array([7, 8, 9], np.uint64))
    CellRows(owners=array([0, 2]), classes=array([0, 1]), counts=array([3, 5]))
    """

    def __init__(self, expected: int = 0) -> None:
        capacity = 1 << max(expected, 64).bit_length()
        self.salt = new_salt()
        self.slots = np.zeros(2 * capacity, np.uint64)
        self.pool = np.zeros(capacity, np.int64)
        self.pool[0] = _FREE_LISTS
        self._size = 0

    def add(self, cells: Cells) -> tuple[Ints, NDArray[np.int8]]:
        """Add to the counts. Return each cell's old count, and whether its feature appeared (1) or vanished (-1)."""
        self.load(cells.ids)
        size = len(cells.ids)
        before, births = np.zeros(size, np.int64), np.zeros(size, np.int8)
        done = 0
        while True:
            limit = self._most_features()
            done, room = kernels.add_cells(
                self.slots,
                self.pool,
                self.salt,
                limit - self._size,
                cells.ids,
                cells.classes,
                cells.counts,
                done,
                before,
                births,
            )
            self._size = limit - room
            if done == size:
                return before, births
            if room:
                self.pool = _enlarged(self.pool, len(self.pool))
            else:
                self._double_slots()

    def grow_ahead(self, cells: int, lock: AbstractContextManager[object]) -> None:
        """Make room for so many more cells, while readers that hold `lock` go on using it.

        Only the thread that adds may call this.
        """
        if (needed := self.pool[0] + 2 * cells) > len(self.pool):
            pool = _enlarged(self.pool, needed)
            with lock:
                self.pool = pool
        # A small table counts on growing by a quarter at most. A slot for every cell would spread it over more cache.
        new_features = cells if len(self.slots) >= _MOVED_AT_ONCE else min(cells, self._size // 4)
        if self._size + new_features > self._most_features():
            slots = self._more_slots()
            rehash(self.slots, slots, self.salt)
            drop_tickets(slots)  # readers may have changed them since
            with lock:
                self.slots = slots

    def _most_features(self) -> int:
        capacity = len(self.slots) // 2
        return capacity // 2 if capacity < _SPARSE_BELOW else capacity * 3 // 4

    def _more_slots(self) -> Ids:
        if len(self.slots) >= _LARGE:
            release_buffers()
        return np.zeros(2 * len(self.slots), np.uint64)

    def _double_slots(self) -> None:
        """Rehash in parts, freeing each old part at once, so that both tables are never in memory together."""
        old, self.slots = self.slots, self._more_slots()
        for start in reversed(range(0, len(old), _MOVED_AT_ONCE)):
            rehash(old[start:], self.slots, self.salt)
            old.resize(start, refcheck=False)

    def load(self, ids: Ids) -> None:
        """Make sure that `slots` has these features. Only a `LazyCountTable` has anything to do."""

    def read(self, ids: Ids) -> CellRows:
        self.load(ids)
        return CellRows(*kernels.read_cells(self.slots, self.pool, self.salt, ids))

    def scan(self, cells: int) -> Iterator[tuple[Ids, CellRows]]:
        """Yield every feature with its cells, about `cells` cells at a time."""
        step = 2 * max(1, cells * (len(self.slots) // 2) // int(self.pool[0]))
        for start in range(0, len(self.slots), step):
            keys = self.slots[start : start + step : 2]
            ids = keys[keys != 0]
            if len(ids):
                yield ids, self.read(ids)


class LazyCountTable(CountTable):
    """A copy of another table, which fetches each feature's cells when that feature is first used."""

    def __init__(self, fetch: Callable[[Ids], list[Cells]]) -> None:
        self._fetch = fetch
        self.clear()

    def clear(self) -> None:
        """Forget what was fetched, and any change made to it."""
        super().__init__()
        self.fetched = Lookup()

    def load(self, ids: Ids) -> None:
        # Asked for counts, `np.unique` sorts, which is several times as fast as its hashing.
        if len(new := np.unique(ids[self.fetched.get(ids) == 0], return_counts=True)[0]):
            self.fetched.put(new, np.ones(len(new), np.int64))
            for cells in self._fetch(new):
                self.add(cells)
