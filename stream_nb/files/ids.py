"""Gives each row of a file its id, and refuses ids that would make different documents replace each other."""

import re
from array import array
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
import xxhash

from stream_nb.files.options import BadRow, FileOptions
from stream_nb.messages.inputs import packed_vector

_WHOLE_FLOAT = re.compile(r"(-?[0-9]{1,15})\.0")
# A spreadsheet or a float column keeps about 15 digits of a long number.
_ROUNDED = re.compile(r"-?[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]{2,3}|-?[0-9]{16,}\.0+")
_ZERO_PADDED = re.compile(r"[0-9]{15}0+")
_NO_ID = frozenset({"", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"})
# A file may edit some of its own documents. Past both of these, its ids are more likely not unique.
_MOST_EDITS, _MOST_EDITED_SHARE = 10, 0.2
_CONTENT = "text", "features", "vector"
_CONTENT_BITS = 64
_HASH_IDS = "pass --id-column '' to make ids from the documents"


class RowIds:
    """Sets the ids of one file's messages. Call `finish` after the last row."""

    def __init__(self, options: FileOptions) -> None:
        self._prefix, self._allow_edits = options.id_prefix, options.edits
        self._occurrences = Counter[bytes]()
        self.documents: dict[str, int] = {}  # for each id that the file itself gives, its last document's identity
        self._rows = self._edits = 0
        self._first_edit = (0, "")

    def own_id(self, line: int, value: Any) -> str:
        """Return the id that the file gives, with the prefix."""
        id = identifier_text(line, value, "id")
        if type(id) is not str or id in _NO_ID:
            problem = "is empty" if id == "" else f"is {str(id)[:40]!r}"
            raise BadRow(line, f"the id {problem}; give a string or an integer, or {_HASH_IDS}")
        return self._prefix + id

    def note(self, line: int, message: dict[str, Any]) -> None:
        """Remember the document of a message that has its own id."""
        id, identity = message["id"], document_identity(*map(message.get, _CONTENT))
        if identity is None:
            return
        self._rows += 1
        earlier, self.documents[id] = self.documents.get(id, identity), identity
        if not is_edit(earlier, identity) or self._allow_edits:
            return
        if _ZERO_PADDED.fullmatch(id.removeprefix(self._prefix)):
            raise _rounded(line, "id", id.removeprefix(self._prefix))
        if "time" not in message and "source" not in message:  # which mark a log of decisions, edits and all
            self._edits += 1
            self._first_edit = (line, id) if self._edits == 1 else self._first_edit

    def hashed_id(self, message: dict[str, Any]) -> str:
        """Return an id made from the document, and from how many copies of it came before."""
        digest = _digest(message.get("text"), message.get("features"), _portable(message.get("vector")))
        self._occurrences[digest] = occurrence = self._occurrences.get(digest, 0) + 1
        return f"{self._prefix}{digest.hex()}-{occurrence}"

    def finish(self) -> None:
        if self._edits > max(_MOST_EDITS, _MOST_EDITED_SHARE * self._rows):
            line, id = self._first_edit
            raise BadRow(
                line,
                f"the id {id[:40]!r} came earlier with another document, as did those of {self._edits - 1:,} more "
                f"rows, and an id keeps only its last; name a unique column with --id-column, {_HASH_IDS}, "
                "or pass --edits if these rows are edits",
            )


def identifier_text(line: int, value: Any, role: str) -> Any:
    """Return an id or an author as text, reading 7.0 as 7. Raise BadRow if it is a number that has lost digits."""
    if type(value) not in (str, int, float):
        return value
    name = str(value)
    if "." in name or "+" in name or "," in name:
        if whole := _WHOLE_FLOAT.fullmatch(name):
            return whole[1]
        if _ROUNDED.fullmatch(name):
            raise _rounded(line, role, name)
    return name if type(value) is not float else value


def document_identity(text: Any, features: Any, vector: Any) -> int | None:
    """Return what `is_edit` compares, or None for no document.

    Its low bits hash the text or, if that is absent or blank, the features. Its high bits hash any vector.
    """
    packed = packed_vector(vector)
    if isinstance(text, str) and (not (features or packed) or text.strip()):
        content = xxhash.xxh3_64_intdigest("".join(text.split()).encode())
    elif features is not None or packed:
        content = int.from_bytes(_digest(None, features)[:8])
    else:
        return None
    return xxhash.xxh3_64_intdigest(packed) << _CONTENT_BITS | content if packed else content


def is_edit(earlier: int, later: int) -> bool:
    """Return whether two identities are of different documents. Gaining or losing a vector makes none different."""
    both_have_vectors = earlier >> _CONTENT_BITS and later >> _CONTENT_BITS
    return earlier != later if both_have_vectors else (earlier - later) % 2**_CONTENT_BITS != 0


def _rounded(line: int, role: str, name: str) -> BadRow:
    remedy = _HASH_IDS if role == "id" else "pass --author-column '' to leave authors out"
    return BadRow(
        line,
        f"the {role} {name!r} has lost digits, as long numbers do in a spreadsheet or a float column; "
        f"export the {role}s as text, or {remedy}",
    )


def _portable(vector: Any) -> bytes:
    """Pack a vector by way of float32, whose numbers are the same whether a file holds 0.1 or 0.10000000149."""
    if isinstance(vector, list):
        with suppress(TypeError, OverflowError):
            if (packed := packed_vector(array("f", vector).tolist())) and any(packed):
                return packed
    return packed_vector(vector) or b""  # it is beyond the range of float32, invalid or absent


def _digest(text: Any, features: Any, packed: bytes = b"") -> bytes:
    """Hash a document, ignoring what saving it another way changes: white space, column order, and 3 against 3.0."""
    if isinstance(text, str):
        text = " ".join(text.split())
    if isinstance(features, dict):
        features = {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in features.items()
            if value is not None
        }
    return xxhash.xxh3_128_digest(msgspec.json.encode([text or "", features or {}], order="sorted") + packed)
