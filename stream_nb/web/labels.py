"""Publishes the labels sent over HTTP, and undoes them by their receipts."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta, Struct

from stream_nb.documents import unpack_vector
from stream_nb.errors import InvalidInput
from stream_nb.ledger.claim import Claim, Histories, Position
from stream_nb.messages.inputs import EARLIEST_TIME, MAX_NAME_LENGTH, Labeled, as_name, is_learnable, position_id
from stream_nb.service.admin.known_claims import known_claims
from stream_nb.service.admin.removal import plan_undo
from stream_nb.service.deployment import Deployment
from stream_nb.service.late_labels.lookup import documents_at
from stream_nb.service.learning.copies import Original
from stream_nb.service.publishing import Publisher
from stream_nb.web.bodies import body_limit, decode, invalid_item, split_messages
from stream_nb.web.ledgers import Ledgers
from stream_nb.web.replies import Refused

NO_SOURCE = "the label has no `source`; say who decided, so that it can be ranked and rolled back"
NO_LABELS = "`labels` is empty, so there is nothing to learn; give a class for at least one model, or a `label`"
NO_DOCUMENT = "the document with this `id` is not where `scored` says: it was erased, or Kafka no longer holds it"
NOT_CORRECTED = "this `id` has no label that `corrects` matches: it was undone, erased or evicted"
NO_SUCH_LABEL = (
    "no label matches this receipt, so nothing was undone; send it as /v1/labels returned it. "
    "A label that was already undone, erased or evicted, or that no model learned, matches nothing"
)


class Receipt(Struct):
    """Names one label that Kafka has acknowledged."""

    id: Annotated[str, Meta(min_length=1)]
    source: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    timestamp: Annotated[int, Meta(ge=EARLIEST_TIME, lt=2**53)]


class Placed(Receipt):
    """A receipt, with its label's place in the labeled topic."""

    partition: Annotated[int, Meta(ge=0, lt=2**31)]
    offset: Annotated[int, Meta(ge=0, lt=2**53)]


class Corrected(Struct, frozen=True):
    """Names an earlier label on the same id, whose version of the document the new label is for."""

    source: str | None
    timestamp: int


class Sent(Labeled):
    """A labeled message. Sent again with the same `id`, `source`, `time` and class, it is still one label."""

    scored: Original | None = None
    corrects: Corrected | None = None


class _Reference(Struct):
    id: Any = None
    scored: Original | None = None
    corrects: Corrected | None = None

    @property
    def place(self) -> Position | None:
        return (self.scored.log, self.scored.partition, self.scored.offset) if self.scored else None


def is_same_label(one: Claim, other: Claim) -> bool:
    """Return whether two claims on an id are one label that was sent twice."""
    return (one.source, one.time, one.label) == (other.source, other.time, other.label)


class Labeler:
    def __init__(self, deployment: Deployment, ledgers: Ledgers) -> None:
        self._deployment, self._ledgers, self._publisher = deployment, ledgers, Publisher(deployment)

    def send(self, body: bytes) -> list[Placed]:
        """Publish the body's labels and return their receipts. If any is invalid, publish none."""
        values, records, sources = split_messages(body, self._deployment.settings), [], []
        references = []
        for value in values:
            with suppress(InvalidInput):  # reported with its index below
                references.append(decode(value, _Reference))
        documents, corrected = self._scored_documents(references), self._corrected_documents(references)
        for index, value in enumerate(values):
            try:
                message = decode(value, dict[str, Any])
                if message.pop("scored", None) is not None:
                    id, document = documents.get(decode(value, _Reference).place, (None, None))
                    message |= _content(document if id == as_name(message.get("id")) else None, NO_DOCUMENT)
                if message.pop("corrects", None) is not None:
                    reference = decode(value, _Reference)
                    message |= _content(corrected.get((as_name(reference.id), reference.corrects)), NOT_CORRECTED)
                records.append(self._publisher.labeled(message))
                if message.get("labels") == {} and "label" not in message:
                    raise InvalidInput(NO_LABELS)
                if not (source := as_name(message.get("source")) or "").strip():
                    raise InvalidInput(NO_SOURCE)
                sources.append(source)
            except InvalidInput as error:
                raise invalid_item(index, len(values), error) from None
        places = self._deployment.cluster.publish(records) if records else []
        return [
            Placed(
                record.key.decode() if record.key else position_id(place.topic, place.partition, place.offset),
                source,
                place.timestamp,
                place.partition,
                place.offset,
            )
            for record, source, place in zip(records, sources, places, strict=True)
        ]

    def _scored_documents(self, references: Sequence[_Reference]) -> dict[Position | None, tuple[str, Claim]]:
        """Return the id and document at each place that a message's `scored` names, unless it was erased."""
        deployment, offsets = self._deployment, dict[str, list[int]]()
        for reference in references:
            if at := reference.scored:
                offsets.setdefault(at.key, []).append(at.offset)
        if not offsets:
            return {}
        ends = deployment.cluster.offsets(deployment.logs("unlabeled"), "end")
        held = {key: [at for at in offsets.get(key, ()) if 0 <= at < end] for key, end in ends.items()}
        deployment.control.refresh()
        documents: dict[Position | None, tuple[str, Claim]] = {}
        room = body_limit(deployment.settings)
        for id, document in documents_at(deployment, held):
            if (room := room - len(document.text or "") - len(str(document.features)) - len(document.vector or "")) < 0:
                raise Refused(413, "the documents that `scored` names are too long together; send fewer at a time")
            if not deployment.control.removals().cover(id, document):
                documents[document.position] = id, document
        return documents

    def _corrected_documents(
        self, references: Sequence[_Reference]
    ) -> dict[tuple[str | None, Corrected | None], Claim]:
        """Return the claims that have a document, on the ids of the messages with `corrects`."""
        ids = {id for reference in references if reference.corrects and (id := as_name(reference.id))}
        claims = known_claims(self._deployment, ids, self._ledgers.index_of) if ids else ()
        return {(id, Corrected(claim.source, claim.timestamp)): claim for id, claim in claims if claim.has_document}

    def undo(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        """Publish a rollback of each label, and of any repeat of it. Return the receipts that matched one."""
        histories: Histories = {}
        for id, claim in known_claims(self._deployment, [r.id for r in receipts], self._ledgers.index_of):
            histories.setdefault(id, []).append(claim)
        matched, labels = [], set[tuple[str, str, int]]()
        for receipt in receipts:
            history = histories.get(receipt.id, [])
            if named := [c for c in history if (c.source, c.timestamp) == (receipt.source, receipt.timestamp)]:
                matched.append(receipt)
                repeats = (claim for claim in history if any(is_same_label(claim, one) for one in named))
                labels.update((receipt.id, receipt.source, claim.timestamp) for claim in repeats)
        if not matched:
            raise Refused(404, NO_SUCH_LABEL)
        self._deployment.control.publish(plan_undo(self._deployment, labels))
        return matched


def _content(document: Claim | None, missing: str) -> dict[str, Any]:
    """Return the fields that a label takes from the document that it refers to."""
    if document is None:
        raise InvalidInput(missing)
    features = document.features and {name: value for name, value in document.features.items() if is_learnable(value)}
    fields: dict[str, Any] = {"text": document.text, "features": features, "author": document.author}
    fields["vector"] = unpack_vector(document.vector)
    return {name: value for name, value in fields.items() if value is not None}
