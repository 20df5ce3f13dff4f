"""Multinomial, Bernoulli and complement Naive Bayes, with Gaussian, categorical and boolean features beside the text.

    score(class) = log P(class) + log P(text | class) + sum over features of log P(value | class)

The softmax of the scores is P(class | document). Words and values that were never learned are skipped.

Spam has 4 words, ham has 2, and the vocabulary has 4 (buy, now, pills, lunch):

>>> from stream_nb import Classifier
>>> model = Classifier(method="multinomial", alpha=1)
>>> _ = model.learn(["buy now", "buy pills", "lunch now"], ["spam", "spam", "ham"])
>>> spam = 2/3 * (2 + 1)/(4 + 4) * (1 + 1)/(4 + 4)  # P(spam) P(buy | spam) P(now | spam) = 1/16
>>> ham = 1/3 * (0 + 1)/(2 + 4) * (1 + 1)/(2 + 4)  # = 1/54
>>> round(spam / (spam + ham), 4), round(float(model.scores(["buy now"]).probabilities[0, 1]), 4)
(0.7714, 0.7714)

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
from stream_nb.counts.moments import value_blocks
from stream_nb.features.batch import Tokens
from stream_nb.features.ids import WORD
from stream_nb.features.structured import Fields, read_fields
from stream_nb.model.method import Grounds, Passages, add_by_document, class_prior, margin
from stream_nb.model.weight_cache import WeightCache
from stream_nb.native.jit import allocating_kernel
from stream_nb.spec import ModelSpec

Logs = NDArray[Any]  # real, or complex if alpha is 0
_EVIDENCE_OF_ZERO = 20  # the weight that evidence shows for a factor of zero
_MOST_DEVIATIONS = 1e100  # from a mean; keeps the square finite


class Multinomial:
    """P(text | class) is the product, over every word of the text, of

        P(word | class) = (count of the word in the class + alpha) / (words in the class + alpha * vocabulary size)

    Its logarithm is computed in two parts: `_word_baseline`, as if the count were zero, and `_word_weights`, what the
    count adds to that. The weights are mostly zero, and stay valid in the cache while other words are learned.
    """

    def __init__(self, spec: ModelSpec, counts: Counts) -> None:
        self._spec = spec
        self._counts = counts
        self._dtype = np.float64 if spec.alpha else np.complex128
        self._cache = WeightCache(counts.table, self._dtype)

    def _log_prior(self) -> Floats:
        return np.log(self.prior())

    def _word_baseline(self, vocabulary_size: int) -> Logs:
        """Return what every known word adds to each class's score."""
        return self._log_smoothed(0) - self._log_smoothed(self._counts.totals[WORD], vocabulary_size)

    def _word_weights(self, ids: Ids, weights: Logs) -> None:
        """Write what each word adds beyond the baseline into `weights`, which is zeros by word and class."""
        words, classes, counts = self._counts.read(ids)
        weights[words, classes] = self._log_smoothed(counts) - self._log_smoothed(0)

    def _text_baseline(self) -> Logs | None:
        """Return what a text without known words adds to each class's score, if anything."""
        return None

    def _log_smoothed(self, count: ArrayLike, outcomes: ArrayLike = 1) -> Logs:
        """Return log(count + alpha * outcomes)."""
        count = np.maximum(count, 0)
        if self._spec.alpha:
            return np.asarray(np.log(count + self._spec.alpha * np.asarray(outcomes)))
        return np.asarray(np.log(np.where(count > 0, count, outcomes)) - 1j * (count == 0))

    def prior(self) -> Floats:
        return class_prior(self._spec, self._counts.documents)

    def score(self, tokens: Tokens, texts: list[str | None], features: list[Any]) -> tuple[Floats, Flags, Passages]:
        log_prior, word_baseline, text_baseline = self._constants
        sums = self._cache.sums(tokens, self._fill_rows)
        weights, known_words = self._split(sums)
        scores = known_words * word_baseline
        scores += weights
        scores += log_prior
        informed = known_words[:, 0] != 0
        if text_baseline is not None:
            scores[[text is not None for text in texts]] += text_baseline
        if fields := read_fields(self._spec, features, self._counts.moments):
            for part in map(fields.part, value_blocks(len(fields.ids), len(log_prior))):
                log_likelihoods, learned = self._field_log_likelihoods(part)
                add_by_document(scores, part.documents, log_likelihoods)
                informed[part.documents[learned]] = True
        if self._spec.alpha:
            return scores, informed, {}
        # Only the classes with the fewest factors of zero stay in the running.
        best = scores.imag.max(axis=1, keepdims=True)
        return np.where(scores.imag == best, scores.real, -np.inf), informed & self._is_possible(best[:, 0]), {}

    def grounds(self, texts: Sequence[str | None], classes: Ints) -> Grounds:
        return Grounds(list(texts), np.empty(0, np.int64), np.empty(0))

    def explain_text(self, groups: Tokens, owners: Ints, classes: Ints) -> Floats:
        margins, (_, word_baseline, _) = np.empty(len(owners)), self._constants
        for block, sums in self._cache.blocks(groups, self._fill_rows):
            weights, known_words = self._split(sums)
            margins[block] = margin(_finite(weights + known_words * word_baseline), classes[block])
        return margins

    def _split(self, sums: Floats) -> tuple[Floats, Floats]:
        """Return the cache's sums by class, and the count of known words that follows them."""
        classes = len(self._counts.keys)
        return sums[:, :classes], sums[:, classes : classes + 1]

    def explain_fields(self, fields: Fields, classes: Ints) -> Floats:
        margins = np.empty(len(classes))
        for block in value_blocks(len(classes), len(self._counts.keys)):
            margins[block] = margin(_finite(self._field_log_likelihoods(fields.part(block))[0]), classes[block])
        return margins

    def on_delta(self, delta: Delta, classes_changed: bool) -> None:
        if classes_changed:
            self._cache.reset(len(self._counts.keys) + 1)
        self.__dict__.pop("_constants", None)

    @cached_property
    def _constants(self) -> tuple[Floats, Logs, Logs | None]:
        vocabulary_size = max(int(self._counts.vocabulary_sizes[WORD]), 1)
        return self._log_prior(), self._word_baseline(vocabulary_size), self._text_baseline()

    def _fill_rows(self, ids: Ids, rows: Logs) -> None:
        """Write each word's weights, and then a 1, so that a sum of rows also counts the known words."""
        classes = len(self._counts.keys)
        self._word_weights(ids, rows[:, :classes])
        rows[:, classes] = 1

    def _is_possible(self, imaginary_parts: Floats) -> Flags:
        """Return which of these scores stand for a probability above zero."""
        return np.equal(imaginary_parts, 0)

    def _field_log_likelihoods(self, fields: Fields) -> tuple[Logs, Flags]:
        """Return log P(value | class), by value and class, and whether each value was ever learned."""
        counts, log_smoothed = self._counts, self._log_smoothed
        summaries = counts.moments.summaries(fields.columns, counts.numbers)
        rows, mean, _, variance = summaries  # `rows`: the documents of the class that have this feature
        logs = np.zeros(rows.shape, self._dtype)
        learned = np.zeros(len(rows), bool)

        numbers = fields.of_type("number")
        logs[numbers] = gaussian(fields.values[numbers], summaries[:, numbers])
        learned[numbers] = variance[numbers].any(axis=1)

        # (rows with this value + alpha) / (rows + 2 * alpha)
        booleans = fields.of_type("boolean")
        trues = np.rint(mean[booleans] * rows[booleans])
        matching = np.where(fields.values[booleans, None], trues, rows[booleans] - trues)
        logs[booleans] = log_smoothed(matching) - log_smoothed(rows[booleans], 2)
        learned[booleans] = rows[booleans].any(axis=1)

        # (rows with this value + alpha) / (rows + distinct values * alpha)
        categories = fields.of_type("category")
        found = counts.read(fields.ids[categories])
        matching = np.zeros(rows[categories].shape)
        matching[found.owners, found.classes] = found.counts
        distinct = [counts.feature_counts.categories[column] for column in fields.columns[categories].tolist()]
        logs[categories] = log_smoothed(matching) - log_smoothed(rows[categories], np.maximum(distinct, 1)[:, None])
        learned[categories] = matching.any(axis=1)

        logs[~learned] = 0
        return logs, learned


class Complement(Multinomial):
    """A word counts against a class by how likely it is in all the other classes (Rennie et al., 2003):

        score(class) = -sum over words of log P(word | any other class)

    There is no prior.
    """

    def _log_prior(self) -> Floats:
        return np.zeros(len(self._counts.keys))

    def _word_baseline(self, vocabulary_size: int) -> Logs:
        totals = self._counts.totals[WORD]
        return self._log_smoothed(totals.sum() - totals, vocabulary_size)

    def _word_weights(self, ids: Ids, weights: Logs) -> None:
        words, classes, counts = self._counts.read(ids)
        in_all_classes = np.bincount(words, counts, len(ids))
        weights[:] = -self._log_smoothed(in_all_classes)[:, None]
        weights[words, classes] = -self._log_smoothed(in_all_classes[words] - counts)

    def _is_possible(self, imaginary_parts: Floats) -> Flags:
        return imaginary_parts >= 0


class Bernoulli(Multinomial):
    """P(text | class) is a product over the whole vocabulary: of p for a word that the text has, and else of 1 - p.

        p = (texts of the class with the word + alpha) / (texts of the class + 2 * alpha)

    So a text starts from the sum of log(1 - p) over all words, and each of its own words adds log(p / (1 - p)).
    """

    def __init__(self, spec: ModelSpec, counts: Counts) -> None:
        super().__init__(spec, counts)
        self._absence_sums: dict[int, complex] = {}  # by class number; see `_text_baseline`

    def _word_baseline(self, vocabulary_size: int) -> Logs:
        return self._log_odds(0, self._counts.texts)

    def _word_weights(self, ids: Ids, weights: Logs) -> None:
        words, classes, counts = self._counts.read(ids)
        texts = self._counts.texts
        weights[words, classes] = self._log_odds(counts, texts[classes]) - self._log_odds(0, texts)[classes]

    def _log_odds(self, count: Ints | int, texts: Ints) -> Logs:
        """Return log(p / (1 - p))."""
        return self._log_smoothed(count) - self._log_smoothed(texts - count)

    def _text_baseline(self) -> Logs:
        """Return the sum of log(1 - p) over the vocabulary: as if every count were zero, plus what the counts change.

        Words with equal counts have equal p, so the second part sums over distinct counts and not over words.
        """
        counts, texts, log_smoothed = self._counts, self._counts.texts, self._log_smoothed
        for number, size in zip(counts.numbers.tolist(), texts.tolist(), strict=True):
            if number not in self._absence_sums:
                count, words = np.array(sorted(counts.feature_counts.count_of_counts[number].items())).reshape(-1, 2).T
                self._absence_sums[number] = np.sum(words * (log_smoothed(size - count) - log_smoothed(size)))
        if_all_zero = int(counts.vocabulary_sizes[WORD]) * (log_smoothed(texts) - log_smoothed(texts, 2))
        return np.asarray(if_all_zero + [self._absence_sums[number] for number in counts.numbers.tolist()])

    def on_delta(self, delta: Delta, classes_changed: bool) -> None:
        super().on_delta(delta, classes_changed)
        if delta.classes:
            self._cache.reset()  # here a word's weights also depend on the number of texts
        if classes_changed:
            self._absence_sums.clear()
        for name in delta.classes:
            self._absence_sums.pop(self._counts.number(name), None)


def gaussian(values: Floats, summaries: Floats) -> Floats:
    """Return the normal log density, -((value - mean) / deviation)**2 / 2 - log(deviation), by value and class.

    Each row is shifted so that its greatest is zero. It is all zero for a feature that has no variance.
    """
    return _gaussian(np.ascontiguousarray(values, float), np.ascontiguousarray(summaries))


@allocating_kernel
def _gaussian(values: Floats, summaries: Floats) -> Floats:
    means, rounding_errors, variances = summaries[1], summaries[2], summaries[3]
    densities, deviations = np.empty(means.shape), np.empty(means.shape[1])
    for row in range(len(values)):
        density, nearest, greatest = densities[row], -np.inf, -np.inf
        for c in range(len(density)):
            deviations[c] = np.sqrt(variances[row, c]) if variances[row, c] > 0 else 1.0
            distance = abs(values[row] - means[row, c] - rounding_errors[row, c]) / deviations[c]
            density[c] = -0.5 * min(distance, _MOST_DEVIATIONS) ** 2
            nearest = max(nearest, density[c])
        for c in range(len(density)):
            # Far from every class, the shared part would round away all other evidence.
            density[c] = density[c] - nearest - np.log(deviations[c])
            greatest = max(greatest, density[c])
        for c in range(len(density)):
            density[c] -= greatest
    return densities


def _finite(logs: Logs) -> Floats:
    """Return real logarithms, with a fixed weight for each factor of zero."""
    return np.asarray(logs.real + _EVIDENCE_OF_ZERO * logs.imag) if np.iscomplexobj(logs) else logs
