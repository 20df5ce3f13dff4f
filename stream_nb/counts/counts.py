"""Everything that a model has counted: its classes and its statistics, as the sum of its deltas."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from stream_nb.arrays import Ids, Ints
from stream_nb.counts.delta import Delta
from stream_nb.counts.feature_counts import FeatureCounts
from stream_nb.counts.moments import MomentTable
from stream_nb.counts.statistic import Statistic
from stream_nb.counts.table import MAX_CLASSES, CellRows, CountTable
from stream_nb.counts.vector_sums import VectorSums
from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.spec import ModelSpec

STATISTICS: tuple[type[Statistic], ...] = (MomentTable, FeatureCounts, VectorSums)


class _Class(Struct):
    number: int
    name: str
    documents: int = 0
    texts: int = 0
    uncounted_copies: int = 0


class Counts:
    """Statistics are stored by class *number*, which a class keeps for life, and which is reused once it has gone.

    They are read out by class *index*: the position among the classes that have documents, sorted by key.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self._statistics = {kind: kind(spec) for kind in STATISTICS}
        self.moments = cast(MomentTable, self._statistics[MomentTable])
        self.feature_counts = cast(FeatureCounts, self._statistics[FeatureCounts])
        self.vectors = cast(VectorSums, self._statistics[VectorSums])
        self.turnover = 0  # see `Delta.turnover`
        self.keys: list[str] = []  # these three are by class index
        self.names: tuple[str, ...] = ()
        self.numbers = np.empty(0, np.int64)
        self._classes: dict[str, _Class] = {}  # by key
        self._by_index: list[_Class] = []
        self._free_numbers: list[int] = []
        self._indexes = np.empty(0, np.int64)  # by class number; -1 for a class without documents

    def apply(self, delta: Delta) -> bool:
        """Add a delta, and return whether a class came or went."""
        known = len(self._classes)
        touched = [self._class(name) for name in delta.classes]
        numbers = np.array([class_.number for class_ in touched], np.int64)
        for statistic in self._statistics.values():
            statistic.add(delta, numbers)
        self.turnover += delta.turnover
        changed = known != len(self._classes)
        for class_, name, documents, texts, uncounted_copies in zip(
            touched, delta.classes, delta.documents, delta.texts, delta.surplus, strict=True
        ):
            if (class_.documents > 0) != (class_.documents + documents > 0):
                class_.name, changed = name, True
            class_.documents += documents
            class_.texts += texts
            class_.uncounted_copies += uncounted_copies
        for class_ in touched:
            if self._is_empty(class_) and class_key(class_.name) in self._classes:
                del self._classes[class_key(class_.name)]
                self._free_numbers.append(class_.number)
        if changed:
            self._index_classes()
        return changed

    @property
    def documents(self) -> Ints:
        return np.array([class_.documents for class_ in self._by_index], np.int64)

    @property
    def texts(self) -> Ints:
        """The documents of each class that have text."""
        return np.array([class_.texts for class_ in self._by_index], np.int64)

    @property
    def counted(self) -> Ints:
        """The documents of each class, less the copies that were left uncounted."""
        return np.array([max(class_.documents - class_.uncounted_copies, 1) for class_ in self._by_index], np.int64)

    @property
    def table(self) -> CountTable:
        return self.feature_counts.table

    @property
    def totals(self) -> Ints:
        """The sums of the counts, by feature kind and class."""
        return self.feature_counts.totals[:, self.numbers]

    @property
    def vocabulary_sizes(self) -> Ints:
        """The number of distinct features of each kind."""
        return self.feature_counts.vocabulary_sizes

    @property
    def features(self) -> int:
        return sum(statistic.features for statistic in self._statistics.values())

    def number(self, name: str) -> int:
        """Return a class's number, or -1 if there is no such class."""
        class_ = self._classes.get(class_key(name))
        return class_.number if class_ else -1

    def read(self, ids: Ids, keys: list[str] | None = None) -> CellRows:
        """Return the counts of these features, by class index. See `by_index` for `keys`."""
        return self.by_index(self.table.read(ids), keys)

    def by_index(self, found: CellRows, keys: list[str] | None = None) -> CellRows:
        """Turn class numbers into indexes. A reader that began before the classes changed passes the `keys` it saw."""
        indexes = self._indexes[found.classes]
        if keys is not None and keys != self.keys:
            positions = {key: position for position, key in enumerate(keys)}
            indexes = np.array([*(positions.get(key, -1) for key in self.keys), -1])[indexes]
        # Deltas that came out of order can leave, for a while, counts below zero or of no class.
        valid = (indexes >= 0) & (found.counts > 0)
        if valid.all():
            return CellRows(found.owners, indexes, found.counts)
        return CellRows(found.owners[valid], indexes[valid], found.counts[valid])

    def snapshot(self) -> Iterator[Delta]:
        """Yield deltas that add up to these counts. The first holds the classes, and the rest the statistics."""
        classes = list(self._classes.values())
        names, zeros = [class_.name for class_ in classes], [0] * len(classes)
        positions = np.zeros(len(self._indexes), np.int64)
        positions[[class_.number for class_ in classes]] = range(len(classes))
        yield Delta(
            names,
            [class_.documents for class_ in classes],
            [class_.texts for class_ in classes],
            [class_.uncounted_copies for class_ in classes],
            self.turnover,
        )
        for statistic in self._statistics.values():
            yield from statistic.snapshot(Delta(names, zeros, zeros, zeros), positions)

    def digest(self) -> str:
        """Return a hash of the counts. It is a sum of hashes, so the order of learning does not show in it."""
        class_hashes = np.zeros(len(self._indexes), np.uint64)
        total = 0
        for key, class_ in self._classes.items():
            class_hashes[class_.number] = xxh3_64_intdigest(key.encode())
            total += xxh3_64_intdigest(repr((key, class_.documents, class_.texts, class_.uncounted_copies)).encode())
        total += sum(statistic.digest(class_hashes) for statistic in self._statistics.values())
        return f"{total % 2**64:016x}"

    def _class(self, name: str) -> _Class:
        """Return the class of this name, which is created if it is new."""
        key = class_key(name)
        if key not in self._classes:
            if len(self._classes) == MAX_CLASSES:
                raise InvalidInput(f"a model holds at most {MAX_CLASSES} classes: merge some")
            self._classes[key] = _Class(self._free_numbers.pop() if self._free_numbers else len(self._classes), name)
        return self._classes[key]

    def _is_empty(self, class_: _Class) -> bool:
        if class_.documents or class_.texts or class_.uncounted_copies:
            return False
        return not any(statistic.holds(class_.number) for statistic in self._statistics.values())

    def _index_classes(self) -> None:
        self.keys = sorted(key for key, class_ in self._classes.items() if class_.documents > 0)
        self._by_index = [self._classes[key] for key in self.keys]
        self.names = tuple(class_.name for class_ in self._by_index)
        self.numbers = np.array([class_.number for class_ in self._by_index], np.int64)
        self._indexes = np.full(len(self._classes) + len(self._free_numbers), -1)
        self._indexes[self.numbers] = range(len(self.numbers))
