"""Finding out whether labels mostly come several to a text, as in a file with a row for each moderator's decision.

Scored without only its own counts, such a label is given away by its copies. A refit would learn to trust rare features
blindly, so it must leave the copies out too.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Flags, Ints
from stream_nb.counts.counting import counted_copies
from stream_nb.documents import Content, class_key, text_hash
from stream_nb.features.near_copies import group_near_copies
from stream_nb.model.calibrated.waves import LEAST_WAVE, text_signatures
from stream_nb.spec import Tokenizer

_LEAST_SHARE = 0.5  # of the labels; with fewer repeated, the others keep a refit honest
_FEWEST_GROUPS = 50  # fewer are templates, of which new documents will be copies too
_PAGE = 1000  # texts


class Repeat(NamedTuple):
    """A text and its near-copies."""

    group: int
    counted: Counter[str]  # by class key


Repeats = Mapping[str, Repeat]  # by text


def find_repeats(
    sample: Sequence[Content], labels: Iterable[tuple[str, str]], size: int, tokenizer: Tokenizer
) -> Repeats:
    """Return the sample's texts that have a few near-copies among the `size` labels, or none unless many labels do.

    `labels` gives each one's text and class. It is read only if the sample suggests that there are enough.
    """
    texts = [document.text or "" for document in sample]
    if size < 2 * _FEWEST_GROUPS or not any(texts):
        return {}
    # A given copy is in the sample as often as any other label.
    if _is_repeated(group_near_copies(text_signatures(texts, tokenizer))).mean() < _LEAST_SHARE * len(texts) / size:
        return {}
    pages, remaining, numbers = [], iter(labels), dict[str, int]()
    while page := list(islice(remaining, _PAGE)):
        some = [text for text, _ in page]
        numbered = np.array([numbers.setdefault(name, len(numbers)) for _, name in page])
        pages.append((np.fromiter(map(text_hash, some), np.uint64), numbered, text_signatures(some, tokenizer)))
    if not pages:
        return {}
    hashes, classes, signed = map(np.concatenate, zip(*pages, strict=True))
    order = np.argsort(hashes)  # so that the groups do not depend on the order of the labels
    hashes, classes, groups = hashes[order], classes[order], group_near_copies(signed[order])
    repeated = _is_repeated(groups)
    if repeated.mean() < _LEAST_SHARE or len(np.unique(groups[repeated])) < _FEWEST_GROUPS:
        return {}

    sought = np.fromiter(map(text_hash, texts), np.uint64)
    rows = np.searchsorted(hashes[:-1], sought)
    found = np.flatnonzero((hashes[rows] == sought) & repeated[rows])
    members, keys = np.isin(groups, groups[rows[found]]), list(map(class_key, numbers))
    exact = Counter(zip(groups[members].tolist(), hashes[members].tolist(), classes[members].tolist(), strict=True))
    repeats = {group: Repeat(group, Counter()) for group, _, _ in exact}
    for (group, _, number), counted in zip(exact, counted_copies(np.array([*exact.values()], int)), strict=True):
        repeats[group].counted[keys[number]] += int(counted)
    return {texts[place]: repeats[groups.item(rows[place])] for place in found.tolist()}


def one_of_each(repeats: Repeats, documents: Sequence[Content]) -> Ints:
    """Return the rows to keep: the first of each group of near-copies, and all the others."""
    found = (repeats.get(document.text or "") for document in documents)
    groups = [repeat.group if repeat else -1 - row for row, repeat in enumerate(found)]
    return np.sort(np.unique(groups, return_index=True)[1])


def other_copies(repeats: Repeats, keys: Sequence[str], texts: Sequence[str | None], labels: Ints) -> Ints:
    """Return, by text and class, how many near-copies were counted beside the text itself."""
    others, indexes = np.zeros((len(texts), len(keys)), np.int64), {key: index for index, key in enumerate(keys)}
    for row, text in enumerate(texts):
        if repeat := repeats.get(text or ""):
            for key in repeat.counted.keys() & indexes.keys():
                others[row, indexes[key]] = repeat.counted[key] - (indexes[key] == labels[row])
    return others


def _is_repeated(groups: Ints) -> Flags:
    """Return which rows have near-copies, but too few to be a wave."""
    sizes = np.bincount(groups)[groups]
    return np.asarray((sizes > 1) & (sizes < LEAST_WAVE))
