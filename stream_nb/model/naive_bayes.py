"""Multinomial, Bernoulli and complement Naive Bayes, with Gaussian, categorical and boolean features beside them.

With alpha = 0 a probability can be zero. Logarithms are then complex: the imaginary part counts the factors of
zero, and the real part is the logarithm of the rest, so they add and subtract like any others.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_nb.arrays import Flags, Floats, Ids, Ints
from stream_nb.counts.counts import Counts
from stream_nb.counts.delta import Delta
from stream_nb.documents import Content
from stream_nb.features.batch import Tokens
from stream_nb.features.ids import WORD
from stream_nb.features.structured import Fields, read_fields
from stream_nb.model.method import add_by_document, class_prior, lead
from stream_nb.model.weight_cache import WeightCache
from stream_nb.spec import ModelSpec

Logs = NDArray[Any]
_SHOWN_ZERO = 20  # the weight that explanations give to a factor of zero
_FARTHEST = 1e100  # standard deviations


def _shown(logs: Logs) -> Floats:
    return np.asarray(logs.real + _SHOWN_ZERO * logs.imag) if np.iscomplexobj(logs) else logs


class Multinomial:
    """A word's weight is log(count + alpha), less what a count of zero gives; `_per_word` has the rest."""

    def __init__(self, spec: ModelSpec, counts: Counts) -> None:
        self._spec = spec
        self._counts = counts
        self._dtype = np.float64 if spec.alpha else np.complex128
        self._cache = WeightCache(counts.table, self._dtype)

    def on_delta(self, delta: Delta, classes_changed: bool) -> None:
        if classes_changed:
            self._cache.reset(len(self._counts.keys) + 1)
        self.__dict__.pop("_constants", None)

    def prior(self) -> Floats:
        return class_prior(self._spec, self._counts.documents)

    def score(self, tokens: Tokens, documents: Sequence[Content]) -> tuple[Floats, Flags]:
        log_prior, per_word, per_text = self._constants
        sums = self._cache.sums(tokens, self._weigh)
        known = sums[:, -1:]
        scores = known * per_word
        scores += sums[:, :-1]
        scores += log_prior
        informed = known[:, 0] != 0
        if self._spec.traits.scores_absent_words:
            scores[[document.text is not None for document in documents]] += per_text
        if fields := read_fields(self._spec, documents, self._counts.columns):
            entries, learned = self._field_logs(fields)
            add_by_document(scores, fields.documents, entries)
            informed[fields.documents[learned]] = True
        if self._spec.alpha:
            return scores, informed
        fewest_zeros = scores.imag.max(axis=1, keepdims=True)
        return np.where(scores.imag == fewest_zeros, scores.real, -np.inf), informed & self._possible(
            fewest_zeros[:, 0]
        )

    def explain_text(self, groups: Tokens, owners: Ints, classes: Ints) -> Floats:
        leads = np.empty(len(owners))
        for block, rows in self._cache.blocks(groups, self._weigh):
            leads[block] = lead(_shown(rows[:, :-1] + rows[:, -1:] * self._constants[1]), classes[block])
        return leads

    def explain_fields(self, fields: Fields, classes: Ints) -> Floats:
        return lead(_shown(self._field_logs(fields)[0]), classes)

    @cached_property
    def _constants(self) -> tuple[Floats, Logs, Logs]:
        """What each class adds for every document, for each known word, and for every text."""
        vocabulary = max(int(self._counts.sizes[WORD]), 1)
        return self._log_prior(), self._per_word(vocabulary), self._per_text(vocabulary)

    def _log_prior(self) -> Floats:
        return np.log(self.prior())

    def _per_word(self, vocabulary: int) -> Logs:
        return self._log(0) - self._log(self._counts.totals[WORD], vocabulary)

    def _per_text(self, vocabulary: int) -> Logs:
        return np.zeros(len(self._counts.keys))

    def _weigh(self, ids: Ids, rows: Logs) -> None:
        owners, classes, counts = self._counts.read(ids)
        rows[owners, classes] = self._log(counts) - self._log(0)
        rows[:, len(self._counts.keys)] = 1

    def _possible(self, zeros: Floats) -> Flags:
        return np.equal(zeros, 0)

    def _log(self, count: ArrayLike, outcomes: ArrayLike = 1) -> Logs:
        """log(count + alpha * outcomes)"""
        count = np.maximum(count, 0)
        if self._spec.alpha:
            return np.asarray(np.log(count + self._spec.alpha * np.asarray(outcomes)))
        return np.asarray(np.log(np.where(count > 0, count, outcomes)) - 1j * (count == 0))

    def _field_logs(self, fields: Fields) -> tuple[Logs, Flags]:
        """Log likelihoods by entry and class, and which entries were ever learned."""
        counts = self._counts
        summaries = counts.columns.summaries(fields.columns, counts.numbers)
        rows, mean, _, variance = summaries
        logs = np.zeros(rows.shape, self._dtype)
        learned = np.zeros(len(rows), bool)

        at = fields.of_type("number")
        logs[at] = gaussian(fields.values[at], summaries[:, at])
        learned[at] = variance[at].any(axis=1)

        at = fields.of_type("boolean")
        trues = np.rint(mean[at] * rows[at])
        logs[at] = self._log(np.where(fields.values[at, None], trues, rows[at] - trues)) - self._log(rows[at], 2)
        learned[at] = rows[at].any(axis=1)

        at = fields.of_type("category")
        found = counts.read(fields.ids[at])
        seen = np.zeros(rows[at].shape)
        seen[found.owners, found.classes] = found.counts
        values = np.maximum(counts.columns.distinct(fields.columns[at]), 1)
        logs[at] = self._log(seen) - self._log(rows[at], values[:, None])
        learned[at] = seen.any(axis=1)

        logs[~learned] = 0
        return logs, learned


class Complement(Multinomial):
    """A word counts against a class by how common it is in all the other classes. There is no prior."""

    def _log_prior(self) -> Floats:
        return np.zeros(len(self._counts.keys))

    def _per_word(self, vocabulary: int) -> Logs:
        totals = self._counts.totals[WORD]
        return self._log(totals.sum() - totals, vocabulary)

    def _weigh(self, ids: Ids, rows: Logs) -> None:
        owners, classes, counts = self._counts.read(ids)
        totals = np.bincount(owners, counts, len(ids))
        rows[:, : len(self._counts.keys)] = -self._log(totals)[:, None]
        rows[owners, classes] = -self._log(totals[owners] - counts)
        rows[:, len(self._counts.keys)] = 1

    def _possible(self, zeros: Floats) -> Flags:
        return zeros >= 0


class Bernoulli(Multinomial):
    """Every text starts from the score of having no word at all, and each word present trades absence for presence."""

    def __init__(self, spec: ModelSpec, counts: Counts) -> None:
        super().__init__(spec, counts)
        self._absences: dict[int, complex] = {}  # by class number

    def on_delta(self, delta: Delta, classes_changed: bool) -> None:
        super().on_delta(delta, classes_changed)
        if delta.classes:
            self._cache.reset()
        if classes_changed:
            self._absences.clear()
        for name in delta.classes:
            self._absences.pop(self._counts.number(name), None)

    def _per_word(self, vocabulary: int) -> Logs:
        return self._log(0) - self._log(self._counts.texts)

    def _per_text(self, vocabulary: int) -> Logs:
        """Words with equal counts are equally absent, so this sums over distinct counts, not over the vocabulary."""
        counts, texts = self._counts, self._counts.texts
        assert counts.count_of_counts is not None
        for number, size in zip(counts.numbers.tolist(), texts.tolist(), strict=True):
            if number not in self._absences:
                count, words = np.array(sorted(counts.count_of_counts[number].items())).reshape(-1, 2).T
                self._absences[number] = np.sum(words * (self._log(size - count) - self._log(size)))
        seen = np.array([self._absences[number] for number in counts.numbers.tolist()])
        return np.asarray(seen + int(counts.sizes[WORD]) * (self._log(texts) - self._log(texts, 2)))

    def _weigh(self, ids: Ids, rows: Logs) -> None:
        owners, classes, counts = self._counts.read(ids)
        texts = self._counts.texts[classes]
        rows[owners, classes] = self._log(counts) - self._log(0) - self._log(texts - counts) + self._log(texts)
        rows[:, len(self._counts.keys)] = 1


def gaussian(values: Floats, summaries: Floats) -> Floats:
    """Log densities by entry and class, less each entry's greatest. All zero where the column says nothing."""
    _, mean, remainder, variance = summaries
    deviation = np.sqrt(np.where(variance > 0, variance, 1))
    distance = np.minimum(np.abs(values[:, None] - mean - remainder) / deviation, _FARTHEST)
    exponent = -0.5 * distance**2
    # Far from every class, the shared part would round away all other evidence.
    density = exponent - exponent.max(axis=1, keepdims=True) - np.log(deviation)
    return np.asarray(density - density.max(axis=1, keepdims=True))
