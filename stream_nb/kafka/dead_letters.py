"""Records that can never be processed, set aside with the reason."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from stream_nb.errors import Unavailable
from stream_nb.kafka.client import Cluster, Outgoing, TooLarge
from stream_nb.kafka.decompression import OMITTED_VALUE
from stream_nb.logs import warn_now_and_then
from stream_nb.messages.raw_records import Headers

LARGE_BYTES = 16_000  # larger letters are sent singly, to know which one the broker refuses


class DeadLetter(NamedTuple):
    error: str
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()  # those of the record that are needed to decode it

    @classmethod
    def from_record(cls, record: Any) -> "DeadLetter":
        headers = {name: (value or b"").decode(errors="replace") for name, value in record.headers}
        numbers = [int(text) if text.isdecimal() else -1 for text in (headers.get(n, "") for n in cls._fields[2:4])]
        origin = headers.get("topic", ""), numbers[0], numbers[1]
        return cls(headers.get("error", ""), *origin, record.key, record.value, tuple(record.headers[:-4]))

    def outgoing(self, topic: str) -> Outgoing:
        headers = [(name, value) for name, value in self.headers if value is not None]
        headers += [(name, str(getattr(self, name))[:1000].encode()) for name in self._fields[:4]]
        value = None if self.value == OMITTED_VALUE else self.value
        # kafka-python refuses a record with neither key nor value, so that one gets an empty key.
        return Outgoing(topic, b"" if self.key is value is None else self.key, value, headers)


def send_dead_letters(cluster: Cluster, topic: str, letters: Sequence[DeadLetter]) -> None:
    if not letters:
        return
    alone = [letter for letter in letters if _size(letter) > LARGE_BYTES]
    try:
        cluster.publish(letter.outgoing(topic) for letter in letters if _size(letter) <= LARGE_BYTES)
    except TooLarge:
        alone = list(letters)
    for letter in alone:
        _send_what_fits(cluster, topic, letter)
    first = letters[0]
    warn_now_and_then(
        f"dead letters from {first.topic}",
        f"dead-lettered {len(letters)} records, from {first.topic} partition {first.partition} offset {first.offset} "
        "on; `stream-nb dead-letters` says why, and lists any that follow",
    )


def _size(letter: DeadLetter) -> int:
    return len(letter.key or b"") + len(letter.value or b"") + sum(len(own or b"") for _, own in letter.headers)


def _send_what_fits(cluster: Cluster, topic: str, letter: DeadLetter) -> None:
    for attempt in (letter, letter._replace(value=None), letter._replace(key=None, value=None, headers=())):
        with suppress(TooLarge):
            cluster.publish([attempt.outgoing(topic)])
            return
    raise Unavailable(f"{topic} refuses even a small record; raise its max.message.bytes")
