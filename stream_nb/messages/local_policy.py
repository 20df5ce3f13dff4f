"""Keeping a policy's thresholds current in one process, where no worker does it: for the Python API."""

from stream_nb.clock import now
from stream_nb.ledger.upkeep import Ledger, counted_claims
from stream_nb.messages.gate import Gate
from stream_nb.messages.risks import DUE_AFTER, drawn_labels, grounds_of, refit_with_risks, risks_due
from stream_nb.model.model import Model
from stream_nb.thresholds.audits import judge_audits
from stream_nb.thresholds.in_force import is_watched
from stream_nb.thresholds.report import PolicyStatus, report_policy

_AUDITS_AFTER = 0.001  # share of the labels that must have changed, since matching them with audits reads them all


class LocalPolicy:
    def __init__(self, model_name: str) -> None:
        self.gate, self._name = Gate(), model_name
        self._version = self._judged_turnover = -1

    def catch_up(self, ledger: Ledger) -> None:
        """Measure the labels' risks, and compare them with the audits, if enough have changed."""
        model, policy = ledger.model, ledger.model.spec.policy
        if policy is None or model.version == self._version or not is_watched(model.spec):
            return
        if risks_due(model, DUE_AFTER):
            refit_with_risks(ledger, self._name, weights=False)
        if model.counts.turnover - self._judged_turnover > _AUDITS_AFTER * ledger.size():
            audited, claims = self.gate.audited, counted_claims(ledger.scan(), ledger.ranks)
            labels = drawn_labels(claims, self._name, model.spec.harmless_keys, among=audited["draw"])
            self.gate.update(judge_audits(audited, *labels, policy.block_precision, now() // 1000, self.gate.audit))
            self._judged_turnover = model.counts.turnover
        self._version = model.version

    def status(self, model: Model) -> PolicyStatus | None:
        return report_policy(model.spec, list(model.documents), grounds_of(model), self.gate.traffic, self.gate.audit)
