"""The terms that the calibrated method takes from a feature's counts.

For a class with share s of its table, and a feature with total n: p = (count + k*s) / (n + k), r = log(p / s), and
the divergence d is the sum of p*r over the classes. Each is worked out for a light and for a heavy smoothing k.
A feature's mass, d*log(n), says how much it tells. A document's sums are divided by powers of its total mass, so
words that tell nothing dilute nothing, and many words that say the same do not add up to certainty.
"""

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Floats, Ints, Singles
from stream_nb.native.jit import allocating_kernel, jit_helper, kernel, signed, unsigned

_PER_SMOOTHING = 7
TERMS = 2 * _PER_SMOOTHING
NORMS = 2
_LEAST_MASS = 1e-6  # so that any known feature shows
_SMALL_COUNTS = 64


def smoothings(classes: int) -> Floats:
    return np.array([max(1, classes / 40), max(8, classes / 5)], float)


def new_memo(shares: Floats) -> Floats:
    """For `held_out_sums`, and good for as long as the shares stay."""
    return np.zeros((len(shares), 2, shares.shape[1], _SMALL_COUNTS))


def norms(mass: NDArray[np.floating]) -> NDArray[np.floating]:
    """What a document's sums are multiplied by, along a new last axis."""
    root = 1 / np.sqrt(mass + 0.6)
    return np.stack((root / 2, root * root), axis=-1)


@jit_helper
def _terms(
    classes: Ints, counts: Ints, first: int, end: int, own: int, shares: Floats, ks: Floats, memo: Floats, out: Floats
) -> float:
    """Fills out[cell - first], leaving out one count of class `own`. Returns the mass: zero if no count is left.

    Each term is taken less its value for a class that never had the feature, so only stored cells cost anything.
    memo[smoothing, class, count] keeps the ratios of small counts.
    """
    total = 0.0
    for cell in range(first, end):
        total += counts[cell] - (classes[cell] == own)
    if total <= 0:
        return 0.0
    rarity, frequency = 1 / np.sqrt(total), np.log(total + 1) / 5
    mass = _LEAST_MASS
    for which in range(2):
        k, base = ks[which], which * _PER_SMOOTHING
        divergence = absent = np.log(k / (total + k))
        share_of_one = 1 / (total + k)
        for cell in range(unsigned(first), unsigned(end)):
            index = unsigned(classes[cell])
            count, expected = counts[cell] - (classes[cell] == own), k * shares[index]
            small = count < memo.shape[2]
            ratio = memo[which, index, unsigned(count)] if small else 0.0
            if not ratio:
                ratio = np.log(1 + count / expected)
                if small:
                    memo[which, index, unsigned(count)] = ratio
            divergence += (count + expected) * share_of_one * ratio
            out[cell - unsigned(first), base], out[cell - unsigned(first), base + 1] = ratio, count * share_of_one
        divergence = max(divergence, 0.0)
        root = np.sqrt(divergence)
        mass += 0.4 * divergence * frequency
        for cell in range(end - first):
            ratio = out[cell, base]
            out[cell, base + 2] = ratio * rarity
            out[cell, base + 3] = ratio * root * frequency
            out[cell, base + 4] = ratio * divergence
            out[cell, base + 5] = ratio * divergence * frequency
            out[cell, base + 6] = ratio * (ratio + 2 * absent) * frequency
    return mass


@allocating_kernel
def weigh(
    tables: Ints, starts: Ints, classes: Ints, counts: Ints, shares: Floats, ks: Floats, weights: Floats, rows: Singles
) -> None:
    """Each feature's row: its terms times weights[table, norm], by norm and class; then its mass."""
    width = shares.shape[1]
    terms, no_memo = np.empty((width, TERMS)), np.empty((2, width, 0))
    for feature in range(len(tables)):
        table, first, end = tables[feature], starts[feature], starts[feature + 1]
        rows[feature, NORMS * width] = _terms(
            classes, counts, first, end, signed(-1), shares[table], ks, no_memo, terms
        )
        for cell in range(first, end):
            for norm in range(NORMS):
                weight = 0.0
                for term in range(TERMS):
                    weight += terms[cell - first, term] * weights[table, norm, term]
                rows[feature, norm * width + classes[cell]] = weight


@allocating_kernel
def held_out_sums(
    tables: Ints,
    starts: Ints,
    classes: Ints,
    counts: Ints,
    shares: Floats,
    ks: Floats,
    memo: Floats,
    documents: Ints,
    left_out: Ints,
    sums: Singles,
    masses: Singles,
) -> Ints:
    """Adds each feature's terms to sums[document, class, table], and its mass to `masses`.

    One count of the feature's class in `left_out` is left out; none for -1. Returns each feature's total count.
    """
    terms, totals = np.empty((shares.shape[1], TERMS)), np.zeros(len(tables), np.int64)
    for feature in range(len(tables)):
        table, document, first, end = tables[feature], documents[feature], starts[feature], starts[feature + 1]
        mass = _terms(classes, counts, first, end, left_out[feature], shares[table], ks, memo[table], terms)
        for cell in range(unsigned(first), unsigned(end)):
            totals[feature] += counts[cell]
        if mass:
            masses[document, table] += mass
            for cell in range(end - first):
                target = sums[document, unsigned(classes[unsigned(first + cell)]), table]
                for term in range(TERMS):
                    target[term] += terms[cell, term]
    return totals


@kernel
def normalise(sums: Singles, factors: NDArray[np.floating], tables: Ints, out: Singles) -> None:
    """Writes the tables' sums times factors[document, table, norm] to out[document, class]: by table, norm, term."""
    for document in range(sums.shape[0]):
        for index in range(sums.shape[1]):
            for place in range(len(tables)):
                source = sums[document, index, tables[place]]
                for norm in range(NORMS):
                    factor, first = factors[document, tables[place], norm], (place * NORMS + norm) * TERMS
                    for term in range(TERMS):
                        out[document, index, unsigned(first + term)] = source[term] * factor
