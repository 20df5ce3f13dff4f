"""Looks for bad sources now and then, so that `status` and the metrics can name them without reading the ledger."""

import logging
import time

from stream_nb.clock import now
from stream_nb.ledger.source_records import SourceCheck
from stream_nb.ledger.sources import review_sources
from stream_nb.native.allocator import release_buffers
from stream_nb.store.ledger import RedisLedger

log = logging.getLogger(__name__)

DUTY = 100  # looking takes at most 1/100 of the time,
QUIET_DUTY = 20  # or 1/20 while no labels arrive
QUIET = 2.0  # seconds without a label
SECONDS_PER_ID = 2e-5  # about the least that a look takes, for a ledger that has grown since the last


class SourceWatch:
    def __init__(self, model: str, models: int) -> None:
        self._name, self._models = model, models  # which share the time
        self._began, self._seconds = time.monotonic(), QUIET / QUIET_DUTY
        self._paged, self._changed = 0, self._began

    def run(self, ledger: RedisLedger, in_command: bool = False) -> None:
        """Look if the labels have changed and there is time. A command looks only if its removal may clear a flag."""
        meta, last, began = ledger.build.state().meta, ledger.build.source_check(), time.monotonic()
        if meta.paged != self._paged:
            self._paged, self._changed = meta.paged, began
        if ledger.build.plan.counts_only or (last and last.paged == meta.paged):
            return
        duty = QUIET_DUTY if began > self._changed + QUIET else DUTY
        expected = max(self._seconds, self._models * SECONDS_PER_ID * meta.ids)
        has_time = not in_command and began >= self._began + duty * expected
        may_clear = last and last.flagged and meta.removed > last.removed
        if not (has_time or (may_clear and in_command)):
            return
        spent = time.thread_time()
        records = review_sources(ledger)
        flagged = [source for source, record in records.items() if record.flagged]
        ledger.build.store_source_check(SourceCheck(flagged, now(), meta.paged, meta.removed))
        for source in set(flagged).difference(last.flagged if last else ()):
            log.warning("model %s: the source %r stands out; see `stream-nb sources`", self._name, source)
        release_buffers()
        self._began, self._seconds = began, max(self._models * (time.thread_time() - spent), QUIET / QUIET_DUTY)
