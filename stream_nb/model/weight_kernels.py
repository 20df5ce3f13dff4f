"""The compiled loops that add up rows of weights. A row's width is a whole number of chunks."""

from typing import Any

import numpy as np
from numpy import int64, uint64
from numpy.typing import NDArray

from stream_nb.arrays import Ids, Ints
from stream_nb.counts.table_kernels import COUNT_SHIFT, LAST_CELL
from stream_nb.features.ids import KIND_SHIFT
from stream_nb.native.intrinsics import CHUNK, add_chunks
from stream_nb.native.jit import jit_helper, kernel
from stream_nb.native.probing import AT_ONCE, find_many, scramble

Weights = NDArray[Any]
Rows = NDArray[np.uint32]


@kernel
def add_narrow(weights: Weights, rows: Rows, starts: Ints, first: int, stop: int, sums: Weights) -> None:
    """Add the weights of rows[first:stop] to the sums of their documents, a chunk of lanes at a time."""
    for document in range(len(starts) - 1):
        own = rows[max(starts[document], first) : min(starts[document + 1], stop)]
        for lane in range(0, weights.shape[1], CHUNK // weights.itemsize):
            add_chunks(sums[document], weights, own, lane)


@kernel
def pack(
    weights: Weights, full: int, first: int, end: int, most: int, places: Ints, lanes: Rows, values: Weights
) -> int:
    """Store rows `first` to `end`, which were written after the `full` rows of `weights`. Return the new `full`.

    places[row] is the row's place in `weights`, then the end of its entries in `lanes` and `values`, which follow those
    of the row before. A row with at most `most` weights that are not zero has only entries, and any other only a place.
    """
    written, entry = full - first, uint64(places[first - 1, 1])
    for row in range(first, end):
        source, size = weights[written + row], 0
        for lane in range(len(source)):
            size += source[lane] != 0
        if size > most:
            for lane in range(len(source)):
                weights[full, lane] = source[lane]
            places[row, 0] = full
            full += 1
        else:
            for lane in range(len(source)):
                if source[lane] != 0:
                    lanes[entry], values[entry] = lane, source[lane]
                    entry += uint64(1)
            places[row, 0] = 0
        places[row, 1] = entry
    return full


@kernel
def add_wide(
    weights: Weights,
    places: Ints,
    lanes: Rows,
    values: Weights,
    rows: Rows,
    starts: Ints,
    first: int,
    stop: int,
    dense: Rows,
    sums: Weights,
    sparse_sums: Weights,
) -> None:
    """Do what `add_narrow` does, for rows that `pack` stored. `dense` is scratch space, three longer than `rows`.

    The two sorts of row are summed apart, so that rounding does not depend on where `stop` cuts a document.
    """
    for document in range(len(starts) - 1):
        count = uint64(0)
        for row in rows[max(starts[document], first) : min(starts[document + 1], stop)]:
            dense[count] = place = places[row, 0]
            count += uint64(place != 0)
            if row and not place:
                for entry in range(places[row - 1, 1], places[row, 1]):
                    sparse_sums[document, lanes[uint64(entry)]] += values[uint64(entry)]
        dense[count : count + uint64(3)] = 0  # a row of zeros
        total = sums[document]
        for i in range(0, count, 4):  # four at a time, since storing the total costs more than adding to it
            a, b, c, d = weights[dense[i]], weights[dense[i + 1]], weights[dense[i + 2]], weights[dense[i + 3]]
            for lane in range(len(total)):
                total[lane] = total[lane] + a[lane] + b[lane] + c[lane] + d[lane]


@jit_helper
def _ticket(value: uint64) -> int64:
    return int64(value & uint64(0xFFFFFFFF))


@jit_helper
def _signature(pool: Ints, block: uint64, key: uint64, salt: uint64, common: int) -> uint64:
    """Return a hash of all that a feature's weights depend on: its kind, its cells and, if it is common, its id."""
    signature, total = scramble((key >> uint64(KIND_SHIFT)) ^ salt), 0
    while True:
        total += pool[block] >> COUNT_SHIFT
        signature += scramble(uint64(pool[block] | LAST_CELL))
        if pool[block] & LAST_CELL:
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
    """Find the row of weights of each id from `first`, until the cache is full; row 0 is for unknown features.

    Return where it stopped. Features with equal signatures share a row, which `memo` remembers. `state` holds the base
    ticket, the rows in use and the limit on rows. `fresh` gets one id for each new row, for the caller to fill it from.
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
            slot, block = places[i] + uint64(1), values[i] >> uint64(32)
            row = _ticket(slots[slot]) - base  # renewed already, if the id came earlier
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
                slots[slot] = block << uint64(32) | uint64(base + row)
            found[i] = row
    return len(ids)
