"""The compiled loops of the count table and of its cache of weights.

A slot is two words: a feature id (0 if free), then its block's offset in the high half and its ticket in the low.
Slots are probed linearly. A block is a run of cells in a pool, with room for the next power of two of them.
A cell is one word: a signed count, a flag on the block's last cell, and a class number.
A ticket, less the cache's first ticket, is the row that holds the feature's weights; an older ticket is stale.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy import int64, uint64
from numpy.typing import NDArray

from stream_nb.model.delta import Ids, Ints
from stream_nb.model.text.compiled import kernel, step
from stream_nb.model.text.hashing import TABLE_SHIFT

CLASS_MASK = 0xFFFF
_LAST = 1 << 16
_COUNT_SHIFT = 17
_AHEAD = 24  # ids between a prefetch and its use
_FAR_AHEAD = 64  # the same, in a loop that does little else
_AT_ONCE = 512  # ids that `find_rows` looks up together
SCRATCH_SHAPE = 3, _AT_ONCE + _FAR_AHEAD


def _type_prefetch(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind), [address, *map(word, (0, 3, 1))]
        )

    return types.void(array, index), generate


_prefetch: Any = intrinsic(_type_prefetch)


@step
def _mix(value: uint64) -> uint64:
    value = (value ^ (value >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
    value = (value ^ (value >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> uint64(32))


@step
def _home(key: uint64, salt: uint64, mask: uint64) -> uint64:
    """Where the search for a key starts, as an index of words. `mask` is the number of words less two."""
    return (((key ^ (key >> uint64(29))) * salt) >> uint64(32)) & mask


@step
def _find(slots: Ids, key: uint64, salt: uint64, mask: uint64) -> uint64:
    """The key's slot, or the free one where it would go."""
    at = _home(key, salt, mask)
    for _ in range(2):  # without a branch to mispredict
        at = (at + uint64(2) * uint64(min(slots[at] ^ key, slots[at]) != 0)) & mask
    while min(slots[at] ^ key, slots[at]):
        at = (at + uint64(2)) & mask
    return at


@step
def _vacate(slots: Ids, hole: uint64, salt: uint64, mask: uint64) -> None:
    """Frees a slot by moving later ones back, so that churn leaves no tombstones."""
    at = (hole + uint64(2)) & mask
    while slots[at] != 0:
        if (at - _home(slots[at], salt, mask)) & mask >= (at - hole) & mask:
            slots[hole], slots[hole + uint64(1)] = slots[at], slots[at + uint64(1)]
            hole = at
        at = (at + uint64(2)) & mask
    slots[hole] = slots[hole + uint64(1)] = 0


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
        if i + _AHEAD < len(ids):
            _prefetch(slots, _home(ids[i + _AHEAD], salt, mask))
            _prefetch(pool, slots[_home(ids[i + _AHEAD // 2], salt, mask) + uint64(1)] >> uint64(32))
        if counts[i] == 0:
            continue
        at = _find(slots, ids[i], salt, mask)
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
                    _vacate(slots, at, salt, mask)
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


@kernel
def rehash(old: Ids, slots: Ids, salt: uint64) -> None:
    mask = uint64(len(slots) - 2)
    for i in range(0, len(old), 2):
        if old[i]:
            at = _find(slots, old[i], salt, mask)
            slots[at], slots[at + uint64(1)] = old[i], old[i + 1]


@njit(cache=True, nogil=True)
def read_cells(slots: Ids, pool: Ints, salt: uint64, ids: Ids) -> tuple[Ints, Ints, Ints]:
    """The cells of these features, by feature: the position in `ids`, the class and the count."""
    mask = uint64(len(slots) - 2)
    blocks = np.empty(len(ids), int64)
    size = 0
    for i in range(len(ids)):
        if i + _AHEAD < len(ids):
            _prefetch(slots, _home(ids[i + _AHEAD], salt, mask))
        blocks[i] = slots[_find(slots, ids[i], salt, mask) + uint64(1)] >> uint64(32)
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
def _find_many(slots: Ids, keys: Ids, salt: uint64, scratch: Ids) -> tuple[Ids, Ids]:
    """`_find` for each key, and the second word of its slot.

    All take one step before any takes the next, so that no branch depends on a key.
    """
    mask, places, values, pending = uint64(len(slots) - 2), scratch[0], scratch[1], scratch[2]
    for i in range(len(keys)):
        places[i] = _home(keys[i], salt, mask)
    for i in range(min(_FAR_AHEAD, len(keys))):
        _prefetch(slots, places[i])
    left = uint64(0)
    for i in range(len(keys)):
        _prefetch(slots, places[uint64(i + _FAR_AHEAD)])
        held, values[i], pending[left] = slots[places[i]], slots[places[i] + uint64(1)], i
        left += uint64(min(held ^ keys[i], held) != 0)
    while left:
        searching, left = pending[:left], uint64(0)
        for key in searching:
            at = (places[key] + uint64(2)) & mask
            held, places[key], values[key], pending[left] = slots[at], at, slots[at + uint64(1)], key
            left += uint64(min(held ^ keys[key], held) != 0)
    return places, values


@step
def _ticket(value: uint64) -> int64:
    return int64(value & uint64(0xFFFFFFFF))


@step
def _signature(pool: Ints, block: uint64, key: uint64, salt: uint64, common: int) -> uint64:
    signature, total = _mix((key >> uint64(TABLE_SHIFT)) ^ salt), 0
    while True:
        total += pool[block] >> _COUNT_SHIFT
        signature += _mix(uint64(pool[block] | _LAST))
        if pool[block] & _LAST:
            return signature + _mix(key) if total >= common else signature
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
    in use and the rows there are. Returns where it stopped. `fresh` gets an id for each new row, to be filled.
    """
    base = state[0]
    for start in range(first, len(ids), _AT_ONCE):
        keys, found = ids[start : start + _AT_ONCE], rows[start:]
        places, values = _find_many(slots, keys, salt, scratch)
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
                    fresh[row], state[1] = keys[i], row + 1
                    memo[seen], memo[seen + uint64(1)] = signature, base + row
                slots[at] = block << uint64(32) | uint64(base + row)
            found[i] = row
    return len(ids)
