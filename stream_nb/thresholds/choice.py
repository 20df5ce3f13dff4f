"""Choosing the block threshold: the Benjamini-Hochberg procedure, on the levels of `levels.py`.

If a level flags the share b of traffic and at most the share a of harmless documents, its precision is at least
1 - a / b, whatever share of traffic is harmful.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from stream_nb.arrays import Floats, Ints
from stream_nb.thresholds.bounds import most_events, shows_rate
from stream_nb.thresholds.levels import BINS, FALSE_ALARM_ERROR, FALSE_ALARMS, LEVELS, bins_of, cutoffs_of
from stream_nb.thresholds.traffic import Traffic

NO_BLOCKS = -1  # in place of a level
_MOST_DISCOUNT = 0.2  # of the blocks of a level that only just reaches the target
_LABEL_COUNTS = np.geomspace(10, 1e7, 146).astype(np.int64)  # that `labels_needed` tries, 10% apart


class Outlook(NamedTuple):
    """What `block_precision` comes to at a steady share of harmful traffic."""

    threshold: float | None  # None: nothing is blocked
    best_precision: float  # the highest target at which anything would be blocked
    more_harmless: int | None  # labels; see `labels_needed`


def least_precisions(cutoffs: Floats, flagged: Floats, dilution: float = 1.0) -> Floats:
    """Return a lower bound on each level's precision, given the share of traffic that it flags."""
    usable = (cutoffs[:LEVELS] <= 1) & (flagged > 0)
    return np.where(usable, np.maximum(1 - dilution * FALSE_ALARMS / np.where(usable, flagged, 1), 0), 0)


def block_level(labels: int, cutoffs: Floats, flagged: Floats, precision: float, dilution: float = 1.0) -> int:
    """Return the level to block at, or NO_BLOCKS. The cutoffs rest on so many harmless `labels`.

    Of the levels that reach `precision`, it is the one that flags the most beyond its false alarms. A looser one would
    add little but harmless documents, only because the target leaves room for them. One that barely reaches it is
    discounted, so the threshold keeps a margin wherever that costs few blocks.
    """
    levels = np.flatnonzero(least_precisions(cutoffs, flagged, dilution) >= precision)
    if not len(levels):
        return NO_BLOCKS
    shares = flagged[levels]
    p_values = bdtr(_false_alarms(labels)[levels], labels, (1 - precision) * shares / dilution)  # of a missed target
    gains = shares * (1 - _MOST_DISCOUNT * p_values / FALSE_ALARM_ERROR) - FALSE_ALARMS[levels]
    return int(levels[gains.argmax()])


@lru_cache(maxsize=16)
def _false_alarms(labels: int) -> Ints:
    """Return how many of the harmless labels each level may flag."""
    return most_events(labels, FALSE_ALARMS, FALSE_ALARM_ERROR)


def labels_needed(labels: int, cutoffs: Floats, flagged: Floats, precision: float, dilution: float = 1.0) -> int | None:
    """Return about how many more harmless labels, like the `labels` so far, would let some level reach `precision`.

    Return None if no number would: next to nothing in traffic is riskier than the harmless labels.
    """
    levels = np.flatnonzero((cutoffs[:LEVELS] <= 1) & (flagged > 0))
    more = _LABEL_COUNTS[:, None]
    rates = _false_alarms(labels)[levels] / max(labels, 1)
    expected, allowed = np.ceil(rates * (labels + more)), (1 - precision) * flagged[levels] / dilution
    shown = shows_rate(expected, labels + more, allowed, FALSE_ALARM_ERROR)
    # A level that flags no more than its false alarms might hold no harm at all.
    enough = shown & (flagged[levels] > FALSE_ALARMS[levels])
    return int(_LABEL_COUNTS[enough.any(axis=1)][0]) if enough.any() else None


def outlook(harmless_risks: Floats, harmful_risks: Floats, prevalence: float, precision: float) -> Outlook:
    """Return what the service would do with these held-out risks, if the share `prevalence` of traffic is harmful."""
    cutoffs = cutoffs_of(harmless_risks)
    harmless, harmful = (
        np.bincount(bins_of(risks, cutoffs), minlength=BINS) / max(len(risks), 1)
        for risks in (harmless_risks, harmful_risks)
    )
    traffic = Traffic.steady((1 - prevalence) * harmless + prevalence * harmful)
    flagged, dilution = traffic.flagged_shares(), traffic.dilution()
    level = block_level(len(harmless_risks), cutoffs, flagged, precision, dilution)
    best = float(least_precisions(cutoffs, flagged, dilution).max())
    if level == NO_BLOCKS:
        return Outlook(None, best, labels_needed(len(harmless_risks), cutoffs, flagged, precision, dilution))
    return Outlook(float(cutoffs[level]), best, 0)
