"""Decoding characters that are written in ASCII: HTML's character references, and punycode."""

from html.entities import html5

import numpy as np

from stream_nb.features.text.characters import CODE_POINTS, JOINS_LEFT, Characters
from stream_nb.features.text.editing import code_at, digit_value
from stream_nb.features.text.keywords import find_keyword, key_of, keywords
from stream_nb.native.jit import inlined, jit_helper, signed

# The text is already in lower case. Of two names that differ only by case, the one in lower case sorts last and wins.
# HTML's standard says that this list will never change, so ids do not depend on Python's version.
ENTITIES = {name[:-1].lower(): text for name, text in sorted(html5.items()) if name[-1] == ";" and len(text) == 1}
_NAMES = keywords(ENTITIES)
_CODES = np.array([ord(ENTITIES[name]) for name in sorted(ENTITIES, key=key_of)], np.uint32)
# Browsers read the numbers from 128 to 159 as Windows-1252.
_WINDOWS = np.array([ord(bytes([code]).decode("cp1252", "ignore") or chr(code)) for code in range(128, 160)], np.uint32)
_HASH, _SEMICOLON, _HYPHEN, _X = map(ord, "#;-x")
LONGEST_LABEL = 63  # of a host name


@inlined
def reference(chars: Characters, start: int) -> tuple[int, int]:
    """Return the code point of the character reference that starts with this "&", or 0, and where it ends."""
    end = start + 1
    if chars[end] != _HASH:
        while digit_value(code_at(chars, end)) < 36:
            end += 1
        found = find_keyword(chars, start + 1, end, _NAMES) if chars[end] == _SEMICOLON else -1
        return signed(_CODES[found]) if found >= 0 else 0, end + 1
    base = 16 if code_at(chars, end + 1) == _X else 10
    end, code = end + 1 + (base == 16), signed(0)
    while digit_value(code_at(chars, end)) < base:
        code = min(code * base + digit_value(code_at(chars, end)), CODE_POINTS)
        end += 1
    if 128 <= code < 160:
        code = signed(_WINDOWS[code - 128])
    return code % CODE_POINTS, end + (chars[end] == _SEMICOLON)


@jit_helper
def punycode(chars: Characters, start: int, out: Characters) -> tuple[int, int]:
    """Decode the label that starts with this "xn--" into `out`. Return its length, 0 if it is invalid, and its end.

    The algorithm and its numbers are those of RFC 3492.
    """
    end = digits = first = start + 4
    while end - start <= LONGEST_LABEL and (digit_value(code_at(chars, end)) < 36 or chars[end] == _HYPHEN):
        end += 1
        digits = end if chars[end - 1] == _HYPHEN else digits
    if end - start > LONGEST_LABEL or digits == end or chars[end] & JOINS_LEFT:
        return 0, end
    length = max(digits - 1 - first, 0)
    for index in range(length):
        out[index] = code_at(chars, first + index)
    code, place, bias, damping = signed(128), signed(0), signed(72), signed(700)
    while digits < end:
        delta, weight, level = signed(0), signed(1), signed(36)
        while True:
            if digits == end or weight > 1 << 32:
                return 0, end
            digit = (digit_value(code_at(chars, digits)) + 26) % 36  # letters come first here
            digits += 1
            delta += digit * weight
            threshold = min(max(level - bias, 1), 26)
            if digit < threshold:
                break
            weight, level = weight * (36 - threshold), level + 36
        length += 1
        code, place = code + (place + delta) // length, (place + delta) % length
        if code >= CODE_POINTS:
            return 0, end
        for index in range(length - 1, place, -1):
            out[index] = out[index - 1]
        out[place] = code
        place, bias, damping = place + 1, _adapt_bias(delta // damping, length), 2
    return length, end


@jit_helper
def _adapt_bias(delta: int, length: int) -> int:
    delta, bias = delta + delta // length, signed(0)
    while delta > 455:
        delta, bias = delta // 35, bias + 36
    return bias + 36 * delta // (delta + 38)
