"""Revising what the counts say of a document by its vectors: first the one that it brought, then its text's."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Flags, Floats, Ints, Singles
from stream_nb.counts.counts import Counts
from stream_nb.counts.delta import GIVEN, Blend, Calibration, Delta, VectorFit
from stream_nb.features.batch import Batch
from stream_nb.features.vectors.packing import stacked, unit_vectors
from stream_nb.model.calibrated.confidence import LOWEST_LIMIT, limit_confidence
from stream_nb.model.method import class_prior, margin, softmax
from stream_nb.model.vectors.gaussian import Gaussian
from stream_nb.spec import ModelSpec

# The inputs that a `Blend` weighs: the log probability so far, the log prior, and then the vector's terms.
EARLIER, PRIOR = range(2)
TERMS, GAUSSIAN = slice(2, 5), slice(2, 4)
LEAST_PROBABILITY = 1e-9
_TRUSTED_VECTORS = 300  # from so many on, they are weighed in full even beside far more labels without one
_NUMBERS_AT_ONCE = 1 << 17  # documents times the vectors' length and the classes; keeps them in the cache

Embedder = Callable[[Ints], list[bytes | None]]  # returns the packed vector of each of these rows' texts


class Attribution(NamedTuple):
    """How vectors changed each document's `margin` for the class to explain."""

    classes: Ints
    factors: Floats  # by which the margins of its words and features were multiplied
    margins: Floats  # that the vectors added


def priors(spec: ModelSpec, sizes: Ints) -> tuple[Floats, Floats]:
    """Return the log of the empirical prior, which weights are fitted to, and how far the model's own is from that."""
    empirical = np.log(sizes / sizes.sum())
    return empirical, np.log(class_prior(spec, sizes)) - empirical


def blend_inputs(probabilities: Floats, prior: Floats, offset: Floats, terms: Singles) -> Singles:
    """Return the inputs by document, class and weight."""
    inputs = np.empty((*probabilities.shape, TERMS.stop), np.float32)
    inputs[..., EARLIER] = np.log(np.maximum(probabilities, LEAST_PROBABILITY)) - offset
    inputs[..., PRIOR], inputs[..., TERMS] = prior, terms
    return inputs


def _beside(fit: VectorFit, fitted: Calibration) -> Blend:
    """Return the blend for documents with other evidence. A few vectors must not undo what many labels have earned."""
    blend, vectors, half = fit.beside, sum(fit.rows), sum(fitted.documents) / 2
    if vectors >= half:
        return blend
    trust = min(vectors / min(half, _TRUSTED_VECTORS), 1)
    weights = trust * np.array(blend.weights)
    weights[EARLIER] += 1 - trust
    limits = np.maximum(blend.limits, fitted.limits or LOWEST_LIMIT)
    return Blend(weights.tolist(), (trust * np.array(blend.biases)).tolist(), limits.tolist(), trust * blend.quadratic)


class _Stage:
    """One space's fit, in the order of today's classes. A newer class has no bias, and the lowest limit."""

    def __init__(self, fit: VectorFit, fitted: Calibration, keys: list[str]) -> None:
        numbers = {key: place for place, key in enumerate(fitted.classes)}
        places, self.space = [numbers.get(key, -1) for key in keys], fit.space
        self.sure = fit.sure if keys == fitted.classes else np.inf
        self.gaussian, self.is_placed, self.is_usable = Gaussian(fit.covariance, fit.space.length, places), False, False
        self._shifts = np.zeros((len(keys), fit.space.length), np.float32)
        for index, key in enumerate(keys):
            if key in fit.shifts:
                self._shifts[index] = np.frombuffer(fit.shifts[key], "<f2")

        def arranged(blend: Blend) -> tuple[Singles, Floats, Floats]:
            biases, limits = np.append(blend.biases, 0), np.append(blend.limits, LOWEST_LIMIT)
            return np.array([*blend.weights, blend.quadratic], np.float32), biases[places], limits[places]

        # By whether a document has other evidence.
        self.blends = {False: arranged(fit.alone), True: arranged(_beside(fit, fitted))}

    def catch_up(self, counts: Counts) -> None:
        if not self.is_placed:
            known = counts.vectors.rows(self.space, counts.numbers) > 0
            self.gaussian.place(counts.vectors.means(self.space, counts.numbers) + self._shifts, known)
            self.is_placed, self.is_usable = True, bool(known.sum() > 1)


class VectorScorer:
    def __init__(self, spec: ModelSpec, counts: Counts) -> None:
        self._spec, self._counts = spec, counts
        self._stages: list[_Stage] = []

    def __bool__(self) -> bool:
        return bool(self._stages)

    def on_delta(self, delta: Delta, fitted: Calibration | None, classes_changed: bool) -> None:
        if fitted and (delta.calibration or classes_changed):
            self._stages = [_Stage(fit, fitted, self._counts.keys) for fit in fitted.vectors]
        for stage in self._stages if delta.vectors else ():
            stage.is_placed = False

    def revise(
        self, batch: Batch, embed: Embedder, probabilities: Floats, informed: Flags, notes: Attribution | None = None
    ) -> None:
        """Overwrite `probabilities` and `informed` for the documents that have a vector of the model's length."""
        for stage in self._stages:
            if stage.space.origin == GIVEN and not any(batch.vectors):
                continue  # catching up is slow with many classes
            stage.catch_up(self._counts)
            if not stage.is_usable:
                continue
            if stage.space.origin == GIVEN:
                rows, vectors = np.arange(len(batch)), batch.vectors
            else:
                rows = np.flatnonzero((probabilities.max(axis=1) < stage.sure) | ~informed)
                vectors = embed(rows)
            length = stage.space.length
            fits = [own is not None and len(own) == length for own in vectors]
            packed = stacked(list(filter(None, compress(vectors, fits))), length)
            directed = packed.any(axis=1)
            rows, packed = rows[fits][directed], packed[directed]
            step = _NUMBERS_AT_ONCE // (length + probabilities.shape[1]) + 1
            for first in range(0, len(rows), step):
                some = slice(first, first + step)
                terms = stage.gaussian.terms(unit_vectors(packed[some]))
                self._blend(stage, rows[some], terms, probabilities, informed, notes)

    def _blend(
        self,
        stage: _Stage,
        rows: Ints,
        terms: Singles,
        probabilities: Floats,
        informed: Flags,
        notes: Attribution | None,
    ) -> None:
        prior, offset = priors(self._spec, self._counts.counted)
        inputs, had_evidence = blend_inputs(probabilities[rows], prior, offset, terms), informed[rows]
        for kind in set(had_evidence.tolist()):
            (weights, biases, limits), chosen = stage.blends[kind], had_evidence == kind
            own, own_inputs = rows[chosen], inputs[chosen]
            scores = own_inputs @ weights + (biases + offset)
            limit_confidence(scores, limits)
            probabilities[own] = softmax(scores, np.empty_like(scores))
            if notes:
                added = margin(own_inputs[..., TERMS] @ weights[TERMS], notes.classes[own])
                notes.factors[own] *= weights[EARLIER]
                notes.margins[own] = notes.margins[own] * weights[EARLIER] + added
        informed[rows] = True
