"""Reading the counts as if a wave of near-copies had been damped as exact copies are.

Which near-copies to count cannot be decided label by label, or the counts would depend on the order of the labels. So
all are counted, and a refit stores factors for reading the counts. A factor stays about right while its wave grows.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stream_nb.arrays import Floats, Ids, Ints
from stream_nb.counts.delta import Discounts
from stream_nb.counts.table import CellRows
from stream_nb.documents import Content, text_hash
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.extract import learned_tokens, owners_of
from stream_nb.features.ids import CATEGORY, kind_of
from stream_nb.spec import ModelSpec

_MOST_CELLS = 20_000
_CHARACTERS_AT_ONCE = 200_000


def fit_discounts(
    spec: ModelSpec, keys: list[str], documents: Sequence[Content], labels: Ints, weights: Floats
) -> Discounts:
    """Return the share of each count that would be left if every document had counted only by its weight."""
    totals, cells, factors, losses = {}, [], [], []
    for label in np.unique(labels[weights < 1]).tolist():
        rows = np.flatnonzero(labels == label)
        ids, counts, weighted = _count(spec, [documents[row] for row in rows.tolist()], weights[rows])
        by_kind = [np.bincount(kind_of(ids), values, CATEGORY) + 1 for values in (weighted, counts)]
        totals[keys[label]] = (by_kind[0] / by_kind[1]).tolist()
        cells.append(ids + _class_hashes(keys)[label])
        factors.append(weighted / counts)
        losses.append(counts - weighted)
    all_cells, lost = np.concatenate(cells), np.concatenate(losses)
    chosen = np.argsort(-lost, kind="stable")[: min(_MOST_CELLS, np.count_nonzero(lost > 0.5))]
    chosen = chosen[np.argsort(all_cells[chosen])]
    return Discounts(
        totals, all_cells[chosen].astype("<u8").tobytes(), np.concatenate(factors)[chosen].astype("<f4").tobytes()
    )


def discount_totals(discounts: Discounts, keys: list[str], totals: Ints) -> Floats:
    """Return totals[kind, class], discounted."""
    discounted = totals.astype(float)
    for key, factors in discounts.totals.items():
        if key in keys:
            discounted[: len(factors), keys.index(key)] *= factors
    return discounted


def discount_cells(discounts: Discounts, keys: list[str], ids: Ids, found: CellRows, least_total: int) -> CellRows:
    """Return these features' cells, discounted and rounded. Features with a total under `least_total` keep theirs."""
    if not discounts.cells:
        return found
    cells, factors = np.frombuffer(discounts.cells, "<u8"), np.frombuffer(discounts.factors, "<f4")
    owners, classes, counts = found
    sought = ids[owners] + _class_hashes(keys)[classes]
    places = np.searchsorted(cells[:-1], sought)
    listed = (cells[places] == sought) & (np.bincount(owners, counts)[owners] >= least_total)
    counts = np.where(listed, np.rint(counts * factors[places]).astype(np.int64), counts)
    return CellRows(owners[counts > 0], classes[counts > 0], counts[counts > 0])


def _class_hashes(keys: list[str]) -> Ids:
    return np.array(list(map(text_hash, keys)), np.uint64)


def _tokens_in_batches(spec: ModelSpec, documents: Sequence[Content]) -> Iterator[Tokens]:
    """Yield the documents' learned text features, a bounded amount at a time."""
    batches = np.cumsum([len(document.text or "") for document in documents]) // _CHARACTERS_AT_ONCE
    starts = np.unique(batches, return_index=True)[1].tolist()
    for start, end in zip(starts, [*starts[1:], len(documents)], strict=False):
        yield learned_tokens(spec, Batch(documents[start:end]))


def _count(spec: ModelSpec, documents: Sequence[Content], weights: Floats) -> tuple[Ids, Ints, Floats]:
    """Return the texts' distinct features, how many texts have each, and the sum of those texts' weights."""
    ids, by_id, first = [], [], 0
    for tokens in _tokens_in_batches(spec, documents):
        ids.append(tokens.ids.copy())
        by_id.append(weights[first + owners_of(tokens)])
        first += len(tokens.starts) - 1
    distinct, places, counts = np.unique(np.concatenate(ids), return_inverse=True, return_counts=True)
    return distinct, counts, np.bincount(places, np.concatenate(by_id)).astype(float)
