"""A vector as the ledger holds it: a byte for each number. Only its direction is kept."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Bytes, Floats, Singles
from stream_nb.documents import MAX_VECTOR
from stream_nb.native.jit import kernel, signed, unsigned

Packed = NDArray[np.int8]

_POWERS_OF_TEN = np.array([float(10**power) for power in range(309)])
_FULL = 10**17  # digits beyond this make no difference
_COMMA, _MINUS, _POINT, _ZERO, _OPEN, _CLOSE, _SPACE, _LOWER_CASE_BIT, _E = b",-.0[] \x20e"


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
    largest, finite = 0.0, True
    for number in numbers:
        largest, finite = max(largest, abs(number)), finite & (abs(number) < np.inf)
    if finite:
        for index in range(len(numbers)):
            out[index] = np.rint(numbers[index] / (largest or 1.0) * 127)
    return finite


@kernel
def _parse(text: Bytes, powers: Floats, out: Floats) -> int:
    """Read valid JSON into `out`, with no object for each number. Return their count, or 0 for anything else."""
    if text[0] != _OPEN:
        return 0
    at, one = unsigned(1), unsigned(1)
    for count in range(len(out)):
        while text[at] <= _SPACE:
            at += one
        negative = text[at] == _MINUS
        at += unsigned(negative)
        first, digits, exponent = at, 0, 0
        for in_fraction in range(2):
            while (digit := unsigned(text[at]) - unsigned(_ZERO)) < 10:
                if digits < _FULL:
                    digits, exponent = 10 * digits + signed(digit), exponent - in_fraction
                else:
                    exponent += 1 - in_fraction
                at += one
            if text[at] != _POINT:
                break
            at += one
        if at == first:
            return 0
        if text[at] | _LOWER_CASE_BIT == _E:
            sign, power = -1 if text[at + one] == _MINUS else 1, 0
            at += one + unsigned(text[at + one] < _ZERO)
            while (digit := unsigned(text[at]) - unsigned(_ZERO)) < 10:
                power, at = min(10 * power + signed(digit), 10**9), at + one
            exponent += sign * power
        number = float(digits)
        while exponent and 0 < number < np.inf:
            step = min(abs(exponent), len(powers) - 1)
            number = number * powers[step] if exponent > 0 else number / powers[step]
            exponent -= step if exponent > 0 else -step
        out[count] = -number if negative else number
        while text[at] <= _SPACE:
            at += one
        if text[at] != _COMMA:
            return count + 1 if text[at] == _CLOSE else 0
        at += one
    return 0
