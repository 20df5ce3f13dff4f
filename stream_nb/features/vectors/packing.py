"""A vector as the ledger holds it: a byte for each number. Only its direction is kept."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Bytes, Floats, Singles
from stream_nb.documents import MAX_VECTOR
from stream_nb.features.vectors.json_numbers import SPARE, Workspace, new_workspace, read_numbers
from stream_nb.native.jit import kernel, signed

Packed = NDArray[np.int8]

_STEPS = 2.0**30  # a number is rounded to this fraction first, so that its last digits cannot break a tie
_ALL_BUT_SIGN = 2**63 - 1
_OPEN, _SPARE = ord("["), bytes(SPARE)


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
        work = new_workspace(min(len(value) // 2, MAX_VECTOR))
        numbers = work.numbers[: _count_numbers(np.frombuffer(bytes(value) + _SPARE, np.uint8), *work)]
    elif isinstance(value, np.ndarray):
        numbers = np.ascontiguousarray(value, float) if value.ndim == 1 and value.dtype.kind in "fiu" else numbers
    else:
        with suppress(msgspec.ValidationError):
            numbers = np.array(msgspec.convert(value, list[float]))
    packed = np.empty(len(numbers), np.int8)
    return packed.tobytes() if 0 < len(numbers) <= MAX_VECTOR and quantise(numbers, packed) else None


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
def quantise(numbers: Floats, out: Packed) -> bool:
    """Write the packed vector to `out`. Return whether all the numbers are finite."""
    # As integers, magnitudes keep their order, NaN is the largest, and vector instructions can compare them.
    bits, peak = numbers.view(np.int64), signed(0)
    for index in range(len(bits)):
        peak = max(peak, bits[index] & _ALL_BUT_SIGN)
    largest = np.int64(peak).view(np.float64) or 1.0
    if not largest < np.inf:
        return False
    for index in range(len(numbers)):
        out[index] = np.rint(np.rint(numbers[index] / largest * (127 * _STEPS)) / _STEPS)
    return True


@kernel
def _count_numbers(text: Bytes, numbers: Floats, separators: NDArray[np.uint32]) -> int:
    return (
        read_numbers(text, signed(0), len(text) - SPARE, Workspace(numbers, separators))[0] if text[0] == _OPEN else 0
    )
