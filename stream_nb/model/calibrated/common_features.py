"""Which common features each text of a refit has. There are millions of such pairs, so each takes few bytes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Floats, Ids, Ints, starts_of
from stream_nb.features.batch import Tokens
from stream_nb.features.extract import set_hashes
from stream_nb.native.hash_map import Lookup
from stream_nb.native.jit import kernel, unsigned

_ENOUGH_CANDIDATES = 100_000  # a feature that first shows after so many others is not among the commonest

ColumnIndexes = NDArray[np.uint16]


class Presence(NamedTuple):
    """A matrix of ones and zeros, by document and feature. Row i has its ones at places[starts[i]:starts[i + 1]]."""

    ids: Ids  # of the features, rising
    places: ColumnIndexes
    starts: Ints

    def by_document(self, by_feature: Floats) -> Floats:
        """Return the matrix times `by_feature`."""
        sums = np.empty((len(self.starts) - 1, by_feature.shape[1]))
        _gather(self.places, self.starts, np.ascontiguousarray(by_feature), sums)
        return sums

    def by_feature(self, by_document: Floats) -> Floats:
        """Return the transposed matrix times `by_document`."""
        sums = np.zeros((len(self.ids), by_document.shape[1]))
        _scatter(self.places, self.starts, np.ascontiguousarray(by_document), sums)
        return sums


class CommonFeatures:
    """Collects texts, added in batches and in a random order. Features are numbered, to take half the room of ids."""

    def __init__(self) -> None:
        self._numbers = Lookup()  # from 1
        self._ids = np.zeros(1, np.uint64)  # by number
        self._parts: list[tuple[NDArray[np.uint32], Ints]] = []
        self._sizes: list[Ints] = []
        self._hashes: list[Ids] = []

    def add(self, texts: Tokens) -> None:
        numbers = self._numbers.get(texts.ids)
        if len(self._ids) < _ENOUGH_CANDIDATES and not numbers.all():
            new = np.unique(texts.ids[numbers == 0], return_counts=True)[0]  # `np.unique` is faster with counts
            self._numbers.put(new, np.arange(len(new)) + len(self._ids))
            self._ids = np.append(self._ids, new)
            numbers = self._numbers.get(texts.ids)
        known = np.flatnonzero(numbers)
        self._parts.append((numbers[known].astype(np.uint32), known.searchsorted(texts.starts)))
        self._sizes.append(np.diff(texts.starts))
        self._hashes.append(set_hashes(texts))

    @property
    def sizes(self) -> Ints:
        """How many features each text has."""
        return np.concatenate(self._sizes)

    @property
    def hashes(self) -> Ids:
        """A hash of each text's set of features."""
        return np.concatenate(self._hashes)

    def commonest(self, limit: int) -> Presence:
        """Return the matrix of the `limit` features that the most texts have. `limit` must be under 2**16."""
        ids, seen = self._ids, np.zeros(len(self._ids), np.int64)
        for numbers, _ in self._parts:
            np.add.at(seen, numbers, 1)
        chosen = np.lexsort((ids[1:], -seen[1:]))[:limit] + 1
        chosen = chosen[np.argsort(ids[chosen])]
        place_of = np.full(len(ids), limit, np.uint16)
        place_of[chosen] = np.arange(len(chosen))
        places, lengths, size = np.empty(seen[chosen].sum(), np.uint16), [], 0
        for numbers, starts in self._parts:
            found = place_of.take(numbers)
            kept = np.flatnonzero(found != limit)
            places[size : size + len(kept)] = found[kept]
            lengths.append(np.diff(kept.searchsorted(starts)))
            size += len(kept)
        return Presence(ids[chosen], places, starts_of(np.concatenate(lengths)))


@kernel
def _gather(places: ColumnIndexes, starts: Ints, rows: Floats, sums: Floats) -> None:
    for document in range(len(sums)):
        for lane in range(sums.shape[1]):
            total = 0.0
            for position in range(unsigned(starts[document]), unsigned(starts[document + 1])):
                total += rows[places[position], lane]
            sums[document, lane] = total


@kernel
def _scatter(places: ColumnIndexes, starts: Ints, rows: Floats, sums: Floats) -> None:
    for document in range(len(rows)):
        for lane in range(rows.shape[1]):
            value = rows[document, lane]
            for position in range(unsigned(starts[document]), unsigned(starts[document + 1])):
                sums[places[position], lane] += value
