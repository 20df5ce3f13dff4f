"""The features that best tell each class from the rest."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from stream_nb.arrays import Floats, Ids, Ints
from stream_nb.documents import Content
from stream_nb.features.batch import Batch
from stream_nb.features.ids import CATEGORY, PAIR, WORD, kind_of
from stream_nb.features.structured import read_fields
from stream_nb.model.evidence import Evidence
from stream_nb.model.explain import field_name, tokens_with_spans
from stream_nb.model.model import Model
from stream_nb.spec import ModelSpec

_RANKED = (WORD, PAIR, CATEGORY)
_LEAST_ALPHA = 1e-3  # keeps the ratios finite
_SCAN_CELLS = 50_000  # read in one hold of the model's lock
_NAMING_BATCH = 1000


def top_features(model: Model, documents: Iterable[Content], limit: int) -> dict[str, list[Evidence]]:
    """Return each class's top features, ranked by log P(feature | class) - log P(feature | any other class).

    No name is stored, so `documents` is read until all are found; a feature that none of them has is left out.
    """
    ranking = _rank(model, limit) or _rank(model, limit)
    while ranking is None:
        with model.lock:  # the table keeps growing under the scan, so hold it still
            ranking = _rank(model, limit)
    classes, ids, indexes, ratios = ranking
    names = _name(model.spec, ids, documents)
    top: dict[str, list[Evidence]] = {name: [] for name in classes}
    for id_, index, ratio in zip(ids.tolist(), indexes.tolist(), ratios.tolist(), strict=True):
        if id_ in names:
            top[classes[index]].append(Evidence(names[id_], round(ratio, 6)))
    return top


def _rank(model: Model, limit: int) -> tuple[tuple[str, ...], Ids, Ints, Floats] | None:
    """Return the classes, then the id, class index and log ratio of each one's best `limit` features.

    Scoring and learning go on meanwhile. Return None if the classes change, or the table is rehashed.
    """
    counts, alpha = model.counts, max(model.spec.alpha, _LEAST_ALPHA)
    with model.lock:
        names, slots, pieces = counts.names, len(counts.table.slots), counts.table.scan(_SCAN_CELLS)
        totals, smoothing = counts.totals, alpha * np.maximum(counts.vocabulary_sizes, 1)[:, None]
        offsets = np.log(totals.sum(axis=1, keepdims=True) - totals + smoothing) - np.log(totals + smoothing)
    ids, indexes, ratios = np.empty(0, np.uint64), np.empty(0, np.int64), np.empty(0)
    floors = np.zeros(len(names))  # the ratio that a feature must now reach to be among a class's best
    while True:
        with model.lock:
            if (counts.names, len(counts.table.slots)) != (names, slots):
                return None
            if (scanned := next(pieces, None)) is None:
                return names, ids, indexes, ratios
            piece, (owners, classes, own) = scanned[0], counts.by_index(scanned[1])
        kinds = kind_of(piece)[owners]
        rest = np.bincount(owners, own)[owners] - own
        ratio = np.log(own + alpha) - np.log(rest + alpha) + offsets[kinds, classes]
        candidates = np.isin(kinds, _RANKED) & (ratio > 0) & (ratio >= floors[classes])
        candidates[candidates] = ~np.isin(piece[owners[candidates]], ids)  # a deletion can move one between pieces
        ids = np.append(ids, piece[owners[candidates]])
        indexes, ratios = np.append(indexes, classes[candidates]), np.append(ratios, ratio[candidates])
        order = np.lexsort((ids, -ratios, indexes))
        ranks = np.arange(len(order)) - np.searchsorted(indexes[order], indexes[order])
        last = order[ranks == limit - 1]
        floors[indexes[last]] = ratios[last]
        kept = order[ranks < limit]
        ids, indexes, ratios = ids[kept], indexes[kept], ratios[kept]


def _name(spec: ModelSpec, ids: Ids, documents: Iterable[Content]) -> dict[int, str]:
    names: dict[int, str] = {}
    missing = set(ids.tolist())
    stream = iter(documents)
    while missing and (some := list(islice(stream, _NAMING_BATCH))):
        unnamed = np.array(list(missing), np.uint64)
        batch = Batch(some)
        spans = tokens_with_spans(spec, batch)
        hits = np.flatnonzero(np.isin(spans.tokens.ids, unnamed))
        found, firsts = np.unique(spans.tokens.ids[hits], return_index=True)
        names.update(zip(found.tolist(), spans.names(hits[firsts]), strict=True))
        if fields := read_fields(spec, batch.features):
            for position in np.flatnonzero(np.isin(fields.ids, unnamed)).tolist():
                names[int(fields.ids[position])] = field_name(some[fields.documents[position]], fields.name(position))
        missing -= names.keys()
    return names
