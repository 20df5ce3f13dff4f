"""The calibrated method in plain Python, section by section as docs/calibrated.md gives it.

A document has `text` and `features`. A feature is a pair of its kind and any name. Weights are a dict, with the keys
(kind, norm, smoothing, term), "numbers" and "prior". Anything that is by class is a dict too.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import exp, floor, frexp, log, log2, sqrt, trunc
from statistics import fmean, quantiles, variance

KINDS = ("word", "pair", "gram", "category", "bin")
SMOOTHINGS = ("light", "heavy")
TERMS = ("gain", "proportion", "rare", "frequent", "divergent", "frequent divergent", "squared")
WEIGHT_NAMES = [
    *((kind, norm, smoothing, term) for kind in KINDS for norm in (1, 2) for smoothing in SMOOTHINGS for term in TERMS),
    "numbers",
    "prior",
]
STARTING_WEIGHTS = {
    **dict.fromkeys(WEIGHT_NAMES, 0.0),
    **{(kind, 1, "light", "gain"): 0.4 for kind in KINDS},
    **{(kind, 1, "heavy", "gain"): 0.3 for kind in KINDS},
    "numbers": 0.4,
    "prior": 1.0,
}
COMMON = 16
EXTRA_CLASS = None


# Counts


def counted_copies(copies):
    return min(copies, 3) + floor(log2(max(copies / 3, 1)))


def numbers_of(document):
    return {name: value for name, value in (document.features or {}).items() if type(value) in (int, float)}


def named_features(document):
    numbers = numbers_of(document)
    features = {("category", pair) for pair in (document.features or {}).items() if pair[0] not in numbers}
    for name, value in numbers.items():
        mantissa, octave = frexp(value)
        features |= {("bin", (name, parts, octave, trunc(2 * mantissa * parts))) for parts in (1, 4, 16)}
        features.add(("bin", (name, value)))
    return features


class Counts:
    """Of (document, class) rows. `tokenize` returns a text's frozenset of features."""

    def __init__(self, rows, tokenize):
        self.tokenize = tokenize
        self.classes = sorted({label for _, label in rows})
        self.documents = Counter()  # N_c
        self.features = defaultdict(Counter)  # n_c
        self.numbers = defaultdict(lambda: defaultdict(list))
        for (features, label), copies in Counter((tokenize(d.text), label) for d, label in rows).items():
            counted = counted_copies(copies) if features else copies
            self.documents[label] += counted
            for feature in features:
                self.features[feature][label] += counted
        for document, label in rows:
            for feature in named_features(document):
                self.features[feature][label] += 1
            for name, value in numbers_of(document).items():
                self.numbers[name][label].append(value)

    def shares(self):
        totals = {kind: Counter(self.classes) for kind in KINDS}  # each starts at 1
        for (kind, _), counts in self.features.items():
            totals[kind].update(counts)
        return {kind: {c: totals[kind][c] / totals[kind].total() for c in self.classes} for kind in KINDS}


def rounded_share(share, fitted_share, classes):
    step = 0.01 if classes <= 8 else 0.06
    return fitted_share * exp(step * trunc(log(share / fitted_share) / step))


# Terms


def terms(counts, shares):
    """Return one feature's terms by class, and its mass."""
    n, classes = counts.total(), len(shares)
    f = log(n + 1) / 5
    by_class, mass = {c: {} for c in shares}, 1e-6
    for smoothing, k in (("light", max(1, classes / 40)), ("heavy", max(8, classes / 5))):
        p = {c: (counts[c] + k * shares[c]) / (n + k) for c in shares}
        r = {c: log(p[c] / shares[c]) for c in shares}
        b = log(k / (n + k))
        # The kernel's form of the sum of p r. Rounded shares need not add up to 1, and this takes it that they do.
        d = max(b + sum(p[c] * (r[c] - b) for c in shares), 0)
        mass += 0.4 * f * d
        for c in shares:
            g = r[c] - b
            values = g, counts[c] / (n + k), g / sqrt(n), g * sqrt(d) * f, g * d, g * d * f, (r[c] ** 2 - b**2) * f
            by_class[c].update({(smoothing, term): value for term, value in zip(TERMS, values, strict=True)})
    return by_class, mass


# The score


@dataclass
class Fit:
    weights: dict = field(default_factory=STARTING_WEIGHTS.copy)
    biases: dict = field(default_factory=dict)
    corrections: dict = field(default_factory=dict)  # by feature and class
    shares: dict = field(default_factory=dict)  # by kind and class, at the time of the refit
    windows: object = None


def part_inputs(counts, shares, features, left_out=None):
    """Return what each weight multiplies, by class, for the text or for the named features; and the first norm."""
    sums, total_mass = {c: Counter() for c in counts.classes}, 0
    for feature in features:
        if remaining := counts.features.get(feature, Counter()) - Counter([left_out]):
            by_class, mass = terms(remaining, shares[feature[0]])
            total_mass += mass
            for c in counts.classes:
                sums[c].update({(feature[0], *name): value for name, value in by_class[c].items()})
    norms = {1: 1 / (2 * sqrt(total_mass + 0.6)), 2: 1 / (total_mass + 0.6)}
    inputs = {
        c: {(kind, j, *name): u * value for (kind, *name), value in sums[c].items() for j, u in norms.items()}
        for c in counts.classes
    }
    return inputs, norms[1]


def gaussian_term(counts, document, left_out=None):
    """Return G by class. Each class must have distinct values of each number; docs/models.md has the other cases."""
    known = {name: value for name, value in numbers_of(document).items() if name in counts.numbers}
    sums = dict.fromkeys(counts.classes, 0.0)
    for name, value in known.items():
        densities = {}
        for c in counts.classes:
            values = list(counts.numbers[name][c])
            if c == left_out and len(values) > 2:
                values.remove(value)
            densities[c] = -((value - fmean(values)) ** 2) / (2 * variance(values)) - log(variance(values)) / 2
        for c in counts.classes:
            sums[c] += max(densities[c] - max(densities.values()), -6) / sqrt(len(known))
    return sums


def dot(weights, inputs):
    return sum(weights[name] * value for name, value in inputs.items())


def common_features(counts, text):
    return frozenset(f for f in counts.tokenize(text) if counts.features.get(f, Counter()).total() >= COMMON)


def prior(counts, setting):
    sizes = {c: {"empirical": n, "smoothed": n + 1, "uniform": 1}[setting] for c, n in counts.documents.items()}
    return {c: size / sum(sizes.values()) for c, size in sizes.items()}


def softmax(scores):
    powers = {c: exp(score - max(scores.values())) for c, score in scores.items()}
    return {c: power / sum(powers.values()) for c, power in powers.items()}


def probabilities(counts, fit, document, prior_setting="empirical"):
    priors = prior(counts, prior_setting)
    features = counts.tokenize(document.text) | named_features(document)
    if not (features & counts.features.keys() or numbers_of(document).keys() & counts.numbers.keys()):
        return priors
    shares = {
        kind: {c: rounded_share(s, fit.shares.get(kind, {}).get(c, 1), len(by_class)) for c, s in by_class.items()}
        for kind, by_class in counts.shares().items()
    }

    def text_scores(text):
        inputs, norm = part_inputs(counts, shares, counts.tokenize(text))
        return {
            c: dot(fit.weights, inputs[c])
            + norm * sum(fit.corrections.get(feature, {}).get(c, 0) for feature in common_features(counts, text))
            + fit.biases.get(c, 0)
            + (fit.weights["prior"] - 1) * log(counts.documents[c])
            + log(priors[c])
            for c in counts.classes
        }

    is_long = fit.windows and len(document.text or "") > fit.windows.longest
    scores = long_text_scores(fit.windows, document.text, text_scores) if is_long else text_scores(document.text)
    named, numbers = part_inputs(counts, shares, named_features(document))[0], gaussian_term(counts, document)
    return softmax({c: scores[c] + dot(fit.weights, named[c]) + fit.weights["numbers"] * numbers[c] for c in scores})


# Long texts


def windows_of(text, size):
    for width in (size, size // 2):
        for start in range(0, len(text) - width, width // 3):
            yield text[start : start + width]
        yield text[-width:]


def chance_level(tail, share):
    """Return the log odds that this share of harmless texts exceed. tail[i] has those for 1 / 2**(i + 1)."""
    place = min(max(-log2(share) - 1, 0), len(tail) - 1)
    below = min(floor(place), len(tail) - 2)
    return tail[below] + (place - below) * (tail[below + 1] - tail[below])


def long_text_scores(windows, text, text_scores):
    scored = [text_scores(window) for window in windows_of(text, windows.size)]
    discount = max(chance_level(windows.tail, 0.15 * windows.size / (3 * len(text))), 0)
    best = {c: max(scores[c] - scores[windows.harmless] for scores in scored) - discount for c in scored[0]}
    return {**best, windows.harmless: 0}


def window_settings(lengths, harmless_log_odds):
    """Return the window's size, the longest text that is scored whole, and the tail."""
    percentiles = quantiles(lengths, n=100, method="inclusive")
    size = max(int(percentiles[89]), 32)
    cuts = quantiles(harmless_log_odds, n=4096, method="inclusive")
    return size, max(int(percentiles[98]), 2 * size), [cuts[-(4096 >> halvings)] for halvings in range(1, 13)]


def harmless_class(kept):
    """Given, by class, the share of their own class's probability that texts keep when cut to their middle third."""
    second, best = sorted(kept, key=kept.get)[-2:]
    return best if kept[best] >= max(0.93, kept[second] + 0.08) else None


# The refit


def held_out_inputs(counts, document, label, is_placeholder=False):
    """Return what each weight multiplies, by class, without the document's own counts; and the text's first norm."""
    shares = counts.shares()
    text, norm = part_inputs(counts, shares, counts.tokenize(document.text), None if is_placeholder else label)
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
