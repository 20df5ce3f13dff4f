"""Reads a JSON array of numbers, with no object for each number."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Bytes, Floats
from stream_nb.native.bits import list_bits
from stream_nb.native.intrinsics import BLOCK, CHUNK, leading_digits, matching, prefetch, sixteen_digits, trailing_zeros
from stream_nb.native.jit import inlined, jit_helper, signed, unsigned

SPARE = BLOCK  # bytes past the array's end that may be read

_POWERS_OF_TEN = np.array([float(10**power) for power in range(309)])
_AHEAD = 16_384  # bytes; the next arrays are loaded into the cache while this one is read
_FULL = 10**17  # digits beyond this make no difference
_DECIMALS = 16  # that `_read_decimal` reads
_LEAST_UNITS = 10**12  # of its last decimal, in a number that has more; so it loses at most 1e-12 of a number
_COMMA, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _CLOSE, _LOWER_CASE_BIT, _E = b",+-.09]\x20e"
_SPACE, _TAB, _RETURN, _BREAK = b" \t\r\n"


class Workspace(NamedTuple):
    numbers: Floats
    separators: NDArray[np.uint32]  # the distance from the array's opening to each comma, and then to its end


def new_workspace(most: int) -> Workspace:
    return Workspace(np.empty(most), np.empty(most + 2 * BLOCK, np.uint32))


@jit_helper
def read_numbers(text: Bytes, opening: int, end: int, work: Workspace) -> tuple[int, int]:
    """Read the array that opens at text[opening] into `work.numbers`. Return their count, and where it ends.

    The count is 0 unless it is valid JSON, closes before `end`, and holds only numbers, for which there is room.
    """
    count, before = _find_separators(text, opening, end, work), opening
    for index in range(count):
        prefetch(text, before + _AHEAD)
        first = _past_spaces(text, before + 1)
        negative = text[unsigned(first)] == _MINUS
        at, number = _read_decimal(text, first + negative)
        if at < 0:
            at, number = _read_number(text, first + negative)
        work.numbers[index], before = number * (1 - 2 * negative), opening + signed(work.separators[index])
        if at != before and (at < 0 or _past_spaces(text, at) != before):
            return 0, opening
    return count, before + 1


@inlined
def _find_separators(text: Bytes, opening: int, end: int, work: Workspace) -> int:
    """Return their count, or 0. Finding them all first lets the processor read several numbers at once."""
    count = signed(0)
    for base in range(opening, end, BLOCK):
        closings = matching(text, base, -1, _CLOSE)
        separators = (matching(text, base, -1, _COMMA) | closings) & (closings ^ closings - 1)  # up to the first
        count = list_bits(separators, base - opening, work.separators, count)
        if count > len(work.numbers):
            break
        if closings:
            return count if base + trailing_zeros(closings) < end else 0
    return 0


@inlined
def is_space(byte: int) -> bool:
    return byte <= _SPACE and byte in (_SPACE, _TAB, _RETURN, _BREAK)


@inlined
def _past_spaces(text: Bytes, at: int) -> int:
    while is_space(signed(text[unsigned(at)])):
        at += 1
    return at


@inlined
def _read_decimal(text: Bytes, at: int) -> tuple[int, float]:
    """Return the end and the value of a number like 0.0123, or -1 for any other. No branch depends on its length."""
    whole, decimals = signed(text[unsigned(at)]) - _ZERO, leading_digits(text, at + 2)
    end, units = at + 2 + decimals, whole * 10**_DECIMALS + sixteen_digits(text, at + 2, decimals)
    if not (0 <= whole <= 9 and text[unsigned(at + 1)] == _POINT and 0 < decimals < CHUNK):
        return -1, 0.0
    if text[unsigned(end)] | _LOWER_CASE_BIT == _E or (units < _LEAST_UNITS and decimals > _DECIMALS):
        return -1, 0.0
    return end, units / 10**_DECIMALS


@inlined
def _read_number(text: Bytes, first: int) -> tuple[int, float]:
    """Return the end and the value of any number without its sign, or -1 if it is not one."""
    at, digits, exponent = _read_digits(text, first, signed(0))
    is_valid = at == first + 1 or (at > first and text[unsigned(first)] != _ZERO)
    if text[unsigned(at)] == _POINT:
        first = at + 1
        at, digits, unread = _read_digits(text, first, digits)
        exponent, is_valid = exponent - (at - first - unread), is_valid and at > first
    if text[unsigned(at)] | _LOWER_CASE_BIT == _E:
        sign = signed(text[unsigned(at + 1)])
        first = at + 1 + (sign in (_PLUS, _MINUS))
        at, power, _ = _read_digits(text, first, signed(0))
        exponent, is_valid = exponent + (-power if sign == _MINUS else power), is_valid and at > first
    number, most = float(digits), len(_POWERS_OF_TEN) - 1
    while exponent and 0 < number < np.inf:
        step = max(-most, min(exponent, most))
        number = number * _POWERS_OF_TEN[unsigned(step)] if step > 0 else number / _POWERS_OF_TEN[unsigned(-step)]
        exponent -= step
    return at if is_valid else -1, number


@inlined
def _read_digits(text: Bytes, at: int, number: int) -> tuple[int, int, int]:
    """Return where the digits end, `number` with them appended, and how many of them it had no room for."""
    while _ZERO <= text[unsigned(at)] <= _NINE and number < _FULL:
        number, at = 10 * number + signed(text[unsigned(at)]) - _ZERO, at + 1
    full_at = at
    while _ZERO <= text[unsigned(at)] <= _NINE:
        at += 1
    return at, number, at - full_at
