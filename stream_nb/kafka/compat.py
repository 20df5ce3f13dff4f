"""Workarounds for kafka-python. Every use of one of its private names is here."""

from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint

_read_record = DefaultRecordBatch._read_msg


def _read_record_whatever_its_headers(batch: Any) -> Any:
    try:
        return _read_record(batch)
    except UnicodeDecodeError:
        _mask_header_names(batch._buffer, batch._pos)
        return _read_record(batch)


def _mask_header_names(buffer: bytearray, at: int) -> None:
    def past_field(at: int) -> tuple[int, int]:
        length, start = decode_varint(buffer, at)
        return start, start + max(length, 0)

    for _ in ("length", "attributes", "timestamp", "offset"):
        at = decode_varint(buffer, at)[1]
    for _ in ("key", "value"):
        at = past_field(at)[1]
    headers, at = decode_varint(buffer, at)
    for _ in range(headers):
        start, end = past_field(at)
        buffer[start:end] = bytes(byte if byte < 0x80 else ord("?") for byte in buffer[start:end])
        at = past_field(end)[1]


def tolerate_any_header_name() -> None:
    """Read header names that are not UTF-8 with question marks. Brokers accept them, but the library would raise."""
    DefaultRecordBatch._read_msg = _read_record_whatever_its_headers


class AdminClient(KafkaAdminClient):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except errors.KafkaError:
            # The library would leave a thread and its sockets behind with each attempt to connect.
            self._closed = False
            self.close()
            raise
