"""Removing repeated ids within a document, with a hash set that is reused from one document to the next."""

import secrets
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ids, Ints
from stream_nb.native.intrinsics import leading_zeros
from stream_nb.native.jit import inlined, kernel, signed, unsigned

Places = NDArray[np.uint32]

# A secret multiplier stops anyone from writing a text whose words all collide.
_SALT = secrets.randbits(63) | 1
# A collision costs as much as ten plain look-ups, so the set is kept nearly empty while it fits the processor's cache.
_CACHED_SLOTS, _SPARSENESS = 1 << 16, 32
_SERIAL, _CLEARED, _MULTIPLIER = range(3)


class SeenSet(NamedTuple):
    slots: Places  # each id's serial number; those of earlier documents read as free, so nothing needs clearing
    state: Ints  # the next serial number, how many slots have been zeroed, and the salt
    kept: Places  # the input position of each id that `keep_distinct` last kept


def new_sieve(most: int, total: int) -> SeenSet:
    """Return a set for about `total` ids in all, and at most `most` in one document."""
    slots = 1 << max(most * 3 // 2, min(_SPARSENESS * total, _CACHED_SLOTS - 1)).bit_length()
    return SeenSet(np.empty(slots, np.uint32), np.array([1, 0, _SALT]), np.empty(most, np.uint32))


@inlined
def keep_distinct(ids: Ids, seen: SeenSet, out: Ids) -> int:
    """Copy the first of each id to `out`, and return their number. No branch depends on whether an id is new."""
    slots, state, kept = seen
    size = min(max(_CACHED_SLOTS, 1 << 64 - leading_zeros(3 * len(ids))), len(slots))
    for slot in range(unsigned(state[_CLEARED]), unsigned(size)):
        slots[slot] = 0
    state[_CLEARED] = max(state[_CLEARED], size)
    serial, salt, mask, count = unsigned(state[_SERIAL]), unsigned(state[_MULTIPLIER]), unsigned(size - 1), signed(0)
    for index in range(unsigned(0), unsigned(len(ids))):
        feature = ids[index]
        slot = (feature * salt) >> unsigned(36) & mask
        first = min(slots[slot] - serial, index)  # an earlier document's number wraps round, and so reads as free
        while ids[first] != feature:
            slot = (slot + unsigned(1)) & mask
            first = min(slots[slot] - serial, index)
        slots[slot] = serial + first
        out[unsigned(count)], kept[unsigned(count)] = feature, index
        count += first == index
    state[_SERIAL] += len(ids)
    return count


@kernel
def _drop_repeats(ids: Ids, starts: Ints, slots: Places, state: Ints, kept: Places, out: Ids, out_starts: Ints) -> None:
    for row in range(len(starts) - 1):
        first = out_starts[row]
        out_starts[row + 1] = first + keep_distinct(
            ids[starts[row] : starts[row + 1]], SeenSet(slots, state, kept), out[first:]
        )


def drop_repeats(ids: Ids, starts: Ints) -> tuple[Ids, Ints]:
    """Return each document's ids without repeats, and where each document now starts."""
    out, out_starts = np.empty_like(ids), np.zeros_like(starts)
    _drop_repeats(ids, starts, *new_sieve(int(np.diff(starts).max(initial=0)), len(ids)), out, out_starts)
    return out[: out_starts[-1]], out_starts
