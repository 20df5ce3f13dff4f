"""Weights by feature and class, worked out when first needed and kept until their counts change."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream_nb.model import table_kernels as kernels
from stream_nb.model.batch import Tokens
from stream_nb.model.delta import Ids
from stream_nb.model.tables import CountTable

_CACHE_BYTES = 48 << 20
_MOST_ROWS = 1 << 17
_LAST_TICKET = (1 << 32) - 1 - _MOST_ROWS

# Writes the weights of these known features into rows of zeros.
# They may depend only on a feature's table and counts; on its id too, if those counts add up to `common`.
Weigh = Callable[[Ids, NDArray[Any]], None]


class WeightCache:
    """A bounded pool of dense rows. Scoring a feature is one probe of the count table and the adding of one row."""

    def __init__(self, table: CountTable, dtype: DTypeLike, common: int = 1 << 62) -> None:
        self._common = common
        self._table = table
        self._weights = np.zeros((1, 0), dtype)
        self._memo = np.zeros(2 * _MOST_ROWS, np.uint64)
        self._state = np.array([0, 1, 1], np.int64)

    def clear(self) -> None:
        """Takes constant time: the tickets that the table's slots hold just fall out of date."""
        first = self._state[0] + self._state[1] - 1
        if first > _LAST_TICKET:
            self._table.slots[1::2] &= np.uint64(0xFFFFFFFF << 32)
            self._memo[:] = first = 0
        self._state[:2] = first, 1

    def sums(self, tokens: Tokens, width: int, weigh: Weigh) -> NDArray[Any]:
        """The rows of each document's features, summed."""
        lanes = 4 if width <= kernels.NARROW else 32  # whole vectors
        padded = -(-width // lanes) * lanes
        if padded != self._weights.shape[1]:
            self.clear()
            self._state[2] = min(_MOST_ROWS, max(2, _CACHE_BYTES // (padded * self._weights.itemsize)))
            self._weights = np.zeros((self._state[2], padded), self._weights.dtype)
        table, (ids, starts) = self._table, tokens
        sums = np.zeros((len(starts) - 1, padded), self._weights.dtype)
        rows = np.empty(len(ids), np.uint32)
        done = 0
        while True:
            stop, fresh = kernels.find_rows(
                table.slots, table.pool, table.salt, ids, done, rows, self._memo, self._state, self._common
            )
            if len(fresh):
                new = self._weights[self._state[1] - len(fresh) : self._state[1]]
                new[:] = 0
                weigh(fresh, new[:, :width])
            kernels.add_rows(self._weights, rows, starts, done, stop, sums)
            if stop == len(ids):
                return sums[:, :width]
            self.clear()
            done = stop

    def rows(self, ids: Ids, width: int, weigh: Weigh) -> NDArray[Any]:
        """Each feature's own row."""
        return self.sums(Tokens(ids, np.arange(len(ids) + 1)), width, weigh)
