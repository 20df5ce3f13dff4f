"""Records of the labeled topics, read as claims."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from stream_nb.arrays import Ints
from stream_nb.documents import unpack_vector
from stream_nb.errors import InvalidInput
from stream_nb.kafka.client import ENVELOPE_BYTES, Outgoing
from stream_nb.kafka.control import ShortLabel
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import PARTITION, TIMESTAMP
from stream_nb.messages.decoding import Decoded, JsonDecoder
from stream_nb.messages.inputs import Labeled, position_id
from stream_nb.messages.labeling import Arrival, Labeling, check_labeled, short_label_key
from stream_nb.partitions import topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.copies import ORIGINAL_HEADER, Original, parse_original
from stream_nb.service.learning.slices import Slice

DECODED_AT_ONCE = 2000  # messages; so many stay in the processor's cache while their fields are taken


def completed_copy(topic: str, id: str, claim: Claim, document: Claim) -> Outgoing:
    """Return a record of a late label with its document, so that a rebuild never needs the unlabeled topics."""
    return claim_record(topic, id, claim.completed_by(document), claim.labels, ORIGINAL_HEADER)


def claim_record(topic: str, id: str, claim: Claim, labels: Any, header: str) -> Outgoing:
    """Return a record that makes this claim again, with its first position and time in the named header."""
    time = None if claim.time == claim.timestamp else claim.time
    message = Labeled(id, claim.text, claim.features, claim.author, labels=labels, source=claim.source, time=time)
    message.vector = unpack_vector(claim.vector)  # type: ignore[assignment]
    original = msgspec.json.encode(Original(*claim.position, claim.timestamp))
    return Outgoing(topic, id.encode(), msgspec.json.encode(message), [(header, original)])


class LabelReader:
    def __init__(self, deployment: Deployment) -> None:
        self._short_label, self._control = short_label_key(deployment.label_keys), deployment.control
        self._decoders = deployment.decoders("labeled", Labeled)
        self._copies = JsonDecoder(Labeled, deployment.settings.limits.document_bytes + ENVELOPE_BYTES)

    def read(self, whole: Slice) -> tuple[Slice, Labeling]:
        """Decode a slice, which must hold no tombstones. Return its records that are not skipped, and their claims."""
        meanings, kept = list(self._control.short_labels), np.ones(whole.size, bool)
        labeling = Labeling(meanings[-1].entry if meanings else self._short_label)
        for start in range(0, whole.size, DECODED_AT_ONCE):
            part = whole.rows(rows := slice(start, start + DECODED_AT_ONCE))
            decoded = part.records.decode(self._decoders[part.log.topic])
            if len(decoded.rows) < part.size:
                kept[rows] = np.isin(np.arange(part.size), decoded.rows)
            if decoded.rows:
                self._add(labeling, part.where(kept[rows]), decoded, meanings)
        return whole.where(kept), labeling

    def _add(self, labeling: Labeling, part: Slice, decoded: Decoded[Labeled], meanings: list[ShortLabel]) -> None:
        records, topic, messages, errors = part.records, part.log.topic, decoded.messages, decoded.errors
        logs, times = [part.log.name] * part.size, part.timestamps
        numbers = np.column_stack([times, part.partitions, part.offsets, times])
        if copies := part.copies:
            _move(logs, numbers, copies)
        first_logs, first_numbers = logs.copy(), numbers.copy()
        originals = {}
        for row, header in part.original_headers().items():
            try:
                originals[row] = parse_original(header)
            except InvalidInput as error:
                errors[row] = str(error)
        _move(logs, numbers, originals)
        for row in list(errors):
            # What stream-nb wrote out itself may be longer than the message that it came from.
            if row in originals or topic_of(first_logs[row]) != topic:
                with suppress(InvalidInput):
                    messages[row] = self._copies.decode(None, records.value(row))
                    del errors[row]

        def position(row: int) -> str:
            return position_id(topic_of(first_logs[row]), *first_numbers[row, PARTITION:TIMESTAMP].tolist())

        labeling.add(messages, Arrival(logs, numbers, position, errors, _earlier_meanings(part, meanings)))

    def check_copy(self, copy: Outgoing) -> None:
        """Raise if a learner would find this completed copy invalid."""
        check_labeled(self._copies.decode(None, copy.value or b""), self._short_label, 2**62)


def _move(logs: list[str], numbers: Ints, places: Mapping[int, Original]) -> None:
    """Give these rows the position and timestamp that their headers name."""
    for row, place in places.items():
        logs[row] = place.log
    if places:
        numbers[list(places), PARTITION:] = [(at.partition, at.offset, at.timestamp) for at in places.values()]


def _earlier_meanings(part: Slice, meanings: list[ShortLabel]) -> dict[int, list[str]]:
    """Return, for rows from when `label` stood for another key, that key and then the keys that inherit it."""
    meant: dict[int, list[str]] = {}
    for number, (old, new) in enumerate(pairwise(meanings), 1):
        before = part.below({partition: new.starts.get(part.log.key(partition), 0) for partition in part.spans})
        for row, copy in part.copies.items():
            before[row] = copy.offset < new.starts.get(copy.key, 0)
        label_keys = [old.entry, *(later.entry for later in meanings[number:] if later.inherits)]
        meant = dict.fromkeys(np.flatnonzero(before).tolist(), label_keys) | meant
    return meant
