"""From labeled documents to the change that they make to the counts."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_nb.model.batch import Batch
from stream_nb.model.columns import sum_moments
from stream_nb.model.delta import Cells, Delta, Ints
from stream_nb.model.documents import class_key
from stream_nb.model.features import field_tokens, learned_tokens, owners_of, set_hashes
from stream_nb.model.fields import read_fields
from stream_nb.model.spec import ModelSpec
from stream_nb.model.tables import SURPLUS, in_table, merged, table_of
from stream_nb.model.text.hashing import WORD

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

    def __init__(self, spec: ModelSpec, batch: Batch, classes: Sequence[str], signs: Sequence[int]) -> None:
        self._spec = spec
        self._signs = np.array(signs, np.int64)
        self._names, self._classes = _number_classes(classes, self._signs)
        self._tokens = learned_tokens(spec, batch)
        self._fields = read_fields(spec, batch.documents)
        self._has_text = np.array([document.text is not None for document in batch.documents], bool)
        # The distinct (text, class) pairs whose numbers of copies so far `delta` needs.
        self.fingerprints: list[bytes] = []
        if spec.method == "calibrated":
            class_hashes = [xxh3_64_intdigest(class_key(name).encode()) for name in self._names]
            self._texts = np.flatnonzero(np.diff(self._tokens.starts))
            prints = (set_hashes(self._tokens) + np.array(class_hashes, np.uint64)[self._classes])[self._texts]
            distinct, self._firsts, self._groups = np.unique(prints, return_index=True, return_inverse=True)
            self.fingerprints = distinct.astype("<u8").view("V8").tolist()

    def delta(self, copies: Sequence[int]) -> tuple[Delta, list[int]]:
        """Given the number of copies so far of each fingerprint: the delta, and the new numbers."""
        ids, lengths = self._tokens.ids, np.diff(self._tokens.starts)
        weights, after = self._damp(np.array(copies, np.int64)) if self.fingerprints else (self._signs, [])
        classes = np.repeat(self._classes, lengths)
        parts = [Cells(ids, classes, np.repeat(weights, lengths))]
        surplus = self._signs - weights
        if surplus.any():
            counts = np.repeat(surplus, lengths)
            words = (table_of(ids) == WORD) & (counts != 0)
            parts.append(Cells(in_table(SURPLUS, ids[words]), classes[words], counts[words]))
        moments = []
        if self._fields:
            tokens, _ = field_tokens(self._spec, self._fields, len(lengths))
            owners = owners_of(tokens)
            parts.append(Cells(tokens.ids, self._classes[owners], self._signs[owners]))
            moments = sum_moments(self._fields, self._classes, self._signs)
        documents, texts, uncounted = map(self._by_class, (self._signs, self._signs * self._has_text, surplus))
        turnover = int(np.where(self._signs < 0, UNDOING, 1).sum())
        return Delta(self._names, documents, texts, uncounted, turnover, merged(parts), moments), after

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


def _number_classes(classes: Sequence[str], signs: Ints) -> tuple[list[str], Ints]:
    """Each class's first spelling, one that is being learned if any is, and each document's place among those."""
    learned = [name for name, sign in zip(classes, signs.tolist(), strict=True) if sign > 0]
    names: list[str] = []
    by_key: dict[str, int] = {}
    by_spelling: dict[str, int] = {}
    for name in dict.fromkeys([*learned, *classes]):
        by_spelling[name] = by_key.setdefault(class_key(name), len(names))
        if by_spelling[name] == len(names):
            names.append(name)
    return names, np.array([by_spelling[name] for name in classes], np.int64)
