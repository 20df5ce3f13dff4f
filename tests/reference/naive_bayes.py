"""The textbook methods in plain Python over dicts. The package must give the same probabilities.

A row is (words, features, class), where `words` is a list, or None for a document without text.
"""

import math
import statistics
from collections import Counter


def probabilities(rows, words, features, *, method, alpha, prior):
    """Return P(class | document) for each class."""
    sizes = Counter(label for _, _, label in rows)
    priors = {c: {"empirical": size, "smoothed": size + 1, "uniform": 1}[prior] for c, size in sizes.items()}
    vocabulary = {word for own, _, _ in rows for word in own or ()}
    known = [word for word in words or () if word in vocabulary]
    by_feature = [feature_likelihoods(rows, name, value, alpha) for name, value in features.items()]
    by_feature = [likelihoods for likelihoods in by_feature if likelihoods]
    if not known and not by_feature:
        return normalised(priors)
    joint = {}
    for c in sizes:
        joint[c] = 1 if method == "complement" else priors[c]
        if words is not None:
            joint[c] *= TEXT_LIKELIHOODS[method](rows, c, known, vocabulary, alpha)
        joint[c] *= math.prod(likelihoods[c] for likelihoods in by_feature)
    return normalised(joint)


def normalised(weights):
    return {c: weight / sum(weights.values()) for c, weight in weights.items()}


def word_product(texts, words, vocabulary, alpha):
    counts = Counter(word for text in texts for word in text or ())
    return math.prod((counts[word] + alpha) / (counts.total() + alpha * len(vocabulary)) for word in words)


def multinomial(rows, c, words, vocabulary, alpha):
    return word_product([own for own, _, label in rows if label == c], words, vocabulary, alpha)


def complement(rows, c, words, vocabulary, alpha):
    return 1 / word_product([own for own, _, label in rows if label != c], words, vocabulary, alpha)


def bernoulli(rows, c, words, vocabulary, alpha):
    texts = [own for own, _, label in rows if label == c and own is not None]
    p = {word: (sum(word in text for text in texts) + alpha) / (len(texts) + 2 * alpha) for word in vocabulary}
    return math.prod(p[word] if word in words else 1 - p[word] for word in vocabulary)


TEXT_LIKELIHOODS = {"multinomial": multinomial, "complement": complement, "bernoulli": bernoulli}


def feature_likelihoods(rows, name, value, alpha):
    """Return P(value | class) for each class, or None if the rows say nothing about this value."""
    seen = {label: [] for _, _, label in rows}
    for _, features, label in rows:
        if type(features.get(name)) is type(value):
            seen[label].append(features[name])
    distinct = {other for values in seen.values() for other in values}
    if isinstance(value, float):
        return densities(seen, value) if len(distinct) > 1 else None
    if not (distinct if isinstance(value, bool) else value in distinct):
        return None
    outcomes = 2 if isinstance(value, bool) else len(distinct)
    return {c: (values.count(value) + alpha) / (len(values) + alpha * outcomes) for c, values in seen.items()}


def densities(seen, value):
    """A class without values is like all classes together, and one with a single value has the pooled variance."""
    everything = [other for values in seen.values() for other in values]
    overall = statistics.variance(everything)
    freedom = sum(len(values) - 1 for values in seen.values() if values)
    squares = sum(statistics.pvariance(values) * len(values) for values in seen.values() if values)
    result = {}
    for c, own in seen.items():
        values = own or everything
        variance = statistics.variance(values) if len(values) > 1 else squares / freedom if freedom else overall
        result[c] = statistics.NormalDist(statistics.mean(values), math.sqrt(variance or 1e-9 * overall)).pdf(value)
    return result
