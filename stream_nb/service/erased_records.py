"""Telling whether an erasure covers a raw record, even an invalid one."""

import re
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from stream_nb.arrays import Flags
from stream_nb.errors import InvalidInput
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.exclusions import Removals
from stream_nb.messages.decoding import Decoder, Skipped
from stream_nb.messages.inputs import Unlabeled, as_name, position_id
from stream_nb.messages.raw_records import Headers, ListedRecords
from stream_nb.partitions import topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.copies import Original

if TYPE_CHECKING:
    from stream_nb.service.learning.slices import Slice  # loads numba, which `preview` does without

ERASED = "it has since been erased, so it is not shown"
_FIELD_VALUES = re.compile(rb""":\s*+(?:"([^"]{1,2000}+)"|'([^']{1,2000}+)'|(-?\d++))""")
_AFTER_A_BYTE = re.compile(rb".(?=([!-~]{1,127}))", re.DOTALL)
SEARCHED_BYTES = 10_000


class Identity(NamedTuple):
    """All that an erasure goes by. A record that cannot be decoded has several candidates for its id and author."""

    arrival: Original
    ids: list[str]
    authors: list[str]

    def is_erased(self, removals: Removals) -> bool:
        at = self.arrival
        claim = Claim(at.timestamp, at.log, at.partition, at.offset, at.timestamp, None, None)
        return removals.erase_any(self.ids, self.authors, claim)


class Identifier:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._labeled = deployment.decoders("labeled", Unlabeled, sys.maxsize)
        self._unlabeled = deployment.decoders("unlabeled", Unlabeled, sys.maxsize)
        self._prefixes = {"", *(source.id_prefix for source in deployment.settings.inputs)}

    def of_labels(self, page: "Slice") -> list[Identity]:
        """Identify each record of a slice of a labeled topic. It must hold no tombstones."""
        decoder, records = self._labeled[page.log.topic], page.records
        messages, errors, rows, _ = decoder.decode_all(records)
        valid = {row: messages[index] for index, row in enumerate(rows) if index not in errors}
        return [
            _identity_of(arrival, message)
            if (message := valid.get(row)) is not None
            else self._identify(
                [decoder], arrival, records.key(row), records.value(row), records.headers(row, decoder.header_names)
            )
            for row, arrival in enumerate(page.claim_arrivals())
        ]

    def erased(self, page: "Slice") -> Flags:
        """Return which of those records an erasure covers."""
        removals = self._deployment.control.removals()
        return np.array([identity.is_erased(removals) for identity in self.of_labels(page)], bool)

    def of_dead_letter(self, letter: DeadLetter, timestamp: int) -> Identity:
        """Identify a record as any input of its topic would."""
        log = self._log_names.get(letter.topic, letter.topic)
        arrival = Original(log, max(letter.partition, 0), letter.offset, timestamp)
        decoders = [own[letter.topic] for own in (self._labeled, self._unlabeled) if letter.topic in own]
        return self._identify(decoders, arrival, letter.key, letter.value or b"", letter.headers)

    @cached_property
    def _log_names(self) -> dict[str, str]:
        cluster = self._deployment.cluster
        topics = {*self._labeled, *self._unlabeled} & cluster.topic_names()
        return {log.topic: log.name for log in cluster.logs(list(topics))} if topics else {}

    def _identify(
        self, decoders: list[Decoder[Unlabeled]], arrival: Original, key: bytes | None, value: bytes, headers: Headers
    ) -> Identity:
        messages, invalid = [], False
        for decoder in decoders:
            try:
                messages.append(decoder.decode(key, value, headers))
            except Skipped:
                pass
            except InvalidInput:
                messages += decoder.decode_all(ListedRecords([value], [key], [headers])).messages
                invalid = True
        each = [_identity_of(arrival, message) for message in messages]
        ids, authors = [*{id for one in each for id in one.ids}], [*{name for one in each for name in one.authors}]
        if messages and not invalid:
            return Identity(arrival, ids, authors)
        # Any field of a broken record may be its id or author. Hiding one too many does no harm: it teaches nothing.
        found = [key or b"", *map(b"".join, _FIELD_VALUES.findall(value)), *_binary_strings(value)]
        names = list(map(_unescaped, filter(None, set(found))))
        ids += [prefix + name for prefix in self._prefixes for name in names]
        return Identity(arrival, [_position(arrival), *ids], [*authors, *names])


def without_content(letter: DeadLetter) -> DeadLetter:
    """Return an erased record's dead letter as it may be shown. Its reason goes too, since that can quote it."""
    return letter._replace(error=ERASED, key=None, value=None, headers=())


def _identity_of(arrival: Original, message: Unlabeled) -> Identity:
    author = as_name(message.author)
    return Identity(arrival, [as_name(message.id) or _position(arrival)], [author] if author else [])


def _position(arrival: Original) -> str:
    return position_id(topic_of(arrival.log), arrival.partition, arrival.offset)


def _binary_strings(value: bytes) -> Iterator[bytes]:
    """Yield what may be short strings. In Protobuf one follows a byte with its length; in Avro, with twice that."""
    for found in () if value.startswith(b"{") else _AFTER_A_BYTE.finditer(value, 0, SEARCHED_BYTES):
        size, text = found[0][0], found[1]
        yield from (text[:length] for length in (size // 2, size) if length <= len(text))


def _unescaped(name: bytes) -> str:
    try:
        return msgspec.json.decode(b'"%b"' % name, type=str)
    except ValueError:
        return name.decode(errors="replace")
