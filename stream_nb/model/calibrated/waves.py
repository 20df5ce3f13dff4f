"""Finding waves of near-copies, such as one spam with random endings, in a refit's sample."""

from collections.abc import Sequence

import numpy as np

from stream_nb.arrays import Bytes, Ints
from stream_nb.documents import Content, Contents
from stream_nb.features.batch import Batch
from stream_nb.features.near_copies import SIGNATURE_BYTES, signatures, similarities
from stream_nb.spec import ModelSpec, Tokenizer

_BANDS = 8  # of two bytes; texts whose signatures agree in a band are candidates
_LEAST_CANDIDATES, _MOST_CANDIDATES = 8, 32
_MOST_TRIES = 200
_LEAST_SIMILARITY = 0.3  # Jaccard's, of a text's word pairs and the wave's
LEAST_WAVE = 32  # documents
_LEAST_PURITY = 0.95  # share of a wave that is of one class
_MOST_OF_OTHERS = 0.25  # share of the other classes' documents that a wave may hold
_LEAST_OUTSIDE = 16  # documents that a class must have outside its waves


def find_waves(spec: ModelSpec, documents: Sequence[Content], labels: Ints) -> list[Ints]:
    """Return the rows of each wave: many texts of one class that share many of their word pairs.

    Alike texts in several classes, or that make up a whole class, are a form: what differs between them is the
    evidence. They are no wave.
    """
    signed = text_signatures([document.text for document in documents], spec.tokenizer)
    free, waves = np.asarray(signed.any(axis=1)), []
    for candidates in _buckets(signed, np.flatnonzero(free)):
        candidates = candidates[free[candidates]][:_MOST_CANDIDATES]
        if len(candidates) < _LEAST_CANDIDATES:
            continue
        # What the candidates have in common has the signature of their most frequent values.
        some = signed[candidates]
        shared = some[(some[:, None] == some).sum(axis=1).argmax(axis=0), np.arange(SIGNATURE_BYTES)]
        alike = np.flatnonzero(free & (similarities(signed, shared) >= _LEAST_SIMILARITY))
        if len(alike) < LEAST_WAVE:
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


def text_signatures(texts: Sequence[str | None], tokenizer: Tokenizer) -> Bytes:
    """Return the MinHash signatures of the texts alone, whatever features their documents have."""
    return signatures(Batch(Contents([*texts], [None] * len(texts))), tokenizer)


def _buckets(signed: Bytes, rows: Ints) -> list[Ints]:
    """Return the largest groups of these rows whose signatures agree in a band, largest first."""
    buckets = []
    for band in signed.view(np.uint16)[rows, :_BANDS].T:
        sizes = np.bincount(band)
        buckets += [(sizes[value], value, band) for value in np.flatnonzero(sizes >= _LEAST_CANDIDATES)]
    buckets.sort(key=lambda bucket: -bucket[0])
    return [rows[band == value] for _, value, band in buckets[:_MOST_TRIES]]
