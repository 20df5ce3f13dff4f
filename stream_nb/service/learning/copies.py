"""The two headers with which stream-nb publishes a label again to `<name>.labeled`.

A record with `stream-nb-original` is a new version of an earlier claim, such as a late label with its document.
A record with `stream-nb-copy` only stands in for one that Kafka may delete: an input's, or one that a purge moved.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from stream_nb.errors import InvalidInput
from stream_nb.partitions import PartitionKey

ORIGINAL_HEADER = "stream-nb-original"
COPY_HEADER = "stream-nb-copy"

_Number = Annotated[int, Meta(ge=-1, le=2**63 - 1)]


class Original(Struct, array_like=True, gc=False):
    """Where and when a label first arrived. It is ordered, rolled back and erased by these."""

    log: str
    partition: _Number
    offset: _Number
    timestamp: _Number

    @classmethod
    def place_of(cls, key: str, record: Any) -> "Original":
        """Return where one of kafka-python's records is now, given its partition key."""
        return Original(PartitionKey.parse(key).instance, record.partition, record.offset, record.timestamp)

    @property
    def key(self) -> str:
        return str(PartitionKey(self.log, self.partition))


class Copy(Original, array_like=True, gc=False):
    """Where and when the copied record first arrived. A copy of a copy keeps these."""

    moved_from: tuple[str, _Number] | None = None  # the partition key and offset that a purge last moved it from
    was_read: bool = False  # by a learner before it was moved, so it has had any dead letter that it needed

    def previous_offset(self, key: str) -> int:
        """Return the offset that a purge moved it from within this partition, or -1.

        In a mirrored topic the header names another partition, whose offsets mean nothing here.
        """
        return self.moved_from[1] if self.moved_from and self.moved_from[0] == key else -1


_decode_original = msgspec.json.Decoder(Original).decode
_decode_copy = msgspec.json.Decoder(Copy).decode


def parse_original(header: bytes) -> Original:
    try:
        return _decode_original(header)
    except ValueError:
        raise InvalidInput(f"the header {ORIGINAL_HEADER} is stream-nb's own; leave it out") from None


def parse_copy(header: bytes | None) -> Copy | None:
    """Return None for a missing header, or one that stream-nb did not write."""
    try:
        return _decode_copy(header) if header else None
    except ValueError:
        return None
