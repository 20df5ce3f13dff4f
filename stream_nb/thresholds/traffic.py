"""Recent traffic, as counts by level, and the share of it that each level would block."""

from typing import Self

import numpy as np

from stream_nb.arrays import Floats, Ints
from stream_nb.thresholds.bounds import least_share
from stream_nb.thresholds.levels import BINS, LEVELS, LOW_SHARES

SMALLEST_SPAN = 250  # documents
SPAN_GROWTH = 0.25  # a span may hold this share of the documents that are newer than it
REMEMBERED = 500_000  # documents
WINDOW = 4000  # documents that a share is taken from; so a short burst does not lower the threshold
ENOUGH_FLAGGED = 100  # a rare share is taken from as many documents as hold so many of its own
PLENTY_FLAGGED = 500  # and that of a wave from no more than hold so many: they outweigh what its end can cost
FEWEST_FLAGGED = 5  # fewer show no share: the very first document would make up all of traffic, and vouch for itself
CHANGE_DEVIATIONS = 3.0  # an older span that is this far above the newer ones belongs to a wave that has ended
BOUND_DEVIATIONS = 1.645


class Traffic:
    """A histogram for each span of consecutive documents, newest first. Older spans are longer. It never changes."""

    def __init__(self, spans: Ints | None = None) -> None:
        self.spans = np.zeros((0, BINS), np.int64) if spans is None else spans
        self.documents = int(self.spans.sum())

    @classmethod
    def of(cls, bins: Ints) -> Self:
        """Return one span, of documents in these bins."""
        return cls(np.bincount(bins, minlength=BINS)[None])

    @classmethod
    def steady(cls, shares: Floats) -> Self:
        """Return as much traffic as is remembered, with these shares of it in each bin throughout."""
        return cls(np.tile(shares * (WINDOW + 1), (REMEMBERED // WINDOW, 1)))

    def then(self, newer: "Traffic") -> "Traffic":
        """Return this traffic followed by `newer`."""
        if not newer.documents:
            return self
        if not self.documents:
            return newer
        spans = np.concatenate((newer.spans, self.spans))
        starts, before, size = [0], 0, 0
        for row, documents in enumerate(spans.sum(axis=1).tolist()):
            if size >= SMALLEST_SPAN and size + documents > SPAN_GROWTH * before:
                if (before := before + size) >= REMEMBERED:
                    spans = spans[:row]
                    break
                starts.append(row)
                size = 0
            elif size and size + documents > 2 * SMALLEST_SPAN > SPAN_GROWTH * before:
                starts.append(row)  # a few new documents do not hide in a long span
                before, size = before + size, 0
            size += documents
        return Traffic(np.add.reduceat(spans, starts))

    def flagged_shares(self) -> Floats:
        """Return, for each level, a lower bound on the share of today's traffic that reaches it."""
        if not self.documents:
            return np.zeros(LEVELS)
        flagged, sizes = self.spans[:, :LEVELS].cumsum(axis=1), self.spans.sum(axis=1, keepdims=True)
        so_far, documents = flagged.cumsum(axis=0, dtype=float), sizes.cumsum(axis=0, dtype=float)
        # Each level looks back until it has seen enough, or until the next span flags clearly more than those so far.
        last = so_far >= np.where(documents >= WINDOW, ENOUGH_FLAGGED, PLENTY_FLAGGED)
        pooled = so_far[1:] / documents[1:]
        excess = flagged[1:] - pooled * sizes[1:]
        variance = pooled * (1 - pooled) * (sizes[1:] * documents[:-1] / documents[1:])
        last[:-1] |= excess > CHANGE_DEVIATIONS * np.sqrt(variance)
        last[-1] = True
        rows = last.argmax(axis=0)
        seen = so_far[rows, np.arange(LEVELS)]
        return np.where(seen >= FEWEST_FLAGGED, least_share(seen, documents[rows, 0], BOUND_DEVIATIONS), 0.0)

    def dilution(self) -> float:
        """Return how many times commoner low risks are in traffic than among the harmless labels, and at least 1.

        Labels from a review queue hold neither the lowest risks nor the blocked ones. They make both look rarer than
        they are, and by the same factor. This is Storey's estimate of the share of nulls, taken at traffic's median.
        """
        rows = int(self.spans.sum(axis=1).cumsum().searchsorted(WINDOW)) + 1
        recent = self.spans[:rows].sum(axis=0)
        lowest_first = recent[:LEVELS:-1].cumsum() / max(recent.sum(), 1)
        at = min(int(lowest_first.searchsorted(0.5)), len(LOW_SHARES) - 1)
        return max(float(lowest_first[at] / LOW_SHARES[-1 - at]), 1.0)

    def encode(self) -> bytes:
        return self.spans.astype("<u4").tobytes()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raise ValueError if the data is not traffic."""
        spans = np.frombuffer(data, "<u4").astype(np.int64).reshape(-1, BINS)
        return cls(spans[spans.any(axis=1)])
