"""Repairs half an emoji: the lone UTF-16 surrogate that is left when a program cuts a text short.

UTF-8 cannot hold one, so it becomes a space, as the tokenizer reads it. U+FFFD would be a token of its own.
A vector with NaN, which Python writes although JSON has none, is repaired too, so that only the vector is invalid.
"""

import re
from typing import TypeVar

import msgspec

Value = TypeVar("Value")

# Escaped backslashes and whole pairs are matched too, so that the search steps over them.
_ESCAPES = re.compile(
    rb"\\(?:\\|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)
_NOT_FINITE = re.compile(rb'("vector"\s*:\s*\[)[-+.,\s\deE]*+(?:NaN|Infinity)[-+.,\s\w]*+\]')


def decode_json(decoder: "msgspec.json.Decoder[Value]", content: bytes | bytearray | msgspec.Raw) -> Value:
    """Decode JSON. Repairs are tried only if that fails, so valid JSON pays nothing."""
    try:
        return decoder.decode(content)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        repaired = _ESCAPES.sub(lambda found: b" " if found[1] else found[0], bytes(content))
        return decoder.decode(_NOT_FINITE.sub(rb"\1null]", repaired))


def whole_text(text: str) -> str:
    r"""Return the text with its surrogate pairs joined, and its lone surrogates replaced.

    >>> whole_text("win \ud83d")
    'win  '
    """
    joined = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
    return re.sub("[\ud800-\udfff]", " ", joined)
