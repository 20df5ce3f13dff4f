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
from stream_nb.model.explain import field_name, noted_text
from stream_nb.model.model import Model
from stream_nb.spec import ModelSpec

_RANKED = (WORD, PAIR, CATEGORY)
_LEAST_ALPHA = 1e-3  # keeps the ratios finite
_SCAN_CELLS = 200_000
_NAMING_BATCH = 1000


def top_features(model: Model, documents: Iterable[Content], limit: int) -> dict[str, list[Evidence]]:
    """By log P(feature | class) - log P(feature | any other class).

    No name is stored, so `documents` is read until all are found; a feature that none of them has is left out.
    """
    with model.lock:
        classes = model.counts.names
        ids, indexes, ratios = _rank(model, limit)
    names = _name(model.spec, ids, documents)
    top: dict[str, list[Evidence]] = {name: [] for name in classes}
    for id_, index, ratio in zip(ids.tolist(), indexes.tolist(), ratios.tolist(), strict=True):
        if id_ in names:
            top[classes[index]].append(Evidence(names[id_], round(ratio, 6)))
    return top


def _rank(model: Model, limit: int) -> tuple[Ids, Ints, Floats]:
    tables, alpha = model.counts, max(model.spec.alpha, _LEAST_ALPHA)
    totals, smoothing = tables.totals, alpha * np.maximum(tables.sizes, 1)[:, None]
    offsets = np.log(totals.sum(axis=1, keepdims=True) - totals + smoothing) - np.log(totals + smoothing)
    ids, indexes, ratios = np.empty(0, np.uint64), np.empty(0, np.int64), np.empty(0)
    floors = np.zeros(len(tables.names))
    for piece, found in tables.table.scan(_SCAN_CELLS):
        owners, classes, counts = tables.by_index(found)
        table = kind_of(piece)[owners]
        rest = np.bincount(owners, counts)[owners] - counts
        ratio = np.log(counts + alpha) - np.log(rest + alpha) + offsets[table, classes]
        wanted = np.isin(table, _RANKED) & (ratio > 0) & (ratio >= floors[classes])
        ids = np.append(ids, piece[owners[wanted]])
        indexes, ratios = np.append(indexes, classes[wanted]), np.append(ratios, ratio[wanted])
        order = np.lexsort((ids, -ratios, indexes))
        places = np.arange(len(order)) - np.searchsorted(indexes[order], indexes[order])
        last = order[places == limit - 1]
        floors[indexes[last]] = ratios[last]
        kept = order[places < limit]
        ids, indexes, ratios = ids[kept], indexes[kept], ratios[kept]
    return ids, indexes, ratios


def _name(spec: ModelSpec, ids: Ids, documents: Iterable[Content]) -> dict[int, str]:
    names: dict[int, str] = {}
    missing = set(ids.tolist())
    stream = iter(documents)
    while missing and (some := list(islice(stream, _NAMING_BATCH))):
        wanted = np.array(list(missing), np.uint64)
        noted = noted_text(spec, Batch(some))
        hits = np.flatnonzero(np.isin(noted.tokens.ids, wanted))
        found, firsts = np.unique(noted.tokens.ids[hits], return_index=True)
        names.update(zip(found.tolist(), noted.names(hits[firsts]), strict=True))
        if fields := read_fields(spec, some):
            for entry in np.flatnonzero(np.isin(fields.ids, wanted)):
                names[int(fields.ids[entry])] = field_name(some[fields.documents[entry]], fields.names[entry])
        missing -= names.keys()
    return names
