"""Reads a file, whatever its format, as a stream of messages with ids."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import xxhash

from stream_nb.errors import InvalidInput
from stream_nb.files.json_lines import read_json_lines
from stream_nb.files.options import BadRow, FileOptions
from stream_nb.files.source import open_text, shown_name
from stream_nb.files.table import read_table

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")


class Row(NamedTuple):
    line: int
    message: dict[str, Any]


def read_rows(path: str, options: FileOptions, *, labeled: bool) -> Iterator[Row]:
    """Yield each row as a message with an id. `path` may be `-`, for standard input."""
    occurrences = Counter[bytes]()
    with open_text(path, options.encoding) as text:
        first = next(filter(str.strip, text), "").lstrip()
        if not first:
            raise InvalidInput(f"{shown_name(path)} is empty; give a JSON Lines, CSV or TSV file")
        if "\0" in first:
            raise InvalidInput(f"{shown_name(path)} holds NUL bytes; pass --encoding, or save it as CSV in UTF-8")
        text.seek(0)
        read = read_json_lines if _is_json(path, first, options) else read_table
        try:
            for line, message in read(text, options, labeled=labeled):
                if "id" not in message:
                    digest = _digest(message)
                    occurrences[digest] += 1
                    message["id"] = f"{digest.hex()}-{occurrences[digest]}"
                message["id"] = options.id_prefix + message["id"]
                yield Row(line, message)
        except BadRow as error:
            raise InvalidInput(f"{shown_name(path)}, {error}") from None


def _is_json(path: str, first_line: str, options: FileOptions) -> bool:
    name = path.lower().removesuffix(".gz")
    if options.delimiter or options.no_header or name.endswith(_TABLE_SUFFIXES):
        return False
    return name.endswith(_JSON_SUFFIXES) or first_line.startswith(("{", "[{")) or first_line.strip() == "["


def _digest(message: dict[str, Any]) -> bytes:
    """Hash a document, ignoring what saving it another way changes: white space, column order, and 3 against 3.0."""
    text, features = message.get("text"), message.get("features")
    if isinstance(text, str):
        text = " ".join(text.split())
    if isinstance(features, dict):
        features = {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in features.items()
            if value is not None
        }
    return xxhash.xxh3_128_digest(msgspec.json.encode([text or "", features or {}], order="sorted"))
