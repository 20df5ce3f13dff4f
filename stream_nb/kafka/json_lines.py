"""Joins records' values as JSON Lines, which a parser reads in one call, and packs their vectors on the way."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Bytes, Floats, Ints
from stream_nb.documents import MAX_VECTOR
from stream_nb.features.vectors.json_numbers import SPARE, Workspace, is_space, new_workspace, read_numbers
from stream_nb.features.vectors.packing import Packed, quantise
from stream_nb.kafka.record_kernels import VALUE, VALUE_END, copy_span, span_equals
from stream_nb.messages.decoding import DEEP_BYTES, MAX_NESTING
from stream_nb.messages.raw_records import VECTOR_STAND_IN, Lines
from stream_nb.native.intrinsics import BLOCK, matching, trailing_zeros
from stream_nb.native.jit import inlined, kernel, signed, unsigned

_OPEN, _CLOSE, _BREAK, _OPEN_LIST, _COLON = b"{}\n[:"
_BRACE_BIT = ord("{") - ord("[")  # setting it turns "[" into "{"
_STAND_IN = np.frombuffer(b"%d" % VECTOR_STAND_IN, np.uint8)


def join_lines(data: bytes, table: Ints, vector_key: bytes) -> Lines | None:
    """Return what `RawRecords.lines` does, for the records of this table."""
    size, count = int((table[:, VALUE_END] - table[:, VALUE]).sum()), len(table)
    lines, brackets = np.empty(size + count, np.uint8), np.empty(count, np.int64)
    packed, ends = np.empty(size // 2, np.int8), np.zeros(count + 1, np.int64)
    text, key = np.frombuffer(data, np.uint8), np.frombuffer(vector_key, np.uint8)
    size = _write_lines(text, table, key, _STAND_IN, *new_workspace(MAX_VECTOR), lines, brackets, packed, ends)
    if size < 0:
        return None
    deep = np.flatnonzero(brackets > MAX_NESTING).tolist()
    vectors = {}
    if ends[-1]:
        rows, whole, at = np.flatnonzero(np.diff(ends)).tolist(), packed[: ends[-1]].tobytes(), ends.tolist()
        vectors = {row: whole[at[row] : at[row + 1]] for row in rows}
    return Lines(lines.data[:size], {row: data[table[row, VALUE] : table[row, VALUE_END]] for row in deep}, vectors)


@kernel
def _write_lines(
    data: Bytes,
    table: Ints,
    key: Bytes,
    stand_in: Bytes,
    numbers: Floats,
    separators: NDArray[np.uint32],
    lines: Bytes,
    brackets: Ints,
    packed: Packed,
    packed_ends: Ints,
) -> int:
    """Copy each record's value to `lines`, and count the opening brackets of the long ones. Return the size.

    Return -1 unless every value is in braces, followed by at most one line break.
    """
    at = filled = signed(0)
    for row in range(len(table)):
        value, end, line = table[row, VALUE], table[row, VALUE_END], at
        if not (0 <= value < end - 1 and data[value] == _OPEN and data[end - 1 - (data[end - 1] == _BREAK)] == _CLOSE):
            return -1
        if len(key) and end - value > DEEP_BYTES and end + SPARE <= len(data):
            opening = _find_list(data, value, end, key)
            count, closing = read_numbers(data, opening, end, Workspace(numbers, separators)) if opening else (0, 0)
            if count and closing - opening >= len(stand_in) and quantise(numbers[:count], packed[filled:]):
                at = copy_span(lines, copy_span(lines, at, data, value, opening), stand_in, 0, len(stand_in))
                value, filled = closing, filled + count
        at = copy_span(lines, at, data, value, end)
        lines[at] = _BREAK
        at, counted, found = at + 1, lines[line : at if at - line > DEEP_BYTES else line], np.uint32(0)
        for index in range(len(counted)):
            found = np.uint32(found + np.uint32(np.uint8(counted[index] | _BRACE_BIT) == np.uint8(_OPEN)))
        brackets[row], packed_ends[row + 1] = found, filled
    return at


@inlined
def _find_list(data: Bytes, start: int, end: int, key: Bytes) -> int:
    """Return where the first list opens that follows this quoted key and a colon, or 0.

    In valid JSON that cannot be inside a string, where the key's last quote would be escaped.
    """
    for base in range(start, end, BLOCK):
        openings = matching(data, base, -1, _OPEN_LIST)
        while openings:
            opening, openings = base + trailing_zeros(openings), openings & openings - 1
            if opening >= end:
                break
            colon = _before_spaces(data, opening)
            if data[unsigned(colon)] == _COLON:
                key_end = _before_spaces(data, colon) + 1
                if key_end - len(key) > start and span_equals(data, key_end - len(key), key_end, key):
                    return signed(opening)
    return 0


@inlined
def _before_spaces(data: Bytes, at: int) -> int:
    while is_space(signed(data[unsigned(at - 1)])):
        at -= 1
    return at - 1
