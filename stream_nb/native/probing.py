"""Linear probing in a hash table of 64-bit keys. A slot is two array elements: a key (0 if free), then a value."""

import secrets

import numpy as np
from numpy import uint64

from stream_nb.arrays import Ids
from stream_nb.native.intrinsics import prefetch
from stream_nb.native.jit import jit_helper, kernel

AHEAD = 24  # ids between a prefetch and its use
_FAR_AHEAD = 64  # the same, in a loop that does little else
AT_ONCE = 512  # ids that `find_many` looks up together
SCRATCH_SHAPE = 3, AT_ONCE + _FAR_AHEAD


def new_salt() -> np.uint64:
    """Return a secret multiplier, which stops anyone from writing a text whose words all collide."""
    return np.uint64(secrets.randbits(64) | 1)


@jit_helper
def scramble(value: uint64) -> uint64:
    value = (value ^ (value >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
    value = (value ^ (value >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> uint64(32))


@jit_helper
def home(key: uint64, salt: uint64, mask: uint64) -> uint64:
    """Return the array index at which the search for a key starts. `mask` is the array's length less two."""
    return (((key ^ (key >> uint64(29))) * salt) >> uint64(32)) & mask


@jit_helper
def find(slots: Ids, key: uint64, salt: uint64, mask: uint64) -> uint64:
    """Return the index of the key's slot, or of the free slot where it would go."""
    slot = home(key, salt, mask)
    for _ in range(2):  # most searches end within two steps, which take no branch
        slot = (slot + uint64(2) * uint64(min(slots[slot] ^ key, slots[slot]) != 0)) & mask
    while min(slots[slot] ^ key, slots[slot]):
        slot = (slot + uint64(2)) & mask
    return slot


@jit_helper
def vacate(slots: Ids, hole: uint64, salt: uint64, mask: uint64) -> None:
    """Free a slot by moving later keys back, so that deletions leave no tombstones."""
    slot = (hole + uint64(2)) & mask
    while slots[slot] != 0:
        if (slot - home(slots[slot], salt, mask)) & mask >= (slot - hole) & mask:
            slots[hole], slots[hole + uint64(1)] = slots[slot], slots[slot + uint64(1)]
            hole = slot
        slot = (slot + uint64(2)) & mask
    slots[hole] = slots[hole + uint64(1)] = 0


@jit_helper
def find_many(slots: Ids, keys: Ids, salt: uint64, scratch: Ids) -> tuple[Ids, Ids]:
    """Return each key's slot, as `find` does, and the value in it.

    All searches take one step before any takes the next, so that no branch depends on a key.
    """
    mask, places, values, pending = uint64(len(slots) - 2), scratch[0], scratch[1], scratch[2]
    for i in range(len(keys)):
        places[i] = home(keys[i], salt, mask)
    for i in range(min(_FAR_AHEAD, len(keys))):
        prefetch(slots, places[i])
    left = uint64(0)
    for i in range(len(keys)):
        prefetch(slots, places[uint64(i + _FAR_AHEAD)])
        held, values[i], pending[left] = slots[places[i]], slots[places[i] + uint64(1)], i
        left += uint64(min(held ^ keys[i], held) != 0)
    while left:
        searching, left = pending[:left], uint64(0)
        for key in searching:
            slot = (places[key] + uint64(2)) & mask
            held, places[key], values[key], pending[left] = slots[slot], slot, slots[slot + uint64(1)], key
            left += uint64(min(held ^ keys[key], held) != 0)
    return places, values


@kernel
def rehash(old: Ids, slots: Ids, salt: uint64) -> None:
    mask = uint64(len(slots) - 2)
    for i in range(0, len(old), 2):
        if old[i]:
            slot = find(slots, old[i], salt, mask)
            slots[slot], slots[slot + uint64(1)] = old[i], old[i + 1]
