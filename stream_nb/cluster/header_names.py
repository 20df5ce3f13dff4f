"""Brokers accept header names that are not UTF-8, and both client libraries then fail on the whole batch."""

from typing import Any

from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint

_read_record = DefaultRecordBatch._read_msg


def _read_record_whatever_its_headers(batch: Any) -> Any:
    while True:
        try:
            return _read_record(batch)
        except UnicodeDecodeError as error:
            # Headers end a record, so the last match is in them, and never in its key or value.
            length, start = decode_varint(batch._buffer, batch._pos)
            at = batch._buffer.rindex(error.object, start, start + length)
            batch._buffer[at : at + len(error.object)] = b"?" * len(error.object)


def tolerate_any_header_name() -> None:
    """Makes kafka-python read such a name as question marks."""
    DefaultRecordBatch._read_msg = _read_record_whatever_its_headers
