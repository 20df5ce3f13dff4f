"""The order in which a file's rows are tested and learned.

Where rows of one class lie together, the latest labels give the next one away, and test-then-train would certify a
model that knows nothing. Such a file is shuffled.
"""

import os
import pickle
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import bdtrc

from stream_nb.arrays import Ids, Ints
from stream_nb.documents import class_key, text_hash
from stream_nb.features.extract import mix

_SIGNIFICANCE = 0.005  # of each of the two tests; shuffling a file that did not need it does no harm


class Spool:
    """A list in a temporary file, so that a million rows can be read in any order without being held in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - see `close`
        self._starts = array("q", [0])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def append(self, item: Any) -> None:
        self._starts.append(self._starts[-1] + self._file.write(pickle.dumps(item)))

    def __getitem__(self, index: int) -> Any:
        self._file.flush()
        start, end = self._starts[index], self._starts[index + 1]
        return pickle.loads(os.pread(self._file.fileno(), end - start, start))

    def close(self) -> None:
        self._file.close()


class RowOrder:
    """Collects a few hashes of each row, and then says whether and how to shuffle."""

    def __init__(self) -> None:
        self._ids, self._contents = array("Q"), array("Q")
        self._labels: dict[str, array[int]] = defaultdict(lambda: array("q"))  # by label key: row, class, row, ...

    def add(self, message: Mapping[str, Any]) -> None:
        labels = [(key, class_key(label)) for key, label in sorted(message["labels"].items()) if label]
        for key, label in labels:
            self._labels[key].extend((len(self._ids), text_hash(label) >> 1))
        self._ids.append(text_hash(message["id"]))
        content = message.get("text"), message.get("features"), labels
        self._contents.append(text_hash(repr(content if any(content[:2]) else (message.get("vector"), labels))))

    def shuffled(self) -> Ints | None:
        """Return the rows in a shuffled order, or None if the file's own order is as good as random.

        The order follows from the rows' contents, so it is the same however the file was sorted. Later rows of an id
        are corrections: they follow its first row, in the file's order.
        """
        _, firsts, id_numbers = np.unique(np.array(self._ids), return_index=True, return_inverse=True)
        is_first = firsts[id_numbers] == np.arange(len(id_numbers))
        by_key = (np.array(pairs).reshape(-1, 2).T for pairs in self._labels.values())
        if not any(is_clustered(classes[is_first[rows]]) for rows, classes in by_key):
            return None
        return np.argsort(_distinct_hashes(np.array(self._contents)[firsts])[id_numbers], kind="stable")


def is_clustered(labels: Ints) -> bool:
    """Return whether equal labels lie closer together than chance explains.

    >>> is_clustered(np.repeat([0, 1], 20)), is_clustered(np.tile([0, 1, 1, 0], 10))
    (True, False)
    """
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return False
    shares, total = sizes / len(classes), len(classes)
    # Many short runs show as too many equal neighbours. bdtrc(k - 1, n, p) is the chance of k or more in n tries.
    if bdtrc(np.count_nonzero(classes[1:] == classes[:-1]) - 1, total - 1, shares @ shares) < _SIGNIFICANCE:
        return True
    # One long run, or a drift, shows as a block of rows with too much of some class. Bonferroni allows for the search.
    widths = 2 ** np.arange(3, total.bit_length())
    for width in widths.tolist():
        cells, counts = np.unique(np.arange(total) // width * len(sizes) + classes, return_counts=True)
        most = np.zeros(len(sizes), np.int64)
        np.maximum.at(most, cells % len(sizes), counts)
        if bdtrc(most - 1, width, shares).min() * len(sizes) * total / width * len(widths) < _SIGNIFICANCE:
            return True
    return False


def _distinct_hashes(hashes: Ids) -> Ids:
    """Return a hash of each value and of how often it came before, so that copies of a row are spread out."""
    order = np.argsort(hashes, kind="stable")
    earlier_copies = np.empty(len(hashes), np.uint64)
    earlier_copies[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return mix(hashes + earlier_copies)
