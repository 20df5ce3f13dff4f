"""A model in memory: counts that follow deltas, and a method that scores with them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace

from stream_nb.arrays import Flags, Floats, Ints
from stream_nb.counts.counts import Counts
from stream_nb.counts.delta import Calibration, Delta, HeldOutRisks
from stream_nb.documents import Document
from stream_nb.features.batch import Batch, word_id
from stream_nb.features.extract import text_tokens
from stream_nb.features.ids import PAIR, UNCOUNTED_WORD, kind_of, with_kind
from stream_nb.features.structured import VALUE_TYPES, ValueType, column_id
from stream_nb.features.vectors.embedding import EncoderChanged, embed, embedded_vector
from stream_nb.logs import warn_now_and_then
from stream_nb.model.calibrated.scoring import Calibrated
from stream_nb.model.evidence import EvidenceLists
from stream_nb.model.explain import explain, with_meaning
from stream_nb.model.method import Grounds, Method, Passages, softmax
from stream_nb.model.naive_bayes import Bernoulli, Complement, Multinomial
from stream_nb.model.vectors.scoring import Attribution, VectorScorer
from stream_nb.spec import MethodName, ModelSpec

_METHODS: dict[MethodName, Callable[[ModelSpec, Counts], Method]] = {
    "calibrated": Calibrated,
    "multinomial": Multinomial,
    "bernoulli": Bernoulli,
    "complement": Complement,
    # These two are named for how they read `features`. Any text is multinomial.
    "gaussian": Multinomial,
    "categorical": Multinomial,
}
_CHUNK_SCORES = 1 << 15  # documents times classes; keeps the work in the processor's cache
_EXPLAINED_AT_ONCE = 512  # documents, for the same reason


class Scores(NamedTuple):
    classes: tuple[str, ...]
    probabilities: Floats
    informed: Flags  # False where there was no evidence, and the row is the prior


class Model:
    """The counts of one model, and its method. Not thread-safe: callers hold `lock`."""

    def __init__(self, spec: ModelSpec, counts: Counts | None = None, calibration: Calibration | None = None) -> None:
        self.spec = spec
        self.lock = threading.RLock()
        self.version = 0
        self.counts = counts or Counts(spec)
        self.calibration = calibration
        self.risks: HeldOutRisks | None = None
        self._method = _METHODS[spec.method](spec, self.counts)
        self._vectors = VectorScorer(spec, self.counts)
        self._passages: WeakKeyDictionary[Batch, Passages] = WeakKeyDictionary()  # scored since the last delta
        if counts:
            self._on_delta(Delta(calibration=calibration), classes_changed=True)

    def __getstate__(self) -> tuple[ModelSpec, int, list[bytes]]:
        return self.spec, self.version, [delta.encode() for delta in self.snapshot()]

    def __setstate__(self, state: tuple[ModelSpec, int, list[bytes]]) -> None:
        spec, version, snapshot = state
        Model.__init__(self, spec)
        for piece in snapshot:
            self.apply(Delta.decode(piece))
        self.version = version

    def apply(self, delta: Delta) -> None:
        classes_changed = self.counts.apply(delta)
        self.calibration = delta.calibration or self.calibration
        self.risks = delta.risks or self.risks
        self._on_delta(delta, classes_changed)

    def _on_delta(self, delta: Delta, classes_changed: bool) -> None:
        self._passages.clear()
        self._method.on_delta(delta, classes_changed)
        self._vectors.on_delta(delta, self.calibration, classes_changed)

    def snapshot(self) -> Iterator[Delta]:
        """Yield deltas of about 1 MB that add up to this model. The model must not change meanwhile."""
        deltas = self.counts.snapshot()
        yield replace(next(deltas), calibration=self.calibration, risks=self.risks)
        yield from deltas

    @property
    def documents(self) -> dict[str, int]:
        return dict(zip(self.counts.names, self.counts.documents.tolist(), strict=True))

    @property
    def features(self) -> int:
        return self.counts.features

    def digest(self) -> str:
        """Return a hash of the counts, which does not depend on the order in which they were learned."""
        return self.counts.digest()

    def word_counts(self, word: str) -> dict[str, int]:
        """Return how often each class has a word or a pair; for a binary method, in how many documents."""
        if id_ := word_id(word, self.spec.tokenizer):
            ids = np.array([id_], np.uint64)
            ids = np.append(ids, with_kind(UNCOUNTED_WORD, ids))
        else:
            ids = Batch([Document(text=word)]).rich(self.spec.tokenizer).ids
            pairs = kind_of(ids) == PAIR
            ids = ids[pairs & (pairs.sum() == 1)]
        _, classes, cells = self.counts.read(ids)
        sums = np.bincount(classes, cells, len(self.counts.names))
        return dict(zip(self.counts.names, map(int, sums), strict=True))

    def value_type_of(self, feature_name: str) -> ValueType | None:
        """Return the type that most of a feature's learned values have, or None if it was never learned."""
        rows = {kind: self.counts.moments.rows(column_id(feature_name, kind)) for kind in VALUE_TYPES}
        return max(rows, key=rows.__getitem__) if any(rows.values()) else None

    def score(self, batch: Batch) -> Scores:
        """Return each document's probability of each class."""
        return self._score(batch, self.embed)

    def texts_to_encode(self, batch: Batch) -> list[str]:
        """Return the texts that `score` would `embed`."""
        texts: list[str] = []
        with self.lock:
            self._score(batch, texts.append)
        return texts

    def embed_ahead(self, batch: Batch) -> None:
        """Embed what `score` would. Call it before taking the lock, so that no other thread waits for the encoder."""
        for text in self.texts_to_encode(batch) if self.spec.encoder else ():
            self.embed(text)

    def embed(self, text: str) -> bytes | None:
        """Return a text's embedding, or None while the model is being replaced because its encoder has changed."""
        try:
            return embed(self.spec, text)
        except EncoderChanged as error:
            warn_now_and_then("encoder", f"{error}. Until then, texts are scored by their words alone")
            return None

    def _score(self, batch: Batch, embed: Callable[[str], bytes | None], notes: Attribution | None = None) -> Scores:
        names = self.counts.names
        shape, informed = (len(batch), len(names)), np.zeros(len(batch), bool)
        if len(names) < 2:
            return Scores(names, np.ones(shape), informed)
        probabilities = np.empty(shape)
        tokens = text_tokens(self.spec, batch)
        step, passages = self._documents_per_chunk(), Passages()
        for first in range(0, len(batch), step):
            rows = slice(first, first + step)
            scores, informed[rows], own = self._method.score(tokens.part(rows), batch.texts[rows], batch.features[rows])
            softmax(scores, probabilities[rows])
            passages.update((first + row, best) for row, best in own.items())
        self._passages[batch] = passages
        if not informed.all():
            probabilities[~informed] = self._method.prior()
        if self._vectors:
            embeddings = partial(self._embeddings, batch, probabilities.argmax(axis=1), embed)
            self._vectors.revise(batch, embeddings, probabilities, informed, notes)
        return Scores(names, probabilities, informed)

    def _embeddings(
        self, batch: Batch, likeliest: Ints, embed: Callable[[str], bytes | None], rows: Ints
    ) -> list[bytes | None]:
        """Return the vectors of these rows' texts. Where a window decided, padding must not dilute that either."""
        texts, stored = ([column[row] for row in rows.tolist()] for column in (batch.texts, batch.embeddings))
        deciding = self._grounds(batch, rows.tolist(), likeliest[rows]).texts
        return [
            embedded_vector(held if held and part is text else embed(part)) if part else None
            for text, part, held in zip(texts, deciding, stored, strict=True)
        ]

    def _grounds(self, batch: Batch, rows: Sequence[int], classes: Ints) -> Grounds:
        """Return what to explain of these rows, with only its deciding window in place of a long text."""
        if batch not in self._passages:
            self.score(batch)
        passages, grounds = self._passages[batch], self._method.grounds([batch.texts[row] for row in rows], classes)
        for place, row in enumerate(rows) if passages else ():
            if row in passages and grounds.texts[place]:
                grounds.texts[place] = passages[row][classes[place]]
        return grounds

    def evidence(
        self, batch: Batch, rows: Sequence[int], class_indexes: Sequence[int], limit: int = 10
    ) -> EvidenceLists:
        """Return, for each row, the features that most favour its class over the others, strongest first."""
        if len(self.counts.names) < 2:
            return EvidenceLists.of([[] for _ in rows])
        step = min(self._documents_per_chunk(), _EXPLAINED_AT_ONCE)
        evidence = []
        for first in range(0, len(rows), step):
            own, classes = rows[first : first + step], np.array(class_indexes[first : first + step])
            some, grounds = Batch([batch.documents[row] for row in own]), self._grounds(batch, own, classes)
            found = explain(self.spec, self._method, self.counts.moments, some, grounds, classes, limit)
            if self._vectors:
                self._score(some, self.embed, notes := Attribution(classes, np.ones(len(some)), np.zeros(len(some))))
                found = with_meaning(found, notes.factors, notes.margins, limit)
            evidence.append(found)
        return EvidenceLists.joined(evidence)

    def _documents_per_chunk(self) -> int:
        return _CHUNK_SCORES // len(self.counts.names) + 1
