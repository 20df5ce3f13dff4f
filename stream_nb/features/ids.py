"""The kinds of feature. The top three bits of a feature's id name its kind."""

import numpy as np

from stream_nb.arrays import Ids, Ints

KIND_SHIFT = 61
WORD, PAIR, GRAM = 0, 1, 2  # from text
CATEGORY, BIN = 3, 4  # from `features`
UNCOUNTED_WORD = 7  # the words of damped copies: `word_counts` reports them, and no score uses them
FEATURE_KINDS = 8


def kind_of(ids: Ids) -> Ints:
    return (ids >> np.uint64(KIND_SHIFT)).view(np.int64)


def with_kind(kind: int, ids: Ids) -> Ids:
    """Return the same ids as features of another kind."""
    return ids & np.uint64((1 << KIND_SHIFT) - 1) | np.uint64(kind << KIND_SHIFT)
