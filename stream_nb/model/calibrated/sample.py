"""Choosing the labeled documents that a refit learns from, and their sample weights."""

from collections.abc import Container, Sequence

import numpy as np
from numpy.typing import ArrayLike

from stream_nb.arrays import Floats, Ids, Ints
from stream_nb.counts.class_numbers import number_classes
from stream_nb.counts.counting import counted_copies
from stream_nb.documents import Content, text_hash
from stream_nb.model.calibrated.common_features import CommonFeatures

SAMPLE = 12_000
_MOST_SCORES = 150_000  # documents times classes
_MOST_CHARACTERS = 6_000_000
_FEWEST = 100  # documents that a sample may hold, however long they are
FEW_CLASSES = 12  # beyond this, the sample is too thin for corrections and windows
PLACES = 300  # documents of each class that are sure of a place in the sample, and are cut into fragments
_LEAST_SHARED = 12  # texts are alike if their sets of common features are equal and hold at least so many


def choose_sample(ids: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Return the indexes of the documents to refit on. They are a function of the set of ids, not of its order."""
    labels = number_classes([*classes], {})
    chosen: list[int] = choose_rows(np.fromiter(map(text_hash, ids), np.uint64, len(ids)), labels).tolist()
    return chosen


def choose_rows(hashes: Ids, labels: Ints) -> Ints:
    """Return what `choose_sample` does, given the ids' hashes and the classes' numbers.

    Rare classes get extra places. The classes first take turns, so that a sample that is cut short keeps them all.
    """
    classes = int(labels.max(initial=0)) + 1
    size, order = min(SAMPLE, _MOST_SCORES // classes + 1), np.argsort(hashes)
    labels, turns = labels[order], np.full(len(order), PLACES)
    for number in range(classes if classes <= FEW_CLASSES else 0):
        places = np.flatnonzero(labels == number)[:PLACES]
        turns[places] = np.arange(len(places))
    taken = (np.arange(len(order)) < size) | (turns < PLACES)
    return np.asarray(order[taken][turns[taken].argsort(kind="stable")])


def affordable(lengths: ArrayLike, times: int = 1) -> int:
    """Return how many of these texts, from the first on, fit in `times` the characters that a refit may read."""
    return max(int(np.searchsorted(np.cumsum(lengths), times * _MOST_CHARACTERS)), _FEWEST)


def thin(documents: Sequence[Content], labels: Ints, placeholders: Container[str | None]) -> Ints:
    """Return the rows to keep, in order of content hash: no uncounted copies, and no more than a refit may read.

    A document with a placeholder for its text is kept if it has named features, and is no copy of another.
    """
    own_text = np.array([bool(d.text) and d.text not in placeholders for d in documents], bool)
    contents = (
        (d.text or "") + ("" if own else repr(sorted((d.features or {}).items())))
        for d, own in zip(documents, own_text.tolist(), strict=True)
    )
    hashes = np.array(list(map(text_hash, contents, labels.tolist())), np.uint64)
    order = np.argsort(hashes)
    copy = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    lengths = (np.array([len(d.text or "") for d in documents], np.int64) * own_text)[order]
    is_bare_placeholder = np.array([d.text in placeholders and not d.features for d in documents], bool)[order]
    kept = np.where(own_text[order], counted_copies(copy + 1) > counted_copies(copy), ~is_bare_placeholder)
    return order[kept][: affordable(lengths[kept])]


def copy_weights(common: CommonFeatures) -> Floats:
    """Return sample weights by which texts that differ only in rare features count as copies do."""
    _, groups, sizes = np.unique(common.hashes, return_inverse=True, return_counts=True)
    return np.where(common.sizes >= _LEAST_SHARED, (counted_copies(sizes) / sizes)[groups], 1.0)
