"""Kafka's record format (magic 2), read and written without a Python object for each record."""

from stream_nb.arrays import Bytes, Ints
from stream_nb.native.intrinsics import copy_all
from stream_nb.native.jit import inlined, jit_helper, kernel

# Columns of a table of records. A null key or value starts at -1.
OFFSET, TIMESTAMP, KEY, KEY_END, VALUE, VALUE_END, HEADERS, END = range(8)
# Columns of a table of batches. APPEND_TIME is -1 unless the broker's timestamp replaces the records'.
START, COUNT, BASE_OFFSET, BASE_TIMESTAMP, APPEND_TIME, FETCH_OFFSET, FETCH_END = range(7)

RECORD_OVERHEAD = 32  # the most bytes that a record takes beside its key, value and headers


@jit_helper
def _read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """Return the zigzag-encoded number at this position, and the position after it."""
    zigzag = shift = 0
    while 0 <= at < len(data) and shift < 64:
        byte = int(data[at])
        at += 1
        zigzag |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            break
    return (zigzag >> 1) ^ -(zigzag & 1), at


@jit_helper
def _read_field(data: Bytes, at: int) -> tuple[int, int]:
    """Return the start of a length-prefixed field, or -1 if it is null, and its end."""
    length, at = _read_varint(data, at)
    return (-1, at) if length < 0 else (at, at + length)


@jit_helper
def _write_varint(out: Bytes, at: int, number: int) -> int:
    zigzag = (number << 1) ^ (number >> 63)
    while zigzag >= 0x80:
        out[at] = zigzag & 0x7F | 0x80
        zigzag >>= 7
        at += 1
    out[at] = zigzag
    return at + 1


@jit_helper
def _varint_size(number: int) -> int:
    size = 1
    while number >= 64:
        number >>= 7
        size += 1
    return size


@inlined
def copy_span(out: Bytes, at: int, data: Bytes, start: int, end: int) -> int:
    source = data[start:end]
    copy_all(out, at, source)
    return at + len(source)


@kernel
def read_records(data: Bytes, batches: Ints, table: Ints, rows_after: Ints) -> bool:
    """Write a row of `table` for each record, and each batch's end row. Return False if the bytes are damaged."""
    row = 0
    for number in range(len(batches)):
        batch = batches[number]
        at = batch[START]
        batch_end = batches[number + 1, START] if number + 1 < len(batches) else len(data)
        for _ in range(batch[COUNT]):
            start, end = _read_field(data, at)
            time_delta, at = _read_varint(data, start + 1)  # past the attributes
            offset_delta, at = _read_varint(data, at)
            key, key_end = _read_field(data, at)
            value, value_end = _read_field(data, key_end)
            if not (0 <= start < key_end <= value_end < end <= batch_end and row < len(table)):
                return False
            at = end
            if batch[FETCH_OFFSET] <= batch[BASE_OFFSET] + offset_delta < batch[FETCH_END]:
                record = table[row]
                record[OFFSET] = batch[BASE_OFFSET] + offset_delta
                record[TIMESTAMP] = (
                    batch[APPEND_TIME] if batch[APPEND_TIME] >= 0 else batch[BASE_TIMESTAMP] + time_delta
                )
                record[KEY], record[KEY_END], record[VALUE], record[VALUE_END] = key, key_end, value, value_end
                record[HEADERS], record[END] = value_end, end
                row += 1
        rows_after[number] = row
    return True


@jit_helper
def span_equals(data: Bytes, start: int, end: int, name: Bytes) -> bool:
    same = len(name) == end - start
    for index in range(len(name) if same else 0):
        same &= data[start + index] == name[index]
    return same


@jit_helper
def _read_header(data: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """Return the start and end of a header's name, and of its value. The name starts at -1 if it is damaged."""
    name, name_end = _read_field(data, at)
    value, value_end = _read_field(data, name_end)
    return name if at < name <= name_end < value_end <= end else -1, name_end, value, value_end


@kernel
def find_headers(data: Bytes, table: Ints, header_name: Bytes, spans: Ints) -> None:
    """Write to `spans` the span of each record's last header value with this name."""
    for row in range(len(table)):
        if table[row, END] - table[row, HEADERS] > len(header_name):
            total, at = _read_varint(data, table[row, HEADERS])
            for _ in range(total):
                name, name_end, value, at = _read_header(data, at, table[row, END])
                if name < 0:
                    break
                if span_equals(data, name, name_end, header_name):
                    spans[row, 0], spans[row, 1] = value, at


@jit_helper
def _pass_headers(data: Bytes, start: int, end: int, names: Bytes, name_ends: Ints, kept: Bytes) -> tuple[int, int]:
    """Copy the headers with these names into `kept`. Return their number and their size."""
    total, at = _read_varint(data, start)
    count = size = 0
    for _ in range(total):
        name, name_end, _, header_end = _read_header(data, at, end)
        if name < 0:
            break
        passed = 0
        for passed_end in name_ends:
            if span_equals(data, name, name_end, names[passed:passed_end]):
                count, size = count + 1, copy_span(kept, size, data, at, header_end)
                break
            passed = passed_end
        at = header_end
    return count, size


@kernel
def write_replies(
    data: Bytes,
    table: Ints,
    lines: Bytes,
    line_starts: Ints,
    names: Bytes,
    name_ends: Ints,
    limit: int,
    kept: Bytes,
    out: Bytes,
    at: int,
    written: int,
) -> tuple[int, int]:
    """Write a record for each row, with the row's key and passed headers, and its line as the value.

    The batch has `written` records so far. Stop before passing `limit` bytes, unless that would leave it empty.
    Return how many it has then, and where they end.
    """
    for row in range(len(table)):
        key, key_end, headers, end = table[row, KEY], table[row, KEY_END], table[row, HEADERS], table[row, END]
        key_size = -1 if key < 0 else key_end - key
        value, value_end = line_starts[row], line_starts[row + 1] - 1
        header_count = header_size = 0
        if end - headers > 1:
            header_count, header_size = _pass_headers(data, headers, end, names, name_ends, kept)
        size = 2 + _varint_size(written) + _varint_size(key_size) + max(key_size, 0)
        size += _varint_size(value_end - value) + value_end - value + _varint_size(header_count) + header_size
        if written and at + size + 5 > limit:
            break
        at = _write_varint(out, at, size)
        out[at] = out[at + 1] = 0  # no attributes, and the batch's timestamp
        at = _write_varint(out, _write_varint(out, at + 2, written), key_size)
        if key_size > 0:
            at = copy_span(out, at, data, key, key_end)
        at = copy_span(out, _write_varint(out, at, value_end - value), lines, value, value_end)
        at = _write_varint(out, at, header_count)
        if header_size:
            at = copy_span(out, at, kept, 0, header_size)
        written += 1
    return written, at
