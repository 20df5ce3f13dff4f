"""Which labels can stand for traffic. Those from a review queue cannot: they were picked by their risk.

The ledger does not say why a document was labeled, so this goes by what it does hold: ids, order and risks.
"""

import numpy as np

from stream_nb.arrays import Flags, Floats

_FIRST_LABELS = 200  # harmless ones, which came before any model could pick them
_RUN, _SHORTEST_RUN = 30, 10  # consecutive harmless labels that are judged together
_LEAST_LOW_SHARE = 0.15  # a random run has half of its risks below the median, and a review queue next to none
_AUDIT_EVIDENCE = 12.0  # the log likelihood ratio at which audits are taken to be labeled


def representative(risks: Floats, harmful: Flags, drawn: Flags, audit: float) -> Flags:
    """Return which of these labels, given oldest first, to take thresholds from.

    Those whose id is `drawn` for audit are a random sample whatever their action was, so they always stay.
    """
    queued = _in_review_queue(risks, harmful, drawn)
    if (start := _first_audit(drawn, audit)) is None:
        # With no audits to take their place, leaving out risky harmless labels could hide false alarms.
        return drawn | ~(queued & harmful)
    return drawn | ~(queued | (harmful & (np.arange(len(risks)) >= start)))


def _in_review_queue(risks: Floats, harmful: Flags, drawn: Flags) -> Flags:
    """Return which labels begin or end a run in which hardly any harmless label has a low risk."""
    rows = np.flatnonzero(~harmful & ~drawn)
    if len(rows) <= _FIRST_LABELS:
        return np.zeros(len(risks), bool)
    median = np.median(np.append(risks[rows[:_FIRST_LABELS]], risks[~harmful & drawn]))
    low_before, at = np.append(0, np.cumsum(risks[rows] <= median)), np.arange(len(rows))
    queued = np.zeros(len(rows), bool)
    for start, end in ((np.maximum(at + 1 - _RUN, 0), at + 1), (at, np.minimum(at + _RUN, len(rows)))):
        queued |= (end - start >= _SHORTEST_RUN) & (
            low_before[end] - low_before[start] < _LEAST_LOW_SHARE * (end - start)
        )
    return queued[rows[:-1].searchsorted(np.arange(len(risks)))]  # any other label goes by the next of these


def _first_audit(drawn: Flags, audit: float) -> int | None:
    """Return where drawn ids become commoner among the labels than chance has them, by a CUSUM test."""
    if not 0 < audit < 1:
        return None
    raised = min(3 * audit, (1 + audit) / 2)
    sums = np.append(0, np.cumsum(np.where(drawn, np.log(raised / audit), np.log((1 - raised) / (1 - audit)))))
    shown = np.flatnonzero(sums - np.minimum.accumulate(sums) > _AUDIT_EVIDENCE + np.log1p(audit * len(drawn)) / 2)
    return int(sums[: shown[0]].argmin()) if len(shown) else None
