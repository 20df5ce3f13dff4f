"""Reads the objects of a JSON Lines file, or of a file that is one JSON array."""

from collections.abc import Iterator
from typing import Any, TextIO

import msgspec

from stream_nb.files.options import BadFile, BadRow
from stream_nb.files.records import Record
from stream_nb.messages.surrogates import decode_json

_object_decoder = msgspec.json.Decoder(dict[str, Any])
_array_decoder = msgspec.json.Decoder(list[msgspec.Raw])


def json_lines(text: TextIO) -> Iterator[Record]:
    remedy = "write one JSON object a line, or one array of them, with no NaN or Infinity"
    for line, content in enumerate(text, 1):
        if not content.isspace():
            # Files that were joined end to end each bring their byte-order mark.
            yield _record(line, content.removeprefix("\ufeff").encode(), remedy)


def json_array(text: TextIO) -> Iterator[Record]:
    """Yield the array's objects. The file is held in memory as bytes, and they are decoded one at a time."""
    content = bytearray()
    while chunk := text.read(1 << 20):
        content += chunk.encode()
    remedy = "write one array of objects, with no NaN or Infinity"
    try:
        items = decode_json(_array_decoder, content)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadFile(f"is not a valid JSON array ({error}); {remedy}") from None
    for number, item in enumerate(items, 1):
        yield _record(number, item, remedy)


def _record(number: int, content: bytes | msgspec.Raw, remedy: str) -> Record:
    try:
        fields = decode_json(_object_decoder, content)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRow(number, f"{error}; {remedy}") from None
    return number, tuple(fields), list(fields.values())
