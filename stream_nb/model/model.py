"""A model in memory: counts that follow deltas, and a method that scores with them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_nb.model.batch import Batch, word_id
from stream_nb.model.calibrated import Calibrated
from stream_nb.model.counts import Counts
from stream_nb.model.delta import Calibration, Delta, Floats
from stream_nb.model.documents import Document
from stream_nb.model.evidence import explain
from stream_nb.model.features import text_tokens
from stream_nb.model.fields import KINDS, Kind, column_id
from stream_nb.model.method import Flags, Method, softmax
from stream_nb.model.prediction import Evidence
from stream_nb.model.spec import ModelSpec
from stream_nb.model.tables import SURPLUS, in_table, table_of
from stream_nb.model.text.hashing import PAIR
from stream_nb.model.textbook import Bernoulli, Complement, Multinomial

_METHODS: dict[str, Callable[[ModelSpec, Counts], Method]] = {
    "calibrated": Calibrated,
    "bernoulli": Bernoulli,
    "complement": Complement,
}
_CHUNK_SCORES = 1 << 15  # documents times classes; keeps the work in the processor's cache
_EXPLAINED_AT_ONCE = 512  # documents, for the same reason
_QUIET_REFIT_AFTER = 0.001
_REFIT_AFTER = 0.15  # of the labels, or of one class's


class Scores(NamedTuple):
    classes: tuple[str, ...]
    probabilities: Floats
    informed: Flags  # False where there was no evidence, and the row is the prior


class Model:
    """Not thread-safe: callers hold `lock`."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.lock = threading.RLock()
        self.version = 0
        self.tables = Counts(with_spectrum=spec.method == "bernoulli")
        self.calibration: Calibration | None = None
        self._method = _METHODS.get(spec.method, Multinomial)(spec, self.tables)

    def apply(self, delta: Delta) -> None:
        classes_changed = self.tables.apply(delta)
        self.calibration = delta.calibration or self.calibration
        self._method.notice(delta, classes_changed)

    def snapshot(self) -> Iterator[Delta]:
        """Pieces of about 1 MB which, applied to an empty model, give this one. Apply nothing until the last."""
        pieces = self.tables.pieces()
        yield replace(next(pieces), calibration=self.calibration)
        yield from pieces

    @property
    def documents(self) -> dict[str, int]:
        return dict(zip(self.tables.names, self.tables.documents.tolist(), strict=True))

    @property
    def features(self) -> int:
        return self.tables.features

    def digest(self) -> str:
        """Equal for equal counts, however they came about."""
        return self.tables.digest()

    def counts(self, word: str) -> dict[str, int]:
        """How often each class has the word; for the Bernoulli and calibrated methods, in how many documents."""
        if id_ := word_id(word, self.spec.tokenizer):
            ids = np.array([id_], np.uint64)
            ids = np.append(ids, in_table(SURPLUS, ids))
        else:
            ids = Batch([Document(text=word)]).rich(self.spec.tokenizer).ids
            pairs = table_of(ids) == PAIR
            ids = ids[pairs & (pairs.sum() == 1)]
        _, classes, counts = self.tables.read(ids)
        sums = np.bincount(classes, counts, len(self.tables.names))
        return dict(zip(self.tables.names, map(int, sums), strict=True))

    def kind_of(self, feature_name: str) -> Kind | None:
        rows = {kind: self.tables.columns.rows(column_id(feature_name, kind)) for kind in KINDS}
        return max(rows, key=rows.__getitem__) if any(rows.values()) else None

    def refit_due(self, quiet: bool = False) -> bool:
        """A function of the applied deltas, so the same on every replica.

        Pass `quiet` once labels have stopped coming: the weights then catch up with nearly any change.
        """
        tables, fitted = self.tables, self.calibration
        if self.spec.method != "calibrated" or len(tables.keys) < 2:
            return False
        if fitted is None:
            return True
        turnover = abs(tables.turnover - fitted.turnover) / max(sum(fitted.documents), 1)
        if turnover >= (_QUIET_REFIT_AFTER if quiet else _REFIT_AFTER):
            return True
        # Among many classes a small one is always changing.
        if turnover < (len(tables.keys) - 8) / 1000:
            return False
        before = np.array(fitted.documents)
        return tables.keys != fitted.classes or bool((abs(tables.documents - before) >= _REFIT_AFTER * before).any())

    def score(self, batch: Batch) -> Scores:
        names, documents = self.tables.names, batch.documents
        shape, informed = (len(batch), len(names)), np.zeros(len(batch), bool)
        if len(names) < 2:
            return Scores(names, np.ones(shape), informed)
        probabilities = np.empty(shape)
        tokens = text_tokens(self.spec, batch)
        step = self._step()
        for first in range(0, len(batch), step):
            rows = slice(first, first + step)
            scores, informed[rows] = self._method.score(tokens.part(rows), documents[rows])
            softmax(scores, probabilities[rows])
        if not informed.all():
            probabilities[~informed] = self._method.prior()
        return Scores(names, probabilities, informed)

    def evidence(
        self, batch: Batch, rows: Sequence[int], class_indexes: Sequence[int], limit: int = 10
    ) -> list[list[Evidence]]:
        """For each row, the features that most favour its class over the others, strongest first."""
        if len(self.tables.names) < 2:
            return [[] for _ in rows]
        step = min(self._step(), _EXPLAINED_AT_ONCE)
        evidence = []
        for first in range(0, len(rows), step):
            some = Batch([batch.documents[row] for row in rows[first : first + step]])
            classes = np.array(class_indexes[first : first + step])
            evidence += explain(self.spec, self._method, self.tables.columns, some, classes, limit)
        return evidence

    def _step(self) -> int:
        return _CHUNK_SCORES // len(self.tables.names) + 1
