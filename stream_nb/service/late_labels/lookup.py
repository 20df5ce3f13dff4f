"""Finding documents of the unlabeled topics by their ids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from stream_nb.ledger.claim import Claim
from stream_nb.messages.inputs import Unlabeled, as_name, packed_vector, position_id
from stream_nb.partitions import PartitionKey
from stream_nb.service.decoded_records import valid_messages
from stream_nb.service.deployment import Deployment


def scored_documents(deployment: Deployment, ids: Sequence[str], keys: Sequence[str]) -> Iterator[tuple[str, Claim]]:
    """Yield each id's documents from the partitions `keys`, as claims with no label, for erasures to apply to."""
    if not ids or not deployment.recent.capacity:
        return
    requested = set(ids)
    yield from (pair for pair in documents_at(deployment, deployment.recent.find(ids, keys)) if pair[0] in requested)


def documents_at(deployment: Deployment, offsets: Mapping[str, Iterable[int]]) -> Iterator[tuple[str, Claim]]:
    """Yield the id and document of each valid record at these offsets, by partition key. Needs no Redis."""
    decoders = deployment.decoders("unlabeled", Unlabeled)
    for key, record, message in valid_messages(decoders, deployment.cluster.read_at(offsets)):
        id = as_name(message.id) or position_id(record.topic, record.partition, record.offset)
        place = PartitionKey.parse(key).instance, record.partition, record.offset
        content = message.text, message.features, as_name(message.author)
        document = Claim(
            record.timestamp, *place, record.timestamp, None, None, *content, vector=packed_vector(message.vector)
        )
        if document.has_document:
            yield id, document
