"""Placeholders: texts such as "n/a" that recur in several classes.

Copies of a text are damped class by class, which evens the classes out: 900 and 100 copies count as 11 and 8. So a
placeholder is not read by its features. A refit stores its true class shares, and those stand in for the prior.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from stream_nb.arrays import Floats, Ints
from stream_nb.counts.counting import counted_copies
from stream_nb.counts.delta import Placeholder
from stream_nb.documents import Content, text_hash

_LEAST_COPIES = 10  # in the sample; with fewer, damping changes little


def find_placeholders(documents: Sequence[Content], labels: Ints, class_weight: Floats) -> dict[str, Floats]:
    """Return each placeholder's copies by class. `class_weight` scales the sample up to the model."""
    texts = [document.text for document in documents]
    recurring = {text for text, copies in Counter(texts).items() if text and copies >= _LEAST_COPIES}
    found: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(len(class_weight)))
    for text, label in zip(texts, labels.tolist(), strict=True):
        if text in recurring:
            found[text][label] += class_weight[label]
    return {text: found[text] for text in sorted(found) if np.count_nonzero(found[text]) > 1}


def stored_placeholder(text: str, copies: Floats) -> Placeholder:
    smoothed = copies + 1 / len(copies)
    return Placeholder(text_hash(text), len(text), (smoothed / smoothed.sum()).tolist())


def rebalanced_sizes(sizes: Floats, placeholders: Sequence[Floats]) -> Floats:
    """Return the classes' counted documents, with each placeholder's shared out in its true proportions.

    The total becomes what it would be without damping, so a model whose rows all have one text gets its true sizes.
    """
    rebalanced, total = sizes.copy(), sizes.sum()
    for copies in placeholders:
        counted = counted_copies(np.rint(copies).astype(np.int64))
        rebalanced += counted.sum() * copies / copies.sum() - counted
        total += copies.sum() - counted.sum()
    rebalanced = np.maximum(rebalanced, 1 / total)
    return np.asarray(rebalanced * total / rebalanced.sum())


def placeholder_rows(placeholders: Sequence[Placeholder], texts: Sequence[str | None]) -> tuple[Ints, Ints]:
    """Return the rows whose text is a placeholder, and which one each is."""
    lengths = {placeholder.length for placeholder in placeholders}
    indexes = {placeholder.hash: index for index, placeholder in enumerate(placeholders)}
    rows = np.array([row for row, text in enumerate(texts) if text and len(text) in lengths], np.int64)
    found = np.array([indexes.get(text_hash(texts[row] or ""), -1) for row in rows.tolist()], np.int64)
    return rows[found >= 0], found[found >= 0]
