"""Reading the labels that count, in columns. Only a claim that has a rival, or no document, becomes an object."""

from collections.abc import Iterable, Iterator, Mapping
from operator import length_hint
from typing import Any

import numpy as np

from stream_nb.arrays import Flags, Ids, Ints, is_none
from stream_nb.ledger.claim import Histories, counted
from stream_nb.ledger.claim_batch import Claims

_CLAIM_OVERHEAD, _FEATURE_SIZE = 500, 100  # bytes


def counted_pages(pages: Iterable[Claims], ranks: Mapping[str, int]) -> Iterator[Claims]:
    """Yield the claims that count in each page of a scan."""
    for page in pages:
        yield with_winners(*split_rivals(page), ranks)


def split_rivals(page: Claims) -> tuple[Claims, Histories]:
    """Return the labels that plainly count, being alone on their ids, and the histories of the other ids."""
    doubtful = is_none(page.labels) | lack_documents(page)
    same_id = page.hashes[1:] == page.hashes[:-1]
    doubtful[1:] |= same_id
    doubtful[:-1] |= same_id
    return page.where(~doubtful), page.where(doubtful).by_id()


def lack_documents(claims: Claims) -> Flags:
    return is_none(claims.texts) & is_none(claims.features) & is_none(claims.vectors)


def with_winners(plain: Claims, histories: Histories, ranks: Mapping[str, int]) -> Claims:
    winners = {id: claim for id, history in histories.items() if (claim := counted(history, ranks))}
    return Claims.joining([plain, Claims.of(list(winners), list(winners.values()))]) if winners else plain


def text_lengths(texts: list[Any]) -> Ints:
    from stream_nb.native.string_lists import lengths_of  # loads numba, which `status` does without

    return np.maximum(lengths_of(texts), 0)


def _lengths_of(column: list[Any]) -> Ints:
    """Return the length of each value, and 0 for None."""
    if not any(column):
        return np.zeros(len(column), np.int64)
    return np.fromiter(map(len if all(column) else length_hint, column), np.int64, len(column))


def sizes_of(labels: Claims) -> Ints:
    """Return roughly how many bytes each label takes in memory."""
    sizes = _CLAIM_OVERHEAD + text_lengths(labels.texts) + _FEATURE_SIZE * _lengths_of(labels.features)
    return sizes + _lengths_of(labels.vectors) + _lengths_of(labels.embeddings)


def find_rows(hashes: Ids, labels: Claims) -> tuple[Ints, Flags]:
    """Return each label's row among these sorted hashes of ids, and whether it is there at all."""
    rows = np.searchsorted(hashes[:-1], labels.hashes)
    return rows, hashes[rows] == labels.hashes
