"""Decompresses record batches in bounded pieces. Kafka's size limits count only compressed bytes."""

import gzip
import io
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

import lz4.frame
import zstandard
from aiokafka.codec import snappy_decode
from crc32c import crc32c
from kafka.record.util import decode_varint, encode_varint

# A batch's header in two parts: the fields up to the checksum, and the fields that the checksum covers.
FRAME = struct.Struct(">qiibI")  # base offset, length, leader epoch, magic, checksum
CHECKED = struct.Struct(">hiqqqhii")  # attributes, last offset delta, two timestamps, producer (3 fields), records
HEADER = struct.Struct(FRAME.format + CHECKED.format[1:])
MAGIC, BEFORE_LENGTH_COUNTS = 2, 12
_MAGIC_AT, _CODEC_AT, _CODEC_BITS = 16, 22, 0x07

PIECE_BYTES, PIECE_RECORDS = 8_000_000, 100_000
MAX_RECORD_BYTES = 32_000_000  # a record that decompresses to more is never held whole
OMITTED_VALUE = b"\0stream-nb: omitted"  # stands in for the value of such a record; no decoder accepts it
_KEPT_BYTES = 65_536  # of such a record's start, to find its key

_OPEN: dict[int, Callable[[memoryview], Any]] = {
    1: lambda payload: gzip.GzipFile(fileobj=io.BytesIO(payload)),
    2: lambda payload: io.BytesIO(snappy_decode(payload)),  # it expands at most 22-fold
    3: lambda payload: lz4.frame.open(io.BytesIO(payload)),
    4: lambda payload: zstandard.ZstdDecompressor().stream_reader(payload, read_across_frames=True),
}


def is_compressed(batch: memoryview) -> bool:
    return batch[_MAGIC_AT] == MAGIC and bool(batch[_CODEC_AT] & _CODEC_BITS)


def decompressed(batch: memoryview) -> Iterator[memoryview]:
    """Yield uncompressed batches that together hold the batch's records, each of about `PIECE_BYTES` at most."""
    if not is_compressed(batch):
        yield batch
        return
    header, payload = HEADER.unpack_from(batch), batch[HEADER.size :]
    last_delta, count = header[6], header[-1]
    open_payload = _OPEN[batch[_CODEC_AT] & _CODEC_BITS]
    whole = open_payload(payload).read(PIECE_BYTES) if count else b""  # compaction can leave a batch empty
    if len(whole) < PIECE_BYTES and count <= PIECE_RECORDS:
        yield _batch(header, whole, count, last_delta)
        return
    stream, piece, held = io.BufferedReader(open_payload(payload)), bytearray(), 0
    for left in reversed(range(count)):
        record = _read_record(stream)
        encode_varint(len(record), piece.append)
        piece += record
        held += 1
        if len(piece) >= PIECE_BYTES or held == PIECE_RECORDS or not left:
            yield _batch(header, piece, held, _offset_delta(record)[0] if left else last_delta)
            piece, held = bytearray(), 0


def _batch(header: tuple[int, ...], records: bytes | bytearray, count: int, last_delta: int) -> memoryview:
    base_offset, _, leader_epoch, _, _, attributes, _, *unchanged, _ = header
    checked = CHECKED.pack(attributes & ~_CODEC_BITS, last_delta, *unchanged, count)
    length = HEADER.size + len(records) - BEFORE_LENGTH_COUNTS
    frame = FRAME.pack(base_offset, length, leader_epoch, MAGIC, crc32c(records, crc32c(checked)))
    return memoryview(b"".join((frame, checked, records)))


def _read_record(stream: IO[bytes]) -> bytes:
    """Return the next record, without its length. One over `MAX_RECORD_BYTES` loses its value and headers."""
    prefix = stream.read(1)
    while prefix[-1] & 0x80:
        prefix += stream.read(1)
    length = decode_varint(prefix)[0]
    if length <= MAX_RECORD_BYTES:
        return stream.read(length)
    start = stream.read(_KEPT_BYTES)
    for skipped in range(_KEPT_BYTES, length, PIECE_BYTES):
        stream.read(min(PIECE_BYTES, length - skipped))
    key_at = _offset_delta(start)[1]
    key_length, key_start = decode_varint(start, key_at)
    key_end = key_start + max(key_length, 0)
    record = bytearray(start[:key_end] if key_end <= len(start) else start[:key_at] + b"\x01")  # a null key
    encode_varint(len(OMITTED_VALUE), record.append)
    return bytes(record + OMITTED_VALUE + b"\0")  # no headers


def _offset_delta(record: bytes) -> tuple[int, int]:
    """Return a record's offset delta, which follows its attributes and timestamp, and the position after it."""
    delta, after = decode_varint(record, decode_varint(record, 1)[1])
    return delta, after
