"""The statistic of vectors: each class's number of them, and their sum."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from stream_nb.arrays import Ids, Ints, Singles
from stream_nb.counts.delta import Delta, Space, VectorDelta
from stream_nb.counts.statistic import LabeledBatch
from stream_nb.features.vectors.packing import stacked
from stream_nb.spec import ModelSpec

UNIT = 1 << 14  # a vector is scaled to this length and rounded, so that the sums are integers
_NUMBERS_PER_DELTA = 200_000


class _Sum(NamedTuple):
    rows: int
    total: Ints


class VectorSums:
    """A `Statistic`. Vectors of different origins or lengths are summed apart."""

    features = 0  # its size follows from the number of classes, so no eviction would help

    def __init__(self, spec: ModelSpec) -> None:
        self._sums: dict[Space, dict[int, _Sum]] = {}  # then by class number

    @staticmethod
    def count(labeled: LabeledBatch, delta: Delta) -> None:
        groups: dict[tuple[Space, int], list[tuple[bytes, int]]] = {}
        for (origin, number, vector), weight in labeled.vectors.items():
            groups.setdefault((Space(origin, len(vector)), number), []).append((vector, weight))
        for (space, number), members in groups.items():
            vectors, weights = zip(*members, strict=True)
            values = stacked(vectors, space.length).astype(np.int64)
            # IEEE 754 fixes the result of each step, so every machine gets the same integers.
            scaled = np.rint(values * (UNIT / np.sqrt((values * values).sum(axis=1)))[:, None]).astype(np.int64)
            delta.vectors.append(VectorDelta(space, number, sum(weights), np.array(weights) @ scaled))

    def add(self, delta: Delta, numbers: Ints) -> None:
        for change in delta.vectors:
            number, by_class = numbers.item(change.class_number), self._sums.pop(change.space, {})
            rows, total = by_class.pop(number, (0, 0))
            changed = _Sum(rows + change.rows, total + change.total)
            if changed.rows or changed.total.any():
                by_class[number] = changed
            if by_class:
                self._sums[change.space] = by_class

    def holds(self, number: int) -> bool:
        return any(number in by_class for by_class in self._sums.values())

    def snapshot(self, empty: Delta, positions: Ints) -> Iterator[Delta]:
        for space, by_class in self._sums.items():
            sums = [VectorDelta(space, positions.item(number), *own) for number, own in by_class.items()]
            step = _NUMBERS_PER_DELTA // space.length
            for start in range(0, len(sums), step):
                yield replace(empty, vectors=sums[start : start + step])

    def digest(self, class_hashes: Ids) -> int:
        return sum(
            xxh3_64_intdigest(repr((*space, rows)).encode() + total.astype("<i8").tobytes(), class_hashes.item(number))
            for space, by_class in self._sums.items()
            for number, (rows, total) in by_class.items()
        )

    def spaces(self) -> list[Space]:
        """Return the spaces that are scored, in order of origin: of each origin, the length that most labels have."""
        sizes = {space: sum(own.rows for own in by_class.values()) for space, by_class in self._sums.items()}
        by_size = sorted((space for space in sizes if sizes[space] > 0), key=lambda space: (sizes[space], space))
        return sorted({space.origin: space for space in by_size}.values())

    def rows(self, space: Space, numbers: Ints) -> Ints:
        """Return how many vectors each of these classes has."""
        by_class = self._sums.get(space, {})
        return np.array([max(by_class[n].rows, 0) if n in by_class else 0 for n in numbers.tolist()], np.int64)

    def means(self, space: Space, numbers: Ints) -> Singles:
        """Return the mean unit vector of each of these classes, or zeros if it has none."""
        means, rows = np.zeros((len(numbers), space.length), np.float32), self.rows(space, numbers)
        for index in np.flatnonzero(rows).tolist():
            means[index] = self._sums[space][numbers.item(index)].total / (UNIT * rows[index])
        return means
