"""Everything that a model has counted: the sum of its deltas."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import xxhash
from msgspec import Struct

from stream_nb.arrays import Ids, Ints, narrow
from stream_nb.counts import table_kernels as kernels
from stream_nb.counts.delta import Cells, Delta
from stream_nb.counts.moments import MomentTable
from stream_nb.counts.table import MAX_CLASSES, CellRows, CountTable
from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.features.ids import CATEGORY, FEATURE_KINDS, SURPLUS, WORD, kind_of
from stream_nb.features.structured import column_of

_PIECE_CELLS = 100_000
_PIECE_MOMENTS = 20_000


class _Class(Struct):
    number: int
    name: str
    documents: int = 0
    texts: int = 0
    surplus: int = 0


class Counts:
    """Cells are stored by class number, which is reused once a class has gone.

    Everything that is read out is by class index instead: the place among the live classes, sorted by key.
    """

    def __init__(self, *, with_count_of_counts: bool) -> None:
        self.table = CountTable()
        self.columns = MomentTable()
        self.turnover = 0
        self.sizes = np.zeros(FEATURE_KINDS, np.int64)  # features by table
        self.keys: list[str] = []
        self.names: tuple[str, ...] = ()
        self.numbers = np.empty(0, np.int64)
        self._classes: dict[str, _Class] = {}
        self._live: list[_Class] = []
        self._free: list[int] = []
        self._indexes = np.empty(0, np.int64)
        self._totals = np.zeros((FEATURE_KINDS, 0), np.int64)
        self._cells = np.zeros(0, np.int64)
        # By class number, how many words have each count.
        self.count_of_counts: defaultdict[int, Counter[int]] | None = (
            defaultdict(Counter) if with_count_of_counts else None
        )

    def apply(self, delta: Delta) -> bool:
        """Returns whether a class came or went."""
        known = len(self._classes)
        touched = [self._class(name) for name in delta.classes]
        numbers = np.array([entry.number for entry in touched], np.int64)
        self._add(Cells(delta.cells.ids, numbers[delta.cells.classes], delta.cells.counts.astype(np.int64, copy=False)))
        self.columns.add(delta.moments, numbers.tolist())
        self.turnover += delta.turnover
        changed = known != len(self._classes)
        for entry, name, documents, texts, surplus in zip(
            touched, delta.classes, delta.documents, delta.texts, delta.surplus, strict=True
        ):
            if (entry.documents > 0) != (entry.documents + documents > 0):
                entry.name, changed = name, True
            entry.documents += documents
            entry.texts += texts
            entry.surplus += surplus
        for entry in touched:
            number = entry.number
            held = entry.documents or entry.texts or entry.surplus or self._cells[number] or self.columns.holds(number)
            if not held and class_key(entry.name) in self._classes:
                del self._classes[class_key(entry.name)]
                self._free.append(number)
        if changed:
            self._sort_classes()
        return changed

    @property
    def documents(self) -> Ints:
        return np.array([entry.documents for entry in self._live], np.int64)

    @property
    def texts(self) -> Ints:
        return np.array([entry.texts for entry in self._live], np.int64)

    @property
    def counted(self) -> Ints:
        """Documents, less the copies that were left uncounted."""
        return np.array([max(entry.documents - entry.surplus, 1) for entry in self._live], np.int64)

    @property
    def totals(self) -> Ints:
        """The sum of the counts, by table and class."""
        return self._totals[:, self.numbers]

    @property
    def features(self) -> int:
        return int(self.sizes.sum() - self.sizes[SURPLUS]) + self.columns.measured

    def number(self, name: str) -> int:
        entry = self._classes.get(class_key(name))
        return entry.number if entry else -1

    def read(self, ids: Ids, keys: list[str] | None = None) -> CellRows:
        return self.by_index(self.table.read(ids), keys)

    def by_index(self, found: CellRows, keys: list[str] | None = None) -> CellRows:
        """`keys` are the classes to index by, for a reader that began before they last changed."""
        indexes = self._indexes[found.classes]
        if keys is not None and keys != self.keys:
            places = {key: place for place, key in enumerate(keys)}
            indexes = np.array([*(places.get(key, -1) for key in self.keys), -1])[indexes]
        # Deltas that came out of order can leave, for a while, counts below zero or of no class.
        sound = (indexes >= 0) & (found.counts > 0)
        if sound.all():
            return CellRows(found.owners, indexes, found.counts)
        return CellRows(found.owners[sound], indexes[sound], found.counts[sound])

    def pieces(self) -> Iterator[Delta]:
        entries = list(self._classes.values())
        names, zeros = [entry.name for entry in entries], [0] * len(entries)
        places = np.zeros(len(self._cells), np.int64)
        places[[entry.number for entry in entries]] = range(len(entries))
        yield Delta(
            names,
            [entry.documents for entry in entries],
            [entry.texts for entry in entries],
            [entry.surplus for entry in entries],
            self.turnover,
        )
        moments = self.columns.moments(places.tolist())
        for start in range(0, len(moments), _PIECE_MOMENTS):
            yield Delta(names, zeros, zeros, zeros, moments=moments[start : start + _PIECE_MOMENTS])
        for ids, found in self.table.scan(_PIECE_CELLS):
            yield Delta(
                names,
                zeros,
                zeros,
                zeros,
                cells=Cells(ids[found.owners], narrow(places[found.classes]), narrow(found.counts)),
            )

    def digest(self) -> str:
        """A sum of hashes, so that neither the order of arrival nor that of the slots shows."""
        hashes = np.zeros(len(self._cells), np.uint64)
        total = 0
        for key, entry in self._classes.items():
            hashes[entry.number] = xxhash.xxh3_64_intdigest(key.encode())
            total += xxhash.xxh3_64_intdigest(repr((key, entry.documents, entry.texts, entry.surplus)).encode())
        for m in self.columns.moments(hashes.tolist()):
            total += xxhash.xxh3_64_intdigest(repr(m).encode())
        for ids, found in self.table.scan(_PIECE_CELLS):
            mixed = (ids[found.owners] ^ hashes[found.classes]) * np.uint64(0x9E3779B97F4A7C15)
            total += int(((mixed ^ mixed >> np.uint64(32) | np.uint64(1)) * found.counts.view(np.uint64)).sum())
        return f"{total % 2**64:016x}"

    def _class(self, name: str) -> _Class:
        key = class_key(name)
        if key not in self._classes:
            if not self._free:
                self._make_room()
            self._classes[key] = _Class(self._free.pop(), name)
        return self._classes[key]

    def _make_room(self) -> None:
        size = len(self._cells)
        if size == MAX_CLASSES:
            raise InvalidInput(f"a model holds at most {MAX_CLASSES} classes: merge some")
        more = max(size, 4)
        self._totals = np.pad(self._totals, ((0, 0), (0, more)))
        self._cells = np.pad(self._cells, (0, more))
        self._free = list(reversed(range(size, size + more)))

    def _sort_classes(self) -> None:
        self.keys = sorted(key for key, entry in self._classes.items() if entry.documents > 0)
        self._live = [self._classes[key] for key in self.keys]
        self.names = tuple(entry.name for entry in self._live)
        self.numbers = np.array([entry.number for entry in self._live], np.int64)
        self._indexes = np.full(len(self._cells), -1)
        self._indexes[self.numbers] = range(len(self.numbers))
        self.columns.forget_classes()

    def _add(self, cells: Cells) -> None:
        before, births = self.table.add(cells)
        had_categories = self.sizes[CATEGORY]
        kernels.add_totals(
            cells.ids, cells.classes, cells.counts, before, births, self._totals, self._cells, self.sizes
        )
        if had_categories or self.sizes[CATEGORY]:
            changed = (births != 0) & (kind_of(cells.ids) == CATEGORY)
            self.columns.add_values(column_of(cells.ids[changed]).tolist(), births[changed].tolist())
        if self.count_of_counts is not None:
            words = kind_of(cells.ids) == WORD
            for counts, sign in ((before, -1), (before + cells.counts, 1)):
                pairs, times = np.unique(
                    (counts * MAX_CLASSES + cells.classes)[words & (counts > 0)], return_counts=True
                )
                for pair, change in zip(pairs.tolist(), (sign * times).tolist(), strict=True):
                    count, number = divmod(pair, MAX_CLASSES)
                    self.count_of_counts[number][count] += change
                    if not self.count_of_counts[number][count]:
                        del self.count_of_counts[number][count]
