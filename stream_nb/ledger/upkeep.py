"""Keeping a ledger within its budgets and its model calibrated, wherever the ledger lives."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_nb.arrays import Ids
from stream_nb.clock import now
from stream_nb.counts.class_numbers import number_classes
from stream_nb.counts.delta import Calibration, Delta
from stream_nb.ledger.claim import Claim, Histories, counted
from stream_nb.ledger.claim_batch import TIME, Claims
from stream_nb.ledger.exclusions import Horizon
from stream_nb.ledger.scans import counted_pages, lengths_of
from stream_nb.model.calibrated import refit as calibration
from stream_nb.model.calibrated.repeats import find_repeats
from stream_nb.model.calibrated.sample import affordable, choose_rows
from stream_nb.model.model import Model
from stream_nb.spec import milliseconds

KEPT_SHARE = 0.92  # of `max_labels`, after an eviction
FEATURE_STEP = 0.05  # share of the ids evicted at a time, until the features fit
SPARE_TEXT = 4  # read this many times the text that a refit can use, since it then drops duplicates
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


def refit(ledger: Ledger) -> None:
    """Fit the calibrated method's weights to the claims that count now."""
    if fitted := fit_calibration(ledger):
        ledger.append(Delta(calibration=fitted))


def fit_calibration(ledger: Ledger) -> Calibration | None:
    """Return the weights that a refit would give, or None if the method has none."""
    model = ledger.model
    if not model.spec.traits.calibrated:
        return None
    turnover = model.counts.turnover  # labels that arrive during the scan may be missing from the sample
    sample = _sample(ledger)
    labels = ((page.texts, page.labels) for page in counted_pages(ledger.scan_claims(), ledger.ranks))
    repeats = find_repeats(sample, labels, ledger.size(), model.spec.tokenizer)
    fitted = calibration.refit(ledger.model, sample, [claim.label or "" for claim in sample], repeats).calibration
    return fitted and replace(fitted, turnover=turnover)


def _sample(ledger: Ledger) -> list[Claim]:
    """Return the labels to refit on."""
    numbers: dict[str, int] = {}
    pages = [
        (page.hashes, number_classes(page.labels, numbers), lengths_of(page.texts))
        for page in counted_pages(ledger.scan_claims(), ledger.ranks)
    ]
    if not pages:
        return []
    hashes, classes, lengths = map(np.concatenate, zip(*pages, strict=True))
    rows = choose_rows(hashes, classes)
    chosen = hashes[rows[: affordable(lengths[rows], SPARE_TEXT)]]
    found: dict[int, Claim] = {}
    for page in counted_pages(ledger.scan_claims(chosen), ledger.ranks):
        found.update(zip(page.hashes.tolist(), page, strict=True))
    return [found[hash] for hash in chosen.tolist() if hash in found]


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
    for page in ledger.scan():
        latest = [history[-1] for history in page.values() if not all(claim.waits for claim in history)]
        pages.append(np.array([(c.time, c.offset, c.partition) for c in latest], np.int64).reshape(-1, 3))
    ages = np.concatenate(pages)
    return ages[np.lexsort(ages.T[::-1])]
