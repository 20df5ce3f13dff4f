"""The thresholds that a policy comes to, given the labels' risks, recent traffic and audits."""

from typing import NamedTuple

import numpy as np

from stream_nb.counts.delta import HeldOutRisks
from stream_nb.spec import ModelSpec, Policy
from stream_nb.thresholds.choice import NO_BLOCKS, block_level
from stream_nb.thresholds.levels import FALSE_ALARMS, UNREACHABLE
from stream_nb.thresholds.traffic import Traffic

LIKELY_HARMFUL = 0.5  # a risk that is reviewed while nothing better is known
_WATCHED_LEVEL = int(FALSE_ALARMS.searchsorted(0.03))  # for the start of a wave, while nothing is blocked


class Grounds(NamedTuple):
    """What the labels say of the serving model."""

    risks: HeldOutRisks | None = None  # None if they were never measured under these settings
    current: bool = False  # the model has changed little since


class Thresholds(NamedTuple):
    block: float = UNREACHABLE
    review: float = UNREACHABLE
    block_before_audit: float = UNREACHABLE
    level: int = NO_BLOCKS
    # While about this share of traffic reaches this risk, the thresholds need not be chosen again.
    watched_risk: float = UNREACHABLE
    watched_share: float = 0.0


def is_watched(spec: ModelSpec) -> bool:
    """Return whether the model has a policy with targets, or with audits that `harmless` lets the service judge."""
    return bool(spec.policy and spec.harmless_keys and (spec.policy.has_targets or spec.policy.audit))


def thresholds_in_force(policy: Policy, grounds: Grounds, traffic: Traffic, loosest_level: int) -> Thresholds:
    risks, review = grounds.risks, UNREACHABLE
    if policy.review_recall is not None:
        # Until enough harmful labels show what can be allowed, only reviewing everything meets the target.
        review = risks.review if risks and risks.review is not None else 0.0
        review = review if grounds.current else min(review, LIKELY_HARMFUL)
    if policy.block_precision is None:
        return Thresholds(review=review)

    level, block, before_audit = NO_BLOCKS, UNREACHABLE, UNREACHABLE
    watched = UNREACHABLE, 0.0
    if risks and grounds.current:
        cutoffs, flagged, dilution = np.array(risks.cutoffs), traffic.flagged_shares(), traffic.dilution()
        if (level := block_level(risks.harmless, cutoffs, flagged, policy.block_precision, dilution)) != NO_BLOCKS:
            before_audit = risks.cutoffs[level]
        if level > loosest_level:
            flagged[loosest_level + 1 :] = 0
            level = block_level(risks.harmless, cutoffs, flagged, policy.block_precision, dilution)
        if level != NO_BLOCKS:
            block = risks.cutoffs[level]
        watched_level = level if level != NO_BLOCKS else _WATCHED_LEVEL
        watched = risks.cutoffs[watched_level], float(flagged[watched_level])
    if policy.review_recall is None and not policy.review:
        review = LIKELY_HARMFUL
    return Thresholds(block, min(review_beside(block, review), before_audit), before_audit, level, *watched)


def review_beside(block: float, review: float) -> float:
    """Return the review threshold beside a `block_precision` that comes to `block`, which may be UNREACHABLE."""
    return min(review, block if block <= 1 else LIKELY_HARMFUL)
