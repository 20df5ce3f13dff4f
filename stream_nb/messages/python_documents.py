"""Turns the strings and dictionaries that are passed to `Classifier` into checked messages and whole claims."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from stream_nb.arrays import Ints
from stream_nb.errors import InvalidInput
from stream_nb.ledger.claim import Claim, Histories
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.late_labels import document_for
from stream_nb.messages.inputs import NO_CONTENT, Message, Unlabeled, convert
from stream_nb.messages.surrogates import whole_text

Document = str | Mapping[str, Any]
_PLAIN = frozenset({str, int, float, bool, type(None)})
_encode = msgspec.msgpack.Encoder().encode


def as_message(fields: Mapping[str, Any], shape: type[Message]) -> Message:
    """Return the fields as a message. Those that cannot be stored as they are go through `_plain` first."""
    with suppress(InvalidInput, UnicodeError, TypeError, OverflowError, RecursionError):
        message = convert(fields, shape)
        _encode(message)
        return message
    return convert({name: _plain(fields[name]) for name in shape.__struct_fields__ if name in fields}, shape)


def _plain(value: Any, depth: int = 2) -> Any:
    """Return the value with Python's types in place of numpy's, and with any half of an emoji replaced."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        return value.tolist()
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str):
        return whole_text(value)
    if depth and isinstance(value, Mapping):
        return {_plain(name, 0): _plain(inner, depth - 1) for name, inner in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_plain(inner, depth - 1) for inner in value]
    return value


def as_fields(document: Document) -> Mapping[str, Any]:
    if isinstance(document, str):
        return {"text": str(document)}
    if not isinstance(document, Mapping):
        raise InvalidInput(f"a document is a string or a dictionary, not {type(document).__name__}")
    if (vector := document.get("vector")) is not None and type(vector) is not list:
        if isinstance(vector, bytes | str):
            raise InvalidInput("a vector is a list or an array of numbers")
        document = {**document, "vector": _plain(np.asarray(vector) if hasattr(vector, "__array__") else vector, 1)}
    features = document.get("features")
    if isinstance(features, Mapping) and not (
        type(features) is dict and _PLAIN.issuperset(map(type, features.values()))
    ):
        return {**document, "features": _plain(features)}
    return document


def as_unlabeled(document: Document) -> Unlabeled:
    if type(document) is str:
        return Unlabeled(text=document)
    message = as_message(as_fields(document), Unlabeled)
    if not message.has_document:
        raise InvalidInput(NO_CONTENT)
    for name, value in (message.features or {}).items():
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidInput(f"the feature {name!r} is {value}; use None for an unknown value")
    return message


def with_learned_documents(rows: Ints, claims: Claims, histories: Histories) -> Claims:
    """Return the claims with each late label joined to a document that was learned under its id."""
    completed, in_this_call = [], dict[str, list[Claim]]()
    for row, id, claim in zip(rows.tolist(), claims.ids, claims, strict=True):
        if claim.waits:
            found = document_for(claim, histories.get(id, []) + in_this_call.get(id, []))
            if found is None:
                raise InvalidInput(
                    f"document {row + 1}: no document has been learned under this id; give its text or features"
                )
            claim = claim.completed_by(found)
        elif claim.has_document:
            in_this_call.setdefault(id, []).append(claim)
        completed.append(claim)
    return Claims.of(claims.ids, completed)
