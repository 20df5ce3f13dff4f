"""What became of a label after Kafka acknowledged it."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from stream_nb.kafka.control import EVERY_MODEL
from stream_nb.ledger.claim import Claim, deciding
from stream_nb.service.deployment import Deployment
from stream_nb.web.feed import Feed
from stream_nb.web.labels import Placed, is_same_label
from stream_nb.web.ledgers import Ledgers, LedgerView

QUOTED_CHARACTERS = 160


class Rival(Struct):
    """The claim that overrules a label."""

    label: str | None
    source: str | None


class LabelState(Struct, omit_defaults=True):
    """What one model has made of one label."""

    state: Literal["pending", "counts", "overruled", "dead_lettered", "not_learned", "undone", "erased"]
    by: Rival | None = None
    reason: str | None = None
    start: str | None = None


class LabelStates:
    def __init__(self, deployment: Deployment, ledgers: Ledgers, feed: Feed) -> None:
        self._deployment, self._ledgers, self._feed = deployment, ledgers, feed

    def of(self, model: str, receipts: Sequence[Placed]) -> list[LabelState]:
        deployment = self._deployment
        (log,), ledger = deployment.cluster.logs([deployment.settings.topic("labeled")]), self._ledgers.view(model)
        # Offsets first: a label below them is in the ledger, or its refusal is in Kafka, by the time those are read.
        reached = [build.state().offsets for build in ledger.builds]
        deployment.control.refresh()
        histories, states = ledger.histories([receipt.id for receipt in receipts]), []
        for receipt in receipts:
            key, history = log.key(receipt.partition), histories.get(receipt.id, [])
            place = log.name, receipt.partition, receipt.offset
            sent = Claim(receipt.timestamp, *place, receipt.timestamp, receipt.source, None)
            if ledger.removals.erase_any([receipt.id], [], sent):
                states.append(LabelState("erased"))
            elif ledger.removals.cover(receipt.id, sent):
                states.append(LabelState("undone"))
            elif held := next((claim for claim in history if claim.position == place), None):
                states.append(_standing(held, history, ledger))
            elif all(offsets.get(key, 0) <= receipt.offset for offsets in reached):
                states.append(LabelState("pending"))
            else:
                states.append(self._missing(model, ledger, key, receipt))
        return states

    def _missing(self, model: str, ledger: LedgerView, key: str, receipt: Placed) -> LabelState:
        """Return why the ledger lacks a label that the model has read."""
        control, plan, place = self._deployment.control, ledger.builds[-1].plan, (key, receipt.offset)
        refused = control.refusals_for(model, plan.recipe.learns).get(place)
        refused = refused or control.refusals_for(EVERY_MODEL).get(place)
        if reason := refused or self._feed.why_dead_lettered(receipt.partition, receipt.offset):
            return LabelState("dead_lettered", reason=reason)
        if plan.counts_only:
            return LabelState("not_learned", reason=f"model {model} holds only counts, and learns nothing")
        learns = f"the workers teach model {model} only the label key {plan.recipe.learns!r}"
        return LabelState("not_learned", reason=f"{learns}, and only labels within its window and budgets")


def _standing(claim: Claim, history: list[Claim], ledger: LedgerView) -> LabelState:
    winner, start = deciding(history, ledger.ranks), claim.text and claim.text[:QUOTED_CHARACTERS]
    if claim.waits or winner is None:
        return LabelState("pending", reason="it waits for its document")
    if is_same_label(claim, winner):
        return LabelState("counts", start=start)
    return LabelState("overruled", by=Rival(winner.label, winner.source), start=start)
