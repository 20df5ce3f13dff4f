"""The two softmax regressions of a refit."""

import numpy as np

from stream_nb.arrays import Floats, Ids, Ints, Singles
from stream_nb.model.calibrated.common_features import CommonFeatures, Presence
from stream_nb.model.method import softmax
from stream_nb.native.jit import kernel

_WEIGHT_PULL = 5.0
_HANDFUL = 200  # documents; with fewer, the pull grows, as held-out scores are mostly noise
_BIAS_PULL = 9.0
_CORRECTION_PULL = 16.0
_SCALE_PULL = 100.0
_BLOCK = 8192  # documents times classes; keeps temporary arrays small
_MOST_CORRECTIONS = 12_000
_TRUSTS = (0.0, 0.25, 0.5)
_MOST_BIASES = 256  # with more classes, a sample has too few documents of each
_MOST_STEPS = 30
_SHORTENINGS = 0.5 ** np.arange(20)  # of a step that goes too far
_NEGLIGIBLE = 3e-4
_TOLERANCE = 2e-4  # loss left to gain, per document
_LEAST_GAIN = 1e-4  # of a step, as a share of the loss


def fit_weights(inputs: Singles, labels: Ints, sample_weight: Floats, start: Floats) -> tuple[Floats, Floats, Floats]:
    """Weights that all classes share, a bias for each class, and the scores that these give.

    Newton's method on inputs[document, class, weight], from `start` and pulled toward it. Overwrites `inputs`.
    """
    documents, classes, size = inputs.shape
    everyone = np.arange(documents)
    inputs -= inputs[everyone, labels][:, None]
    flat = inputs.reshape(-1, size)
    free = size + (classes if classes <= _MOST_BIASES else 0)
    at_once = _BLOCK // classes + 1
    blocks = [slice(first, first + at_once) for first in range(0, documents, at_once)]
    origin = np.append(start, np.zeros(classes))
    pull = np.append(np.full(size, _WEIGHT_PULL * (1 + _HANDFUL / documents)), np.full(classes, _BIAS_PULL))

    def score(point: Floats) -> Floats:
        return np.asarray((flat @ point[:size].astype(np.float32)).reshape(documents, classes) + point[size:])

    def evaluate(point: Floats) -> tuple[float, Floats]:
        loss, probabilities = _log_loss(score(point), labels, sample_weight)
        return loss + float(pull @ (point - origin) ** 2) / 2, probabilities

    point = origin
    loss, probabilities = evaluate(point)
    for _ in range(_MOST_STEPS):
        gradient, hessian = (pull * (point - origin))[:free], np.diag(pull[:free])
        for block in blocks:
            slope, curvature = _derivatives(
                inputs[block], labels[block], sample_weight[block], probabilities[block], free
            )
            gradient, hessian = gradient + slope, hessian + curvature
        step = np.pad(np.linalg.solve(hessian, gradient), (0, len(point) - free))
        if gradient @ step[:free] < _TOLERANCE * documents:
            break
        for shortening in _SHORTENINGS:
            trial_loss, trial_chances = evaluate(point - shortening * step)
            if trial_loss < loss:
                point, loss, probabilities = point - shortening * step, trial_loss, trial_chances
                break
        else:
            break
    return point[:size], point[size:], score(point)


def fit_corrections(
    common: CommonFeatures, scales: Floats, scores: Floats, labels: Ints, sample_weight: Floats
) -> tuple[Ids, Floats, float]:
    """The commonest features' ids, in rising order, with a small weight for each class; and a factor for `scores`.

    Counts cannot tell which features come together and so say the same thing twice. A regression can.
    """
    documents, classes = scores.shape
    present = common.commonest(_MOST_CORRECTIONS // classes)
    ids, scales = present.ids, scales[:, None]
    if not len(ids):
        return ids, np.empty(0), 1.0
    # Keep only so much of the corrections as helps documents that they were not fitted on.
    unseen = np.arange(documents) % 3 == 0
    corrections, stretch = _regress(present, scales, scores, labels, sample_weight * ~unseen)
    change = scales * present.by_document(corrections) + stretch * scores
    trust = min(_TRUSTS, key=lambda trust: _log_loss(scores + trust * change, labels, sample_weight * unseen)[0])
    if not trust:
        return ids[:0], np.empty(0), 1.0
    trust = min(2 * trust, 1.0)  # a fit on all the documents deserves more
    corrections, stretch = _regress(present, scales, scores, labels, sample_weight)
    return ids, trust * corrections, 1 + trust * stretch


def _regress(
    present: Presence, scales: Floats, scores: Floats, labels: Ints, sample_weight: Floats
) -> tuple[Floats, float]:
    """Weights by feature and class, and the share by which `scores` should grow beside them."""
    documents, classes = scores.shape
    # Each unknown is measured in units of its own curvature, so that a few steps are enough.
    _, probabilities = _log_loss(scores.copy(), labels, sample_weight)
    doubt = sample_weight[:, None] * probabilities * (1 - probabilities)
    centred = scores - (probabilities * scores).sum(axis=1, keepdims=True)
    curvature = present.by_feature(scales**2 * doubt).ravel() + _CORRECTION_PULL
    units = np.append(curvature, sample_weight @ (probabilities * centred**2).sum(axis=1) + _SCALE_PULL) ** -0.5
    pull = np.append(np.full(len(curvature), _CORRECTION_PULL), _SCALE_PULL)

    def evaluate(scaled: Floats) -> tuple[float, Floats]:
        point = scaled * units
        corrections = scales * present.by_document(point[:-1].reshape(-1, classes))
        loss, errors = _log_loss(scores * (1 + point[-1]) + corrections, labels, sample_weight)
        errors[np.arange(documents), labels] -= 1
        errors *= sample_weight[:, None]
        gradient = np.append(present.by_feature(scales * errors), np.sum(errors * scores)) + pull * point
        return loss + float(pull @ point**2) / 2, gradient * units

    from scipy.optimize import minimize  # 23 MB, which a process that only scores is spared

    options = {"maxiter": _MOST_STEPS, "ftol": _LEAST_GAIN}
    point = minimize(evaluate, np.zeros(len(units)), jac=True, method="L-BFGS-B", options=options).x * units
    return point[:-1].reshape(-1, classes), float(point[-1])


def _log_loss(scores: Floats, labels: Ints, sample_weight: Floats) -> tuple[float, Floats]:
    """And the probabilities. Overwrites `scores`."""
    everyone, likeliest = np.arange(len(scores)), scores.argmax(axis=1)
    behind = scores[everyone, likeliest] - scores[everyone, labels]
    probabilities = softmax(scores, np.empty_like(scores))
    return float(sample_weight @ (behind - np.log(probabilities[everyone, likeliest]))), probabilities


def _derivatives(
    inputs: Singles, labels: Ints, sample_weight: Floats, probabilities: Floats, free: int
) -> tuple[Floats, Floats]:
    """Of the log loss, by the weights and then by the biases if they are free. A label's own inputs are zero."""
    weighted = probabilities * sample_weight[:, None]
    means = (probabilities.astype(np.float32)[:, None] @ inputs)[:, 0]
    # Classes that a document all but rules out add little to the curvature, and among many classes most are such.
    cells = np.flatnonzero(probabilities > _NEGLIGIBLE)
    by_class, by_document = np.zeros(inputs.shape[1:], np.float32), np.zeros_like(means)
    spread = np.empty((len(cells), inputs.shape[2]), np.float32)
    _spread(inputs, means, cells, np.sqrt(weighted.take(cells), dtype=np.float32), spread, by_class, by_document)
    gradient, hessian = sample_weight @ means, (spread.T @ spread).astype(float)
    if free == len(gradient):
        return gradient, hessian
    mixed, expected = by_class - probabilities.T @ by_document, weighted.sum(axis=0)
    return (
        np.append(gradient, expected - np.bincount(labels, sample_weight, len(expected))),
        np.block([[hessian, mixed.T], [mixed, np.diag(expected) - weighted.T @ probabilities]]),
    )


@kernel
def _spread(
    inputs: Singles, means: Singles, cells: Ints, roots: Singles, out: Singles, by_class: Singles, by_document: Singles
) -> None:
    """For each cell (a document and a class): its inputs less the document's means, times its root.

    The sums by class and by document are of those times the root again.
    """
    for row in range(len(cells)):
        document, index = divmod(cells[row], inputs.shape[1])
        given, mean, spread, root = inputs[document, index], means[document], out[row], roots[row]
        for lane in range(len(spread)):
            spread[lane] = (given[lane] - mean[lane]) * root
        for sums in (by_class[index], by_document[document]):
            for lane in range(len(spread)):
                sums[lane] += spread[lane] * root
