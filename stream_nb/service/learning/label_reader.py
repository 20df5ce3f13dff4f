"""Records of the labeled topics, read as claims."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_nb.errors import InvalidInput
from stream_nb.kafka.client import ENVELOPE_BYTES, Outgoing, TopicInstance
from stream_nb.kafka.control import ShortLabel
from stream_nb.kafka.records import PartitionFetch
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import PARTITION
from stream_nb.messages.decoding import JsonDecoder
from stream_nb.messages.inputs import Labeled, position_id
from stream_nb.messages.labeling import Arrival, Labeling, check_labeled
from stream_nb.partitions import PartitionKey, topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.slices import Slice

ORIGINAL_HEADER = "stream-nb-original"
DECODED_AT_ONCE = 2000  # messages; so many stay in the processor's cache while their fields are taken


class Original(NamedTuple):
    """Where and when a late label first arrived. Its completed copy is ordered and rolled back by these."""

    log: str
    partition: int
    offset: int
    timestamp: int


def completed_copy(topic: str, id: str, claim: Claim, document: Claim) -> Outgoing:
    """Return a record of a late label with its document, so that a rebuild never needs the unlabeled topics."""
    whole = claim.completed_by(document)
    time = None if claim.time == claim.timestamp else claim.time
    labels: Any = claim.labels
    message = Labeled(id, whole.text, whole.features, whole.author, labels=labels, source=claim.source, time=time)
    original = msgspec.json.encode(Original(*claim.position, claim.timestamp))
    return Outgoing(topic, id.encode(), msgspec.json.encode(message), [(ORIGINAL_HEADER, original)])


class LabelReader:
    def __init__(self, deployment: Deployment) -> None:
        self._short_label, self._control = deployment.short_label, deployment.control
        self._own_topic = deployment.settings.topic("labeled")
        self._decoders = deployment.decoders("labeled", Labeled)
        self._copies = JsonDecoder(Labeled, deployment.settings.limits.document_bytes + ENVELOPE_BYTES)

    def read(self, whole: Slice) -> Labeling:
        """Decode a slice, which must hold no tombstones."""
        meanings = list(self._control.short_labels)
        labeling = Labeling(meanings[-1].entry if meanings else self._short_label)
        for start in range(0, whole.size, DECODED_AT_ONCE):
            self._add(labeling, whole.rows(slice(start, start + DECODED_AT_ONCE)), meanings)
        return labeling

    def _add(self, labeling: Labeling, part: Slice, meanings: list[ShortLabel]) -> None:
        records, topic = part.records, part.log.topic
        messages, errors = records.decode(self._decoders[topic])
        logs, times = [part.log.name] * part.size, part.timestamps
        numbers = np.column_stack([times, part.partitions, part.offsets, times])
        for row, header in records.headers_named(ORIGINAL_HEADER).items() if topic == self._own_topic else ():
            try:
                logs[row], *numbers[row, PARTITION:] = _original(header)
                messages[row] = self._copies.decode(None, records.value(row))
                errors.pop(row, None)
            except InvalidInput as error:
                errors[row] = str(error)

        def position(row: int) -> str:
            return position_id(topic, part.partitions.item(row), part.offsets.item(row))

        labeling.add(messages, Arrival(logs, numbers, position, errors, _earlier_meanings(part, meanings)))

    def read_parsed(self, key: str, records: Sequence[Any]) -> Labeling:
        """Decode kafka-python's records of one partition, leaving out tombstones."""
        part = Slice.merging(
            TopicInstance(topic_of(key), PartitionKey.parse(key).instance, 0), [PartitionFetch.of(records)]
        )
        return self.read(part.where(part.has_value))

    def check_copy(self, copy: Outgoing) -> None:
        """Raise if a learner would find this completed copy invalid."""
        check_labeled(self._copies.decode(None, copy.value or b""), self._short_label, 2**62)


def _earlier_meanings(part: Slice, meanings: list[ShortLabel]) -> dict[int, list[str]]:
    """Return, for rows from when `label` stood for another key, that key and then the keys that inherit it."""
    meant: dict[int, list[str]] = {}
    for number, (old, new) in enumerate(pairwise(meanings), 1):
        before = part.below({partition: new.starts.get(part.log.key(partition), 0) for partition in part.spans})
        label_keys = [old.entry, *(later.entry for later in meanings[number:] if later.inherits)]
        meant = dict.fromkeys(np.flatnonzero(before).tolist(), label_keys) | meant
    return meant


def _original(header: bytes) -> Original:
    with suppress(ValueError):
        original = msgspec.json.decode(header, type=Original)
        if all(-1 <= number < 2**63 for number in original[1:]):
            return original
    raise InvalidInput(f"the header {ORIGINAL_HEADER} is stream-nb's own; leave it out")
