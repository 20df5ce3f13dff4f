"""The terms that the calibrated method takes from one feature's counts. docs/calibrated.md has the whole method.

A feature has the count n_c in class c, and n in all classes. The class has the share s_c of all counts of that
feature kind. For a smoothing k:

    frequency     f   = log(n + 1) / 5
    posterior     p_c = (n_c + k s_c) / (n + k)
    log ratio     r_c = log(p_c / s_c)
    baseline      b   = log(k / (n + k))          r_c of a class that never had the feature
    gain          g_c = r_c - b = log(1 + n_c / (k s_c))
    divergence    d   = sum of p_c r_c            Kullback-Leibler, of the posterior from the shares

Each class gets seven terms under a light smoothing, and the same seven under a heavy one:

    GAIN                      g_c
    PROPORTION                n_c / (n + k)
    RARE_GAIN                 g_c / sqrt(n)
    FREQUENT_GAIN             g_c sqrt(d) f
    DIVERGENT_GAIN            g_c d
    FREQUENT_DIVERGENT_GAIN   g_c d f
    SQUARED_LOG_RATIO         (r_c^2 - b^2) f

All are zero where n_c is, so only stored counts cost time. The feature's mass, 0.4 f (d_light + d_heavy), measures
how informative it is. A document's sums are divided by powers of its total mass: uninformative words then dilute
nothing, and many words that say the same thing do not add up to certainty.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Floats, Ints, Singles
from stream_nb.native.jit import allocating_kernel, jit_helper, kernel, signed, unsigned

GAIN, PROPORTION, RARE_GAIN, FREQUENT_GAIN, DIVERGENT_GAIN, FREQUENT_DIVERGENT_GAIN, SQUARED_LOG_RATIO = range(7)
TERMS_PER_SMOOTHING = 7
TERMS = 2 * TERMS_PER_SMOOTHING
NORMS = 2
_LEAST_MASS = 1e-6  # so that a document with any known feature has a mass above zero
_CACHED_COUNTS = 64


def smoothings(classes: int) -> Floats:
    """Return the light and the heavy smoothing."""
    return np.array([max(1, classes / 40), max(8, classes / 5)], float)


def new_gain_cache(shares: Floats) -> Floats:
    """Return an empty cache for `held_out_sums`, by kind, smoothing, class and count. It holds for these shares."""
    return np.zeros((len(shares), 2, shares.shape[1], _CACHED_COUNTS))


def norms(mass: Any) -> tuple[Any, Any]:
    """Return 1 / (2 sqrt(mass + 0.6)) and 1 / (mass + 0.6), which multiply a document's sums."""
    root = 1 / np.sqrt(mass + 0.6)
    return root / 2, root * root


_norms_of_one = jit_helper(norms)


@allocating_kernel
def scores_of(sums: Singles, classes: int) -> Floats:
    """Return scores by document and class, from sums of the rows that `weigh` writes."""
    scores = np.empty((len(sums), classes))
    for document in range(len(sums)):
        first, second = _norms_of_one(sums[document, NORMS * classes])
        for index in range(classes):
            scores[document, index] = sums[document, index] * first + sums[document, unsigned(classes + index)] * second
    return scores


@allocating_kernel
def normalised(parts: Floats, owners: Ints) -> Floats:
    """Return what each part of a document adds to its score, given its value under each norm and then its mass."""
    masses, result = np.zeros(owners.max() + 1 if len(owners) else 0), np.empty(len(owners))
    for part in range(len(owners)):
        masses[unsigned(owners[part])] += parts[NORMS, part]
    for part in range(len(owners)):
        first, second = _norms_of_one(masses[unsigned(owners[part])])
        result[part] = parts[0, part] * first + parts[1, part] * second
    return result


@jit_helper
def _terms(
    classes: Ints,
    counts: Ints,
    first: int,
    end: int,
    left_out: int,
    shares: Floats,
    ks: Floats,
    gain_cache: Floats,
    out: Floats,
) -> float:
    """Write the terms of one feature's cells to out[cell - first], leaving out one count of the class `left_out`.

    Return the feature's mass, or zero if no count is left.
    """
    total = 0.0
    for cell in range(first, end):
        total += counts[cell] - (classes[cell] == left_out)
    if total <= 0:
        return 0.0
    rarity, frequency = 1 / np.sqrt(total), np.log(total + 1) / 5
    mass = _LEAST_MASS
    for smoothing in range(2):
        k, base = ks[smoothing], smoothing * TERMS_PER_SMOOTHING
        # The posteriors sum to 1, so the divergence is the baseline plus the sum of posterior times gain.
        divergence = baseline = np.log(k / (total + k))
        share_of_one = 1 / (total + k)
        for cell in range(unsigned(first), unsigned(end)):
            index, row = unsigned(classes[cell]), cell - unsigned(first)
            count, pseudocount = counts[cell] - (classes[cell] == left_out), k * shares[index]
            cached = count < gain_cache.shape[2]
            gain = gain_cache[smoothing, index, unsigned(count)] if cached else 0.0
            if not gain:
                gain = np.log(1 + count / pseudocount)
                if cached:
                    gain_cache[smoothing, index, unsigned(count)] = gain
            divergence += (count + pseudocount) * share_of_one * gain
            out[row, base + GAIN], out[row, base + PROPORTION] = gain, count * share_of_one
        divergence = max(divergence, 0.0)
        root = np.sqrt(divergence)
        mass += 0.4 * divergence * frequency
        for cell in range(end - first):
            gain = out[cell, base + GAIN]
            out[cell, base + RARE_GAIN] = gain * rarity
            out[cell, base + FREQUENT_GAIN] = gain * root * frequency
            out[cell, base + DIVERGENT_GAIN] = gain * divergence
            out[cell, base + FREQUENT_DIVERGENT_GAIN] = gain * divergence * frequency
            out[cell, base + SQUARED_LOG_RATIO] = gain * (gain + 2 * baseline) * frequency
    return mass


@allocating_kernel
def weigh(
    kinds: Ints, starts: Ints, classes: Ints, counts: Ints, shares: Floats, ks: Floats, weights: Floats, rows: Singles
) -> None:
    """Write each feature's row: its terms times weights[kind, norm], by norm and class, and then its mass."""
    width = shares.shape[1]
    terms, no_cache = np.empty((width, TERMS)), np.empty((2, width, 0))
    for feature in range(len(kinds)):
        kind, first, end = kinds[feature], starts[feature], starts[feature + 1]
        mass = _terms(classes, counts, first, end, signed(-1), shares[kind], ks, no_cache, terms)
        rows[feature, NORMS * width] = mass
        for cell in range(first, end):
            for norm in range(NORMS):
                weight = 0.0
                for term in range(TERMS):
                    weight += terms[cell - first, term] * weights[kind, norm, term]
                rows[feature, norm * width + classes[cell]] = weight


@allocating_kernel
def held_out_sums(
    kinds: Ints,
    starts: Ints,
    classes: Ints,
    counts: Ints,
    shares: Floats,
    ks: Floats,
    gain_cache: Floats,
    documents: Ints,
    left_out: Ints,
    sums: Singles,
    masses: Singles,
) -> Ints:
    """Add each feature's terms to sums[document, class, kind], and its mass to masses[document, kind].

    One count of the class left_out[feature] is left out; none for -1. Return each feature's total, with that count.
    """
    terms, totals = np.empty((shares.shape[1], TERMS)), np.zeros(len(kinds), np.int64)
    for feature in range(len(kinds)):
        kind, document, first, end = kinds[feature], documents[feature], starts[feature], starts[feature + 1]
        mass = _terms(classes, counts, first, end, left_out[feature], shares[kind], ks, gain_cache[kind], terms)
        for cell in range(unsigned(first), unsigned(end)):
            totals[feature] += counts[cell]
        if mass:
            masses[document, kind] += mass
            for cell in range(end - first):
                target = sums[document, unsigned(classes[unsigned(first + cell)]), kind]
                for term in range(TERMS):
                    target[term] += terms[cell, term]
    return totals


@kernel
def normalise(sums: Singles, factors: NDArray[np.floating], kinds: Ints, out: Singles) -> None:
    """Write these kinds' sums times factors[document, kind, norm] to out[document, class], by kind, norm and term."""
    for document in range(sums.shape[0]):
        for index in range(sums.shape[1]):
            for place in range(len(kinds)):
                source = sums[document, index, kinds[place]]
                for norm in range(NORMS):
                    factor, first = factors[document, kinds[place], norm], (place * NORMS + norm) * TERMS
                    for term in range(TERMS):
                        out[document, index, unsigned(first + term)] = source[term] * factor
