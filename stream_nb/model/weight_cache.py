"""Weights by feature and class, worked out when first needed and kept until their counts change."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from stream_nb.arrays import Ids
from stream_nb.counts.table import CountTable, drop_tickets
from stream_nb.features.batch import Tokens
from stream_nb.model.weight_kernels import Weights, add_narrow, add_wide, find_rows, pack
from stream_nb.native.intrinsics import CHUNK
from stream_nb.native.probing import SCRATCH_SHAPE

_CACHE_BYTES = 48 << 20
_MOST_ROWS = 1 << 20  # about as many common features as a large model has
_USUAL_ROWS = 1 << 17  # the cache starts with these, and grows only if its rows are narrow
_LAST_TICKET = (1 << 32) - 1 - _MOST_ROWS
NEVER_COMMON = 1 << 62
_NARROW = 24  # lanes (the columns of a row); wider rows are stored sparsely where they can be
_SPARSE = 8  # a row is stored without its zeros if at most one lane in this many has a weight
_CACHE_LINE = 64  # bytes
_BLOCK = 1 << 18  # weights handed out at once

# Writes the weights of these known features into rows of zeros, which have spare lanes past the width.
# They may depend only on a feature's kind and counts, and on its id only if those counts add up to `common`.
Weigh = Callable[[Ids, Weights], None]


class WeightCache:
    """A bounded pool of rows. Scoring a feature is one probe of the count table and the adding of one row."""

    def __init__(self, table: CountTable, dtype: DTypeLike) -> None:
        self._table = table
        self._dtype = np.dtype(dtype)
        self.common = NEVER_COMMON  # changed only together with a reset
        self._memo = np.zeros(2 * _USUAL_ROWS, np.uint64)
        self._fresh = np.zeros(_USUAL_ROWS, np.uint64)
        self._places = np.zeros((_USUAL_ROWS, 2), np.int64)  # see `pack`
        self._state = np.array([0, 1, 1], np.int64)  # see `find_rows`
        self._scratch = np.zeros(SCRATCH_SHAPE, np.uint64)
        self._width = 0
        self.reset(1)

    def reset(self, width: int | None = None) -> None:
        """Forget every row, in constant time: raising the base ticket makes all the table's tickets stale."""
        first = self._state[0] + self._state[1] - 1
        if first > _LAST_TICKET:
            drop_tickets(self._table.slots)
            self._memo[:] = first = 0
        self._state[:2] = first, 1
        self._full = 1  # rows of `_weights` in use
        if width and width != self._width:
            self._width = width
            vector = CHUNK // self._dtype.itemsize if width <= _NARROW else 32
            lanes = -(-width // vector) * vector
            height = min(_USUAL_ROWS, max(2, _CACHE_BYTES // (lanes * self._dtype.itemsize)))
            self._weights = _aligned_zeros(height, lanes, self._dtype)
            self._most_packed = lanes // _SPARSE
            self._lanes = np.zeros(height * lanes // 2 * (width > _NARROW), np.uint32)
            self._values = np.zeros(self._lanes.shape, self._dtype)

    def sums(self, tokens: Tokens, weigh: Weigh) -> Weights:
        """Return the sum of the rows of each document's features, with their spare lanes."""
        table, state, weights, (ids, starts) = self._table, self._state, self._weights, tokens
        table.load(ids)
        narrow = self._width <= _NARROW
        sums = np.zeros((1 if narrow else 2, len(starts) - 1, weights.shape[1]), self._dtype)
        rows, dense = np.empty(len(ids), np.uint32), np.empty(0 if narrow else len(ids) + 3, np.uint32)
        done = 0
        while True:
            used = int(state[1])
            state[2] = used + min(self._room(), len(self._fresh), _BLOCK // weights.shape[1] + 1)
            stop = find_rows(
                table.slots,
                table.pool,
                table.salt,
                ids,
                done,
                rows,
                self._memo,
                state,
                self.common,
                self._fresh,
                self._scratch,
            )
            if state[1] > used:
                self._fill(used, int(state[1]), weigh)
            if narrow:
                add_narrow(weights, rows, starts, done, stop, sums[0])
            else:
                add_wide(weights, self._places, self._lanes, self._values, rows, starts, done, stop, dense, *sums)
            if stop == len(ids):
                return np.asarray(sums[0] if narrow else sums[0] + sums[1])
            if not self._room():
                weights = self._make_room()
            done = stop

    def blocks(self, tokens: Tokens, weigh: Weigh) -> Iterator[tuple[slice, Weights]]:
        """Yield `sums` for a block of documents at a time."""
        step = _BLOCK // self._width + 1
        for first in range(0, len(tokens.starts) - 1, step):
            block = slice(first, first + step)
            yield block, self.sums(tokens.part(block), weigh)

    def _room(self) -> int:
        """Return how many more rows are sure to fit."""
        used, room = int(self._state[1]), len(self._weights) - self._full
        if self._width <= _NARROW:
            return room
        return min(room, _USUAL_ROWS - used, (len(self._lanes) - int(self._places[used - 1, 1])) // self._most_packed)

    def _make_room(self) -> Weights:
        weights = self._weights
        if self._width <= _NARROW and len(weights) < _MOST_ROWS and 2 * weights.nbytes <= _CACHE_BYTES:
            self._weights = _aligned_zeros(2 * len(weights), weights.shape[1], self._dtype)
            self._weights[: len(weights)] = weights
        else:
            self.reset()
        return self._weights

    def _fill(self, first: int, end: int, weigh: Weigh) -> None:
        new = self._weights[self._full : self._full + end - first]
        new[:] = 0
        weigh(self._fresh[: end - first], new)
        if self._width <= _NARROW:
            self._full = end
        else:
            self._full = pack(
                self._weights, self._full, first, end, self._most_packed, self._places, self._lanes, self._values
            )


def _aligned_zeros(height: int, lanes: int, dtype: np.dtype) -> Weights:
    """Return rows that start on the processor's cache lines, so that each takes the fewest loads."""
    size = height * lanes * dtype.itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(height, lanes)
