"""The compiled loops of the count table.

A slot is two 64-bit words: a feature id (0 if free), then its block's offset (high half) and its ticket (low half).
A block is a run of cells in a pool, with room for the next power of two of them.
A cell is one word: a signed count, a flag on the block's last cell, and a class number.
A ticket says which row of the `WeightCache` holds the feature's weights: the ticket less the cache's base ticket.
A ticket at or below the base is stale, and a change to the feature's counts clears it.
"""

from typing import Any

import numpy as np
from numpy import int64, uint64
from numpy.typing import NDArray

from stream_nb.arrays import Ids, Ints
from stream_nb.features.ids import KIND_SHIFT
from stream_nb.native.intrinsics import prefetch
from stream_nb.native.jit import allocating_kernel, jit_helper, kernel
from stream_nb.native.probing import AHEAD, find, home, vacate

CLASS_MASK = 0xFFFF
LAST_CELL = 1 << 16
COUNT_SHIFT = 17


@jit_helper
def _order(length: int) -> int:
    """Return log2(length), rounded up."""
    order = 0
    while 1 << order < length:
        order += 1
    return order


@jit_helper
def _resize(pool: Ints, block: int, old: int, new: int) -> int:
    """Return where a block is once its length goes from `old` to `new`. It moves if it needs another capacity.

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
    """Add cells from `first` until slots or pool run out. Return where it stopped, and how many more features fit.

    `before` gets each cell's old count, and `births` whether its feature appeared (1) or vanished (-1).
    """
    mask = uint64(len(slots) - 2)
    for i in range(first, len(ids)):
        if i + AHEAD < len(ids):
            prefetch(slots, home(ids[i + AHEAD], salt, mask))
            prefetch(pool, slots[home(ids[i + AHEAD // 2], salt, mask) + uint64(1)] >> uint64(32))
        if counts[i] == 0:
            continue
        slot = find(slots, ids[i], salt, mask)
        block: Any = int64(slots[slot + uint64(1)] >> uint64(32))
        length, found = 0, -1
        while block:
            cell = pool[block + length]
            if cell & CLASS_MASK == classes[i]:
                found = block + length
            length += 1
            if cell & LAST_CELL:
                break
        if pool[0] + 2 * length + 1 > len(pool) or (room == 0 and not block):
            return i, room
        if found < 0:
            if length:
                pool[block + length - 1] ^= LAST_CELL
            else:
                slots[slot], births[i] = ids[i], 1
                room -= 1
            block = _resize(pool, block, length, length + 1)
            pool[block + length] = counts[i] << COUNT_SHIFT | LAST_CELL | classes[i]
        else:
            before[i] = pool[found] >> COUNT_SHIFT
            pool[found] += counts[i] << COUNT_SHIFT
            if before[i] + counts[i] == 0:
                pool[found] = pool[block + length - 1] & ~LAST_CELL
                block = _resize(pool, block, length, length - 1)
                if length == 1:
                    vacate(slots, slot, salt, mask)
                    births[i] = -1
                    room += 1
                    continue
                pool[block + length - 2] |= LAST_CELL
        slots[slot + uint64(1)] = uint64(block) << uint64(32)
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
    """After `add_cells`, update the total counts by kind and class, the cells by class, and the features by kind."""
    for i in range(len(ids)):
        kind = ids[i] >> uint64(KIND_SHIFT)
        totals[kind, classes[i]] += counts[i]
        cells[classes[i]] += int(before[i] + counts[i] != 0) - int(before[i] != 0)
        sizes[kind] += births[i]


@allocating_kernel
def read_cells(slots: Ids, pool: Ints, salt: uint64, ids: Ids) -> tuple[Ints, Ints, Ints]:
    """Return the cells of these features as three columns: the position in `ids`, the class and the count."""
    mask = uint64(len(slots) - 2)
    blocks = np.empty(len(ids), int64)
    size = 0
    for i in range(len(ids)):
        if i + AHEAD < len(ids):
            prefetch(slots, home(ids[i + AHEAD], salt, mask))
        blocks[i] = slots[find(slots, ids[i], salt, mask) + uint64(1)] >> uint64(32)
    cell: Any
    for cell in blocks:
        while cell:
            size += 1
            cell = 0 if pool[cell] & LAST_CELL else cell + 1
    owners, classes, counts = np.empty(size, int64), np.empty(size, int64), np.empty(size, int64)
    size = 0
    for i in range(len(ids)):
        cell = blocks[i]
        while cell:
            owners[size], classes[size], counts[size] = i, pool[cell] & CLASS_MASK, pool[cell] >> COUNT_SHIFT
            size += 1
            cell = 0 if pool[cell] & LAST_CELL else cell + 1
    return owners, classes, counts
