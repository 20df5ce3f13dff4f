"""The interface of everything that a model sums over its labels.

To add a statistic, implement `Statistic`, give `Delta` a field for its changes, and name it in `counts.STATISTICS`.
Learning, undoing, checkpoints, exports and digests then include it.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from stream_nb.arrays import Ids, Ints
from stream_nb.counts.delta import Delta
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.structured import Fields
from stream_nb.spec import ModelSpec


class LabeledBatch(NamedTuple):
    """Documents to learn or unlearn, with their features. The arrays have one element for each document."""

    spec: ModelSpec
    batch: Batch
    tokens: Tokens
    fields: Fields | None
    classes: Ints  # positions in the delta's `classes`
    signs: Ints  # 1 to learn, -1 to unlearn
    text_weights: Ints  # `signs`, with copies of a text damped
    # Not by document: how often to add each packed vector, by origin, class and vector. Copies are damped here too.
    vectors: Mapping[tuple[int, int, bytes], int]


class Statistic(Protocol):
    """Integer sums by class number. Integers add up the same in any order, and subtract exactly."""

    def __init__(self, spec: ModelSpec) -> None: ...

    @staticmethod
    def count(labeled: LabeledBatch, delta: Delta) -> None:
        """Write what these labels change into the statistic's own field of `delta`."""

    def add(self, delta: Delta, numbers: Ints) -> None:
        """Add the statistic's own field of `delta`, whose classes have these class numbers."""

    def holds(self, number: int) -> bool:
        """Return whether any sum of this class is not zero."""

    @property
    def features(self) -> int:
        """How many features it holds, towards `max_features`."""

    def snapshot(self, empty: Delta, positions: Ints) -> Iterator[Delta]:
        """Yield all the sums, in copies of `empty` of about 1 MB. `positions` maps class numbers to its classes."""

    def digest(self, class_hashes: Ids) -> int:
        """Return a hash that is equal for equal sums. `class_hashes` stands in for the class numbers, which vary."""
