"""Numbering classes, whatever their spelling."""

from typing import Any

import numpy as np

from stream_nb.arrays import Ints
from stream_nb.documents import class_key


def number_classes(names: list[Any], numbers: dict[str, int]) -> Ints:
    """Return the number of each class name. `numbers` is by class key, and gains those that it lacks."""
    by_name = {name: numbers.setdefault(class_key(name), len(numbers)) for name in dict.fromkeys(names)}
    return np.fromiter(map(by_name.__getitem__, names), np.int64, len(names))
