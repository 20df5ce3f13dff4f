"""Finding documents of the unlabeled topics by their ids."""

from collections.abc import Iterator, Sequence

from stream_nb.errors import InvalidInput
from stream_nb.ledger.claim import Claim
from stream_nb.messages.inputs import Unlabeled, as_name, position_id
from stream_nb.partitions import PartitionKey
from stream_nb.service.deployment import Deployment


def scored_documents(deployment: Deployment, ids: Sequence[str], keys: Sequence[str]) -> Iterator[tuple[str, Claim]]:
    """Yield each id's documents from the partitions `keys`, as claims with no label, for erasures to apply to."""
    if not ids or not deployment.recent.capacity:
        return
    requested, decoders = set(ids), deployment.decoders("unlabeled", Unlabeled)
    for key, record in deployment.cluster.read_at(deployment.recent.find(ids, keys)):
        try:
            message = decoders[record.topic].decode(record.key, record.value or b"")
        except InvalidInput:
            continue
        id = as_name(message.id) or position_id(record.topic, record.partition, record.offset)
        place = PartitionKey.parse(key).instance, record.partition, record.offset
        content = message.text, message.features, as_name(message.author)
        document = Claim(record.timestamp, *place, record.timestamp, None, None, *content)
        if id in requested and document.has_document:
            yield id, document
