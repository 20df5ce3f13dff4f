"""The compiled loops of the count table and of its cache of weights.

A slot is two words: a feature id (0 if free), then its block's offset in the high half and its ticket in the low.
A block is a run of cells in a pool, with room for the next power of two of them.
A cell is one word: a signed count, a flag on the block's last cell, and a class number.
A ticket, less the cache's first ticket, is the row that holds the feature's weights; an older ticket is stale.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy import int64, uint64
from numpy.typing import NDArray

from stream_nb.model.compiled import kernel, step
from stream_nb.model.delta import Ids, Ints
from stream_nb.model.probing import AHEAD, AT_ONCE, find, find_many, home, prefetch, scramble, vacate
from stream_nb.model.text.hashing import TABLE_SHIFT

CLASS_MASK = 0xFFFF
_LAST = 1 << 16
_COUNT_SHIFT = 17


@step
def _order(length: int) -> int:
    order = 0
    while 1 << order < length:
        order += 1
    return order


@step
def _resize(pool: Ints, block: int, old: int, new: int) -> int:
    """Moves a block that changes length, if its room must change.

    pool[0] is where the unused part begins, and pool[1 + n] heads the list of free blocks of 2**n cells.
    """
    if old and new and _order(old) == _order(new):
        return block
    moved = 0
    if new:
        moved = pool[1 + _order(new)]
        if moved:
            pool[1 + _order(new)] = pool[moved]
        else:
            moved = pool[0]
            pool[0] += 1 << _order(new)
        for i in range(min(old, new)):
            pool[moved + i] = pool[block + i]
    if old:
        pool[block] = pool[1 + _order(old)]
        pool[1 + _order(old)] = block
    return moved


@kernel
def add_cells(
    slots: Ids,
    pool: Ints,
    salt: uint64,
    room: int,
    ids: Ids,
    classes: Ints,
    counts: Ints,
    first: int,
    before: Ints,
    births: NDArray[np.int8],
) -> tuple[int, int]:
    """Adds cells from `first` until slots or pool run out. Returns where it stopped, and the slots' room left.

    Notes each cell's count before, and whether its feature came (1) or went (-1).
    """
    mask = uint64(len(slots) - 2)
    for i in range(first, len(ids)):
        if i + AHEAD < len(ids):
            prefetch(slots, home(ids[i + AHEAD], salt, mask))
            prefetch(pool, slots[home(ids[i + AHEAD // 2], salt, mask) + uint64(1)] >> uint64(32))
        if counts[i] == 0:
            continue
        at = find(slots, ids[i], salt, mask)
        block: Any = int64(slots[at + uint64(1)] >> uint64(32))
        length, found = 0, -1
        while block:
            cell = pool[block + length]
            if cell & CLASS_MASK == classes[i]:
                found = block + length
            length += 1
            if cell & _LAST:
                break
        if pool[0] + 2 * length + 1 > len(pool) or (room == 0 and not block):
            return i, room
        if found < 0:
            if length:
                pool[block + length - 1] ^= _LAST
            else:
                slots[at], births[i] = ids[i], 1
                room -= 1
            block = _resize(pool, block, length, length + 1)
            pool[block + length] = counts[i] << _COUNT_SHIFT | _LAST | classes[i]
        else:
            before[i] = pool[found] >> _COUNT_SHIFT
            pool[found] += counts[i] << _COUNT_SHIFT
            if before[i] + counts[i] == 0:
                pool[found] = pool[block + length - 1] & ~_LAST
                block = _resize(pool, block, length, length - 1)
                if length == 1:
                    vacate(slots, at, salt, mask)
                    births[i] = -1
                    room += 1
                    continue
                pool[block + length - 2] |= _LAST
        slots[at + uint64(1)] = uint64(block) << uint64(32)
    return len(ids), room


@kernel
def add_totals(
    ids: Ids,
    classes: Ints,
    counts: Ints,
    before: Ints,
    births: NDArray[np.int8],
    totals: Ints,
    cells: Ints,
    sizes: Ints,
) -> None:
    """Follows `add_cells` in the counts by table and class, the cells by class, and the features by table."""
    for i in range(len(ids)):
        table = ids[i] >> uint64(TABLE_SHIFT)
        totals[table, classes[i]] += counts[i]
        cells[classes[i]] += int(before[i] + counts[i] != 0) - int(before[i] != 0)
        sizes[table] += births[i]


@njit(cache=True, nogil=True)
def read_cells(slots: Ids, pool: Ints, salt: uint64, ids: Ids) -> tuple[Ints, Ints, Ints]:
    """The cells of these features, by feature: the position in `ids`, the class and the count."""
    mask = uint64(len(slots) - 2)
    blocks = np.empty(len(ids), int64)
    size = 0
    for i in range(len(ids)):
        if i + AHEAD < len(ids):
            prefetch(slots, home(ids[i + AHEAD], salt, mask))
        blocks[i] = slots[find(slots, ids[i], salt, mask) + uint64(1)] >> uint64(32)
    at: Any
    for at in blocks:
        while at:
            size += 1
            at = 0 if pool[at] & _LAST else at + 1
    owners, classes, counts = np.empty(size, int64), np.empty(size, int64), np.empty(size, int64)
    size = 0
    for i in range(len(ids)):
        at = blocks[i]
        while at:
            owners[size], classes[size], counts[size] = i, pool[at] & CLASS_MASK, pool[at] >> _COUNT_SHIFT
            size += 1
            at = 0 if pool[at] & _LAST else at + 1
    return owners, classes, counts


@step
def _ticket(value: uint64) -> int64:
    return int64(value & uint64(0xFFFFFFFF))


@step
def _signature(pool: Ints, block: uint64, key: uint64, salt: uint64, common: int) -> uint64:
    signature, total = scramble((key >> uint64(TABLE_SHIFT)) ^ salt), 0
    while True:
        total += pool[block] >> _COUNT_SHIFT
        signature += scramble(uint64(pool[block] | _LAST))
        if pool[block] & _LAST:
            return signature + scramble(key) if total >= common else signature
        block += uint64(1)


@kernel
def find_rows(
    slots: Ids,
    pool: Ints,
    salt: uint64,
    ids: Ids,
    first: int,
    rows: NDArray[np.uint32],
    memo: Ids,
    state: Ints,
    common: int,
    fresh: Ids,
    scratch: Ids,
) -> int:
    """Finds the row of weights of each id from `first`, until the cache is full; row 0 is for unknown features.

    Features of one table with equal counts share a row, through `memo`, unless
    their total reaches `common`. `state` is the first ticket, the rows
    in use and the rows there are. Returns where it stopped. `fresh` gets an id for each new row, in turn.
    """
    base, first_new = state[0], state[1]
    for start in range(first, len(ids), AT_ONCE):
        keys, found = ids[start : start + AT_ONCE], rows[start:]
        places, values = find_many(slots, keys, salt, scratch)
        stale = False
        for i in range(len(keys)):
            found[i] = max(_ticket(values[i]) - base, 0)
            stale |= (found[i] == 0) & (values[i] != 0)
        for i in range(len(keys) * stale):
            if not min(uint64(found[i] == 0), values[i]):
                continue
            at, block = places[i] + uint64(1), values[i] >> uint64(32)
            row = _ticket(slots[at]) - base  # renewed already, if the id came earlier
            if row <= 0:
                signature = _signature(pool, block, keys[i], salt, common)
                seen = signature & uint64(len(memo) - 2)
                row = int64(memo[seen + uint64(1)]) - base
                if memo[seen] != signature or row <= 0:
                    row = state[1]
                    if row == state[2]:
                        return start + i
                    fresh[row - first_new], state[1] = keys[i], row + 1
                    memo[seen], memo[seen + uint64(1)] = signature, base + row
                slots[at] = block << uint64(32) | uint64(base + row)
            found[i] = row
    return len(ids)
