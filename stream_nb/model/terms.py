"""The terms that the calibrated method takes from a feature's counts, and their sums over a document."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from stream_nb.model.delta import Floats, Ints

TERMS = 6
NORMS = 2  # each sum is divided by the square root of the number of known features, and by that number
Singles = NDArray[np.float32]


@njit(cache=True, nogil=True, inline="always")
def _terms(classes: Ints, counts: Ints, first: int, end: int, own: int, shares: Floats, out: Floats) -> bool:
    """Fills out[cell - first], leaving out one count of class `own`. Returns whether any count is left.

    Each term is taken less its value for a class that never had the feature, so only stored cells cost anything.
    """
    smoothing = max(2.0, len(shares) / 5)
    total = 0.0
    for cell in range(first, end):
        total += counts[cell] - (classes[cell] == own)
    if total <= 0:
        return False
    divergence = np.log(smoothing / (total + smoothing))
    for cell in range(first, end):
        count, expected = counts[cell] - (classes[cell] == own), smoothing * shares[classes[cell]]
        ratio = np.log(1 + count / expected)
        divergence += (count + expected) / (total + smoothing) * ratio
        out[cell - first, 0], out[cell - first, 4] = ratio, count / (total + smoothing)
    divergence = max(divergence, 0.0)
    root, rarity, frequency = np.sqrt(divergence), 1 / np.sqrt(total), np.log(total) / 5
    for cell in range(end - first):
        ratio = out[cell, 0]
        out[cell, 1] = ratio * root
        out[cell, 2] = ratio * rarity
        out[cell, 3] = ratio * root * frequency
        out[cell, 5] = ratio * divergence
    return True


@njit(cache=True, nogil=True)
def weigh(
    tables: Ints, starts: Ints, classes: Ints, counts: Ints, shares: Floats, weights: Floats, rows: Singles
) -> None:
    """Each feature's row: its terms times weights[table, norm], by norm and class, then a 1 to count it."""
    width = shares.shape[1]
    terms = np.empty((width, TERMS))
    for feature in range(len(tables)):
        table, first, end = tables[feature], starts[feature], starts[feature + 1]
        if _terms(classes, counts, first, end, -1, shares[table], terms):
            rows[feature, NORMS * width] = 1
            for cell in range(first, end):
                for norm in range(NORMS):
                    weight = 0.0
                    for term in range(TERMS):
                        weight += terms[cell - first, term] * weights[table, norm, term]
                    rows[feature, norm * width + classes[cell]] = weight


@njit(cache=True, nogil=True)
def held_out_sums(
    tables: Ints,
    starts: Ints,
    classes: Ints,
    counts: Ints,
    shares: Floats,
    documents: Ints,
    labels: Ints,
    sums: Floats,
    known: Floats,
) -> None:
    """Adds each feature's terms, without its document's own count, to sums[document, class, table] and counts it."""
    terms = np.empty((shares.shape[1], TERMS))
    for feature in range(len(tables)):
        table, document, first, end = tables[feature], documents[feature], starts[feature], starts[feature + 1]
        if _terms(classes, counts, first, end, labels[document], shares[table], terms):
            known[document, table] += 1
            for cell in range(first, end):
                for term in range(TERMS):
                    sums[document, classes[cell], table, term] += terms[cell - first, term]


def norms(known: Floats) -> Floats:
    """What a table's sums are multiplied by, along a new last axis."""
    root = 1 / np.sqrt(np.maximum(known, 1))
    return np.stack((root, 4 * root * root), axis=-1)
