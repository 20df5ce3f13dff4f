"""From labeled documents to the change that they make to the counts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from stream_nb.arrays import Ints, is_none
from stream_nb.counts.cell_sums import CellSums
from stream_nb.counts.delta import Delta
from stream_nb.counts.moments import sum_moments
from stream_nb.documents import class_key
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.extract import field_tokens, learned_tokens, set_hashes
from stream_nb.features.ids import SURPLUS, WORD, kind_of, with_kind
from stream_nb.features.structured import read_fields
from stream_nb.spec import ModelSpec

_FULL_COPIES = 3
# Labels are undone because they were wrong, and a few wrong ones bend the weights: undoing brings a refit sooner.
UNDOING = 15


def counted_copies(copies: Ints) -> Ints:
    """How many of so many copies of one text count: the first few, then one for each doubling.

    >>> counted_copies(np.array([0, 1, 3, 5, 6, 12, 10_000])).tolist()
    [0, 1, 3, 3, 4, 5, 14]
    """
    doublings = np.frexp(np.maximum(copies // _FULL_COPIES, 1))[1] - 1
    return np.asarray(np.minimum(copies, _FULL_COPIES) + doublings)


class Tally:
    """What learning (+1) and unlearning (-1) these documents changes."""

    def __init__(self, spec: ModelSpec, batch: Batch, classes: Sequence[str], signs: ArrayLike) -> None:
        self._spec = spec
        self._signs = np.array(signs, np.int64)
        self._names, self._classes = _number_classes(classes)
        self._tokens = learned_tokens(spec, batch)
        self._fields = read_fields(spec, batch.documents)
        self._has_text = ~is_none(batch.texts)
        # The distinct (text, class) pairs whose numbers of copies so far `delta` needs.
        self.fingerprints: list[bytes] = []
        if spec.traits.damps_floods:
            class_hashes = [xxh3_64_intdigest(class_key(name).encode()) for name in self._names]
            self._texts = np.flatnonzero(np.diff(self._tokens.starts))
            prints = (set_hashes(self._tokens) + np.array(class_hashes, np.uint64)[self._classes])[self._texts]
            distinct, self._firsts, self._groups = np.unique(prints, return_index=True, return_inverse=True)
            self.fingerprints = distinct.astype("<u8").view("V8").tolist()

    def delta(self, copies: Sequence[int]) -> tuple[Delta, list[int]]:
        """Given the number of copies so far of each fingerprint: the delta, and the new numbers."""
        weights, after = self._damp(np.array(copies, np.int64)) if self.fingerprints else (self._signs, [])
        sums, surplus, moments = CellSums(), self._signs - weights, []
        sums.add(self._tokens, self._classes, weights)
        if surplus.any():
            ids, starts = self._tokens
            words = np.flatnonzero((kind_of(ids) == WORD) & np.repeat(surplus != 0, np.diff(starts)))
            sums.add(Tokens(with_kind(SURPLUS, ids[words]), words.searchsorted(starts)), self._classes, surplus)
        if self._fields:
            sums.add(field_tokens(self._spec, self._fields, len(weights))[0], self._classes, self._signs)
            moments = sum_moments(self._fields, self._classes, self._signs)
        documents, texts, uncounted = map(self._by_class, (self._signs, self._signs * self._has_text, surplus))
        turnover = int(np.where(self._signs < 0, UNDOING, 1).sum())
        return Delta(self._names, documents, texts, uncounted, turnover, sums.cells(), moments), after

    def _damp(self, before: Ints) -> tuple[Ints, list[int]]:
        """The first of each group of copies carries the whole group's change."""
        after = before + np.bincount(self._groups, self._signs[self._texts]).astype(np.int64)
        weights = self._signs.copy()
        weights[self._texts] = 0
        weights[self._texts[self._firsts]] = counted_copies(after) - counted_copies(before)
        return weights, after.tolist()

    def _by_class(self, values: Ints) -> list[int]:
        sums: list[int] = np.bincount(self._classes, values, len(self._names)).astype(np.int64).tolist()
        return sums


def _number_classes(classes: Sequence[str]) -> tuple[list[str], Ints]:
    """Each class's first spelling, and each document's place among those."""
    names: list[str] = []
    by_key: dict[str, int] = {}
    by_spelling: dict[str, int] = {}
    for name in dict.fromkeys(classes):
        by_spelling[name] = by_key.setdefault(class_key(name), len(names))
        if by_spelling[name] == len(names):
            names.append(name)
    return names, np.fromiter(map(by_spelling.__getitem__, classes), np.int64, len(classes))
