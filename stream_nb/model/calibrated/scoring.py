"""The calibrated method: a softmax over a few sums of terms from the counts, with weights that `refit` fits."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from stream_nb.arrays import Flags, Floats, Ids, Ints, Singles, starts_of
from stream_nb.counts.counts import Counts
from stream_nb.counts.delta import Calibration, Delta, Discounts
from stream_nb.counts.moments import value_blocks
from stream_nb.documents import Contents
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.extract import field_tokens, text_tokens, texts_as_read
from stream_nb.features.ids import BIN, kind_of
from stream_nb.features.structured import Fields, read_fields
from stream_nb.model.calibrated import terms
from stream_nb.model.calibrated.confidence import LOWEST_LIMIT, limit_confidence
from stream_nb.model.calibrated.discounts import discount_cells, discount_totals
from stream_nb.model.calibrated.long_texts import score_by_windows
from stream_nb.model.calibrated.placeholders import placeholder_rows
from stream_nb.model.calibrated.terms import GAIN, NORMS, TERMS, TERMS_PER_SMOOTHING
from stream_nb.model.explain_kernels import margins
from stream_nb.model.method import Grounds, Passages, add_by_document, class_prior, margin
from stream_nb.model.naive_bayes import gaussian
from stream_nb.model.weight_cache import NEVER_COMMON, WeightCache
from stream_nb.spec import ModelSpec

# Raise this whenever a formula of docs/calibrated.md changes: stored weights are then refitted.
FORMULAS_VERSION = 2
# The versions whose weights can be used until then. Version 2 only added values that version 1 has defaults for.
_USABLE_VERSIONS = (1, 2)
SCORED_KINDS = BIN + 1
COMMON = 16  # documents that a feature needs to get a correction or a discount of its own
_LEAST_DENSITY = -6.0  # a floor on the log density, so that one outlying number cannot decide alone


def starting_weights() -> Floats:
    """Return the weights before any refit: by kind, norm and term, then those of the numbers and of the log prior."""
    weights = np.zeros((SCORED_KINDS, NORMS, TERMS))
    weights[:, 0, GAIN::TERMS_PER_SMOOTHING] = 0.4, 0.3  # under the light and the heavy smoothing
    return np.append(weights, [0.4, 1.0])


def class_shares(totals: Ints, keys: list[str], discounts: Discounts) -> Floats:
    """Return each class's share of the counts, by feature kind and class."""
    smoothed = discount_totals(discounts, keys, np.maximum(totals[:SCORED_KINDS], 0)) + 1
    return np.ascontiguousarray(smoothed / smoothed.sum(axis=1, keepdims=True))


def cell_starts(owners: Ints, features: int) -> Ints:
    """Return where each feature's cells start, given the feature of each cell."""
    return starts_of(np.bincount(owners, minlength=features))


def densities(values: Floats, summaries: Floats) -> tuple[Floats, Flags]:
    """Return the Gaussian term of numbers before scaling, by value and class, and whether each carries evidence."""
    return np.maximum(gaussian(values, summaries), _LEAST_DENSITY), summaries[3].any(axis=1)


def density_scales(known_numbers: Floats) -> Floats:
    """Return what each document's Gaussian terms are multiplied by, given how many of them carry evidence."""
    return np.asarray(1 / np.sqrt(np.maximum(known_numbers, 1)))


class Calibrated:
    """The default `Method`. It caches each feature's weighted terms, so scoring adds one row for each feature."""

    def __init__(self, spec: ModelSpec, counts: Counts) -> None:
        self._spec = spec
        self._counts = counts
        self._cache = WeightCache(counts.table, np.float32)
        self._calibration: Calibration | None = None
        self._weights = starting_weights()
        self._biases = self._limits = self._size_factors = np.zeros(0)
        self._placeholder_shares = np.zeros((0, 0))
        self._discounts = Discounts()
        self._corrected = np.empty(0, np.uint64)
        self._corrections = np.zeros((0, 0), np.float32)
        self._shares = self._fitted_shares = np.zeros((SCORED_KINDS, 0))
        self._intercepts: Floats | None = None

    def on_delta(self, delta: Delta, classes_changed: bool) -> None:
        self._intercepts = None
        if delta.calibration:
            self._calibration = delta.calibration if delta.calibration.formulas in _USABLE_VERSIONS else None
            self._weights = np.array(self._calibration.weights) if self._calibration else starting_weights()
        if delta.calibration or classes_changed:
            self._cache.reset(NORMS * len(self._counts.keys) + 1)
            self._match_classes()
            self._cache.common = COMMON if len(self._corrected) or self._discounts.cells else NEVER_COMMON

    def prior(self) -> Floats:
        return class_prior(self._spec, self._sizes())

    def score(self, tokens: Tokens, texts: list[str | None], features: list[Any]) -> tuple[Floats, Flags, Passages]:
        intercepts = self._refresh()
        scores, informed = self._score_tokens(tokens)
        scores += intercepts
        passages = self._score_windows(texts, scores)
        placeholders, shifts = self._placeholder_shifts(texts)
        if len(placeholders):
            scores[placeholders], informed[placeholders] = intercepts + self._weights[-1] * shifts, False
        if fields := read_fields(self._spec, features, self._counts.moments):
            informed |= self._add_fields(fields, scores)
        limit_confidence(scores, self._limits)
        if len(placeholders):
            alone = ~informed[placeholders]
            scores[placeholders[alone]], informed[placeholders] = np.log(self.prior()) + shifts[alone], True
        return scores, informed, passages

    def grounds(self, texts: Sequence[str | None], classes: Ints) -> Grounds:
        deciding, (placeholders, shifts) = list(texts), self._placeholder_shifts(texts)
        for row in placeholders.tolist():
            deciding[row] = None
        return Grounds(deciding, placeholders, margin(shifts, classes[placeholders]))

    def explain_text(self, groups: Tokens, owners: Ints, classes: Ints) -> Floats:
        self._refresh()
        parts, width = np.empty((NORMS + 1, len(owners))), len(self._biases)
        for block, rows in self._cache.blocks(groups, self._weigh):
            parts[NORMS, block] = rows[:, NORMS * width]
            for norm in range(NORMS):
                parts[norm, block] = margins(rows, classes[block], norm * width, width)
        return terms.normalised(parts, owners)

    def explain_fields(self, fields: Fields, classes: Ints) -> Floats:
        tokens, value_indexes = field_tokens(self._spec, fields, 0)
        by_value = Tokens(tokens.ids, cell_starts(value_indexes, len(classes)))
        by_counts = self.explain_text(by_value, fields.documents, classes)
        by_number, learned = np.zeros(len(classes)), np.zeros(len(classes))
        for numbers, by_class, known in self._densities(fields):
            learned[numbers] = known
            by_number[numbers] = margin(self._weights[-2] * by_class, classes[numbers])
        scales = density_scales(np.bincount(fields.documents, learned).astype(float))
        return by_counts + by_number * scales[fields.documents]

    def _match_classes(self) -> None:
        """Put the fitted values in the order of today's classes. A newer class gets the starting values."""
        fitted, keys = self._calibration, self._counts.keys
        self._biases, self._fitted_shares = np.zeros(len(keys)), np.ones((SCORED_KINDS, len(keys)))
        self._limits, self._size_factors = np.full(len(keys), LOWEST_LIMIT), np.ones(len(keys))
        self._corrected, self._discounts = np.empty(0, np.uint64), Discounts()
        if fitted:
            size, places = len(fitted.classes), {key: place for place, key in enumerate(fitted.classes)}
            fitted_places = [places.get(key, -1) for key in keys]
            self._biases = np.append(fitted.biases, 0)[fitted_places]
            self._limits = np.append(fitted.limits or [np.inf] * size, LOWEST_LIMIT)[fitted_places]
            self._size_factors = np.append(fitted.size_factors or [1.0] * size, 1)[fitted_places]
            self._fitted_shares = np.pad(fitted.shares, ((0, 0), (0, 1)), constant_values=1)[:, fitted_places]
            self._corrected, self._discounts = np.frombuffer(fitted.corrected, "<u8"), fitted.discounts
            corrections = np.frombuffer(fitted.corrections, "<f4").reshape(len(self._corrected), size)
            self._corrections = np.pad(corrections, ((0, 0), (0, 1)))[:, fitted_places]
            shares = np.reshape([placeholder.shares for placeholder in fitted.placeholders], (-1, size or 1))
            self._placeholder_shares = np.column_stack((shares, shares.min(axis=1)))[:, fitted_places]

    def _sizes(self) -> Floats:
        """Return each class's counted documents, adjusted for placeholders and waves of near-copies."""
        return self._counts.counted * self._size_factors

    def _refresh(self) -> Floats:
        """Catch up with the counts, and return each class's intercept: its bias and its weighted log prior."""
        if self._intercepts is None:
            # Shares are rounded to whole steps from those of the refit, so that most deltas leave the cache valid.
            step = 0.01 if len(self._biases) <= 8 else 0.06
            drift = np.log(class_shares(self._counts.totals, self._counts.keys, self._discounts) / self._fitted_shares)
            shares = np.ascontiguousarray(self._fitted_shares * np.exp(np.trunc(drift / step) * step))
            if not np.array_equal(shares, self._shares):
                self._shares = shares
                self._cache.reset()
            # The refit uses the empirical prior. Another prior is swapped in here, or the biases would cancel it.
            empirical = np.log(self._sizes())
            self._intercepts = self._biases + (self._weights[-1] - 1) * empirical + np.log(self.prior())
        return self._intercepts

    def _score_tokens(self, tokens: Tokens) -> tuple[Floats, Flags]:
        sums = self._cache.sums(tokens, self._weigh)
        return terms.scores_of(sums, len(self._biases)), sums[:, NORMS * len(self._biases)] > 0

    def _score_texts(self, texts: list[str]) -> Floats:
        intercepts, batch = self._refresh(), Batch(Contents([*texts], [None] * len(texts)))
        return self._score_tokens(text_tokens(self._spec, batch))[0] + intercepts

    def _score_windows(self, texts: Sequence[str | None], scores: Floats) -> Passages:
        """Overwrite the scores of the texts that a window decides."""
        windows, keys = self._calibration.windows if self._calibration else None, self._counts.keys
        if not windows or windows.harmless not in keys:
            return {}
        as_read = partial(texts_as_read, self._spec)  # markup and ignored words would add length and move the cuts
        return score_by_windows(windows, keys.index(windows.harmless), texts, scores, as_read, self._score_texts)

    def _placeholder_shifts(self, texts: Sequence[str | None]) -> tuple[Ints, Floats]:
        """Return the rows whose text is a placeholder, and the log of its class shares over those of all documents."""
        if not self._calibration or not self._calibration.placeholders:
            return np.empty(0, np.int64), np.empty((0, len(self._biases)))
        rows, indexes = placeholder_rows(self._calibration.placeholders, texts)
        sizes = self._sizes()
        return rows, np.log(self._placeholder_shares[indexes] * sizes.sum() / sizes)

    def _add_fields(self, fields: Fields, scores: Floats) -> Flags:
        """Add what the named features say to `scores`. Return which documents have any that is known."""
        by_fields, known = self._score_tokens(field_tokens(self._spec, fields, len(scores))[0])
        scores += by_fields
        sums, known_numbers = np.zeros(scores.shape), np.zeros(len(scores))
        for numbers, by_class, learned in self._densities(fields):
            add_by_document(sums, fields.documents[numbers], by_class)
            known_numbers += np.bincount(fields.documents[numbers], learned, len(scores))
        scores += self._weights[-2] * density_scales(known_numbers)[:, None] * sums
        return known | (known_numbers > 0)

    def _densities(self, fields: Fields) -> Iterator[tuple[Ints, Floats, Flags]]:
        """Yield, a block at a time, which values are numbers, and their `densities`."""
        counts, numbers = self._counts, fields.of_type("number")
        for block in value_blocks(len(numbers), len(counts.keys)):
            own = numbers[block]
            yield own, *densities(fields.values[own], counts.moments.summaries(fields.columns[own], counts.numbers))

    def _weigh(self, ids: Ids, rows: Singles) -> None:
        """Write these features' rows for the cache: weighted terms and corrections, and then the mass."""
        owners, classes, counts = discount_cells(
            self._discounts, self._counts.keys, ids, self._counts.read(ids), COMMON
        )
        weights = self._weights[:-2].reshape(SCORED_KINDS, NORMS, TERMS)
        terms.weigh(
            kind_of(ids),
            cell_starts(owners, len(ids)),
            classes,
            counts,
            self._shares,
            terms.smoothings(len(self._biases)),
            weights,
            rows,
        )
        if len(self._corrected):
            places = np.searchsorted(self._corrected[:-1], ids)
            corrected = (self._corrected[places] == ids) & (np.bincount(owners, counts, len(ids)) >= COMMON)
            rows[corrected, : len(self._biases)] += self._corrections[places[corrected]]
