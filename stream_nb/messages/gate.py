"""One process's thresholds for one model. It counts what the process scores, and makes no I/O.

The thresholds follow the process's own documents at once, since a backlog can pass faster than counts can be shared.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stream_nb.arrays import Flags, Floats, Ints
from stream_nb.clock import now
from stream_nb.messages.policy import REVIEW
from stream_nb.messages.risks import grounds_of
from stream_nb.model.model import Model
from stream_nb.spec import Policy
from stream_nb.thresholds.audits import ALLOWED, AUDITED, BLOCKED, HELD_BACK, MOST_AUDITED, Audited, AuditResult
from stream_nb.thresholds.in_force import Grounds, Thresholds, thresholds_in_force
from stream_nb.thresholds.levels import NO_LEVEL, bins_of
from stream_nb.thresholds.traffic import SMALLEST_SPAN, WINDOW, Traffic

_MOST_STEADY = WINDOW  # documents that may wait to be counted while traffic looks unchanged
_STEADY_DEVIATIONS = 2.0
_OUTCOMES = np.array([ALLOWED, ALLOWED, HELD_BACK, BLOCKED], np.uint8)  # by action

Scored = list[tuple[Floats, Flags]]  # batches of risks, and which of them rest on any evidence


class Gate:
    """Thread-safe. It blocks only until `valid_until`, by `time.monotonic`; whoever shares its counts extends that."""

    def __init__(self, valid_until: float = math.inf) -> None:
        self._lock = threading.Lock()
        self.valid_until, self.audit = valid_until, AuditResult()
        self._traffic = self._unshared = Traffic()  # the first includes the second
        self._latest: Scored = []  # not counted yet
        self._steady: Scored = []  # nor these, which came before them and looked like the traffic so far
        self._latest_documents = self._steady_documents = 0
        self._audited = bytearray()
        self._grounds, self._cutoffs = Grounds(), np.empty(0)
        self._judged: object = None  # the state of the model that `_grounds` is for
        self._thresholds: Thresholds | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def thresholds(self, model: Model, policy: Policy, risks: Floats, informed: Flags) -> Thresholds:
        """Count these documents as traffic, and return the thresholds for them. The caller holds the model's lock."""
        with self._lock:
            judged = model.version, model.counts.turnover, id(model), time.monotonic() < self.valid_until
            if judged != self._judged:
                self._judge(model, in_touch=judged[-1])
                self._judged = judged
            if len(risks):
                self._latest.append((risks, informed))
                self._latest_documents += len(risks)
                if self._latest_documents >= min(SMALLEST_SPAN, self._traffic.documents / 8):
                    self._count_unless_steady()
            if self._thresholds is None:
                self._thresholds = thresholds_in_force(policy, self._grounds, self._traffic, self.audit.loosest_level)
            return self._thresholds

    def note_audited(self, draws: Floats, actions: Ints, risks: Floats, held_back: Flags) -> None:
        """Remember what was done with these drawn documents, to compare with their labels later."""
        records = np.empty(len(draws), AUDITED)
        records["draw"], records["time"], records["outcome"] = draws, now() // 1000, _OUTCOMES[actions]
        with self._lock:
            records["level"] = bins_of(risks, self._cutoffs) if len(self._cutoffs) else NO_LEVEL
            self._audited += records[held_back | (actions != REVIEW)].tobytes()
            del self._audited[: -MOST_AUDITED * AUDITED.itemsize]

    @property
    def traffic(self) -> Traffic:
        with self._lock:
            self._count()
            return self._traffic

    @property
    def audited(self) -> Audited:
        with self._lock:
            return np.frombuffer(bytes(self._audited), AUDITED)

    @contextmanager
    def sharing(self) -> Iterator[tuple[Traffic, bytes]]:
        """Yield the traffic and the audited documents that are not shared yet. After an error, they still are not."""
        with self._lock:
            self._count()
            traffic, audited = self._unshared, bytes(self._audited)
            self._unshared, self._audited = Traffic(), bytearray()
        try:
            yield traffic, audited
        except Exception:
            with self._lock:
                self._unshared, self._audited[:0] = traffic.then(self._unshared), audited
            raise

    def update(self, audit: AuditResult, shared: Traffic | None = None) -> None:
        """Go by these audits from now on, and by the traffic of all processes, which includes what was shared."""
        with self._lock:
            self.audit, self._thresholds = audit, None
            if shared is not None:
                self._traffic = shared.then(self._unshared)

    def _judge(self, model: Model, in_touch: bool) -> None:
        grounds = grounds_of(model)
        if (grounds := Grounds(grounds.risks, grounds.current and in_touch)) != self._grounds:
            self._count()  # by the cutoffs of the model that scored them
            self._grounds, self._thresholds = grounds, None
            self._cutoffs = np.array(grounds.risks.cutoffs if grounds.risks else [])

    def _count_unless_steady(self) -> None:
        """Count the latest documents, or put that off: choosing thresholds costs as much as scoring a hundred."""
        found, waiting = self._thresholds, self._steady_documents + self._latest_documents
        if found and waiting < min(_MOST_STEADY, self._traffic.documents / 8):
            flagged = np.count_nonzero(np.concatenate([risks for risks, _ in self._latest]) >= found.watched_risk)
            expected = found.watched_share * self._latest_documents
            # The share is a lower bound, and only a fall in it can cost precision.
            if -1 <= (flagged - expected) / (_STEADY_DEVIATIONS * math.sqrt(expected or 1)) <= 2:
                self._steady += self._latest
                self._latest, self._latest_documents, self._steady_documents = [], 0, waiting
                return
        self._count()

    def _count(self) -> None:
        newest = Traffic()
        for scored in filter(None, (self._steady, self._latest)):
            risks, informed = map(np.concatenate, zip(*scored, strict=True))
            # Outdated cutoffs could make a lull look like a wave, so such documents count as unranked.
            ranked = np.sort(risks[informed & self._grounds.current])  # searching in order is several times as fast
            unranked = np.full(len(risks) - len(ranked), NO_LEVEL)
            newest = newest.then(Traffic.of(np.append(bins_of(ranked, self._cutoffs), unranked)))
        if newest.documents:
            self._traffic, self._unshared = self._traffic.then(newest), self._unshared.then(newest)
            self._steady, self._latest, self._thresholds = [], [], None
            self._latest_documents = self._steady_documents = 0
