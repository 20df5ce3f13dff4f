"""Publishes the labels sent over HTTP, and undoes one by its receipt."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from stream_nb.errors import InvalidInput
from stream_nb.messages.inputs import EARLIEST_TIME, MAX_NAME_LENGTH, as_name, position_id
from stream_nb.service.admin.known_claims import known_claims
from stream_nb.service.admin.removal import plan_undo
from stream_nb.service.deployment import Deployment
from stream_nb.service.publishing import Publisher
from stream_nb.web.bodies import decode, invalid_item, split_messages
from stream_nb.web.replies import Refused

NO_SOURCE = "the label has no `source`; say who decided, so that it can be ranked and rolled back"
NO_LABELS = "`labels` is empty, so there is nothing to learn; give a class for at least one model, or a `label`"
NO_SUCH_LABEL = (
    "no label matches this receipt, so nothing was undone; send it as /v1/labels returned it. "
    "A label that was already undone, erased or evicted, or that no model learned, matches nothing"
)


class Receipt(Struct):
    """Names one label that Kafka has acknowledged."""

    id: Annotated[str, Meta(min_length=1)]
    source: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    timestamp: Annotated[int, Meta(ge=EARLIEST_TIME, lt=2**53)]


class Labeler:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._publisher = deployment, Publisher(deployment)

    def send(self, body: bytes) -> list[Receipt]:
        """Publish the body's labels and return their receipts. If any is invalid, publish none."""
        values, records, sources = split_messages(body, self._deployment.settings), [], []
        for index, value in enumerate(values):
            try:
                message = decode(value, dict[str, Any])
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
            Receipt(
                record.key.decode() if record.key else position_id(place.topic, place.partition, place.offset),
                source,
                place.timestamp,
            )
            for record, source, place in zip(records, sources, places, strict=True)
        ]

    def undo(self, receipt: Receipt) -> None:
        """Publish a rollback of this one label. The workers then take it out of the counts."""
        claims = known_claims(self._deployment, [receipt.id])
        if not any((claim.source, claim.timestamp) == (receipt.source, receipt.timestamp) for _, claim in claims):
            raise Refused(404, NO_SUCH_LABEL)
        self._deployment.control.publish(plan_undo(self._deployment, [(receipt.id, receipt.source, receipt.timestamp)]))
