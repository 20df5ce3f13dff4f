"""Kernels that write a batch of decisions as JSON Lines."""

from fractions import Fraction

import numpy as np

from stream_nb.arrays import Bytes, Flags, Floats, Ints
from stream_nb.features.text.hashing import absorb
from stream_nb.messages.policy import (
    ACTION,
    NO_EVIDENCE,
    NOT_READY,
    OK,
    RANKED,
    REVIEW,
    STATUS,
)
from stream_nb.native.intrinsics import BLOCK, CHUNK, copy_chunk, leading_zeros, matching, store_eight, trailing_zeros
from stream_nb.native.jit import inlined, jit_helper, kernel, signed, unsigned

# The numbers of the pieces of JSON: one per status, one per action, these, and then each class's quoted name.
ACTION_PIECES = 5
OPENING, NULL, PROBABILITIES, RISK, AUDIT, EVIDENCE, FIELDS, CLASS_PIECES = range(9, 17)

SPARE = bytes(BLOCK)  # must follow each text that these kernels read
LONGEST_NUMBER = 14
LONGEST_EVIDENCE = 40  # bytes of one feature, beside its name

_QUOTE, _BACKSLASH, _COLON, _COMMA, _CLOSE, _NEWLINE, _POINT = b'"\\:,}\n.'
_OPEN_LIST, _CLOSE_LIST, _MINUS = b"[]-"
_EVIDENCE_KEYS = np.frombuffer(b'{"feature":,"weight":' + bytes(CHUNK), np.uint8)
_WEIGHT_KEY = len('{"feature":')  # where it starts
_ZEROS = int.from_bytes(b"00000000", "little")
_ZERO_POINT = int.from_bytes(b"0.000000", "little")
_EXPONENT = int.from_bytes(b"e-", "little")
_HUGE = 1e300
_LIFT_BITS = 200  # multiplying by this power of two makes even subnormal numbers normal
_LIFT = 2.0**_LIFT_BITS
_DECADES = np.array([float(Fraction(2**_LIFT_BITS, 10**places)) for places in range(326)])
_TO_EIGHT_DIGITS = np.array([10 ** (places + 7) / 2**_LIFT_BITS for places in range(326)])
_FOUR_DIGITS = np.frombuffer(b"".join(b"%04d" % number for number in range(10_000)), "<u4")


@kernel
def write(
    probabilities: Floats,
    risks: Floats,
    decisions: Ints,
    listed: int,
    pieces: Bytes,
    piece_starts: Ints,
    text: Bytes,
    ids_start: int,
    evidence_starts: Ints,
    fields_start: int,
    drawn: Flags,
    out: Bytes,
    ends: Ints,
) -> int:
    """Write a prediction for each row to `out`, and its end offset to `ends`. Return the number of bytes written.

    `text` holds the model and version fields, then a JSON array of the ids, then each row's evidence, then
    a line of each row's passed fields, unless `fields_start` is 0.
    `evidence_starts`, `risks` and `drawn` (for audit) may be empty.
    """
    classes = probabilities.shape[1]
    end = signed(0)
    id_end = ids_start
    for row in range(len(decisions)):
        status, action = decisions[row, STATUS], decisions[row, ACTION]
        id_start = id_end + 1
        id_end = _string_end(text, id_start)
        end = _piece(out, end, pieces, piece_starts, OPENING)
        end = _copy(out, end, text, id_start, id_end)
        end = _copy(out, end, text, 0, ids_start)
        end = _piece(out, end, pieces, piece_starts, status)
        labeled = status in (OK, NO_EVIDENCE)
        end = _piece(out, end, pieces, piece_starts, CLASS_PIECES + decisions[row, RANKED] if labeled else NULL)
        end = _piece(out, end, pieces, piece_starts, PROBABILITIES)
        if status < NOT_READY and listed:
            for rank in range(listed):
                index = rank if listed == classes else decisions[row, RANKED + rank]
                end = _piece(out, end, pieces, piece_starts, CLASS_PIECES + index)
                out[unsigned(end)] = _COLON
                end = _probability(out, end + 1, probabilities[row, unsigned(index)])
                out[unsigned(end)] = _COMMA
                end += 1
            end -= 1
        out[unsigned(end)] = _CLOSE
        end += 1
        if len(risks) and status < NOT_READY:
            end = _probability(out, _piece(out, end, pieces, piece_starts, RISK), risks[row])
        end = _piece(out, end, pieces, piece_starts, ACTION_PIECES + action)
        if len(drawn) and drawn[row] and action != REVIEW:
            end = _piece(out, end, pieces, piece_starts, AUDIT)
        if len(evidence_starts) and evidence_starts[row + 1] > evidence_starts[row]:
            end = _piece(out, end, pieces, piece_starts, EVIDENCE)
            end = _copy(out, end, text, evidence_starts[row], evidence_starts[row + 1])
        if fields_start:
            fields_end = _find_either(text, fields_start, _NEWLINE, _NEWLINE)
            end = _copy(out, _piece(out, end, pieces, piece_starts, FIELDS), text, fields_start, fields_end)
            fields_start = fields_end + 1
        out[unsigned(end)], out[unsigned(end + 1)] = _CLOSE, _NEWLINE
        end += 2
        ends[row] = end
    return end


@kernel
def write_evidence(names: Bytes, weights: Floats, sizes: Ints, out: Bytes, starts: Ints) -> None:
    """Write each row's evidence as a JSON array, and its end to starts[row + 1]. A row of the size -1 has none.

    `names` is a JSON array of all rows' features.
    """
    end = name_end = feature = signed(0)
    for row in range(len(sizes)):
        if sizes[row] >= 0:
            out[unsigned(end)] = _OPEN_LIST
            end += 1
            for _ in range(sizes[row]):
                name_start = name_end + 1
                name_end = _string_end(names, name_start)
                end = _copy(out, end, _EVIDENCE_KEYS, 0, _WEIGHT_KEY)
                end = _copy(out, end, names, name_start, name_end)
                end = _copy(out, end, _EVIDENCE_KEYS, _WEIGHT_KEY, len(_EVIDENCE_KEYS) - CHUNK)
                end = _weight(out, end, weights[unsigned(feature)])
                out[unsigned(end)], out[unsigned(end + 1)] = _CLOSE, _COMMA
                end, feature = end + 2, feature + 1
            end -= sizes[row] > 0
            out[unsigned(end)] = _CLOSE_LIST
            end += 1
        starts[row + 1] = end


@kernel
def draw_ids(quoted_ids: Bytes, seed: int, draws: Floats) -> None:
    """Fill `draws` with a number in [0, 1) for each id of a JSON array, from its hash."""
    end = signed(0)
    for row in range(len(draws)):
        start = end + 1
        end = _string_end(quoted_ids, start)
        draws[row] = _draw(quoted_ids, start, end, seed)


@inlined
def _string_end(text: Bytes, start: int) -> int:
    if text[unsigned(start)] != _QUOTE:
        raise TypeError("ids must be strings")
    index = _find_either(text, start + 1, _QUOTE, _BACKSLASH)
    while text[unsigned(index)] == _BACKSLASH:
        index = _find_either(text, index + 2, _QUOTE, _BACKSLASH)
    return index + 1


@inlined
def _find_either(text: Bytes, at: int, first: int, second: int) -> int:
    while True:
        found = matching(text, at, -1, first) | matching(text, at, -1, second)
        if found:
            return signed(at + trailing_zeros(found))
        at += BLOCK


@jit_helper
def _copy(out: Bytes, end: int, source: Bytes, start: int, stop: int) -> int:
    copy_chunk(out, end, source, start)
    done = CHUNK
    while done < stop - start:
        copy_chunk(out, end + done, source, start + done)
        done += CHUNK
    return end + stop - start


@jit_helper
def _piece(out: Bytes, end: int, pieces: Bytes, starts: Ints, number: int) -> int:
    return _copy(out, end, pieces, starts[unsigned(number)], starts[unsigned(number + 1)])


@jit_helper
def _draw(text: Bytes, start: int, stop: int, seed: int) -> float:
    """Return a number in [0, 1) that depends only on the seed and text[start:stop]."""
    state = np.uint64(seed)
    for index in range(start, stop):
        state = absorb(state, np.uint64(text[unsigned(index)]))
    return float(absorb(absorb(state, np.uint64(0)), np.uint64(0)) >> np.uint64(11)) / 2.0**53


@jit_helper
def _probability(out: Bytes, end: int, value: float) -> int:
    """Write eight significant digits, without trailing zeros: 0.25, 0.00012345678, 7.1e-24."""
    return _fraction(out, end, value, signed(1))


@inlined
def _fraction(out: Bytes, end: int, value: float, unit: int) -> int:
    """Write a number from 0 to 1, with its first eight digits rounded to a multiple of `unit`."""
    if not 0 < value < 0.999999995:
        store_eight(out, end, _ZERO_POINT + (value > 0))
        return end + 3
    lifted = value * _LIFT
    exponent = (np.float64(lifted).view(np.int64) >> 52) - 1023 - _LIFT_BITS
    places = -(exponent * 78913 >> 18)  # times log10(2): the first digit's decimal place, or one past it
    places -= lifted >= _DECADES[unsigned(places - 1)]
    number = int(lifted * _TO_EIGHT_DIGITS[unsigned(places)] / unit + 0.5) * unit
    if number == 100_000_000:
        number, places = 10_000_000, places - 1
    digits, length = _eight_digits(number)
    if places <= 4:
        store_eight(out, end, _ZERO_POINT)
        store_eight(out, end + places + 1, digits)
        return int(end + places + 1 + length)
    store_eight(out, end + 1, digits)
    out[unsigned(end)], out[unsigned(end + 1)] = digits & 0xFF, _POINT
    end += length + (length > 1)
    width = 2 + (places >= 100)
    store_eight(out, end, _EXPONENT | signed(_FOUR_DIGITS[unsigned(places)]) >> 8 * (4 - width) << 16)
    return int(end + 2 + width)


@jit_helper
def _weight(out: Bytes, end: int, value: float) -> int:
    """Write six significant digits, without trailing zeros: -0.25, 12.3457, 1.5e012."""
    out[unsigned(end)] = _MINUS
    end, magnitude, exponent = end + (value < 0), abs(value) if abs(value) < _HUGE else _HUGE, signed(0)
    if magnitude < 0.999999:
        return _fraction(out, end, magnitude, signed(100))
    while magnitude >= 9.999995:
        magnitude, exponent = magnitude / 10, exponent + 1
    digits, length = _eight_digits(int(magnitude * 1e5 + 0.5) * 100)
    whole = exponent + 1 if exponent < 6 else 1
    store_eight(out, end, digits)
    store_eight(out, end + whole, digits >> 8 * whole << 8 | _POINT)
    end += max(length, whole + 1) + 1
    store_eight(out, end, signed(_FOUR_DIGITS[unsigned(exponent)]) >> 8 << 8 | _EXPONENT & 0xFF)
    return int(end + 4 * (exponent >= 6))


@jit_helper
def _eight_digits(number: int) -> tuple[int, int]:
    """Return a number of eight digits as the bytes of an integer, and how many are left without its trailing zeros."""
    high = unsigned(number) // unsigned(10_000)
    digits = signed(_FOUR_DIGITS[high]) | signed(_FOUR_DIGITS[unsigned(number) - high * unsigned(10_000)]) << 32
    return digits, 8 - (leading_zeros(digits ^ _ZEROS) >> 3)
