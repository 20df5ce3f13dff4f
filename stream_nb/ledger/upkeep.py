"""What a ledger offers, wherever it lives, and keeping it within its budgets."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ids
from stream_nb.clock import now
from stream_nb.counts.delta import Delta
from stream_nb.ledger.claim import Claim, Histories, counted
from stream_nb.ledger.claim_batch import OFFSET, PARTITION, TIME, Claims
from stream_nb.ledger.exclusions import Horizon
from stream_nb.ledger.scans import split_rivals
from stream_nb.model.model import Model
from stream_nb.spec import milliseconds

KEPT_SHARE = 0.92  # of `max_labels`, after an eviction
FEATURE_STEP = 0.05  # share of the ids evicted at a time, until the features fit
WINDOW_DUTY = 50  # pause this many times as long as a scan for expired labels took


class Ledger(Protocol):
    @property
    def model(self) -> Model:
        """The model, brought up to date with the ledger."""

    @property
    def ranks(self) -> Mapping[str, int]: ...

    def size(self) -> int:
        """Return the number of ids."""

    def scan(self) -> Iterator[Histories]:
        """Yield every id's history, a page at a time."""

    def scan_claims(self, among: Ids | None = None) -> Iterator[Claims]:
        """Yield the same in columns, or only the histories of the ids that have these hashes."""

    def read(self, ids: Sequence[str]) -> Iterator[Histories]: ...

    def copies(self, fingerprints: Sequence[bytes]) -> list[int]:
        """Return how many counted documents have each of these fingerprints of a `Tally`."""

    def evict(self, horizon: Horizon, by_budget: bool) -> None:
        """Remove the claims below `horizon`, and ignore such claims from now on."""

    def append(self, delta: Delta) -> None:
        """Apply a change that does not come from claims, such as refitted weights."""


def window_start(window: str | None) -> Horizon:
    return (now() - milliseconds(window) if window else -1, 0, 0)


def counted_claims(pages: Iterator[Histories], ranks: Mapping[str, int]) -> Iterator[tuple[str, Claim]]:
    for page in pages:
        for id, history in page.items():
            if claim := counted(history, ranks):
                yield id, claim


class Evictor:
    def __init__(self) -> None:
        self._next_window_scan = 0.0

    def run(self, ledger: Ledger) -> bool:
        """Evict the labels that are older than the window or over a budget. Return whether there were any."""
        return self._expire(ledger) | _trim(ledger)

    def _expire(self, ledger: Ledger) -> bool:
        window, began = ledger.model.spec.window, time.monotonic()
        if window is None or began < self._next_window_scan:
            return False
        horizon = window_start(window)
        expired = any((page.numbers[:, TIME] < horizon[0]).any() for page in ledger.scan_claims())
        if expired:
            ledger.evict(horizon, by_budget=False)
        self._next_window_scan = began + WINDOW_DUTY * (time.monotonic() - began)
        return expired


def _trim(ledger: Ledger) -> bool:
    spec = ledger.model.spec
    if ledger.size() <= spec.max_labels and ledger.model.features <= spec.max_features:
        return False
    ages, evicted = _ages(ledger), 0

    def evict_oldest(count: int) -> int:
        last_time, offset, partition = ages[count - 1].tolist()
        ledger.evict((last_time, offset, partition + 1), by_budget=True)
        return count

    if len(ages) > spec.max_labels:
        evicted = evict_oldest(len(ages) - math.ceil(KEPT_SHARE * spec.max_labels))
    while ledger.model.features > spec.max_features and evicted < len(ages):
        step = math.ceil(FEATURE_STEP * (len(ages) - evicted))
        evicted = evict_oldest(evicted + step)
    return evicted > 0


def _ages(ledger: Ledger) -> NDArray[np.int64]:
    """Return a row for each id, oldest first: the time, offset and partition of its latest claim."""
    pages = [np.empty((0, 3), np.int64)]
    for plain, histories in map(split_rivals, ledger.scan_claims()):
        latest = {id: history[-1] for id, history in histories.items() if not all(claim.waits for claim in history)}
        others = Claims.of(list(latest), list(latest.values()))
        pages += [claims.numbers[:, [TIME, OFFSET, PARTITION]] for claims in (plain, others)]
    ages = np.concatenate(pages)
    return ages[np.lexsort(ages.T[::-1])]
