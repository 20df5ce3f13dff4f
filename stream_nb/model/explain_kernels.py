"""The compiled loops that weigh and choose evidence."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Floats, Ids, Ints
from stream_nb.features.ids import KIND_SHIFT, PAIR
from stream_nb.native.intrinsics import leading_zeros
from stream_nb.native.jit import allocating_kernel, signed, unsigned

_NEGLIGIBLE = 1e-9
_USUAL_POSITIONS = 2**24 - 1  # up to here, the size of a batch cannot change which weights count as tied
_NO_KEY, _ALL_BUT_SIGN = -(2**63), 2**63 - 1


@allocating_kernel
def group_by_word(ids: Ids, words: Ints, word_count: int) -> tuple[Ids, Ints, Ints]:
    """Group each word with its 4-grams, and leave each pair alone.

    Return the regrouped ids, where each group starts, and the old position of each group's first id.
    """
    keys, places = np.empty(len(ids), np.uint32), np.zeros(2 * word_count, np.int64)
    for i in range(len(ids)):
        keys[i] = 2 * words[i] + (signed(ids[i] >> np.uint64(KIND_SHIFT)) == PAIR)
        places[keys[i]] += 1
    starts, firsts = np.zeros(len(places) + 1, np.int64), np.empty(len(places), np.int64)
    ends = np.empty(len(places), np.int64)
    groups = total = signed(0)
    for key in range(len(places)):
        size = places[key]
        total += size
        ends[key], places[key], starts[unsigned(groups + 1)] = total, groups, total
        groups += size > 0
    grouped = np.empty(len(ids), np.uint64)
    for i in range(len(ids) - 1, -1, -1):
        key = keys[unsigned(i)]
        ends[key] -= 1
        grouped[unsigned(ends[key])], firsts[unsigned(places[key])] = ids[unsigned(i)], i
    return grouped, starts[: groups + 1], firsts[:groups]


@partial(allocating_kernel, reorder_sums=True)
def margins(rows: NDArray[np.floating], classes: Ints, first: int, width: int) -> Floats:
    """Return `method.margin` of the `width` scores that each row holds from the column `first` on."""
    result = np.empty(len(rows))
    for row in range(len(rows)):
        own, ahead = np.float64(rows[row, unsigned(first + classes[row])]), 0.0
        for other in range(unsigned(first), unsigned(first + width)):
            ahead += own - rows[row, other]
        result[row] = ahead / (width - 1)
    return result


@allocating_kernel
def strongest(weights: Floats, owners: Ints, documents: int, limit: int) -> tuple[Ints, Ints]:
    """Return the positions of each document's greatest weights, in falling order, and where each document's start."""
    # A key holds a weight's leading bits and then its position, so sorting takes no branch that could be mispredicted.
    last = (1 << 64 - leading_zeros(len(weights) | _USUAL_POSITIONS)) - 1
    keys, bits = np.full((documents, limit), _NO_KEY), weights.view(np.int64)
    for i in range(len(weights) if limit else 0):
        owner, key = unsigned(owners[i]), (bits[i] ^ bits[i] >> 63 & _ALL_BUT_SIGN | last) - i
        if key > keys[owner, limit - 1] and abs(weights[i]) > _NEGLIGIBLE:
            for place in range(limit):
                held = keys[owner, place]
                keys[owner, place], key = max(held, key), min(held, key)
    chosen, starts, count = np.empty(keys.size, np.int64), np.zeros(documents + 1, np.int64), signed(0)
    for document in range(documents):
        for key in keys[document]:
            chosen[unsigned(count)] = last - (key & last)
            count += key != _NO_KEY
        starts[document + 1] = count
    return chosen[:count], starts
