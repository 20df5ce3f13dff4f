"""From labeled documents to the change that they make to the counts."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from stream_nb.arrays import Ints, is_none
from stream_nb.counts.counts import STATISTICS
from stream_nb.counts.delta import ENCODED, GIVEN, Delta
from stream_nb.counts.statistic import LabeledBatch
from stream_nb.documents import class_key
from stream_nb.features.batch import Batch
from stream_nb.features.extract import learned_tokens, set_hashes
from stream_nb.features.structured import read_fields
from stream_nb.features.vectors.embedding import embedded_vector
from stream_nb.features.vectors.packing import has_direction
from stream_nb.spec import ModelSpec

_FULL_COPIES = 3
# Undoing a label brings the next refit as much nearer as learning this many, since wrong labels distort the weights.
UNDO_TURNOVER = 15


def counted_copies(copies: Ints) -> Ints:
    """Return how many of a text's copies are counted: the first three, then one more for each doubling.

    >>> counted_copies(np.array([0, 1, 3, 5, 6, 12, 10_000])).tolist()
    [0, 1, 3, 3, 4, 5, 14]
    """
    doublings = np.frexp(np.maximum(copies // _FULL_COPIES, 1))[1] - 1
    return np.asarray(np.minimum(copies, _FULL_COPIES) + doublings)


class Tally:
    """The change to the counts from learning (sign 1) and unlearning (sign -1) some documents."""

    def __init__(self, spec: ModelSpec, batch: Batch, classes: Sequence[str], signs: ArrayLike) -> None:
        self._spec = spec
        self._batch = batch
        self._signs = np.array(signs, np.int64)
        self._names, self._classes = _number_classes(classes)
        self._tokens = learned_tokens(spec, batch)
        self._fields = read_fields(spec, batch.features)
        self._has_text = ~is_none(batch.texts)
        self._vectors: Counter[tuple[int, int, bytes]] = Counter()  # by origin, class and vector
        # Hashes of the distinct (text, class) pairs, and then of the (vector, class) pairs.
        # The caller stores how many copies of each have been learned.
        self.fingerprints: list[bytes] = []
        if spec.traits.damps_floods:
            class_hashes = [xxh3_64_intdigest(class_key(name).encode()) for name in self._names]
            self._texts = np.flatnonzero(np.diff(self._tokens.starts))
            hashes = (set_hashes(self._tokens) + np.array(class_hashes, np.uint64)[self._classes])[self._texts]
            distinct, self._firsts, self._groups = np.unique(hashes, return_index=True, return_inverse=True)
            self.fingerprints = distinct.astype("<u8").view("V8").tolist()
            if spec.traits.calibrated:
                self._note_vectors()
                self.fingerprints += [
                    xxh3_64_digest(vector, class_hashes[number] ^ origin) for origin, number, vector in self._vectors
                ]

    def _note_vectors(self) -> None:
        given, embeddings = self._batch.vectors, self._batch.embeddings if self._spec.encoder else ()
        for origin, vectors in ((GIVEN, given), (ENCODED, list(map(embedded_vector, embeddings)))):
            rows = zip(vectors, self._classes.tolist(), self._signs.tolist(), strict=True) if any(vectors) else ()
            for vector, number, sign in rows:
                if vector and has_direction(vector):
                    self._vectors[origin, number, vector] += sign

    def delta(self, copies: Sequence[int]) -> tuple[Delta, list[int]]:
        """Return the delta and each fingerprint's new number of copies, given its number so far."""
        signs, before = self._signs, np.array(copies, np.int64)
        of_texts = len(before) - len(self._vectors)
        weights, after = self._damp(before[:of_texts]) if of_texts else (signs, [])
        vectors: dict[tuple[int, int, bytes], int] = {}
        if self._vectors:
            now = before[of_texts:] + np.array([*self._vectors.values()], np.int64)
            changes = (counted_copies(now) - counted_copies(before[of_texts:])).tolist()
            vectors, after = dict(zip(self._vectors, changes, strict=True)), after + now.tolist()
        documents, texts, uncounted = map(self._by_class, (signs, signs * self._has_text, signs - weights))
        delta = Delta(self._names, documents, texts, uncounted, int(np.where(signs < 0, UNDO_TURNOVER, 1).sum()))
        labeled = LabeledBatch(
            self._spec, self._batch, self._tokens, self._fields, self._classes, signs, weights, vectors
        )
        for statistic in STATISTICS:
            statistic.count(labeled, delta)
        return delta, after

    def _damp(self, before: Ints) -> tuple[Ints, list[int]]:
        """Down-weight copies: put each group's net count change on its first row, and zero on the rest."""
        after = before + np.bincount(self._groups, self._signs[self._texts]).astype(np.int64)
        weights = self._signs.copy()
        weights[self._texts] = 0
        weights[self._texts[self._firsts]] = counted_copies(after) - counted_copies(before)
        return weights, after.tolist()

    def _by_class(self, values: Ints) -> list[int]:
        sums: list[int] = np.bincount(self._classes, values, len(self._names)).astype(np.int64).tolist()
        return sums


def _number_classes(classes: Sequence[str]) -> tuple[list[str], Ints]:
    """Return each class's first spelling, and the position of each document's class among those."""
    names: list[str] = []
    by_key: dict[str, int] = {}
    by_spelling: dict[str, int] = {}
    for name in dict.fromkeys(classes):
        by_spelling[name] = by_key.setdefault(class_key(name), len(names))
        if by_spelling[name] == len(names):
            names.append(name)
    return names, np.fromiter(map(by_spelling.__getitem__, classes), np.int64, len(classes))
