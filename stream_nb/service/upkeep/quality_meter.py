"""Keeps the estimate of a model's quality current: when to measure it again, and how."""

import time

from stream_nb.documents import text_hash
from stream_nb.ledger.held_out import held_out_scores
from stream_nb.ledger.survey import Survey
from stream_nb.model.model import Model
from stream_nb.model.quality import Measurement, Quality
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.state import State

SAMPLE = 10_000  # labels; accuracy is then within a point, 19 times in 20
SMALL_CHANGE, LARGE_CHANGE = 0.001, 0.05  # of the labels, as `Counts.turnover` counts changes
BUSY_DUTY = 100  # while labels keep arriving, measuring takes at most 1/100 of the time
QUIET_DUTY = 20  # measuring after small changes takes at most 1/20 of the time,
QUIET_BURST = 10.0  # beyond these seconds


class QualityMeter:
    def __init__(self, models: int) -> None:
        self._models = models  # which share the time
        self._next_while_busy = self._budget_full_at = 0.0

    def is_due(self, ledger: RedisLedger, state: State) -> bool:
        """Return whether the model has changed enough to be measured at the next pause in the labels."""
        model, last = ledger.follower.reach(state), ledger.build.measurement()
        if ledger.build.plan.counts_only:
            return False
        if last is None:
            return True
        with model.lock:
            change = abs(model.counts.turnover - last.turnover) / max(last.labels, 1)
            refitted = _hash_weights(model) != last.weights
        within_budget = self._budget_full_at < time.monotonic() + self._models * QUIET_DUTY * QUIET_BURST
        return change >= LARGE_CHANGE or (within_budget and (refitted or change >= SMALL_CHANGE))

    @property
    def has_time(self) -> bool:
        """Whether a due measurement may start even though labels keep arriving."""
        return time.monotonic() >= self._next_while_busy

    def predates_removal(self, ledger: RedisLedger, state: State) -> bool:
        last = ledger.build.measurement()
        return last is not None and last.removed != state.meta.removed

    def measure(self, ledger: RedisLedger, survey: Survey | None = None) -> None:
        """Score a sample of the labels as if the model had not learned them, and store the sums in Redis."""
        began, state, quality = time.monotonic(), ledger.build.state(), Quality()
        model = ledger.follower.reach(state)
        with model.lock:
            version, labels = model.version, sum(model.documents.values())
            turnover, weights = model.counts.turnover, _hash_weights(model)
        for fold in held_out_scores(ledger, sample=SAMPLE, survey=survey):
            truths = [claim.label or "" for claim in fold.claims]
            quality += Quality.of(fold.scores.classes, fold.scores.probabilities, truths)
        measurement = Measurement(quality.as_counters(), version, labels, turnover, weights, state.meta.removed)
        ledger.build.store_measurement(measurement)
        seconds = self._models * (time.monotonic() - began)
        self._next_while_busy = began + BUSY_DUTY * seconds
        self._budget_full_at = max(self._budget_full_at, began) + QUIET_DUTY * seconds


def _hash_weights(model: Model) -> int:
    return text_hash(repr(model.calibration and model.calibration.weights))
