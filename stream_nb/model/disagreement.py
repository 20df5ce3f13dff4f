"""Tests whether one source's labels contradict a calibrated model more than an honest source's could.

An honest source may disagree often, because of what it is shown. So there are three likelihood-ratio tests, each blind
to one such reason, and a source must fail them all:

- given the documents, its labels are unlikely (blind to seeing only hard cases);
- given its labels, the documents are unlikely (blind to seeing mostly one class);
- the documents on which it disagrees are typical of another class (blind to seeing only the model's mistakes).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Flags, Floats, Ints, Singles

_SLIPS = 0.01  # an honest source gets this share of even the clearest documents wrong
_TOLERANCE = 1.3  # and its odds of disagreeing may be this many times what the model expects
_BAD_RATE = 0.4  # the share of a class that a bad source is taken to mislabel
_WRONG_SHARES = np.array([0.05, 0.15, 0.4, 0.8])  # of the labels that a bad source gives to a class
_ODDS_TO_FLAG = 100  # times the number of sources
_CONFIRMING = math.log(20)  # the second test needs this much less evidence than the first
_CLARITY_MARGIN = 0.15  # in the third test, for each disagreement
_START_MARGIN = math.log(20)  # a run is dated from the earliest start that is this close to the likeliest


class Verdicts(NamedTuple):
    """What a model that has not learned a source says of each of its labels, oldest first."""

    given: Ints  # the label's class
    predicted: Ints
    doubt: Singles  # the probability that the predicted class is wrong
    misfit: Singles  # the odds against the label, over the odds against its class in any document
    clarity: Singles  # the odds of the predicted class, over those of all documents that get that prediction

    def take(self, rows: Ints | Flags | slice) -> "Verdicts":
        return Verdicts(*(column[rows] for column in self))  # type: ignore[arg-type]


def odds(probabilities: Floats) -> Floats:
    """Return the odds, kept within what a fitted model can vouch for."""
    bounded = np.clip(probabilities, 0.001, 0.999)
    return bounded / (1 - bounded)


def start_of_bad_run(verdicts: Verdicts, sources: int) -> int | None:
    """Return the row from which the labels stand out, or None if they never do. `sources` is how many are tested."""
    needed, disagrees = math.log(_ODDS_TO_FLAG * sources), verdicts.given != verdicts.predicted
    expected = _TOLERANCE / odds(1.0 - verdicts.doubt.astype(float))
    honest = _SLIPS + (1 - _SLIPS) * expected / (1 + expected)
    evidence = np.where(disagrees, np.log1p(_BAD_RATE * (1 - honest) / honest), math.log1p(-_BAD_RATE))
    starts = []
    for rows in _suspect_rows(verdicts.predicted, evidence, needed):
        start, end, strength, penalty = _strongest_run(evidence[rows])
        if strength < needed + penalty:
            continue
        # The run takes in the labels of other classes around it, so that its ends are not picked to suit the others.
        first, last = rows[start - 1] + 1 if start else 0, rows[end] if end < len(rows) else len(evidence)
        run = verdicts.take(slice(first, last))
        wrong = verdicts.take(rows[start:end][disagrees[rows[start:end]]])
        misfits = _misfit_evidence(run, wrong) >= needed + penalty - _CONFIRMING
        if misfits and _are_clear_cases(run, wrong, needed):
            starts.append((strength, int(first)))
    return max(starts)[1] if starts else None


def _suspect_rows(predicted: Ints, evidence: Floats, needed: float) -> Iterator[Ints]:
    """Yield all rows, and then those of each predicted class, wherever they could hold enough evidence."""
    most = np.bincount(predicted, np.maximum(evidence, 0))
    if most.sum() >= needed:
        yield np.arange(len(predicted))
        yield from (np.flatnonzero(predicted == index) for index in np.flatnonzero(most >= needed))


def _strongest_run(evidence: Floats) -> tuple[int, int, float, float]:
    """Return the start, end and sum of the strongest run (Page's CUSUM), and the cost of having chosen its start."""
    sums = np.concatenate(([0.0], np.cumsum(evidence)))
    penalties = np.full(len(sums), math.log(len(sums)))
    penalties[0] = 0
    costs = sums + penalties
    end = int(np.argmax(sums - np.minimum.accumulate(costs)))
    likeliest = int(np.argmin(costs[: end + 1]))
    start = int(np.argmax(costs <= costs[likeliest] + _START_MARGIN))
    return start, end, sums[end] - sums[likeliest], penalties[likeliest]


def _misfit_evidence(run: Verdicts, wrong: Verdicts) -> float:
    """Return the log-likelihood ratio that documents of other classes are mixed into the run's classes."""
    ratios = np.log1p(_WRONG_SHARES[:, None] * (run.misfit / _TOLERANCE - 1))
    commonest = run.given == np.bincount(wrong.given).argmax()
    return float(max(ratios.sum(axis=1).max(), ratios[:, commonest].sum(axis=1).max()))


def _are_clear_cases(run: Verdicts, wrong: Verdicts, needed: float) -> bool:
    """Return whether these disagreements are on ordinary documents, and not only on those that fool the model.

    The more of its labels disagree, the likelier it is that a source is sent the mistakes, and the more this asks.
    """
    bar = np.mean(run.given != run.predicted) * (2 * needed + _CLARITY_MARGIN * len(wrong.given))
    return bool(np.log((1 + wrong.clarity) / 2).sum() > bar)
