"""The statistic of words and categories: how often each class has each feature."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from stream_nb.arrays import Ids, Ints, narrow
from stream_nb.counts.cell_sums import CellSums
from stream_nb.counts.delta import Cells, Delta
from stream_nb.counts.statistic import LabeledBatch
from stream_nb.counts.table import MAX_CLASSES, CountTable
from stream_nb.counts.table_kernels import add_totals
from stream_nb.features.batch import Tokens
from stream_nb.features.extract import field_tokens
from stream_nb.features.ids import CATEGORY, FEATURE_KINDS, UNCOUNTED_WORD, WORD, kind_of, with_kind
from stream_nb.features.structured import column_of
from stream_nb.spec import ModelSpec

_CELLS_PER_DELTA = 100_000


class FeatureCounts:
    """The count table, and the totals over it that the methods need. A `Statistic`."""

    def __init__(self, spec: ModelSpec) -> None:
        self.table = CountTable()
        self.vocabulary_sizes = np.zeros(FEATURE_KINDS, np.int64)  # distinct features, by kind
        self.totals = np.zeros((FEATURE_KINDS, 0), np.int64)  # sums of the counts, by kind and class number
        self.categories: Counter[int] = Counter()  # distinct values, by column
        self.count_of_counts: defaultdict[int, Counter[int]] = defaultdict(Counter)  # by class number, then count
        self._keeps_count_of_counts = spec.traits.scores_absent_words
        self._cells_by_class = np.zeros(0, np.int64)

    @staticmethod
    def count(labeled: LabeledBatch, delta: Delta) -> None:
        sums, uncounted = CellSums(), labeled.signs - labeled.text_weights
        sums.add(labeled.tokens, labeled.classes, labeled.text_weights)
        if uncounted.any():
            ids, starts = labeled.tokens
            words = np.flatnonzero((kind_of(ids) == WORD) & np.repeat(uncounted != 0, np.diff(starts)))
            tokens = Tokens(with_kind(UNCOUNTED_WORD, ids[words]), words.searchsorted(starts))
            sums.add(tokens, labeled.classes, uncounted)
        if labeled.fields:
            tokens, _ = field_tokens(labeled.spec, labeled.fields, len(labeled.batch))
            sums.add(tokens, labeled.classes, labeled.signs)
        delta.cells = sums.cells()

    def add(self, delta: Delta, numbers: Ints) -> None:
        if (new_classes := int(numbers.max(initial=-1)) + 1 - len(self._cells_by_class)) > 0:
            self.totals = np.pad(self.totals, ((0, 0), (0, new_classes)))
            self._cells_by_class = np.pad(self._cells_by_class, (0, new_classes))
        cells = Cells(delta.cells.ids, numbers[delta.cells.classes], delta.cells.counts.astype(np.int64, copy=False))
        before, births = self.table.add(cells)
        sizes, had_categories = self.vocabulary_sizes, self.vocabulary_sizes[CATEGORY]
        add_totals(cells.ids, cells.classes, cells.counts, before, births, self.totals, self._cells_by_class, sizes)
        if had_categories or sizes[CATEGORY]:
            changed = (births != 0) & (kind_of(cells.ids) == CATEGORY)
            for column, change in zip(column_of(cells.ids[changed]).tolist(), births[changed].tolist(), strict=True):
                _add_to(self.categories, column, change)
        if self._keeps_count_of_counts:
            self._update_count_of_counts(cells, before)

    def holds(self, number: int) -> bool:
        return bool(self._cells_by_class[number])

    @property
    def features(self) -> int:
        return int(self.vocabulary_sizes.sum() - self.vocabulary_sizes[UNCOUNTED_WORD])

    def snapshot(self, empty: Delta, positions: Ints) -> Iterator[Delta]:
        for ids, found in self.table.scan(_CELLS_PER_DELTA):
            yield replace(empty, cells=Cells(ids[found.owners], narrow(positions[found.classes]), narrow(found.counts)))

    def digest(self, class_hashes: Ids) -> int:
        total = 0
        for ids, found in self.table.scan(_CELLS_PER_DELTA):
            mixed = (ids[found.owners] ^ class_hashes[found.classes]) * np.uint64(0x9E3779B97F4A7C15)
            total += int(((mixed ^ mixed >> np.uint64(32) | np.uint64(1)) * found.counts.view(np.uint64)).sum())
        return total

    def _update_count_of_counts(self, cells: Cells, before: Ints) -> None:
        """Move each changed word from its old count to its new one."""
        words = kind_of(cells.ids) == WORD
        for counts, sign in ((before, -1), (before + cells.counts, 1)):
            pairs, times = np.unique((counts * MAX_CLASSES + cells.classes)[words & (counts > 0)], return_counts=True)
            for pair, change in zip(pairs.tolist(), (sign * times).tolist(), strict=True):
                count, number = divmod(pair, MAX_CLASSES)
                _add_to(self.count_of_counts[number], count, change)


def _add_to(counter: Counter[int], key: int, change: int) -> None:
    counter[key] += change
    if not counter[key]:
        del counter[key]
