"""Keeping the model no surer than its labels allow.

A softmax gets surer without bound as evidence adds up. Few labels cannot support that, and neither can noisy ones.
"""

import numpy as np

from stream_nb.arrays import Floats, Ints
from stream_nb.native.jit import kernel

LOWEST_LIMIT = float(np.log(0.95 / 0.05))  # log odds; up to these, scores are never changed
_HEADROOM = 0.7  # log odds above a limit, into which all greater ones are squeezed in their order
_PRIOR_ERRORS = 2.0


def fit_limits(scores: Floats, labels: Ints, sample_weight: Floats, pooled: bool) -> Floats:
    """Return, for each class, the log odds that its surest held-out predictions have earned.

    With `pooled`, all classes get the limit that they earn together.
    """
    classes, predicted = scores.shape[1], scores.argmax(axis=1)
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    order = np.argsort(second - first, kind="stable")

    def earned(rows: Ints) -> float:
        wrong = np.cumsum(sample_weight[rows] * (predicted != labels)[rows])
        right = np.cumsum(sample_weight[rows]) - wrong
        return float(np.max((right + _PRIOR_ERRORS) / (wrong + _PRIOR_ERRORS), initial=1))

    odds = np.full(classes, earned(order)) if pooled else [earned(order[predicted[order] == c]) for c in range(classes)]
    # Being right says little while the labels hold next to nothing else to be wrong about.
    others = len(labels) - np.bincount(labels, minlength=classes)
    return np.asarray(np.maximum(np.log(np.minimum(odds, (others + 1.0) ** 2)), LOWEST_LIMIT))


@kernel
def limit_confidence(scores: Floats, limits: Floats) -> None:
    """Lower each row's best score, so that it leads the second best by less than its class's limit plus headroom."""
    for row in range(len(scores)):
        best, first, second = 0, -np.inf, -np.inf
        for index in range(scores.shape[1]):
            score = scores[row, index]
            if score > second:
                if score > first:
                    best, first, second = index, score, first
                else:
                    second = score
        excess = max(first - second - limits[best], 0.0)
        scores[row, best] = first - excess + excess / (1 + excess / _HEADROOM)
