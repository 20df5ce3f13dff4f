"""The two softmax regressions of a refit."""

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from stream_nb.arrays import Floats, Ids, Ints, Singles
from stream_nb.counts.delta import Calibration
from stream_nb.documents import Content, text_hash
from stream_nb.features.vectors.packing import pack_vector
from stream_nb.model.calibrated.common_features import CommonFeatures, Presence
from stream_nb.model.method import softmax
from stream_nb.native.jit import kernel

PARTS = 3  # of the sample, for fitting corrections without some of the documents
_WEIGHT_PENALTY = 5.0
_SMALL_SAMPLE = 200  # documents; with fewer, held-out scores are mostly noise, so the penalty grows
_BIAS_PENALTY = 9.0
_CORRECTION_PENALTY = 16.0
_SCALE_PENALTY = 100.0
_BLOCK = 8192  # documents times classes; keeps temporary arrays small
_MOST_CORRECTIONS = 12_000
_SHRINKAGES = (0.0, 0.25, 0.5)  # shares of the corrections that are tried on a validation set
_MOST_BIASES = 256  # with more classes, a sample has too few documents of each
_MOST_STEPS = 30
_STEP_SIZES = 0.5 ** np.arange(20)  # for the backtracking line search
_NEGLIGIBLE = 3e-4  # a probability that is left out of the Hessian
_TOLERANCE = 2e-4  # Newton's method stops at this squared decrement per document
_LEAST_GAIN = 1e-4  # L-BFGS stops when a step lowers the loss by less than this share


def part_of(document: Content) -> int:
    """Return which part of a sample the document belongs to."""
    vector = pack_vector(document.vector)
    return (xxh3_64_intdigest(vector) if vector else text_hash(document.text or "")) % PARTS


def without_part(fitted: Calibration, part: int) -> Calibration:
    """Return the calibration with all that was learned from single documents as it was fitted without this part."""
    vectors = [replace(fit, covariance=fit.cross_fitted[part]) for fit in fitted.vectors]
    return replace(
        fitted, corrections=fitted.cross_fitted[part] if fitted.cross_fitted else fitted.corrections, vectors=vectors
    )


def fit_weights(inputs: Singles, labels: Ints, sample_weight: Floats, start: Floats) -> tuple[Floats, Floats, Floats]:
    """Return weights that all classes share, a bias for each class, and the scores that these give.

    Newton's method minimises the weighted log loss on inputs[document, class, weight], plus an L2 penalty on the
    distance from `start`. It overwrites `inputs`.
    """
    documents, classes, size = inputs.shape
    rows = np.arange(documents)
    inputs -= inputs[rows, labels][:, None]
    flat = inputs.reshape(-1, size)
    free = size + (classes if classes <= _MOST_BIASES else 0)
    at_once = _BLOCK // classes + 1
    blocks = [slice(first, first + at_once) for first in range(0, documents, at_once)]
    origin = np.append(start, np.zeros(classes))
    l2_penalty = np.append(
        np.full(size, _WEIGHT_PENALTY * (1 + _SMALL_SAMPLE / documents)), np.full(classes, _BIAS_PENALTY)
    )

    def score(point: Floats) -> Floats:
        return np.asarray((flat @ point[:size].astype(np.float32)).reshape(documents, classes) + point[size:])

    def evaluate(point: Floats) -> tuple[float, Floats]:
        loss, probabilities = _log_loss(score(point), labels, sample_weight)
        return loss + float(l2_penalty @ (point - origin) ** 2) / 2, probabilities

    point = origin
    loss, probabilities = evaluate(point)
    for _ in range(_MOST_STEPS):
        gradient, hessian = (l2_penalty * (point - origin))[:free], np.diag(l2_penalty[:free])
        for block in blocks:
            slope, curvature = _derivatives(
                inputs[block], labels[block], sample_weight[block], probabilities[block], free
            )
            gradient, hessian = gradient + slope, hessian + curvature
        step = np.pad(np.linalg.solve(hessian, gradient), (0, len(point) - free))
        if gradient @ step[:free] < _TOLERANCE * documents:
            break
        for step_size in _STEP_SIZES:
            trial_loss, trial_probabilities = evaluate(point - step_size * step)
            if trial_loss < loss:
                point, loss, probabilities = point - step_size * step, trial_loss, trial_probabilities
                break
        else:
            break
    return point[:size], point[size:], score(point)


def fit_corrections(
    common: CommonFeatures, scales: Floats, scores: Floats, labels: Ints, sample_weight: Floats, parts: Ints
) -> tuple[Ids, list[Floats], float]:
    """Return the commonest features' ids in rising order, their corrections by class, and a factor for `scores`.

    Counts cannot show that features are correlated, and so say the same thing twice. A regression can.
    The first corrections are fitted to all the documents, and the others to all but each of the `parts` in turn.
    """
    present = common.commonest(_MOST_CORRECTIONS // scores.shape[1])
    ids, scales = present.ids, scales[:, None]
    if not len(ids):
        return ids, [np.empty(0)], 1.0
    # Choose how far to shrink the corrections on a third of the documents, which they are not fitted on.
    validation = parts == 0
    corrections, stretch = _regress(present, scales, scores, labels, sample_weight * ~validation)
    change = scales * present.by_document(corrections) + stretch * scores
    shrinkage = min(
        _SHRINKAGES, key=lambda shrinkage: _log_loss(scores + shrinkage * change, labels, sample_weight * validation)[0]
    )
    if not shrinkage:
        return ids[:0], [np.empty(0)], 1.0
    shrinkage = min(2 * shrinkage, 1.0)  # a fit on all the documents needs less shrinking
    others = [_regress(present, scales, scores, labels, sample_weight * (parts != part))[0] for part in range(1, PARTS)]
    whole, stretch = _regress(present, scales, scores, labels, sample_weight)
    return ids, [shrinkage * fit for fit in (whole, corrections, *others)], 1 + shrinkage * stretch


def _regress(
    present: Presence, scales: Floats, scores: Floats, labels: Ints, sample_weight: Floats
) -> tuple[Floats, float]:
    """Return corrections by feature and class, and the share by which `scores` should grow beside them."""
    documents, classes = scores.shape
    # Precondition with the Hessian's diagonal, so that a few steps are enough.
    _, probabilities = _log_loss(scores.copy(), labels, sample_weight)
    variance = sample_weight[:, None] * probabilities * (1 - probabilities)
    centred = scores - (probabilities * scores).sum(axis=1, keepdims=True)
    curvature = present.by_feature(scales**2 * variance).ravel() + _CORRECTION_PENALTY
    units = np.append(curvature, sample_weight @ (probabilities * centred**2).sum(axis=1) + _SCALE_PENALTY) ** -0.5
    l2_penalty = np.append(np.full(len(curvature), _CORRECTION_PENALTY), _SCALE_PENALTY)

    def evaluate(scaled: Floats) -> tuple[float, Floats]:
        point = scaled * units
        corrections = scales * present.by_document(point[:-1].reshape(-1, classes))
        loss, errors = _log_loss(scores * (1 + point[-1]) + corrections, labels, sample_weight)
        errors[np.arange(documents), labels] -= 1
        errors *= sample_weight[:, None]
        gradient = np.append(present.by_feature(scales * errors), np.sum(errors * scores)) + l2_penalty * point
        return loss + float(l2_penalty @ point**2) / 2, gradient * units

    from scipy.optimize import minimize  # 23 MB, which a process that only scores is spared

    options = {"maxiter": _MOST_STEPS, "ftol": _LEAST_GAIN}
    point = minimize(evaluate, np.zeros(len(units)), jac=True, method="L-BFGS-B", options=options).x * units
    return point[:-1].reshape(-1, classes), float(point[-1])


def _log_loss(scores: Floats, labels: Ints, sample_weight: Floats) -> tuple[float, Floats]:
    """Return the weighted log loss and the softmax probabilities. Overwrite `scores`."""
    rows, likeliest = np.arange(len(scores)), scores.argmax(axis=1)
    behind = scores[rows, likeliest] - scores[rows, labels]
    probabilities = softmax(scores, np.empty_like(scores))
    return float(sample_weight @ (behind - np.log(probabilities[rows, likeliest]))), probabilities


def _derivatives(
    inputs: Singles, labels: Ints, sample_weight: Floats, probabilities: Floats, free: int
) -> tuple[Floats, Floats]:
    """Return the log loss's gradient and Hessian, by the weights and then by the biases if those are free.

    The inputs of each document's true class must be zero.
    """
    weighted = probabilities * sample_weight[:, None]
    means = (probabilities.astype(np.float32)[:, None] @ inputs)[:, 0]
    # Classes that a document all but rules out add little to the curvature, and among many classes most are such.
    cells = np.flatnonzero(probabilities > _NEGLIGIBLE)
    by_class, by_document = np.zeros(inputs.shape[1:], np.float32), np.zeros_like(means)
    centred = np.empty((len(cells), inputs.shape[2]), np.float32)
    _centre(inputs, means, cells, np.sqrt(weighted.take(cells), dtype=np.float32), centred, by_class, by_document)
    gradient, hessian = sample_weight @ means, (centred.T @ centred).astype(float)
    if free == len(gradient):
        return gradient, hessian
    mixed, expected = by_class - probabilities.T @ by_document, weighted.sum(axis=0)
    return (
        np.append(gradient, expected - np.bincount(labels, sample_weight, len(expected))),
        np.block([[hessian, mixed.T], [mixed, np.diag(expected) - weighted.T @ probabilities]]),
    )


@kernel
def _centre(
    inputs: Singles, means: Singles, cells: Ints, roots: Singles, out: Singles, by_class: Singles, by_document: Singles
) -> None:
    """Write, for each cell (a document and a class), its inputs less the document's means, times roots[cell].

    The Hessian is out.T @ out. Also add each row, times its root again, to `by_class` and `by_document`.
    """
    for row in range(len(cells)):
        document, index = divmod(cells[row], inputs.shape[1])
        given, mean, centred, root = inputs[document, index], means[document], out[row], roots[row]
        for lane in range(len(centred)):
            centred[lane] = (given[lane] - mean[lane]) * root
        for sums in (by_class[index], by_document[document]):
            for lane in range(len(centred)):
                sums[lane] += centred[lane] * root
