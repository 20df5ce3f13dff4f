"""The compiled loops that add up rows of weights. A row's width is a whole number of chunks."""

from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_nb.model.compiled import kernel
from stream_nb.model.delta import Ints
from stream_nb.model.vectors import CHUNK, add_chunks

Weights = NDArray[Any]
Rows = NDArray[np.uint32]


@kernel
def add_narrow(weights: Weights, rows: Rows, starts: Ints, first: int, stop: int, sums: Weights) -> None:
    """Adds the weights of rows[first:stop] to the sums of their documents, a chunk of lanes at a time."""
    for document in range(len(starts) - 1):
        own = rows[max(starts[document], first) : min(starts[document + 1], stop)]
        for lane in range(0, weights.shape[1], CHUNK // weights.itemsize):
            add_chunks(sums[document], weights, own, lane)


@kernel
def pack(
    weights: Weights, full: int, first: int, end: int, most: int, places: Ints, lanes: Rows, values: Weights
) -> int:
    """Stores rows `first` to `end`, which were written after the `full` rows of `weights`. Returns the new `full`.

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
    sums: Weights,
) -> None:
    """As `add_narrow`, for packed rows."""
    for document in range(len(starts) - 1):
        for i in range(max(starts[document], first), min(starts[document + 1], stop)):
            row = rows[i]
            place = places[row, 0]
            if place:
                for lane in range(weights.shape[1]):
                    sums[document, lane] += weights[place, lane]
            elif row:
                for entry in range(places[row - 1, 1], places[row, 1]):
                    sums[document, lanes[uint64(entry)]] += values[uint64(entry)]
