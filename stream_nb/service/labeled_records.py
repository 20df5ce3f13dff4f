"""Records of the labeled topics, read as claims."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct

from stream_nb.cluster.client import ENVELOPE_BYTES, Outgoing, partition_of, topic_of
from stream_nb.cluster.dead_letters import DeadLetter
from stream_nb.errors import InvalidInput
from stream_nb.labeling import claims_of
from stream_nb.messages import Decoder, Labeled, as_name, position_id
from stream_nb.model.claims import Claim
from stream_nb.service.deployment import Deployment

ORIGINAL_HEADER = "stream-nb-original"


class Original(NamedTuple):
    """Where and when a late label first arrived. Its completed copy is ordered and rolled back by these."""

    log: str
    partition: int
    offset: int
    timestamp: int


class Row(Struct, gc=False):
    key: str  # of its partition
    offset: int
    arrival: int  # its timestamp, but never less than an earlier record's in the partition
    size: int  # -1 for a tombstone
    record: Any
    id: str
    claims: dict[str, Claim]  # by entry of `labels`
    error: str | None = None

    def dead_letter(self, error: str) -> DeadLetter:
        topic, partition = partition_of(self.key)
        return DeadLetter(error, topic, partition, self.offset, self.record.key, self.record.value)


def completed_copy(topic: str, id: str, claim: Claim, document: Claim) -> Outgoing:
    """A late label with its document, so that a rebuild never needs the unlabeled topics."""
    whole = claim.completed_by(document)
    time = None if claim.time == claim.timestamp else claim.time
    labels: Any = claim.labels
    message = Labeled(id, whole.text, whole.features, whole.author, labels=labels, source=claim.source, time=time)
    original = msgspec.json.encode(Original(*claim.position, claim.timestamp))
    return Outgoing(topic, id.encode(), msgspec.json.encode(message), [(ORIGINAL_HEADER, original)])


class RowReader:
    def __init__(self, deployment: Deployment) -> None:
        self._short_label, self._control = deployment.short_label, deployment.control
        self._own_topic = deployment.settings.topic("labeled")
        self._decoders = deployment.decoders("labeled", Labeled)
        self._copies = Decoder(Labeled, deployment.settings.limits.document_bytes + ENVELOPE_BYTES)

    def rows(self, key: str, records: Sequence[Any]) -> list[Row]:
        """One partition's records."""
        log, (topic, partition) = key.rpartition(":")[0], partition_of(key)
        values = [record.value for record in records]
        decoder = self._decoders[topic]
        keys = [record.key for record in records] if decoder.reads_keys else None
        messages, errors = decoder.decode_all(keys, [b"{}" if value is None else value for value in values])
        rows, arrival, meanings, valid_below = [], 0, self._meanings(key), 0.0
        for index, (record, value, message) in enumerate(zip(records, values, messages, strict=True)):
            offset, timestamp = record.offset, record.timestamp
            while offset >= valid_below:
                valid_below, short_label, heirs = next(meanings)
            if timestamp > arrival:
                arrival = timestamp
            if value is None:
                rows.append(Row(key, offset, arrival, -1, record, "", {}))
                continue
            try:
                if record.headers and (original := self._original(key, record.headers)):
                    message = self._copies.decode(None, value)
                    claims = claims_of(message, short_label, *original)
                elif errors and index in errors:
                    raise InvalidInput(errors[index])
                else:
                    claims = claims_of(message, short_label, log, partition, offset, timestamp)
            except InvalidInput as error:
                rows.append(Row(key, offset, arrival, len(value), record, "", {}, str(error)))
                continue
            for entry in heirs:
                if message.label is not UNSET:
                    claim = claims.setdefault(entry, claims[short_label])
                    if claim.labels is not None:
                        claim.labels.setdefault(entry, claim.label)
            id = message.id
            if type(id) is not str or not id:
                id = as_name(id) or position_id(topic, partition, offset)
            rows.append(Row(key, offset, arrival, len(value), record, id, claims))
        return rows

    def _meanings(self, key: str) -> Iterator[tuple[float, str, list[str]]]:
        """For each stretch of a partition: its end, the entry that `label` was short for, and those that inherit it."""
        history = list(self._control.short_labels)
        for number, (old, new) in enumerate(pairwise(history), 1):
            yield new.starts.get(key, 0), old.entry, [later.entry for later in history[number:] if later.inherits]
        yield math.inf, history[-1].entry if history else self._short_label, []

    def check_copy(self, copy: Outgoing) -> None:
        """Raises if a learner would find it invalid."""
        claims_of(self._copies.decode(None, copy.value or b""), self._short_label, "", 0, 0, 2**62)

    def _original(self, key: str, headers: Iterable[tuple[str, bytes | None]]) -> Original | None:
        header = dict(headers).get(ORIGINAL_HEADER)
        if header is None or topic_of(key) != self._own_topic:
            return None
        try:
            original = msgspec.json.decode(header, type=Original)
        except ValueError:
            original = None
        if original is None or not all(-1 <= number < 2**63 for number in original[1:]):
            raise InvalidInput(f"the header {ORIGINAL_HEADER} is stream-nb's own; leave it out")
        return original
