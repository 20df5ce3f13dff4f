"""How claims are packed into the pages of a ledger. A page holds all claims of its ids, as MessagePack columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise, repeat
from operator import length_hint
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from stream_nb.arrays import Ints, narrow
from stream_nb.ledger.claim_batch import NO_CLAIMS, Claims
from stream_nb.ledger.scans import text_lengths
from stream_nb.native.string_lists import lengths_of

# Roughly in bytes; a text counts by its characters.
# Larger pages make new labels cheaper, but corrections slower, since each rewrites a page.
PAGE_SIZE = 8000
_NUMBERS_SIZE, _SAMPLED = 24, 16


class _Stored(Struct, array_like=True, gc=False, omit_defaults=True):
    """A page's columns. A list of one value stands for that value in every row."""

    least: list[int]  # the minimum of each numeric column
    numbers: bytes  # the numeric columns less their minimums, as little-endian integers of one width
    ids: list[str]
    logs: list[str]
    sources: list[str | None]
    labels: list[str | None]
    texts: list[str | int | None]  # a number n stands for the text of the same id, n rows earlier
    features: list[dict[str, Any] | None]
    authors: list[str | None]
    message_labels: list[dict[str, str | None] | None]
    vectors: list[bytes | None] = []  # these two are left out if no claim has either
    embeddings: list[bytes | None] = []


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Stored).decode


class Page(NamedTuple):
    hashes: bytes  # of its ids
    data: bytes


def encode_pages(claims: Claims) -> Iterator[Page]:
    """Pack claims into pages. The claims of each id must be next to each other."""
    if not len(claims):
        return iter(())
    firsts = _firsts(claims)
    if (np.diff(np.sort(claims.hashes[firsts])) == 0).any():  # ids whose hashes collide must share a page
        claims = claims.take(claims.hashes.argsort(kind="stable"))
        firsts = _firsts(claims)
    texts = claims.texts if len(firsts) == len(claims) else _without_repeats(claims)
    sizes = np.add.reduceat(_sizes(claims, texts), firsts)
    # A large document gets its own page, so that correcting its neighbours does not rewrite it.
    cuts = np.flatnonzero((np.diff((sizes.cumsum() - sizes) // PAGE_SIZE, prepend=-1) > 0) | (sizes > PAGE_SIZE))
    rows = [*firsts[cuts].tolist(), len(claims)]
    least = [int(column.min()) for column in claims.numbers.T]
    numbers = narrow(claims.numbers - least)
    columns: list[list[Any]] = [claims.logs, claims.sources, claims.labels, texts, claims.features, claims.authors]
    columns.append(claims.message_labels)
    if any(claims.vectors) or any(claims.embeddings):
        columns += claims.vectors, claims.embeddings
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
    stored = list(map(msgspec.structs.astuple, map(_decode, pages)))
    if not stored:
        return Claims.of()
    least, packed, *columns = zip(*stored, strict=True)
    rows = list(map(len, columns[0]))
    columns[-2:] = (tuple(part or [None] for part in column) for column in columns[-2:])
    claims = Claims(_unpacked(packed, rows) + np.repeat(least, rows, axis=0), *(_joined(own, rows) for own in columns))
    texts: list[Any] = claims.texts
    for row in (row for row in np.flatnonzero(lengths_of(texts) < 0).tolist() if texts[row] is not None):
        if not 0 < texts[row] <= row:
            raise ValueError("a page refers to a text that it lacks")
        texts[row] = texts[row - texts[row]]
    return claims


def _unpacked(pages: Sequence[bytes], rows: list[int]) -> Ints:
    """Return the pages' numeric columns, less their minimums."""
    columns = NO_CLAIMS.numbers.shape[1]
    parts = []
    for width, run in groupby(zip(pages, rows, strict=True), lambda page: len(page[0]) / (page[1] * columns)):
        parts.append(np.frombuffer(b"".join(data for data, _ in run), f"<i{width:g}").reshape(-1, columns))
    return np.concatenate(parts, dtype=np.int64)


def _joined(parts: Sequence[list[Any]], rows: list[int]) -> list[Any]:
    """Return one column of several pages, given each page's part of it and its number of rows."""
    if len(first := parts[0]) == 1 and not isinstance(first[0], dict) and parts.count(first) == len(parts):
        return first * sum(rows)
    column: list[Any] = []
    for values, count in zip(parts, rows, strict=True):
        if len(values) not in (1, count):
            raise ValueError("a page's columns differ in length")
        column += values if len(values) > 1 else values * count
    return column


def _firsts(claims: Claims) -> Ints:
    """Return the first row of each run of claims with the same id hash."""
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
    """Estimate each claim's stored size. Ids, sources, labels and authors are short, so they are only sampled."""
    names = [column[::_SAMPLED] for column in (claims.ids, claims.sources, claims.labels, claims.authors)]
    overhead = _NUMBERS_SIZE + sum(map(length_hint, chain.from_iterable(names))) // len(names[0])
    sizes = text_lengths(texts) + overhead
    others: list[list[Any]] = [claims.features, claims.message_labels, claims.vectors, claims.embeddings]
    for column in filter(any, others):
        sizes += list(map(len, map(_encode, column)))
    return sizes


def _is_uniform(column: list[Any]) -> bool:
    # Mappings never count as uniform, since Python takes {"a": True} and {"a": 1} for equal.
    return column[0] == column[-1] and not isinstance(column[0], dict) and column.count(column[0]) == len(column)


def _pieces(array: np.ndarray, rows: list[int]) -> list[bytes]:
    data, width = array.tobytes(), array.nbytes // len(array)
    return [data[start * width : end * width] for start, end in pairwise(rows)]
