"""What a `block` threshold would have done for each class, and the lowest one that reaches a precision."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.special import betaincinv

from stream_nb.model.quality import class_columns
from stream_nb.thresholds.bounds import fewest_trials

CONFIDENCE = 0.95
# Short enough to type, and finer near 1: ..., 0.89, 0.9, 0.905, ..., 0.99, 0.9905, ..., 0.999999.
GRID = np.unique(
    [step / 100 for step in range(1, 90)]
    + [round(1 - step * 5 * 10.0**-digits, digits) for digits in range(3, 8) for step in range(2, 21)]
)[::-1]

Counts = NDArray[np.int64]


class Curve(NamedTuple):
    """One class's flagged and rightly flagged documents at each threshold of GRID, from the highest down."""

    flagged: Counts
    right: Counts
    support: int


class Threshold(Struct):
    threshold: float
    precision: float
    precision_at_least: float
    recall: float
    flagged: int


class Curves:
    """Accumulates each class's curve as counts by threshold, so that memory does not grow with the documents."""

    def __init__(self) -> None:
        # Per class key, a histogram of [wrong, right] by the highest threshold reached. The last bin is for none.
        self._counts: dict[str, Counts] = defaultdict(lambda: np.zeros((2, len(GRID) + 1), np.int64))

    def add(
        self,
        classes: Sequence[str],
        probabilities: NDArray[np.float64],
        truths: Sequence[str],
        decided: NDArray[np.bool_],
    ) -> None:
        """Count a scored batch. A document that is not `decided` goes to review, so no threshold blocks it."""
        keys, true = class_columns(classes, truths)
        reached = np.full((len(true), len(keys)), len(GRID))
        reached[decided, : len(classes)] = np.searchsorted(-GRID, -probabilities[decided])
        right = true[:, None] == np.arange(len(keys))
        for row, column in np.argwhere(right | (reached < len(GRID))).tolist():
            self._counts[keys[column]][int(right[row, column]), reached[row, column]] += 1

    def curve(self, key: str) -> Curve:
        wrong, right = self._counts[key].cumsum(axis=1)
        return Curve((wrong + right)[:-1], right[:-1], int(right[-1]))


def fewest_flagged(precision: float) -> int:
    """Return how many flagged documents, all of them right, it takes to show this precision.

    >>> fewest_flagged(0.99)
    299
    """
    return fewest_trials(1 - precision, 1 - CONFIDENCE)


def threshold_for(curve: Curve, precision: float) -> Threshold | None:
    """Return the lowest threshold whose exact (Clopper-Pearson) lower bound reaches `precision`.

    Picking the best of many thresholds would invalidate the bound; fixed-sequence testing, which goes down the
    thresholds until one fails, does not. The highest thresholds flag too few documents to pass, so a sequence starts
    wherever the number flagged has doubled, and at 0.5. The sequences split the error rate (Bonferroni).
    """
    flagged, right = curve.flagged, curve.right
    sizes = 2 * fewest_flagged(precision) * 2 ** np.arange(20)
    starts = {start for start in np.searchsorted(flagged, sizes).tolist() if start < len(GRID)}
    starts.add(GRID.tolist().index(0.5))
    risk = (1 - CONFIDENCE) / len(starts)
    bounds = np.where(right > 0, betaincinv(np.maximum(right, 1), flagged - right + 1, risk), 0.0)
    passed = [at for start in starts for at in range(start, len(GRID)) if bounds[start : at + 1].min() >= precision]
    if not passed:
        return None
    # Of thresholds that catch the same documents, the highest is the safest.
    best = min(passed, key=lambda at: (-right[at], at))
    return Threshold(
        threshold=float(GRID[best]),
        precision=float(right[best] / flagged[best]),
        precision_at_least=float(bounds[best]),
        recall=float(right[best] / curve.support),
        flagged=int(flagged[best]),
    )


def best_threshold(curve: Curve, precision: float) -> Threshold | None:
    """Return the threshold for `precision` or, if there is none, for about the highest lower target that has one."""
    targets = [precision, *GRID[precision > GRID].tolist()]
    if found := threshold_for(curve, precision):
        return found
    at = bisect_left(targets, True, key=lambda target: threshold_for(curve, target) is not None)
    return threshold_for(curve, targets[at]) if at < len(targets) else None
