"""Softmax regression whose weights are shared by all classes, with a bias for each."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.delta import Floats, Ints

_WEIGHT_PULL = 3.0
_BIAS_PULL = 9.0
_MOST_BIASES = 256  # with more classes, a sample has too few documents of each
_MOST_STEPS = 30
_TOLERANCE = 1e-5  # loss left to gain, per document


def softmax(scores: Floats, out: Floats) -> Floats:
    """Overwrites `scores`."""
    # numpy reduces slowly along a short last axis.
    by_class = scores.T.copy() if scores.shape[1] < 32 else scores.T
    by_class -= by_class.max(axis=0)
    np.exp(by_class, out=by_class)
    np.divide(by_class, by_class.sum(axis=0), out=out.T)
    return out


def fit(inputs: NDArray[np.float32], labels: Ints, importance: Floats, start: Floats) -> tuple[Floats, Floats]:
    """Newton's method on inputs[document, class, weight], from `start` and pulled toward it. Overwrites `inputs`."""
    documents, classes, size = inputs.shape
    everyone = np.arange(documents)
    inputs -= inputs[everyone, labels][:, None]
    flat = inputs.reshape(-1, size)
    free = size + (classes if classes <= _MOST_BIASES else 0)
    origin = np.append(start, np.zeros(classes))
    pull = np.append(np.full(size, _WEIGHT_PULL), np.full(classes, _BIAS_PULL))

    def evaluate(point: Floats) -> tuple[float, Floats]:
        scores = (flat @ point[:size].astype(np.float32)).reshape(documents, classes) + point[size:]
        own = scores[everyone, labels] - scores.max(axis=1)
        chances = softmax(scores, np.empty_like(scores))
        loss = importance @ (-own - np.log(chances.max(axis=1))) + pull @ (point - origin) ** 2 / 2
        return float(loss), chances

    point = origin
    loss, chances = evaluate(point)
    for _ in range(_MOST_STEPS):
        gradient, hessian = _derivatives(inputs, labels, importance, chances, free)
        gradient += (pull * (point - origin))[:free]
        step = np.pad(np.linalg.solve(hessian + np.diag(pull[:free]), gradient), (0, len(point) - free))
        if gradient @ step[:free] < _TOLERANCE * documents:
            break
        for shortening in 0.5 ** np.arange(20):
            trial_loss, trial_chances = evaluate(point - shortening * step)
            if trial_loss < loss:
                point, loss, chances = point - shortening * step, trial_loss, trial_chances
                break
        else:
            break
    return point[:size], point[size:]


def _derivatives(
    inputs: NDArray[np.float32], labels: Ints, importance: Floats, chances: Floats, free: int
) -> tuple[Floats, Floats]:
    """Of the log loss, by the weights and then by the biases if they are free. A label's own inputs are zero."""
    weighted = chances * importance[:, None]
    means = (chances.astype(np.float32)[:, None] @ inputs)[:, 0].astype(float)
    # Classes that a document all but rules out add nothing to the curvature, and among many classes most are such.
    documents, classes = np.nonzero(chances > 1e-4)
    roots = np.sqrt(weighted[documents, classes])
    spread = (inputs[documents, classes] - means[documents]) * roots[:, None]
    gradient, hessian = importance @ means, spread.T @ spread
    if free == len(gradient):
        return gradient, hessian
    mixed = np.array([np.bincount(classes, column * roots, chances.shape[1]) for column in spread.T])
    expected = weighted.sum(axis=0)
    return (
        np.append(gradient, expected - np.bincount(labels, importance, len(expected))),
        np.block([[hessian, mixed], [mixed.T, np.diag(expected) - weighted.T @ chances]]),
    )
