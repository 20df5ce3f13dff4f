"""Fitting how one space's vectors are weighed, on labels that are each scored as if they had not been learned."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_nb.arrays import Flags, Floats, Ints, Singles
from stream_nb.counts.delta import ENCODED, Blend, Covariance, Space, VectorFit
from stream_nb.model.calibrated.confidence import fit_limits, limit_confidence
from stream_nb.model.calibrated.regression import PARTS, fit_weights
from stream_nb.model.calibrated.sample import FEW_CLASSES
from stream_nb.model.method import softmax
from stream_nb.model.vectors.gaussian import COSINE, Gaussian, class_sums, fit_covariance
from stream_nb.model.vectors.quadratic import FEWEST_VECTORS, balanced_rows, fit_quadratic
from stream_nb.model.vectors.scoring import EARLIER, LEAST_PROBABILITY, PRIOR, TERMS, blend_inputs

# Starting weights of a vector on its own: if vectors are useless, and if they are useful, without and with the
# quadratic term. Each term has a spread of 1 here.
_USELESS = np.array([0, 1, 0, 0, 0])
_USEFUL = np.array([[0, 0.9, 0.9, 1.1, 0], [0, 0.9, 0.1, 0.5, 1.5]])
_LEAST_SPREADS = 1.0, 0.1, 0.05  # of the discriminant, the cosine and the quadratic term
# The starting weight of each of two opinions falls from 1 by this much of the other's share in what they know.
_OVERLAPS = np.array([0.6, 0.8])  # the earlier one, and the vector's
_LEAST_KNOWLEDGE = 1.0  # log loss, summed over the sample
# The earlier opinion's weights were fitted to these same labels, which flatters it by about this much log loss.
_OPTIMISM_PER_LABEL, _MOST_OPTIMISM = 0.15, 15.0
_ALONE_FIRMNESS = 0.2  # these two multiply the penalty on leaving the starting weights
_BESIDE_FIRMNESS = 100.0  # over the number of classes
_LIMIT_EVIDENCE = 2.0  # times that a label counts toward a limit, which makes that Laplace's rule of succession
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
    regressed = balanced_rows(labels) & (len(labels) >= FEWEST_VECTORS and len(classes.keys) <= FEW_CLASSES)

    def fit_to(rows: Flags) -> Covariance:
        quadratic = fit_quadratic(vectors[rows & regressed], labels[rows & regressed], len(classes.keys))
        return replace(fit_covariance(vectors[rows], labels[rows]), quadratic=quadratic)

    whole, cross_fitted = fit_to(np.ones(len(labels), bool)), [fit_to(sample.parts != part) for part in range(PARTS)]
    shifts, moved = _shifts(classes, sample)
    gaussians = [Gaussian(own, space.length, [*range(len(classes.keys))]) for own in cross_fitted]
    terms, judged = _held_out_terms(gaussians, classes, sample, shifts, moved)
    inputs = blend_inputs(sample.probabilities, classes.prior, classes.offset, terms)[judged]
    labels, weights, informed = labels[judged], sample.weights[judged], sample.informed[judged]

    useful = _chance_of_use(inputs[..., TERMS][..., COSINE], labels)
    start = (1 - useful) * _USELESS + useful * _USEFUL[int(all(own.quadratic for own in cross_fitted))]
    alone = _fit_alone(inputs, labels, weights, start)
    beside, scores = _fit_beside(inputs[informed], labels[informed], weights[informed], alone, useful)
    sure = np.inf
    if space.origin == ENCODED:
        before, after = sample.probabilities[judged][informed], softmax(scores + classes.offset, np.empty_like(scores))
        sure = _sure_enough(before, after, labels[informed], weights[informed])
    return VectorFit(
        space,
        classes.rows.tolist(),
        {key: shift.astype("<f2").tobytes() for key, shift in zip(classes.keys, shifts, strict=True) if shift.any()},
        whole,
        cross_fitted,
        beside,
        alone,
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
    terms, judged = np.zeros((len(sample.labels), size, 3), np.float32), np.zeros(len(sample.labels), bool)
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


def _fit_alone(inputs: Singles, labels: Ints, weights: Floats, start: Floats) -> Blend:
    """Return the blend for a vector on its own."""
    units, terms = np.ones(len(start), np.float32), inputs[..., TERMS]
    spreads = (terms - terms.mean(axis=1, keepdims=True)).std(axis=(0, 1)) if len(labels) else 0
    units[TERMS] = np.maximum(spreads, _LEAST_SPREADS)
    scaled = inputs / units
    scaled[..., EARLIER] = 0
    fitted, biases, scores = _regress(scaled, labels, weights, start, _ALONE_FIRMNESS)
    return _blend(fitted / units, biases, scores, labels, weights)


def _fit_beside(inputs: Singles, labels: Ints, weights: Floats, alone: Blend, useful: float) -> tuple[Blend, Floats]:
    """Return the blend of the earlier opinion with that of the vector `alone`, and the scores that it gives.

    Two good opinions make too few mistakes to fit much to. But both are calibrated, so a good start is known.
    The earlier opinion gives way only as far as the vectors are likely to be `useful`.
    """
    earlier, prior = np.eye(TERMS.stop)[[EARLIER, PRIOR]]
    # Each opinion is taken less the prior, which would otherwise count twice.
    recipes = np.array([earlier - prior, [*alone.weights, alone.quadratic] - prior, prior], np.float32)
    opinions = inputs @ recipes.T
    words, vector, ignorance = opinions.transpose(2, 0, 1)
    vector += np.array(alone.biases, np.float32)
    losses = np.array([_log_loss(ignorance + opinion, labels, weights) for opinion in (words, vector)])
    losses[0] += useful * min(_OPTIMISM_PER_LABEL * len(labels), _MOST_OPTIMISM)
    knowledge = np.maximum(_log_loss(ignorance, labels, weights) - losses, 0) + _LEAST_KNOWLEDGE
    start = np.append(1 - _OVERLAPS * knowledge[::-1] / knowledge.sum(), 1)
    fitted, biases, scores = _regress(opinions, labels, weights, start, _BESIDE_FIRMNESS / inputs.shape[1])
    blend = _blend(fitted @ recipes, biases + fitted[1] * np.array(alone.biases), scores, labels, weights)
    limit_confidence(scores, np.array(blend.limits))
    return blend, scores


def _log_loss(scores: Singles, labels: Ints, weights: Floats) -> float:
    probabilities = softmax(scores.astype(float), np.empty(scores.shape))[np.arange(len(labels)), labels]
    return -float(_normalised(weights) @ np.log(np.maximum(probabilities, LEAST_PROBABILITY)))


def _normalised(weights: Floats) -> Floats:
    return weights / weights.mean() if len(weights) else weights


def _regress(
    inputs: Singles, labels: Ints, weights: Floats, start: Floats, firmness: float
) -> tuple[Floats, Floats, Floats]:
    """Return what `fit_weights` does, with its penalty on the weights multiplied by `firmness`."""
    if not len(labels):
        return start, np.zeros(inputs.shape[1]), np.empty(inputs.shape[:2])
    scale = firmness**0.5
    fitted, biases, scores = fit_weights(inputs / scale, labels, _normalised(weights), start * scale)
    return fitted / scale, biases, scores


def _blend(fitted: Floats, biases: Floats, scores: Floats, labels: Ints, weights: Floats) -> Blend:
    """Return the blend with these weights and biases, and the limits that their held-out `scores` earn."""
    limits = fit_limits(scores, labels, _LIMIT_EVIDENCE * _normalised(weights), pooled=len(biases) > FEW_CLASSES)
    *first, quadratic = fitted.tolist()
    return Blend(first, biases.tolist(), limits.tolist(), quadratic)


def _sure_enough(before: Floats, after: Floats, labels: Ints, weights: Floats) -> float:
    """Return the least probability from which on texts can go without the encoder, at a small cost in log loss."""
    rows, surest = np.arange(len(labels)), before.max(axis=1, initial=0)
    order, weights = np.argsort(-surest), _normalised(weights)
    logs = np.log(np.maximum(after, LEAST_PROBABILITY))
    gains = weights[:, None] * (logs - np.log(np.maximum(before, LEAST_PROBABILITY)))
    expected, observed = (after * gains).sum(axis=1), gains[rows, labels]
    costs = np.maximum(expected[order].cumsum(), observed[order].cumsum()) + _SKIPPING_DOUBT
    within = costs <= _SKIPPING_COST * -(weights @ logs[rows, labels])
    skipped = int(np.logical_and.accumulate(within).sum())
    return float(surest[order[skipped - 1]]) if skipped else np.inf
