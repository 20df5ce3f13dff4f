"""Fitting how one space's vectors are weighed, on labels that are each scored as if they had not been learned."""

from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Flags, Floats, Ints, Singles
from stream_nb.counts.delta import ENCODED, Blend, Space, VectorFit
from stream_nb.model.calibrated.confidence import LOWEST_LIMIT, fit_limits, limit_confidence
from stream_nb.model.calibrated.regression import PARTS, fit_weights
from stream_nb.model.calibrated.sample import FEW_CLASSES
from stream_nb.model.method import softmax
from stream_nb.model.vectors.gaussian import COSINE, Gaussian, class_sums, fit_covariance
from stream_nb.model.vectors.scoring import EARLIER, GAUSSIAN, LEAST_PROBABILITY, blend_inputs

# Starting weights if the vectors are useless, and if they are useful. The Gaussian terms have a spread of 1 here.
_START_BESIDE = np.array([[1, 0, 0, 0], [0.6, 0.3, 0.7, 0.9]])
_START_ALONE = np.array([[0, 1, 0, 0], [0, 0.9, 0.9, 1.1]])
_LEAST_SPREADS = 1.0, 0.1  # of the discriminant and the cosine
_USEFUL_EFFECT = 0.35  # standard deviations by which a useful vector's cosine favours its own class
_USEFUL_ODDS = 3.0  # before any label has been held out
_SKIPPING_COST = 0.01  # share of the log loss
_SKIPPING_DOUBT = 0.3  # log loss; a sample may lack the one text in which the counts are sure and wrong


class Classes(NamedTuple):
    """A model's classes when a refit began."""

    keys: list[str]
    rows: Ints  # vectors
    means: Singles
    prior: Floats  # these two are `scoring.priors`
    offset: Floats


class LeftOut(NamedTuple):
    """What the vectors of a fold, and of its near-copies, add to some of the classes."""

    classes: Ints
    rows: Floats
    sums: Singles


class Sample(NamedTuple):
    """Labels with a vector, and what the rest of each document gave when its fold was held out."""

    vectors: Singles
    labels: Ints
    weights: Floats
    folds: Ints
    parts: Ints  # a fold lies within one part
    probabilities: Floats
    informed: Flags
    left_out: list[LeftOut]  # by fold


def fit_vectors(space: Space, classes: Classes, sample: Sample) -> VectorFit:
    vectors, labels = sample.vectors, sample.labels
    others = [sample.parts != part for part in range(PARTS)]
    cross_fitted = [fit_covariance(vectors[kept], labels[kept]) for kept in others]
    shifts, moved = _shifts(classes, sample)
    terms, judged = _held_out_terms([Gaussian(c, space.length) for c in cross_fitted], classes, sample, shifts, moved)
    inputs = blend_inputs(sample.probabilities, classes.prior, classes.offset, terms)[judged]
    labels, weights, informed = labels[judged], sample.weights[judged], sample.informed[judged]

    useful = _chance_of_use(inputs[..., GAUSSIAN][..., COSINE], labels)
    mix = np.array([1 - useful, useful])
    beside, scores = _fit_blend(inputs[informed], labels[informed], weights[informed], mix @ _START_BESIDE)
    sure = np.inf
    if space.origin == ENCODED:
        before, after = sample.probabilities[judged][informed], softmax(scores + classes.offset, np.empty_like(scores))
        sure = _sure_enough(before, after, labels[informed], weights[informed])
    inputs[..., EARLIER] = 0
    return VectorFit(
        space,
        classes.rows.tolist(),
        {key: shift.astype("<f2").tobytes() for key, shift in zip(classes.keys, shifts, strict=True) if shift.any()},
        fit_covariance(vectors, sample.labels),
        cross_fitted,
        beside,
        _fit_blend(inputs, labels, weights, mix @ _START_ALONE)[0],
        min(sure, 2.0),
    )


def _shifts(classes: Classes, sample: Sample) -> tuple[Singles, Floats]:
    """Return what to add to each class's mean, and the share that the sample's mean then has in it.

    The sample holds one of each group of near-copies. Where its mean differs from the class's by more than chance
    would give, a wave has dragged the class's, which is moved back as in James and Stein's estimator.
    """
    size = len(classes.keys)
    sampled, rows = np.bincount(sample.labels, minlength=size), np.maximum(classes.rows, 1)
    means = class_sums(sample.vectors, sample.labels, size) / np.maximum(sampled, 1)[:, None]
    variance = (1 - (means**2).sum(axis=1)) * sampled / np.maximum(sampled - 1, 1)
    by_chance = 2 * variance * np.maximum(1 / np.maximum(sampled, 1) - 1 / rows, 0)
    gaps = means - classes.means
    moved = np.maximum(1 - (by_chance + 1e-6) / np.maximum((gaps**2).sum(axis=1), 1e-12), 0) * (sampled > 1)
    return (moved[:, None] * gaps).astype(np.float32), moved


def _held_out_terms(
    gaussians: list[Gaussian], classes: Classes, sample: Sample, shifts: Singles, moved: Floats
) -> tuple[Singles, Flags]:
    """Return each label's terms with its fold out of the means, and whether its class had other vectors."""
    size, means = len(classes.keys), classes.means + shifts
    terms, judged = np.zeros((len(sample.labels), size, 2), np.float32), np.zeros(len(sample.labels), bool)
    # The share that one vector has in its class's mean: as one of the sample, and as one of the sum.
    in_sample = moved / np.maximum(np.bincount(sample.labels, minlength=size), 1)
    in_sum = (1 - moved) / np.maximum(classes.rows, 1)
    for fold in np.unique(sample.folds).tolist():
        rows = np.flatnonzero(sample.folds == fold)
        vectors, labels, gaussian = sample.vectors[rows], sample.labels[rows], gaussians[sample.parts[rows[0]]]
        left, out = 1 - in_sample * np.bincount(labels, minlength=size), sample.left_out[fold]
        without = means - in_sample[:, None] * class_sums(vectors, labels, size)
        left[out.classes] -= in_sum[out.classes] * out.rows
        without[out.classes] -= in_sum[out.classes, None] * out.sums
        known = (left > 1e-6) & (classes.rows > 0)
        gaussian.place((without / np.maximum(left, 1e-6)[:, None]).astype(np.float32), known)
        terms[rows], judged[rows] = gaussian.terms(vectors), known[labels] & (known.sum() > 1)
    return terms, judged


def _chance_of_use(cosines: Singles, labels: Ints) -> float:
    """Return the probability that the vectors say something about the class. In a foreign language they may not."""
    evidence = 0.0  # a log likelihood ratio
    if len(labels) > 1:
        centred = cosines - cosines.mean(axis=0)
        centred -= centred.mean(axis=1, keepdims=True)
        # Each class is weighed by its rarity, as the likelihood ratio of a shifted mean does.
        lead = centred[np.arange(len(labels)), labels].sum() / max(float(centred.std()), 1e-9)
        information = len(labels) * (1 - ((np.bincount(labels) / len(labels)) ** 2).sum()) * 2
        evidence = _USEFUL_EFFECT * lead - _USEFUL_EFFECT**2 * information / 2
    return float(1 / (1 + np.exp(-np.clip(evidence, -30, 30)) / _USEFUL_ODDS))


def _fit_blend(inputs: Singles, labels: Ints, weights: Floats, start: Floats) -> tuple[Blend, Floats]:
    """Return the blend, and the scores that it gives."""
    size, units = inputs.shape[1], np.ones(len(start), np.float32)
    units[GAUSSIAN] = _LEAST_SPREADS
    if not len(labels):
        return Blend((start / units).tolist(), [0.0] * size, [LOWEST_LIMIT] * size), np.empty((0, size))
    terms = inputs[..., GAUSSIAN]
    units[GAUSSIAN] = np.maximum((terms - terms.mean(axis=1, keepdims=True)).std(axis=(0, 1)), _LEAST_SPREADS)
    weights = weights / weights.mean()
    fitted, biases, scores = fit_weights(inputs / units, labels, weights, start)
    limits = fit_limits(scores, labels, weights, pooled=size > FEW_CLASSES)
    limit_confidence(scores, limits)
    return Blend((fitted / units).tolist(), biases.tolist(), limits.tolist()), scores


def _sure_enough(before: Floats, after: Floats, labels: Ints, weights: Floats) -> float:
    """Return the least probability from which on texts can go without the encoder, at a small cost in log loss."""
    rows, surest = np.arange(len(labels)), before.max(axis=1, initial=0)
    order, weights = np.argsort(-surest), weights / max(weights.mean(), 1e-9) if len(labels) else weights
    logs = np.log(np.maximum(after, LEAST_PROBABILITY))
    gains = weights[:, None] * (logs - np.log(np.maximum(before, LEAST_PROBABILITY)))
    expected, observed = (after * gains).sum(axis=1), gains[rows, labels]
    costs = np.maximum(expected[order].cumsum(), observed[order].cumsum()) + _SKIPPING_DOUBT
    within = costs <= _SKIPPING_COST * -(weights @ logs[rows, labels])
    skipped = int(np.logical_and.accumulate(within).sum())
    return float(surest[order[skipped - 1]]) if skipped else np.inf
