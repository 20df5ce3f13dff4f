"""How well the latest labels were predicted before they were learned, beside the labels that came before them."""

from typing import NamedTuple

import numpy as np

from stream_nb.model.quality import MICRO
from stream_nb.store.state import QualityTotals

RECENT_LABELS = 500
EARLIER_LABELS = 5000
QUIET_SECONDS = 3600  # with no label for so long, none is recent


class Recent(NamedTuple):
    accuracy: float | None = None
    log_loss: float | None = None
    earlier_log_loss: float | None = None


def recent_quality(history: list[tuple[int, QualityTotals]], now: float) -> Recent:
    """Return the figures that there are enough labels for. Between two totals, every label counts as their average."""
    if not history or now > history[-1][0] + QUIET_SECONDS:
        return Recent()
    documents, correct, loss = np.array([totals for _, totals in history], float).T
    edges = np.maximum(documents[-1] - np.array([RECENT_LABELS + EARLIER_LABELS, RECENT_LABELS, 0]), documents[0])
    earlier, recent = np.diff(edges).tolist()
    if recent < RECENT_LABELS or (np.diff(documents) < 0).any():
        return Recent()
    right = np.diff(np.interp(edges, documents, correct)).item(1)
    earlier_loss, recent_loss = (np.diff(np.interp(edges, documents, loss)) / MICRO).tolist()
    return Recent(right / recent, recent_loss / recent, earlier_loss / earlier if earlier >= recent else None)
