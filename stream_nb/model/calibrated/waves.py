"""Finding waves of near-copies, such as one spam with random endings, in a refit's sample. It uses MinHash."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ids, Ints
from stream_nb.documents import Content
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.extract import learned_tokens, mix
from stream_nb.native.jit import kernel
from stream_nb.spec import ModelSpec

Signatures = NDArray[np.uint32]

LEAST_FEATURES = 12  # shorter texts are alike by chance
_HASHES = 64
_MULTIPLIERS = mix(np.arange(1, _HASHES + 1, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)
_BANDS, _BAND_WIDTH = 8, 3  # texts whose signatures agree in a whole band are candidates
_LEAST_CANDIDATES, _MOST_CANDIDATES = 8, 32
_MOST_TRIES = 200
_LEAST_SIMILARITY = 0.4  # Jaccard's, of a text's features and the wave's
_LEAST_WAVE = 32  # documents
_LEAST_PURITY = 0.95  # share of a wave that is of one class
_MOST_OF_OTHERS = 0.25  # share of the other classes' documents that a wave may hold
_LEAST_OUTSIDE = 16  # documents that a class must have outside its waves
_CHARACTERS_AT_ONCE = 200_000


def find_waves(spec: ModelSpec, documents: Sequence[Content], labels: Ints) -> list[Ints]:
    """Return the rows of each wave: many texts of one class that share most of their features.

    Alike texts in several classes, or that make up a whole class, are a form: what differs between them is the
    evidence. They are no wave.
    """
    signatures, sizes = _signatures(spec, documents)
    free, waves = sizes >= LEAST_FEATURES, []
    for candidates in _buckets(signatures, np.flatnonzero(free)):
        candidates = candidates[free[candidates]][:_MOST_CANDIDATES]
        if len(candidates) < _LEAST_CANDIDATES:
            continue
        # What the candidates have in common has the signature of their most frequent values.
        some = signatures[candidates]
        shared = some[(some[:, None] == some).sum(axis=1).argmax(axis=0), np.arange(_HASHES)]
        alike = np.flatnonzero(free & (np.count_nonzero(signatures == shared, axis=1) >= _LEAST_SIMILARITY * _HASHES))
        if len(alike) < _LEAST_WAVE:
            continue
        free[alike] = False
        label = np.bincount(labels[alike]).argmax()
        wave = alike[labels[alike] == label]
        if len(alike) - len(wave) <= min((1 - _LEAST_PURITY) * len(alike), _MOST_OF_OTHERS * (labels != label).sum()):
            waves.append(wave)
    outside = np.bincount(labels)
    for wave in waves:
        outside[labels[wave[0]]] -= len(wave)
    return [wave for wave in waves if outside[labels[wave[0]]] >= _LEAST_OUTSIDE]


def tokens_in_batches(spec: ModelSpec, documents: Sequence[Content]) -> Iterator[Tokens]:
    """Yield the documents' learned text features, a bounded amount at a time."""
    batches = np.cumsum([len(document.text or "") for document in documents]) // _CHARACTERS_AT_ONCE
    starts = np.unique(batches, return_index=True)[1].tolist()
    for start, end in zip(starts, [*starts[1:], len(documents)], strict=False):
        yield learned_tokens(spec, Batch(documents[start:end]))


def _signatures(spec: ModelSpec, documents: Sequence[Content]) -> tuple[Signatures, Ints]:
    """Return each text's MinHash signature, and its number of features."""
    signatures, sizes = np.full((len(documents), _HASHES), 2**32 - 1, np.uint32), np.empty(len(documents), np.int64)
    end = 0
    for ids, starts in tokens_in_batches(spec, documents):
        start, end = end, end + len(starts) - 1
        _min_hashes(ids, starts, _MULTIPLIERS, signatures[start:end])
        sizes[start:end] = np.diff(starts)
    return signatures, sizes


def _buckets(signatures: Signatures, rows: Ints) -> list[Ints]:
    """Return the largest groups of these rows whose signatures agree in a band, largest first."""
    buckets = []
    for band in np.split(signatures[rows, : _BANDS * _BAND_WIDTH], _BANDS, axis=1):
        _, groups, sizes = np.unique(band.sum(axis=1), return_inverse=True, return_counts=True)
        buckets += [(-sizes[group], group, groups) for group in np.flatnonzero(sizes >= _LEAST_CANDIDATES)]
    buckets.sort(key=lambda bucket: bucket[0])
    return [rows[groups == group] for _, group, groups in buckets[:_MOST_TRIES]]


@kernel
def _min_hashes(ids: Ids, starts: Ints, multipliers: Signatures, signatures: Signatures) -> None:
    for document in range(len(signatures)):
        signature = signatures[document]
        for id_ in ids[starts[document] : starts[document + 1]]:
            for lane in range(len(multipliers)):
                signature[lane] = min(signature[lane], np.uint32(np.uint32(id_) * multipliers[lane]))
