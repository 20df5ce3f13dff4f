"""How claims are packed into the pages of a ledger. A page holds whole entries, as MessagePack columns."""

from collections.abc import Iterable, Iterator
from itertools import chain, compress, pairwise, repeat
from operator import length_hint
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from stream_nb.arrays import Ints, narrow
from stream_nb.ledger.claim_batch import NO_CLAIMS, Claims

# Roughly in bytes; a text counts by its characters.
# Larger pages make a new label cheaper, and a correction, which writes its page again, dearer.
PAGE_SIZE = 8000
_NUMBERS_SIZE, _SAMPLED = 24, 16


class _Stored(Struct, array_like=True, gc=False):
    """A list of one value stands for that value in every row."""

    least: list[int]  # of each column of numbers
    numbers: bytes  # less those, as little-endian integers of one width
    ids: list[str]
    logs: list[str]
    sources: list[str | None]
    labels: list[str | None]
    texts: list[Any]  # a number says how many rows back the same entry has the same text
    features: list[dict[str, Any] | None]
    authors: list[str | None]
    message_labels: list[dict[str, str | None] | None]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Stored).decode


class Page(NamedTuple):
    hashes: bytes  # of its ids
    data: bytes


def encode_pages(claims: Claims) -> Iterator[Page]:
    """The claims of each id must be next to each other."""
    if not len(claims):
        return iter(())
    firsts = _firsts(claims)
    if (np.diff(np.sort(claims.hashes[firsts])) == 0).any():  # a hash leads to one page, so its ids must share it
        claims = claims.take(claims.hashes.argsort(kind="stable"))
        firsts = _firsts(claims)
    texts = claims.texts if len(firsts) == len(claims) else _without_repeats(claims)
    sizes = np.add.reduceat(_sizes(claims, texts), firsts)
    # A large entry has a page to itself, which its neighbours' corrections then need not write again.
    cuts = np.flatnonzero((np.diff((sizes.cumsum() - sizes) // PAGE_SIZE, prepend=-1) > 0) | (sizes > PAGE_SIZE))
    rows = [*firsts[cuts].tolist(), len(claims)]
    least = [int(column.min()) for column in claims.numbers.T]
    numbers = narrow(claims.numbers - least)
    columns = claims.logs, claims.sources, claims.labels, texts, claims.features, claims.authors, claims.message_labels
    parts = list(map(slice, rows, rows[1:]))
    stored = map(
        _Stored,
        repeat(least),
        _pieces(numbers, rows),
        map(claims.ids.__getitem__, parts),
        *(repeat(column[:1]) if _is_uniform(column) else map(column.__getitem__, parts) for column in columns),
    )
    hashes = _pieces(claims.hashes[firsts].astype("<u8"), [*cuts.tolist(), len(firsts)])
    return map(Page, hashes, map(_encode, stored))


def decode_pages(pages: Iterable[bytes]) -> Claims:
    numbers, columns = [NO_CLAIMS.numbers], [list[Any]() for _ in NO_CLAIMS.lists]
    for least, packed, *stored in map(msgspec.structs.astuple, map(_decode, pages)):
        rows = len(stored[0])
        numbers.append(
            np.frombuffer(packed, f"<i{len(packed) // (rows * len(least))}").reshape(rows, -1) + np.array(least)
        )
        for column, values in zip(columns, stored, strict=True):
            column += values if len(values) > 1 else values * rows
    claims = Claims(np.concatenate(numbers), *columns)
    texts: list[Any] = claims.texts
    for row in compress(range(len(texts)), map(isinstance, texts, repeat(int))):
        texts[row] = texts[row - texts[row]]
    return claims


def _firsts(claims: Claims) -> Ints:
    return np.flatnonzero(np.diff(claims.hashes, prepend=np.uint64(0)))


def _without_repeats(claims: Claims) -> list[Any]:
    texts: list[Any] = claims.texts.copy()
    first_rows: dict[tuple[str, str], int] = {}
    later = np.flatnonzero(claims.hashes[1:] == claims.hashes[:-1]) + 1
    for row in np.union1d(later - 1, later).tolist():
        if text := texts[row]:
            texts[row] = row - first_rows.setdefault((claims.ids[row], text), row) or text
    return texts


def _sizes(claims: Claims, texts: list[Any]) -> Ints:
    """Names are short, so a sample of them will do."""
    names = [column[::_SAMPLED] for column in (claims.ids, claims.sources, claims.labels, claims.authors)]
    beside = _NUMBERS_SIZE + sum(map(length_hint, chain.from_iterable(names))) // len(names[0])
    sizes = np.fromiter(map(length_hint, texts), np.int64, len(texts)) + beside
    for column in filter(any, (claims.features, claims.message_labels)):
        sizes += list(map(len, map(_encode, column)))
    return sizes


def _is_uniform(column: list[Any]) -> bool:
    # Equal mappings may still differ, as True does from 1.
    return column[0] == column[-1] and not isinstance(column[0], dict) and column.count(column[0]) == len(column)


def _pieces(array: np.ndarray, rows: list[int]) -> list[bytes]:
    data, width = array.tobytes(), array.nbytes // len(array)
    return [data[start * width : end * width] for start, end in pairwise(rows)]
