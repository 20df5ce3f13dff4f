"""Claims refused for what a model already holds. That depends on order, so refusals are recorded for replays."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Ints
from stream_nb.kafka.control import EVERY_MODEL, Refusal
from stream_nb.ledger.admission import Admission
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims
from stream_nb.model.model import Model
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.committed_offsets import CommittedOffsets
from stream_nb.service.learning.slices import Place, Slice
from stream_nb.spec import Recipe
from stream_nb.store.page_index import Reading

# Limits for one id. Its whole history is read and written with each claim, so it must not grow for ever.
CLAIMS_OF_A_SOURCE, CLAIMS, HISTORY_BYTES = 1000, 10_000, 8_000_000


class Candidates(NamedTuple):
    """One model's claims, and the records that they came in."""

    claims: Claims
    rows: Ints
    part: Slice

    def place(self, index: int) -> Place:
        return self.part.place(self.rows.item(index))

    def find(self, reasons: Mapping[Place, str]) -> dict[int, str]:
        if not reasons:
            return {}
        places = self.part.rows(self.rows).places()
        return {index: reason for index, reason in enumerate(map(reasons.get, places)) if reason}


def refusals(
    deployment: Deployment,
    name: str,
    model: Model,
    recipe: Recipe,
    committed: CommittedOffsets,
    read: Reading,
    candidates: Candidates,
) -> dict[int, str]:
    """Return the reason for each refused claim, by index, once the new refusals are in the control topic."""
    control, claims = deployment.control, candidates.claims
    unmatched = candidates.find(control.refusals_for(EVERY_MODEL)) if claims.any_without_document else {}
    earlier = {index: reason for index, reason in unmatched.items() if claims[index].waits}
    earlier |= candidates.find(control.refusals_for(name, recipe.learns))

    def replayed(index: int) -> bool:
        return committed.replayed(candidates.part, candidates.rows.item(index))

    new: dict[int, str] = {}
    for index in np.flatnonzero(claims.among(read.histories)).tolist():
        history, size = read.histories[claims.ids[index]], len(read.pages[read.names.item(index)])
        judged = (len(history) >= CLAIMS_OF_A_SOURCE or size >= HISTORY_BYTES) and index not in earlier
        if judged and not replayed(index) and (reason := _overfull(history, size, claims[index])):
            new[index] = reason
    admission = Admission(model, recipe.classes, deployment.settings.limits.classes)
    new |= admission.refusals(claims, replayed, skip=earlier.keys() | new.keys())

    by_reason: dict[str, dict[str, list[int]]] = {}
    for index, reason in new.items():
        if reason != admission.UNLISTED:  # that one follows from the settings alone
            key, offset = candidates.place(index)
            by_reason.setdefault(reason, {}).setdefault(key, []).append(offset)
    control.publish(Refusal(name, offsets, reason, recipe.learns) for reason, offsets in by_reason.items())
    return earlier | new


def _overfull(history: list[Claim], size: int, claim: Claim) -> str | None:
    if any(held.position == claim.position for held in history):
        return None
    if len(history) >= CLAIMS or sum(held.source == claim.source for held in history) >= CLAIMS_OF_A_SOURCE:
        return "this id has too many claims already; give each document its own id, or erase this one"
    adds_content = claim.features or claim.vector or (claim.text and all(held.text != claim.text for held in history))
    if size >= HISTORY_BYTES and adds_content:
        return "this id has too many versions of its document; give each document its own id, or erase this one"
    return None
