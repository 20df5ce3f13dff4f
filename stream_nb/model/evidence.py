"""Named features and their weights. Loads without numba."""

from collections.abc import Sequence
from functools import cached_property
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

    def __init__(self, json_names: bytes, weights: Floats, sizes: Ints) -> None:
        self.json_names, self.weights, self.sizes = json_names, weights, sizes

    @cached_property
    def _names(self) -> list[str]:
        return msgspec.json.decode(self.json_names, type=list[str])

    @cached_property
    def _starts(self) -> Ints:
        return starts_of(self.sizes)

    @classmethod
    def of(cls, lists: Sequence[list[Evidence]]) -> Self:
        found, sizes = list(chain.from_iterable(lists)), np.array(list(map(len, lists)), np.int64)
        names = msgspec.json.encode([one.feature for one in found])
        return cls(names, np.array([one.weight for one in found], float), sizes)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) < 2:
            return parts[0] if parts else cls.of([])
        names = b"[%b]" % b",".join(part.json_names[1:-1] for part in parts if len(part.weights))
        return cls(names, np.concatenate([p.weights for p in parts]), np.concatenate([p.sizes for p in parts]))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, document: Any) -> Any:
        own = slice(self._starts[:-1][document], self._starts[1:][document])
        return list(map(Evidence, self._names[own], self.weights[own].tolist()))
