"""The calibrated method's score in plain Python, as docs/calibrated.md gives it. `calibrated_refit` has the refit.

A document has `text` and `features`. A feature is a pair of its kind and any name. Weights are a dict, with the keys
(kind, norm, smoothing, term), "numbers" and "prior". Anything that is by class is a dict too.
"""

from collections import Counter, defaultdict
from copy import copy
from dataclasses import dataclass, field
from math import exp, floor, frexp, log, log2, sqrt, trunc
from statistics import fmean, variance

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
LOWEST_LIMIT = log(0.95 / 0.05)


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
        self.totals = {kind: Counter(dict.fromkeys(self.classes, 0)) for kind in KINDS}  # T_c
        for (kind, _), counts in self.features.items():
            self.totals[kind].update(counts)

    def shares(self):
        return {kind: normalised({c: total + 1 for c, total in self.totals[kind].items()}) for kind in KINDS}

    def discounted(self, fit):
        """Return the counts as a fit reads them."""
        read = copy(self)
        read.documents = {c: n * fit.size_factors.get(c, 1) for c, n in self.documents.items()}
        read.totals = {
            kind: {c: total * fit.total_factors.get((kind, c), 1) for c, total in self.totals[kind].items()}
            for kind in KINDS
        }
        read.features = dict(self.features)
        for feature, counts in self.features.items():
            if counts.total() >= COMMON:
                read.features[feature] = +Counter(
                    {c: round(n * fit.cell_factors.get((feature, c), 1)) for c, n in counts.items()}
                )
        return read


def normalised(values):
    return {c: value / sum(values.values()) for c, value in values.items()}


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
    limits: dict = field(default_factory=dict)
    placeholders: dict = field(default_factory=dict)  # shares, by text and class
    size_factors: dict = field(default_factory=dict)
    total_factors: dict = field(default_factory=dict)  # by kind and class
    cell_factors: dict = field(default_factory=dict)  # by feature and class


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
    sizes = counts.documents.items()
    return normalised({c: {"empirical": n, "smoothed": n + 1, "uniform": 1}[setting] for c, n in sizes})


def softmax(scores):
    return normalised({c: exp(score - max(scores.values())) for c, score in scores.items()})


def probabilities(counts, fit, document, prior_setting="empirical"):
    counts = counts.discounted(fit)
    priors = prior(counts, prior_setting)
    shares = {
        kind: {c: rounded_share(s, fit.shares.get(kind, {}).get(c, 1), len(by_class)) for c, s in by_class.items()}
        for kind, by_class in counts.shares().items()
    }

    def any_known(features):
        return any(counts.features.get(feature) for feature in features)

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

    has_named = any_known(named_features(document)) or numbers_of(document).keys() & counts.numbers.keys()
    if own := fit.placeholders.get(document.text):
        shifts = {c: log(own.get(c, min(own.values())) / share) for c, share in normalised(counts.documents).items()}
        if not has_named:
            return softmax({c: log(priors[c]) + shifts[c] for c in shifts})
        scores = {c: score + fit.weights["prior"] * shifts[c] for c, score in text_scores(None).items()}
    elif has_named or any_known(counts.tokenize(document.text)):
        scores = (fit.windows and window_scores(fit.windows, document.text, text_scores)) or text_scores(document.text)
    else:
        return priors
    named, numbers = part_inputs(counts, shares, named_features(document))[0], gaussian_term(counts, document)
    scores = {c: scores[c] + dot(fit.weights, named[c]) + fit.weights["numbers"] * numbers[c] for c in scores}
    return softmax(limited(scores, fit.limits))


# Confidence


def limited(scores, limits):
    second, best = sorted(scores, key=scores.get)[-2:]
    excess = max(scores[best] - scores[second] - limits.get(best, LOWEST_LIMIT), 0)
    return {**scores, best: scores[best] - excess + excess / (1 + excess / 0.7)}


# Long texts


def windows_of(text, widths):
    for width in widths:
        for start in range(0, len(text) - width, width // 3):
            yield text[start : start + width]
        yield text[-width:]


def chance_level(tail, share):
    """Return the log odds that this share of harmless texts exceed. tail[i] has those for 1 / 2**(i + 1)."""
    place = min(max(-log2(share) - 1, 0), len(tail) - 1)
    below = min(floor(place), len(tail) - 2)
    return tail[below] + (place - below) * (tail[below + 1] - tail[below])


def log_odds(scores, harmless):
    return max(score for c, score in scores.items() if c != harmless) - scores[harmless]


def window_scores(windows, text, text_scores):
    """Return the scores that the text's windows give it, or None if it is scored whole."""
    length, harmless = len(text or ""), windows.harmless
    if length > windows.longest:
        false_alarms, least_discount, widths = 0.15, 0, (windows.size, windows.size // 2)
    elif length > windows.shortest and -5 < log_odds(text_scores(text), harmless) <= 0:
        false_alarms, least_discount, widths = 0.06, 0.7, (windows.size // 2,)
    else:
        return None
    scored = [text_scores(window) for window in windows_of(text, widths)]
    discount = max(chance_level(windows.tail, false_alarms * windows.size / (3 * length)), least_discount)
    best = {c: max(scores[c] - scores[harmless] for scores in scored) - discount for c in scored[0]} | {harmless: 0}
    return best if length > windows.longest or log_odds(best, harmless) > 0 else None
