"""Keeping each id of a document once."""

import secrets
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ids, Ints
from stream_nb.native.intrinsics import leading_zeros
from stream_nb.native.jit import inlined, kernel, signed, unsigned

Places = NDArray[np.uint32]

# Strangers choose the words, so they must not know which ones share a slot.
_SALT = secrets.randbits(63) | 1
# Two ids in one slot cost as much as ten others, so a table is kept nearly empty while it fits the processor's cache.
_CACHED_SLOTS, _SPARSENESS = 1 << 16, 32
_TRIED, _CLEARED, _MULTIPLIER = range(3)


class Sieve(NamedTuple):
    slots: Places  # an id's number among all that were ever tried, so that they are cleared only once
    state: Ints
    kept: Places  # where each id that `sift` last kept was


def new_sieve(most: int, total: int) -> Sieve:
    """For about `total` ids, at most `most` at a time."""
    slots = 1 << max(most * 3 // 2, min(_SPARSENESS * total, _CACHED_SLOTS - 1)).bit_length()
    return Sieve(np.empty(slots, np.uint32), np.array([1, 0, _SALT]), np.empty(most, np.uint32))


@inlined
def sift(ids: Ids, sieve: Sieve, out: Ids) -> int:
    """Copies the first of each id to `out`, and returns how many. Whether an id is new takes no branch."""
    slots, state, kept = sieve
    size = min(max(_CACHED_SLOTS, 1 << 64 - leading_zeros(3 * len(ids))), len(slots))
    for slot in range(unsigned(state[_CLEARED]), unsigned(size)):
        slots[slot] = 0
    state[_CLEARED] = max(state[_CLEARED], size)
    tried, salt, mask, count = unsigned(state[_TRIED]), unsigned(state[_MULTIPLIER]), unsigned(size - 1), signed(0)
    for index in range(unsigned(0), unsigned(len(ids))):
        feature = ids[index]
        slot = (feature * salt) >> unsigned(36) & mask
        first = min(slots[slot] - tried, index)  # an older number wraps round
        while ids[first] != feature:
            slot = (slot + unsigned(1)) & mask
            first = min(slots[slot] - tried, index)
        slots[slot] = tried + first
        out[unsigned(count)], kept[unsigned(count)] = feature, index
        count += first == index
    state[_TRIED] += len(ids)
    return count


@kernel
def _sift_each(ids: Ids, starts: Ints, slots: Places, state: Ints, kept: Places, out: Ids, out_starts: Ints) -> None:
    for row in range(len(starts) - 1):
        first = out_starts[row]
        out_starts[row + 1] = first + sift(ids[starts[row] : starts[row + 1]], Sieve(slots, state, kept), out[first:])


def drop_repeats(ids: Ids, starts: Ints) -> tuple[Ids, Ints]:
    """Each document's ids, once each."""
    out, out_starts = np.empty_like(ids), np.zeros_like(starts)
    _sift_each(ids, starts, *new_sieve(int(np.diff(starts).max(initial=0)), len(ids)), out, out_starts)
    return out[: out_starts[-1]], out_starts
