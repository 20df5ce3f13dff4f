"""Named features and their weights. Loads without numba."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np

from stream_nb.arrays import Floats, Ints, starts_of


class Evidence(msgspec.Struct, gc=False):
    feature: str
    weight: float


class EvidenceLists(Sequence[list[Evidence]]):
    """Each document's evidence, stored in columns, which spares an object for each feature."""

    def __init__(self, names: list[str], weights: Floats, sizes: Ints) -> None:
        self.names, self.weights, self.sizes = names, weights, sizes
        self._starts = starts_of(sizes)

    @classmethod
    def of(cls, lists: Sequence[list[Evidence]]) -> Self:
        found, sizes = list(chain.from_iterable(lists)), np.array(list(map(len, lists)), np.int64)
        return cls([one.feature for one in found], np.array([one.weight for one in found], float), sizes)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) < 2:
            return parts[0] if parts else cls.of([])
        names = list(chain.from_iterable(part.names for part in parts))
        return cls(names, np.concatenate([p.weights for p in parts]), np.concatenate([p.sizes for p in parts]))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, document: Any) -> Any:
        own = slice(self._starts[:-1][document], self._starts[1:][document])
        return list(map(Evidence, self.names[own], self.weights[own].tolist()))
