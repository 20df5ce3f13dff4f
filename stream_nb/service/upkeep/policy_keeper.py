"""The housekeeper's part in a policy's thresholds: comparing audits with their labels, and informing `status`."""

import time

from stream_nb.clock import now
from stream_nb.messages.risks import drawn_labels, grounds_of
from stream_nb.spec import ModelSpec
from stream_nb.store.catalog import Catalog
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.policy_state import PolicyState
from stream_nb.thresholds.audits import judge_audits
from stream_nb.thresholds.in_force import is_watched

LABEL_DUTY = 10  # after new labels, matching them with audits takes at most 1/10 of the time
TRAFFIC_DUTY = 200  # and after new audits alone, whose labels are mostly still to come
LONGEST_PAUSE = 3600.0  # seconds; old audits expire even if nothing else changes


class PolicyKeeper:
    def __init__(self, catalog: Catalog, spec: ModelSpec, models: int) -> None:
        self._catalog, self._spec, self._state = catalog, spec, PolicyState(catalog, spec)
        self._models = models  # which share the time
        self._version = self._audited_size = -1
        self._judged_at = self._seconds = 0.0

    def is_behind(self, version: int) -> bool:
        """Return whether this version of the model may have labels that were not compared with the audits."""
        return is_watched(self._spec) and version != self._version

    def judge_audits(self, ledger: RedisLedger, urgent: bool) -> None:
        policy, began = self._spec.policy, time.monotonic()
        if not (policy and is_watched(self._spec)):
            return
        version, size, waited = ledger.model.version, self._state.audited_size(), began - self._judged_at
        duty = LABEL_DUTY if version != self._version else TRAFFIC_DUTY
        changed = (version, size) != (self._version, self._audited_size) or waited > LONGEST_PAUSE
        if not changed or (waited < duty * self._seconds and not urgent):
            return
        audited = self._state.audited()
        labels = drawn_labels(ledger, self._catalog.model, among=audited["draw"])
        result = judge_audits(audited, *labels, policy.block_precision, now() // 1000, self._state.audit())
        self._state.store_audit(result)
        self._version, self._audited_size = version, size
        self._judged_at, self._seconds = began, self._models * (time.monotonic() - began)

    def store_grounds(self, ledger: RedisLedger) -> None:
        """Tell `status` what the labels say of this ledger's model, if that is the one that scores."""
        if self._spec.targets and ledger.build.id == self._catalog.head().live:
            model = ledger.model
            with model.lock:
                grounds = grounds_of(model)
            self._state.store_grounds(ledger.build.id, grounds)
