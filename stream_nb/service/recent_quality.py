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


class RecentQuality:
    """Readings of one build's running totals. Between two readings, every label counts as their average."""

    def __init__(self, history: list[tuple[int, QualityTotals]]) -> None:
        self._readings = [QualityTotals(), *(totals for _, totals in history)]
        self._last_label: float = history[-1][0] if history else 0
        self._watching = False

    def read(self, totals: QualityTotals, seconds: float) -> Recent:
        """Add the totals as they are at the time `seconds`, and return the figures that there are enough labels for."""
        if self._watching and totals != self._readings[-1]:
            self._last_label = seconds
        self._watching = True
        # Totals go back when a failover of Redis loses commits.
        readings = [*(reading for reading in self._readings if reading.documents < totals.documents), totals]
        documents, correct, loss = np.array(readings, float).T
        edges = np.maximum(totals.documents - np.array([RECENT_LABELS + EARLIER_LABELS, RECENT_LABELS, 0]), 0)
        self._readings = readings[max(int(documents.searchsorted(edges[0])) - 1, 0) :]
        earlier, recent = np.diff(edges).tolist()
        if recent < RECENT_LABELS or seconds > self._last_label + QUIET_SECONDS:
            return Recent()
        right = np.diff(np.interp(edges, documents, correct)).item(1)
        earlier_loss, recent_loss = (np.diff(np.interp(edges, documents, loss)) / MICRO).tolist()
        return Recent(right / recent, recent_loss / recent, earlier_loss / earlier if earlier >= recent else None)
