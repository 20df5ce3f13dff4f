"""Confidence bounds on a share."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, betaincinv

from stream_nb.arrays import Flags, Floats, Ints


def shows_rate(events: ArrayLike, trials: ArrayLike, rates: ArrayLike, error: float) -> Flags:
    """Return whether so few events show a rate of at most `rates`, by the exact binomial test."""
    return np.asarray(bdtr(np.maximum(events, 0), trials, rates) <= error)


def most_events(trials: ArrayLike, rates: ArrayLike, error: float) -> Ints:
    """Return the most events in `trials` that still show a rate of at most `rates`, or -1 if even none is too many.

    The test is wrong with probability `error`.

    >>> most_events([58, 59, 1000], 0.05, 0.05).tolist()
    [-1, 0, 38]
    """
    counts, rates = np.broadcast_arrays(np.asarray(trials, np.int64), rates)
    passes, fails = np.full(counts.shape, -1), counts
    while (open_ := fails - passes > 1).any():
        middle = (passes + fails) // 2
        shown = shows_rate(middle, counts, rates, error)
        passes, fails = np.where(open_ & shown, middle, passes), np.where(open_ & ~shown, middle, fails)
    return passes


def fewest_trials(rate: float, error: float) -> int:
    """Return how many trials without an event it takes to show a rate of at most `rate`.

    >>> fewest_trials(0.05, 0.05)
    59
    """
    return math.ceil(math.log(error) / math.log1p(-rate))


def interval(events: int, trials: int, error: float = 0.05) -> tuple[float, float]:
    """Return the exact (Clopper-Pearson) two-sided interval for a share."""
    low = betaincinv(events, trials - events + 1, error / 2) if events else 0.0
    high = betaincinv(events + 1, trials - events, 1 - error / 2) if events < trials else 1.0
    return float(low), float(high)


def least_share(events: Floats, trials: Floats, deviations: float) -> Floats:
    """Return Wilson's lower bound, which is cheap enough to compute while scoring."""
    square, trials = deviations**2, np.maximum(trials, 1)
    spread = deviations * np.sqrt(events * (1 - events / trials) + square / 4)
    return np.asarray(np.maximum(events + square / 2 - spread, 0) / (trials + square))
