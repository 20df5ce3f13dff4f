"""The calibrated method: a softmax over a few sums of terms from the counts, with weights that `calibration` fits."""

from collections.abc import Sequence

import numpy as np

from stream_nb.model import terms
from stream_nb.model.batch import Tokens
from stream_nb.model.columns import gaussian
from stream_nb.model.counts import Counts
from stream_nb.model.delta import Calibration, Delta, Floats, Ids, Ints
from stream_nb.model.documents import Content
from stream_nb.model.features import field_tokens
from stream_nb.model.fields import Fields, read_fields
from stream_nb.model.method import Flags, Shares, add_by_document, class_prior
from stream_nb.model.spec import ModelSpec
from stream_nb.model.tables import BIN, GRAM, table_of
from stream_nb.model.terms import NORMS, TERMS, Singles
from stream_nb.model.weights import WeightCache

SCORED_TABLES = BIN + 1
_LEAST_DENSITY = -6.0  # one far-off number must not decide alone


def starting_weights() -> Floats:
    """By table, norm and term; then the weights of the Gaussian densities and of the log prior."""
    weights = np.zeros((SCORED_TABLES, NORMS, TERMS))
    weights[:, 0, 0] = 0.4
    return np.append(weights, [0.4, 1.0])


def table_shares(counts: Counts) -> Floats:
    """Each class's share of each table's counts, rounded so that most deltas leave the cached weights standing."""
    totals = np.maximum(counts.totals[:SCORED_TABLES], 0) + 1
    steps = 64 if len(counts.keys) <= 8 else 16
    logs = np.log(totals / totals.sum(axis=1, keepdims=True))
    return np.ascontiguousarray(np.exp(np.rint(logs * steps) / steps))


def cell_starts(owners: Ints, features: int) -> Ints:
    return np.searchsorted(owners, np.arange(features + 1))


def densities(fields: Fields, entries: Ints, summaries: Floats) -> Floats:
    """The Gaussian term of these entries, by class."""
    documents, known = fields.documents[entries], summaries[3].any(axis=1)
    scale = 1 / np.sqrt(np.maximum(np.bincount(documents, known), 1))
    return np.asarray(np.maximum(gaussian(fields.values[entries], summaries), _LEAST_DENSITY) * scale[documents, None])


class Calibrated:
    def __init__(self, spec: ModelSpec, counts: Counts) -> None:
        self._spec = spec
        self._counts = counts
        self._cache = WeightCache(counts.table, np.float32)
        self._calibration: Calibration | None = None
        self._weights = starting_weights()
        self._biases = np.zeros(0)
        self._shares = np.zeros((SCORED_TABLES, 0))
        self._offsets: Floats | None = None

    def notice(self, delta: Delta, classes_changed: bool) -> None:
        self._offsets = None
        if delta.calibration:
            self._calibration = delta.calibration
            self._weights = np.array(delta.calibration.weights)
        if delta.calibration or classes_changed:
            self._cache.clear()
            fitted = self._calibration
            biases = dict(zip(fitted.classes, fitted.biases, strict=True)) if fitted else {}
            self._biases = np.array([biases.get(key, 0.0) for key in self._counts.keys])

    def prior(self) -> Floats:
        return class_prior(self._spec, self._counts.counted)

    def score(self, tokens: Tokens, documents: Sequence[Content]) -> tuple[Floats, Flags]:
        offsets = self._refresh()
        scores, informed = self._score_tokens(tokens, GRAM + 1)
        scores += offsets
        if fields := read_fields(self._spec, documents):
            by_fields, known = self._score_tokens(field_tokens(self._spec, fields, len(documents))[0], SCORED_TABLES)
            scores += by_fields
            informed |= known
            numbers, by_number, learned = self._score_numbers(fields)
            add_by_document(scores, fields.documents[numbers], by_number)
            informed[fields.documents[numbers[learned]]] = True
        return scores, informed

    def explain(self, tokens: Tokens, fields: Fields | None) -> Shares:
        self._refresh()
        by_field = np.zeros((len(fields.ids) if fields else 0, len(self._biases)))
        if fields:
            of_fields, entries = field_tokens(self._spec, fields, 1)
            add_by_document(by_field, entries, self._share_out(of_fields.ids))
            numbers, by_number, _ = self._score_numbers(fields)
            by_field[numbers] += by_number
        return Shares(tokens.ids, self._share_out(tokens.ids), by_field)

    def _refresh(self) -> Floats:
        """Catches up with the counts, and returns what each class adds to every document."""
        if self._offsets is None:
            shares = table_shares(self._counts)
            if not np.array_equal(shares, self._shares):
                self._shares = shares
                self._cache.clear()
            # The fit sees the empirical prior. Another prior takes its place afterwards, or the biases would undo it.
            empirical = np.log(self._counts.counted)
            self._offsets = self._biases + (self._weights[-1] - 1) * empirical + np.log(self.prior())
        return self._offsets

    def _score_tokens(self, tokens: Tokens, tables: int) -> tuple[Floats, Flags]:
        classes = len(self._biases)
        sums = self._cache.sums(tokens, tables, NORMS * classes + 1, self._weigh)
        known = sums[:, :, -1]
        by_norm = sums[:, :, :-1].reshape(len(sums), tables, NORMS, classes)
        return np.einsum("dtnc,dtn->dc", by_norm, terms.norms(known)).astype(float), known.any(axis=1)

    def _score_numbers(self, fields: Fields) -> tuple[Ints, Floats, Flags]:
        numbers = fields.of_kind("number")
        summaries = self._counts.columns.summaries(fields.columns[numbers], self._counts.numbers)
        return numbers, self._weights[-2] * densities(fields, numbers, summaries), summaries[3].any(axis=1)

    def _share_out(self, ids: Ids) -> Floats:
        classes, tables = len(self._biases), table_of(ids)
        rows = self._cache.rows(ids, NORMS * classes + 1, self._weigh)
        norms = terms.norms(np.bincount(tables, rows[:, -1]))[tables]
        return np.asarray(np.einsum("fnc,fn->fc", rows[:, :-1].reshape(len(ids), NORMS, classes), norms))

    def _weigh(self, ids: Ids, rows: Singles) -> None:
        owners, classes, counts = self._counts.read(ids)
        weights = self._weights[:-2].reshape(SCORED_TABLES, NORMS, TERMS)
        terms.weigh(table_of(ids), cell_starts(owners, len(ids)), classes, counts, self._shares, weights, rows)
