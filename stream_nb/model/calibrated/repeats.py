"""Finding out whether labels mostly come several to a text, as in a file with a row for each moderator's decision.

Scored without only its own counts, such a label is given away by its copies. A refit would learn to trust rare features
blindly, so it must leave the copies out too.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_nb.arrays import Flags, Ids, Ints
from stream_nb.counts.counting import counted_copies
from stream_nb.documents import Content
from stream_nb.features.near_copies import group_near_copies
from stream_nb.model.calibrated.waves import LEAST_WAVE, text_signatures
from stream_nb.native.hash_map import Lookup
from stream_nb.spec import Tokenizer

_LEAST_SHARE = 0.5  # of the labels; with fewer repeated, the others keep a refit honest
_FEWEST_GROUPS = 50  # fewer are templates, of which new documents will be copies too


class Repeat(NamedTuple):
    """A text and its near-copies."""

    group: int
    counted: dict[str, int]  # by class key


Repeats = Mapping[str, Repeat]  # by text


class LabeledTexts(NamedTuple):
    """A row for each label of a ledger."""

    hashes: Ids  # from `hash_texts`
    classes: Ints  # positions in `keys`
    keys: list[str]
    groups: Ints  # the first row among each text's near-copies


def suggests_repeats(sample: Sequence[Content], size: int, tokenizer: Tokenizer) -> bool:
    """Return whether a sample of `size` labels has so many near-copies that all the labels are worth a look."""
    texts = [document.text for document in sample]
    if size < 2 * _FEWEST_GROUPS or not any(texts):
        return False
    # A given copy is in the sample as often as any other label.
    repeated = _is_repeated(group_near_copies(text_signatures(texts, tokenizer)))
    return bool(repeated.mean() >= _LEAST_SHARE * len(texts) / size)


def find_repeats(sample: Sequence[Content], labels: LabeledTexts) -> Repeats:
    """Return the sample's texts that have a few near-copies among the labels, or none unless many labels do."""
    hashes, classes, keys, groups = labels
    repeated = _is_repeated(groups)
    if np.count_nonzero(np.bincount(groups[repeated])) < _FEWEST_GROUPS or repeated.mean() < _LEAST_SHARE:
        return {}

    texts, row_of = [document.text or "" for document in sample], Lookup()
    row_of.put(hashes[repeated], np.flatnonzero(repeated) + 1)
    rows = row_of.get(hash_texts(texts)) - 1
    found = np.flatnonzero(rows >= 0)
    members = np.flatnonzero(np.isin(groups, groups[rows[found]]))
    # Exact copies of a text in one class are damped, as they are in the model.
    exact = hashes[members] + classes[members].view(np.uint64)
    _, firsts, copies = np.unique(exact, return_index=True, return_counts=True)
    cells, owners = np.unique((groups * len(keys) + classes)[members[firsts]], return_inverse=True)
    repeats = dict[int, Repeat]()
    for cell, counted in zip(cells.tolist(), np.bincount(owners, counted_copies(copies)).tolist(), strict=True):
        group, number = divmod(cell, len(keys))
        repeats.setdefault(group, Repeat(group, {})).counted[keys[number]] = int(counted)
    return {texts[place]: repeats[groups.item(rows[place])] for place in found.tolist()}


def hash_texts(texts: list[Any]) -> Ids:
    encoded = (text.encode(errors="surrogatepass") if text else b"" for text in texts)
    return np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(texts)) | np.uint64(1)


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
