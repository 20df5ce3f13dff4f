"""Telling whether an erasure covers a raw record, even an invalid one."""

import re
import sys
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from stream_nb.errors import InvalidInput
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.exclusions import Removals
from stream_nb.messages.inputs import Unlabeled, as_name, position_id
from stream_nb.partitions import topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.copies import Original, first_arrival

ERASED = "it has since been erased, so it is not shown"
_FIELD_VALUES = re.compile(rb""":\s*+(?:"([^"]{1,2000}+)"|'([^']{1,2000}+)'|(-?\d++))""")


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
        self._decoders = deployment.decoders("labeled", Unlabeled, sys.maxsize)
        self._decoders |= deployment.decoders("unlabeled", Unlabeled, sys.maxsize)
        self._own_topic = deployment.settings.topic("labeled")
        self._prefixes = {"", *(source.id_prefix for source in deployment.settings.inputs)}

    def of_label(self, key: str, record: Any) -> Identity:
        """Identify one of kafka-python's records of a labeled topic, given its partition key."""
        headers = dict(record.headers) if record.topic == self._own_topic else {}
        arrival = first_arrival(headers, Original.place_of(key, record))
        return self._identify(record.topic, arrival, record.key, record.value)

    def of_dead_letter(self, letter: DeadLetter, timestamp: int) -> Identity:
        log = self._log_names.get(letter.topic, letter.topic)
        arrival = Original(log, max(letter.partition, 0), letter.offset, timestamp)
        return self._identify(letter.topic, arrival, letter.key, letter.value)

    @cached_property
    def _log_names(self) -> dict[str, str]:
        cluster = self._deployment.cluster
        topics = self._decoders.keys() & cluster.topic_names()
        return {log.topic: log.name for log in cluster.logs(list(topics))} if topics else {}

    def _identify(self, topic: str, arrival: Original, key: bytes | None, value: bytes | None) -> Identity:
        with suppress(InvalidInput, KeyError):
            message = self._decoders[topic].decode(key, value or b"")
            id, author = as_name(message.id), as_name(message.author)
            return Identity(arrival, [id or _position(arrival)], [author] if author else [])
        # Any field of a broken record may be its id or author. Hiding one too many does no harm: it teaches nothing.
        found = [key or b"", *map(b"".join, _FIELD_VALUES.findall(value or b""))]
        names = list(map(_unescaped, filter(None, set(found))))
        ids = [prefix + name for prefix in self._prefixes for name in names]
        return Identity(arrival, [_position(arrival), *ids], names)


def without_content(letter: DeadLetter) -> DeadLetter:
    """Return an erased record's dead letter as it may be shown. Its reason goes too, since that can quote it."""
    return letter._replace(error=ERASED, key=None, value=None)


def _position(arrival: Original) -> str:
    return position_id(topic_of(arrival.log), arrival.partition, arrival.offset)


def _unescaped(name: bytes) -> str:
    try:
        return msgspec.json.decode(b'"%b"' % name, type=str)
    except ValueError:
        return name.decode(errors="replace")
