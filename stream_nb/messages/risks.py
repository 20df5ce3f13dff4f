"""Scoring a ledger's labels for the thresholds of a policy, and telling whether that still describes the model.

The result travels as a delta, together with any refit. So every replica has it exactly when it has those weights.
"""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.json import encode
from msgspec.structs import replace

from stream_nb.arrays import Flags, Floats
from stream_nb.counts.delta import Calibration, Delta, HeldOutRisks
from stream_nb.documents import class_key, text_hash
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.held_out import held_out_scores
from stream_nb.ledger.refit import fit_calibration
from stream_nb.ledger.survey import Survey
from stream_nb.ledger.upkeep import Ledger
from stream_nb.messages.audit import id_draws
from stream_nb.model.model import Model
from stream_nb.spec import ModelSpec, Policy, Recipe
from stream_nb.thresholds.in_force import Grounds
from stream_nb.thresholds.levels import BINS, cutoffs_of, harmful_columns, review_cutoff, risks_of
from stream_nb.thresholds.sample import representative

# Shares of the labels that have changed since their risks were measured, as `_change` counts them.
OUTDATED_AFTER = 0.1
DUE_AFTER = 0.03
QUIET_DUE_AFTER = 0.001
_ANY_RECIPE = Recipe.of(ModelSpec(), "", {})  # risks are stored with their counts, so the recipe cannot differ
_PAGE = 10_000  # labels
_LABEL = np.dtype([("time", "i8"), ("offset", "i8"), ("group", "i8"), ("risk", "f8"), ("harmful", "?"), ("drawn", "?")])


class LabelRisks(NamedTuple):
    harmless: Floats
    harmful: Floats
    without_evidence: tuple[float, float]  # the shares of the harmless and the harmful labels that have no risk here


def settings_hash(spec: ModelSpec) -> int:
    """Return a hash of the settings, less those that change neither a risk nor which labels are used."""
    policy = spec.policy and Policy(audit=spec.policy.audit, review_recall=spec.policy.review_recall)
    kept = replace(spec, policy=policy, harmless=spec.harmless_keys, shadow=False)
    return text_hash(encode(_ANY_RECIPE.applied_to(kept)).decode())


def grounds_of(model: Model, tolerance: float = OUTDATED_AFTER) -> Grounds:
    """Return the model's held-out risks, and whether they are current. The caller holds the model's lock."""
    risks = model.risks
    if risks is None or risks.settings != settings_hash(model.spec) or len(risks.cutoffs) != BINS - 1:
        return Grounds()
    same_weights = risks.fitted_at == (model.calibration.turnover if model.calibration else None)
    same_classes = risks.classes == model.counts.keys
    return Grounds(risks, same_weights and same_classes and not risks.withdrawn and _change(model, risks) < tolerance)


def _change(model: Model, risks: HeldOutRisks) -> float:
    """Return the share that has changed of all labels, of the harmless or of the harmful, whichever is the most."""
    harmful, before = harmful_columns(risks.classes, model.spec.harmless_keys), np.array(risks.documents, np.int64)
    moved = np.bincount(harmful, abs(model.counts.documents - before), 2) / np.maximum(
        np.bincount(harmful, before, 2), 1
    )
    return float(max(abs(model.counts.turnover - risks.turnover) / max(before.sum(), 1), moved.max()))


def risks_due(model: Model, tolerance: float) -> bool:
    return model.spec.targets is not None and not grounds_of(model, tolerance).current


def withdraw_risks(ledger: Ledger) -> bool:
    """Stop blocking on every replica, before labels that thresholds rest on are rolled back. Return whether any did."""
    if (risks := ledger.model.risks) is None or risks.withdrawn:
        return False
    ledger.append(Delta(risks=replace(risks, withdrawn=True)))
    return True


def refit_with_risks(ledger: Ledger, name: str, weights: bool = True, survey: Survey | None = None) -> None:
    """Refit the model called `name`, unless `weights` is false, and measure its risks if its policy has targets."""
    calibration = fit_calibration(ledger, survey) if weights else None
    policy = ledger.model.spec.targets
    risks = _measure(ledger, name, policy, calibration, survey) if policy else None
    if calibration or risks:
        ledger.append(Delta(calibration=calibration, risks=risks))


def _measure(
    ledger: Ledger, name: str, policy: Policy, calibration: Calibration | None, survey: Survey | None
) -> HeldOutRisks:
    model = ledger.model
    with model.lock:
        counts, calibration = model.counts, calibration or model.calibration
        fitted_at = calibration.turnover if calibration else None
        state = list(counts.keys), counts.documents.tolist(), counts.turnover, fitted_at
    harmless, harmful, _ = held_out_risks(ledger, name, policy, calibration, survey=survey)
    review = review_cutoff(harmful, policy.review_recall) if policy.review_recall else None
    cutoffs = cutoffs_of(harmless).tolist()
    return HeldOutRisks(settings_hash(model.spec), *state, len(harmless), len(harmful), cutoffs, review)


def held_out_risks(
    ledger: Ledger,
    name: str,
    policy: Policy,
    calibration: Calibration | None = None,
    harmless: Collection[str] = (),
    survey: Survey | None = None,
) -> LabelRisks:
    """Return the risks of the harmless and of the harmful labels that can stand for traffic.

    `harmless` gives the keys of the harmless classes, in place of the model's own.
    """
    keys, parts = harmless or ledger.model.spec.harmless_keys, [np.empty(0, _LABEL)]
    tally = np.zeros((2, 2))  # by whether a label is harmful, and has evidence
    for fold in held_out_scores(ledger, calibration=calibration, survey=survey):
        part = np.empty(len(fold.ids), _LABEL)
        part["time"], part["offset"] = [c.time for c in fold.claims], [c.offset for c in fold.claims]
        part["harmful"] = harmful_columns([claim.label or "" for claim in fold.claims], keys)
        part["risk"] = risks_of(fold.scores.probabilities, harmful_columns(fold.scores.classes, keys))
        part["group"], part["drawn"] = fold.groups, id_draws(name, encode(fold.ids), len(part)) < policy.audit
        np.add.at(tally, (part["harmful"].astype(int), fold.scores.informed.astype(int)), 1)
        parts.append(part[fold.scores.informed])  # the others go to review at any threshold
    labels = np.sort(np.concatenate(parts), order=["time", "offset"])
    labels = labels[representative(labels["risk"], labels["harmful"], labels["drawn"], policy.audit)]
    # Near-copies are one piece of evidence, not many.
    labels = labels[np.unique(2 * labels["group"] + labels["harmful"], return_index=True)[1]]
    without_evidence = tuple((tally[:, 0] / np.maximum(tally.sum(axis=1), 1)).tolist())
    return LabelRisks(labels["risk"][~labels["harmful"]], labels["risk"][labels["harmful"]], without_evidence)


def drawn_labels(
    claims: Iterable[tuple[str, Claim]], name: str, harmless: Collection[str], among: Floats
) -> tuple[Floats, Flags]:
    """Return the draws of the labels whose id may have one of these draws, and whether each label is harmful."""
    labels = ((id, claim.label or "") for id, claim in claims)
    found, harmful = [np.empty(0)], list[bool]()
    highest = among.max(initial=-1.0)
    while highest >= 0 and (page := list(islice(labels, _PAGE))):
        draws = id_draws(name, encode([id for id, _ in page]), len(page))
        rows = np.flatnonzero(draws <= highest)
        found.append(draws[rows])
        harmful += [class_key(page[row][1]) not in harmless for row in rows.tolist()]
    return np.concatenate(found), np.array(harmful, bool)
