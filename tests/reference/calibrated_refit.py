"""What a refit of the calibrated method computes, in plain Python. `calibrated` has the score and the conventions."""

from collections import Counter
from math import log
from statistics import fmean, quantiles

from tests.reference.calibrated import (
    EXTRA_CLASS,
    KINDS,
    LOWEST_LIMIT,
    STARTING_WEIGHTS,
    WEIGHT_NAMES,
    Fit,
    common_features,
    counted_copies,
    dot,
    gaussian_term,
    log_odds,
    named_features,
    normalised,
    part_inputs,
    softmax,
)

# Placeholders and waves


def placeholder_shares(copies):
    return normalised({c: m + 1 / len(copies) for c, m in copies.items()})


def rebalanced_sizes(sizes, copies):
    """Return N by class, given the copies of one placeholder by class."""
    counted = {c: counted_copies(m) for c, m in copies.items()}
    shared_out = {c: sizes[c] - counted[c] + sum(counted.values()) * s for c, s in normalised(copies).items()}
    total = sum(sizes.values()) + sum(copies.values()) - sum(counted.values())
    return {c: total * share for c, share in normalised(shared_out).items()}


def wave_discounts(rows, wave, tokenize):
    """Return a fit that has the factors for this wave, which is among the (document, class) rows."""
    share, plain, weighted = counted_copies(len(wave)) / len(wave), Counter(), Counter()
    for row in rows:
        document, label = row
        features = tokenize(document.text)
        for name in (label, *((feature, label) for feature in features), *((kind, label) for kind, _ in features)):
            plain[name] += 1
            weighted[name] += share if row in wave else 1
    label = wave[0][1]
    return Fit(
        size_factors={label: weighted[label] / plain[label]},
        total_factors={(kind, label): (weighted[kind, label] + 1) / (plain[kind, label] + 1) for kind in KINDS},
        cell_factors={(f, label): weighted[f, label] / plain[f, label] for d, _ in wave for f in tokenize(d.text)},
    )


# Weights and corrections


def held_out_inputs(counts, document, label):
    """Return what each weight multiplies, by class, without the document's own counts; and the text's first norm."""
    shares = counts.shares()
    text, norm = part_inputs(counts, shares, counts.tokenize(document.text), label)
    named = part_inputs(counts, shares, named_features(document), label)[0]
    numbers = gaussian_term(counts, document, label)
    inputs = {c: {**text[c], **named[c], "numbers": numbers[c], "prior": log(counts.documents[c])} for c in text}
    return {**inputs, EXTRA_CLASS: {}}, norm


def sample_weights(counts, sample, class_sizes):
    """For a sample of (document, class) rows in which no text is a copy of another."""
    in_sample = Counter(label for _, label in sample)
    by_class = [class_sizes[label] / in_sample[label] for _, label in sample]
    common = [common_features(counts, document.text) for document, _ in sample]
    alike = Counter(common)
    return [
        weight / fmean(by_class) * (counted_copies(alike[features]) / alike[features] if len(features) >= 12 else 1)
        for weight, features in zip(by_class, common, strict=True)
    ]


def log_loss(scores, labels, sample_weight):
    return -sum(v * log(softmax(s)[label]) for s, label, v in zip(scores, labels, sample_weight, strict=True))


def weights_objective(inputs, labels, sample_weight, weights, biases):
    scores = [{c: dot(weights, by_class[c]) + biases[c] for c in by_class} for by_class in inputs]
    distance = sum((weights[name] - STARTING_WEIGHTS[name]) ** 2 for name in WEIGHT_NAMES)
    penalty = 5 * (1 + 200 / len(labels)) / 2 * distance + 9 / 2 * sum(bias**2 for bias in biases.values())
    return log_loss(scores, labels, sample_weight) + penalty


def corrected_scores(scores, features, norms, corrections, stretch):
    """`scores`, `features` and `norms` are by document."""
    return [
        {c: (1 + stretch) * own[c] + norm * sum(corrections[feature][c] for feature in present) for c in own}
        for own, present, norm in zip(scores, features, norms, strict=True)
    ]


def corrections_objective(scores, features, norms, labels, sample_weight, corrections, stretch):
    size = sum(value**2 for by_class in corrections.values() for value in by_class.values())
    loss = log_loss(corrected_scores(scores, features, norms, corrections, stretch), labels, sample_weight)
    return loss + 16 / 2 * size + 100 / 2 * stretch**2


def kept_share(scores, corrected, labels, validation_weight):
    """Return how much of the corrections to keep, given the scores of a fit that left out the validation set."""

    def loss(share):
        mixed = [{c: a[c] + share * (b[c] - a[c]) for c in a} for a, b in zip(scores, corrected, strict=True)]
        return log_loss(mixed, labels, validation_weight)

    return 2 * min((0, 0.25, 0.5), key=loss)


# Limits and windows


def earned_limit(predictions, others):
    """Given (lead over the second class, whether right, sample weight) for each held-out prediction of a class."""
    odds, right, wrong = [1], 0, 0
    for _, is_right, weight in sorted(predictions, reverse=True):
        right, wrong = right + weight * is_right, wrong + weight * (not is_right)
        odds.append((right + 2) / (wrong + 2))
    return max(log(min(max(odds), (others + 1) ** 2)), LOWEST_LIMIT)


def window_settings(lengths, labels, scores, harmless, is_clear):
    """Return the window's size, the length beyond which windows decide, the tail, and the length for a second look."""
    percentiles = quantiles(lengths, n=100, method="inclusive")
    size, odds = max(int(percentiles[89]), 32), [log_odds(by_class, harmless) for by_class in scores]
    cuts = quantiles([x for x, c in zip(odds, labels, strict=True) if c == harmless], n=4096, method="inclusive")
    unsure = [length if -5 < x <= 0 else 0 for length, x in zip(lengths, odds, strict=True)]
    return (
        size,
        max(int(percentiles[98]), 2 * size if is_clear else 4 * size),
        [cuts[-(4096 >> halvings)] for halvings in range(1, 13)],
        max(int(quantiles(unsure, n=100, method="inclusive")[98]), size),
    )


def harmless_class(labels, wholes, fragments, sizes):
    """Return the harmless class and whether it is clear, given the probabilities of texts and their middle thirds."""
    for is_clear, least, margin, divisors in ((True, 0.93, 0.08, dict.fromkeys(sizes, 1)), (False, 0, 0.12, sizes)):
        before, after = Counter(), Counter()
        for sums, rows in ((before, wholes), (after, fragments)):
            for label, p in zip(labels, rows, strict=True):
                sums[label] += normalised({c: p[c] / divisors[c] for c in p})[label]
        (second, _), (kept, best) = sorted((after[c] / before[c], c) for c in before)[-2:]
        if kept >= max(least, second + margin):
            return best, is_clear
    return None
