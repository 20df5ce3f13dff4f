"""A policy's state, as `status` shows it."""

from typing import Literal

import numpy as np
from msgspec import Struct

from stream_nb.counts.delta import HeldOutRisks
from stream_nb.documents import class_key
from stream_nb.spec import ModelSpec
from stream_nb.thresholds.audits import AuditResult, Rate
from stream_nb.thresholds.bounds import fewest_trials
from stream_nb.thresholds.choice import NO_BLOCKS, labels_needed, least_precisions
from stream_nb.thresholds.in_force import Grounds, is_watched, thresholds_in_force
from stream_nb.thresholds.levels import FALSE_ALARM_ERROR, LEVELS, RECALL_ERROR
from stream_nb.thresholds.traffic import WINDOW, Traffic

State = Literal["blocking", "no_block_target", "measuring", "needs_labels", "needs_traffic", "audit_missed"]
Basis = Literal["evidence", "assumed_traffic", "doubling"]
ASSUMED_PREVALENCE = 0.05  # until traffic has been ranked
FEWEST_DOCUMENTS = WINDOW // 4  # of traffic, before it says how many labels are needed


class PolicyStatus(Struct):
    block_precision: float | None = None
    review_recall: float | None = None
    block_threshold: float | None = None  # on `risk`; null while none is supported
    review_threshold: float | None = None
    state: State = "no_block_target"
    note: str = ""
    labels_needed: dict[str, int] = {}  # about how many more, by class; "harmless" and "harmful" stand for several
    labels_needed_basis: Basis | None = None  # a doubling is only a next step, and may not be enough
    precision_at_least: float | None = None  # at `block_threshold`, by the labels and recent traffic
    harmless_labels: int = 0  # that the thresholds rest on
    harmful_labels: int = 0
    traffic: int = 0  # recent documents that are remembered
    audited_blocks: Rate | None = None  # their precision
    audited_allows: Rate | None = None  # the share of harm among them
    raised_by_audit: bool = False


def report_policy(
    spec: ModelSpec, classes: list[str], grounds: Grounds, traffic: Traffic, audit: AuditResult
) -> PolicyStatus | None:
    """Return the state of the policy, or None if it has neither targets nor audits. `classes` are those learned."""
    policy = spec.policy
    if policy is None or not is_watched(spec):
        return None
    status = PolicyStatus(policy.block_precision, policy.review_recall, traffic=traffic.documents)
    status.audited_blocks, status.audited_allows = audit.blocks, audit.allows
    found = thresholds_in_force(policy, grounds, traffic, audit.loosest_level)
    status.block_threshold, status.review_threshold = (value if value <= 1 else None for value in found[:2])
    status.raised_by_audit = found.block > found.block_before_audit
    if not policy.has_targets:
        return status
    if not (grounds.current and (risks := grounds.risks)):
        status.state, status.note = (
            "measuring",
            "the labels are being scored anew; no threshold on risk blocks meanwhile",
        )
        return status

    status.harmless_labels, status.harmful_labels, notes = risks.harmless, risks.harmful, []
    harmless, harmful = _names(spec, classes)
    if found.level != NO_BLOCKS:
        bounds = least_precisions(np.array(risks.cutoffs), traffic.flagged_shares(), traffic.dilution())
        status.state, status.precision_at_least = "blocking", float(bounds[found.level])
        notes += ["audited blocks missed the target, so the threshold is raised"] * status.raised_by_audit
    elif status.raised_by_audit:
        status.state = "audit_missed"
        notes.append("audited blocks missed the target, so these documents go to review until their labels meet it")
    elif policy.block_precision is not None:
        notes.append(_explain_no_blocks(status, policy.block_precision, risks, traffic, harmless, harmful))
    if policy.review_recall is not None and risks.review is None:
        more = max(fewest_trials(1 - policy.review_recall, RECALL_ERROR) - risks.harmful, 1)
        status.labels_needed[harmful] = max(more, status.labels_needed.get(harmful, 0))
        status.labels_needed_basis = status.labels_needed_basis or "evidence"
        notes.append(f"nothing is allowed until about {more:,} more {harmful} labels support review_recall")
    status.note = "; ".join(notes)
    return status


def _explain_no_blocks(
    status: PolicyStatus, precision: float, risks: HeldOutRisks, traffic: Traffic, harmless: str, harmful: str
) -> str:
    """Fill in the state and the labels needed, and return the note."""
    status.state = "needs_labels"
    if not traffic.spans[:, :LEVELS].any() or traffic.documents < FEWEST_DOCUMENTS:
        more = fewest_trials((1 - precision) * ASSUMED_PREVALENCE, FALSE_ALARM_ERROR) - risks.harmless
        if more > 0:
            status.labels_needed[harmless] = more = rounded(more)
            status.labels_needed_basis = "assumed_traffic"
            return f"nothing is blocked; if {ASSUMED_PREVALENCE:.0%} of traffic is harmful, {_needs(more, harmless)}"
        if traffic.documents < FEWEST_DOCUMENTS:
            status.state = "needs_traffic"
            return "nothing is blocked until more documents have been scored"
    flagged = traffic.flagged_shares()
    if needed := labels_needed(risks.harmless, np.array(risks.cutoffs), flagged, precision, traffic.dilution()):
        # One more false alarm moves the figure by more than a tenth of the labels, so a smaller one means little.
        status.labels_needed[harmless] = needed = rounded(max(needed, risks.harmless // 10))
        status.labels_needed_basis = "evidence"
        return f"nothing is blocked; at today's share of harmful traffic, {_needs(needed, harmless)}"
    # No count follows from the evidence here. Twice the labels is the least that changes a model much.
    status.labels_needed[harmless] = rounded(max(risks.harmless, 100))
    status.labels_needed[harmful] = rounded(max(risks.harmful, 100))
    status.labels_needed_basis = "doubling"
    return (
        "nothing is blocked: too little of recent traffic is riskier than the harmless labels; check those with "
        "`stream-nb suspects`, double the labels of every class, or lower block_precision"
    )


def _needs(count: int, name: str) -> str:
    return f"the target needs about {count:,} more {name} labels, on documents picked at random or by audit"


def rounded(count: int) -> int:
    """Return an estimate to two digits, so that it does not pass for a count."""
    return int(float(f"{count:.2g}"))


def _names(spec: ModelSpec, classes: list[str]) -> tuple[str, str]:
    """Return what to call the harmless classes and the harmful ones: by its name, where there is only one."""
    keys, spellings = spec.harmless_keys, {class_key(name): name for name in (*spec.classes, *classes)}
    others = [name for key, name in spellings.items() if key not in keys]
    harmless = spellings.get(keys[0], keys[0]) if len(keys) == 1 else "harmless"
    return harmless, others[0] if len(others) == 1 else "harmful"
