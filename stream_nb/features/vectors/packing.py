"""A vector as the ledger holds it: a byte for each number. Only its direction is kept."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Bytes, Floats, Singles
from stream_nb.documents import MAX_VECTOR
from stream_nb.native.jit import inlined, kernel, signed, unsigned

Packed = NDArray[np.int8]

_POWERS_OF_TEN = np.array([float(10**power) for power in range(309)])
_FULL = 10**17  # digits beyond this make no difference
_ALL_BUT_SIGN = 2**63 - 1
_COMMA, _MINUS, _POINT, _ZERO, _NINE, _OPEN, _CLOSE, _SPACE, _LOWER_CASE_BIT, _E = b",-.09[] \x20e"


def pack_vector(value: Any) -> bytes | None:
    """Return the numbers scaled so that the largest is ±127, or None unless they are 1 to 4,096 finite numbers.

    `value` is a list or an array, the JSON text of one, or a vector that is packed already.

    >>> np.frombuffer(pack_vector([0.5, -0.1, 0]), np.int8).tolist()
    [127, -25, 0]
    """
    if value is None or type(value) is bytes:
        return value
    numbers = np.empty(0)
    if type(value) is msgspec.Raw:
        numbers = np.empty(min(len(value) // 2, MAX_VECTOR))
        numbers = numbers[: _parse(np.frombuffer(value, np.uint8), _POWERS_OF_TEN, numbers)]
    elif isinstance(value, np.ndarray):
        numbers = np.ascontiguousarray(value, float) if value.ndim == 1 and value.dtype.kind in "fiu" else numbers
    else:
        with suppress(msgspec.ValidationError):
            numbers = np.array(msgspec.convert(value, list[float]))
    packed = np.empty(len(numbers), np.int8)
    return packed.tobytes() if 0 < len(numbers) <= MAX_VECTOR and _quantise(numbers, packed) else None


def stacked(vectors: Sequence[bytes], length: int) -> Packed:
    return np.frombuffer(b"".join(vectors), np.int8).reshape(-1, length)


def unit_vectors(packed: Packed) -> Singles:
    vectors = packed.astype(np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return vectors


def has_direction(packed: bytes) -> bool:
    """Return whether any number is not zero. Programs often write zeros for a vector that they lack."""
    return b"\x7f" in packed or b"\x81" in packed


@kernel
def _quantise(numbers: Floats, out: Packed) -> bool:
    # As integers, magnitudes keep their order, NaN is the largest, and vector instructions can compare them.
    bits, peak = numbers.view(np.int64), signed(0)
    for index in range(len(bits)):
        peak = max(peak, bits[index] & _ALL_BUT_SIGN)
    largest = np.int64(peak).view(np.float64) or 1.0
    if not largest < np.inf:
        return False
    for index in range(len(numbers)):
        out[index] = np.rint(numbers[index] / largest * 127)
    return True


@kernel
def _parse(text: Bytes, powers: Floats, out: Floats) -> int:
    """Read valid JSON into `out`, with no object for each number. Return their count, or 0 for anything else."""
    at = signed(0)
    if text[0] != _OPEN:
        return 0
    for count in range(len(out)):
        first = _past_spaces(text, at + 1)
        negative = text[unsigned(first)] == _MINUS
        at, digits, exponent = _read_digits(text, first + negative, signed(0))
        if at == first + negative:
            return 0
        if text[unsigned(at)] == _POINT:
            point = at
            at, digits, unread = _read_digits(text, point + 1, digits)
            exponent -= at - point - 1 - unread
        if text[unsigned(at)] | _LOWER_CASE_BIT == _E:
            sign = text[unsigned(at + 1)]
            at, power, _ = _read_digits(text, at + 1 + (sign < _ZERO), signed(0))
            exponent += -power if sign == _MINUS else power
        number, most = float(digits), len(powers) - 1
        while exponent and 0 < number < np.inf:
            step = max(-most, min(exponent, most))
            number = number * powers[unsigned(step)] if step > 0 else number / powers[unsigned(-step)]
            exponent -= step
        out[count] = number * (1 - 2 * negative)
        at = _past_spaces(text, at)
        if text[unsigned(at)] != _COMMA:
            return count + 1 if text[unsigned(at)] == _CLOSE else 0
    return 0


@inlined
def _read_digits(text: Bytes, at: int, number: int) -> tuple[int, int, int]:
    """Return where the digits end, `number` with them appended, and how many of them it had no room for."""
    while _ZERO <= text[unsigned(at)] <= _NINE and number < _FULL:
        number, at = 10 * number + signed(text[unsigned(at)]) - _ZERO, at + 1
    full_at = at
    while _ZERO <= text[unsigned(at)] <= _NINE:
        at += 1
    return at, number, at - full_at


@inlined
def _past_spaces(text: Bytes, at: int) -> int:
    while text[unsigned(at)] <= _SPACE:
        at += 1
    return at
