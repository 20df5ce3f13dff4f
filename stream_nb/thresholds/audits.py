"""What the labels of audited documents say about the actions that were taken on them."""

from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_nb.arrays import Flags, Floats
from stream_nb.thresholds.bounds import interval
from stream_nb.thresholds.choice import NO_BLOCKS
from stream_nb.thresholds.levels import LEVELS

# A stored format. The draw, being a hash of the id, also identifies the document. The time is in seconds.
AUDITED = np.dtype([("draw", "<f8"), ("time", "<u4"), ("level", "u1"), ("outcome", "u1")])
Audited = NDArray[Any]
ALLOWED, BLOCKED, HELD_BACK = range(3)  # the last went to review only because audits had raised the threshold
KEPT_SECONDS = 30 * 86_400
MOST_AUDITED = 500_000  # documents that are remembered while they wait for a label
LATEST = 1000  # labeled audits of each outcome that count
_WINDOWS = 30, 100, 300, LATEST  # a sudden miss shows in a short one, and a slight miss in a long one


class Rate(Struct, frozen=True):
    """The share of harmful documents among some labeled ones, with its 95% interval."""

    labels: int
    share: float
    low: float
    high: float

    @classmethod
    def of(cls, harmful: Flags) -> Self | None:
        events, labels = int(harmful.sum()), len(harmful)
        return cls(labels, events / labels, *interval(events, labels)) if labels else None


class AuditResult(Struct, frozen=True):
    blocks: Rate | None = None
    allows: Rate | None = None
    loosest_level: int = LEVELS  # that may block
    since: int = 0  # the time of the oldest document behind `loosest_level`
    until: int = 0  # the time of the newest that any result so far went by; it falls only if Redis goes back in time


def judge_audits(
    audited: Audited, draws: Floats, harmful: Flags, precision: float | None, now: int, before: AuditResult
) -> AuditResult:
    """Return what the labels with these `draws` say about the `audited` documents, which are given oldest first.

    `before` is the last result. If its documents have been forgotten, its miss stands until there are enough new ones.
    """
    latest_first = audited[audited["time"] >= now - KEPT_SECONDS][::-1]
    # A document that was scored again counts once, by its last outcome.
    _, rows, labels = np.intersect1d(latest_first["draw"], draws, return_indices=True)
    order = np.argsort(rows)
    labeled, harmful = latest_first[rows[order]], harmful[labels[order]]
    blocks, allows = (Rate.of(harmful[labeled["outcome"] == outcome][:LATEST]) for outcome in (BLOCKED, ALLOWED))
    if precision is None:
        return AuditResult(blocks, allows, until=before.until)
    # Those held back keep the sample whole, so a raised threshold cannot hide the miss, and falls when that is over.
    # Blocks that have no level were made by a fixed threshold, and say nothing about this one.
    flagged = np.flatnonzero((labeled["outcome"] != ALLOWED) & (labeled["level"] < LEVELS))[:LATEST]
    levels, times, harmful = labeled["level"][flagged], labeled["time"][flagged], harmful[flagged]
    level = min(_loosest_level(levels[:n], harmful[:n], precision) for n in _WINDOWS)
    restored = before.until > 0 and before.until not in audited["time"]  # an older snapshot lacks only the newest
    forgotten = now - KEPT_SECONDS <= before.since and (restored or not (audited["time"] <= before.since).any())
    new = np.count_nonzero(times > before.until) if restored else len(times)
    if forgotten and new < _WINDOWS[0] and before.loosest_level <= level:
        return AuditResult(blocks, allows, before.loosest_level, before.since, before.until)
    since = int(times.min()) if level < LEVELS else 0
    return AuditResult(blocks, allows, level, since, int(times.max(initial=before.until)))


def _loosest_level(levels: NDArray[np.uint8], harmful: Flags, precision: float) -> int:
    """Return LEVELS unless these blocks show a miss. If they do, return the loosest level at which they had none."""
    rate = Rate.of(harmful)
    if rate is None or rate.high >= precision:
        return LEVELS
    right, flagged = (np.bincount(levels, weights, LEVELS)[:LEVELS] for weights in (harmful, None))
    # One more false alarm than was seen allows for picking the best of many levels.
    met = np.flatnonzero((right > 0) & (right.cumsum() >= precision * (flagged.cumsum() + 1)))
    return int(met[-1]) if len(met) else NO_BLOCKS
