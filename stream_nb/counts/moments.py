"""The statistic of named features: exact sums that give each class's mean and variance."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from stream_nb.arrays import Floats, Ids, Ints
from stream_nb.counts.delta import Delta, MomentDelta
from stream_nb.counts.statistic import LabeledBatch
from stream_nb.documents import text_hash
from stream_nb.features.structured import type_of_column
from stream_nb.spec import ModelSpec

# Every float is a whole multiple of 2**-SCALE, so sums in that unit are integers, and subtract exactly.
SCALE = 1074
_VARIANCE_FLOOR = 1e-9  # of the variance over all classes
_MOMENTS_PER_DELTA = 20_000

_CACHED_FLOATS = 8_000_000
_BLOCK_SCORES = 1 << 18  # values times classes

_Sums = tuple[int, int, int]  # rows, sum, sum of squares
_NONE = (0, 0, 0)


class MomentTable:
    """The rows, sum and sum of squares of each column in each class. A `Statistic`."""

    def __init__(self, spec: ModelSpec) -> None:
        self.features = 0  # columns of numbers and of booleans; each category is a feature of the count table
        self._sums: dict[int, dict[int, _Sums]] = {}  # by column, then class number
        self._columns_by_class: Counter[int] = Counter()
        self._summaries: dict[int, Floats] = {}  # a cache by column, for the classes in `_summarised`
        self._summarised: dict[int, int] = {}  # each class number's index

    @staticmethod
    def count(labeled: LabeledBatch, delta: Delta) -> None:
        if not (fields := labeled.fields):
            return
        classes, signs = labeled.classes[fields.documents].tolist(), labeled.signs[fields.documents].tolist()
        rows: Counter[tuple[int, int, float]] = Counter()
        keys = zip(fields.columns.tolist(), classes, fields.values.tolist(), strict=True)
        for key, sign in zip(keys, signs, strict=True):
            rows[key] += sign
        sums: dict[tuple[int, int], _Sums] = {}
        for (column, number, value), times in rows.items():
            numerator, denominator = value.as_integer_ratio()
            shift = SCALE + 1 - denominator.bit_length()
            change = times, times * numerator << shift, times * numerator * numerator << 2 * shift
            sums[column, number] = _plus(sums.get((column, number), _NONE), change)
        delta.moments = [MomentDelta(*key, *change) for key, change in sums.items() if change != _NONE]

    def add(self, delta: Delta, numbers: Ints) -> None:
        for change in delta.moments:
            number = int(numbers[change.class_number])
            by_class = self._sums.pop(change.column, {})
            had_column, had_class = bool(by_class), number in by_class
            sums = _plus(by_class.pop(number, _NONE), (change.rows, change.total, change.squares))
            if sums != _NONE:
                by_class[number] = sums
            if by_class:
                self._sums[change.column] = by_class
            self._columns_by_class[number] += (number in by_class) - had_class
            if type_of_column(change.column) != "category":
                self.features += bool(by_class) - had_column
            self._summaries.pop(change.column, None)

    def holds(self, number: int) -> bool:
        return self._columns_by_class[number] > 0

    def snapshot(self, empty: Delta, positions: Ints) -> Iterator[Delta]:
        moments = self._listed(positions.tolist())
        for start in range(0, len(moments), _MOMENTS_PER_DELTA):
            yield replace(empty, moments=moments[start : start + _MOMENTS_PER_DELTA])

    def digest(self, class_hashes: Ids) -> int:
        return sum(text_hash(repr(moment)) for moment in self._listed(class_hashes.tolist()))

    def __contains__(self, column: object) -> bool:
        return column in self._sums

    def rows(self, column: int) -> int:
        """Return how many documents have this column."""
        return sum(sums[0] for sums in self._sums.get(column, {}).values())

    def summaries(self, columns: Ints, numbers: Ints) -> Floats:
        """Return the rows, the mean, the mean's rounding error and the variance, each by column and class."""
        if numbers.tolist() != list(self._summarised):
            self._summaries, self._summarised = {}, {number: index for index, number in enumerate(numbers.tolist())}
        distinct, positions = np.unique(columns, return_inverse=True)
        summaries = np.zeros((4, len(distinct), len(numbers)))
        for position, column in enumerate(distinct.tolist()):
            if column in self._summaries:
                summaries[:, position] = self._summaries[column]
            elif by_class := self._sums.get(column):
                summaries[:, position] = summary = _summarise(by_class, self._summarised)
                if len(self._summaries) * summary.size < _CACHED_FLOATS:
                    self._summaries[column] = summary
        return summaries[:, positions]

    def _listed(self, new_numbers: Sequence[int]) -> list[MomentDelta]:
        return [
            MomentDelta(column, new_numbers[number], *sums)
            for column, by_class in self._sums.items()
            for number, sums in by_class.items()
        ]


def value_blocks(values: int, classes: int) -> Iterator[slice]:
    """Split feature values into blocks that are small enough to hold `summaries` of each for every class."""
    step = _BLOCK_SCORES // max(classes, 1) + 1
    return (slice(start, start + step) for start in range(0, values, step))


def _plus(a: _Sums, b: _Sums) -> _Sums:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def _scatter(sums: _Sums) -> float:
    """Return the sum of squared distances from the mean."""
    rows, total, squares = sums
    return max(rows * squares - total * total, 0) / (rows << 2 * SCALE)


def _summarise(by_class: dict[int, _Sums], indexes: dict[int, int]) -> Floats:
    by_index = dict(sorted((indexes[n], sums) for n, sums in by_class.items() if n in indexes and sums[0] > 0))
    present, summary = list(by_index.values()), np.zeros((4, len(indexes)))
    if not present:
        return summary
    all_classes = (sum(s[0] for s in present), sum(s[1] for s in present), sum(s[2] for s in present))
    overall = _scatter(all_classes) / max(all_classes[0] - 1, 1)
    freedom = all_classes[0] - len(present)
    pooled = sum(map(_scatter, present)) / freedom if freedom else overall

    def describe(sums: _Sums) -> tuple[float, float, float]:
        rows, total, _ = sums
        mean = total / (rows << SCALE)
        numerator, denominator = mean.as_integer_ratio()
        rounding_error = (total * denominator - (numerator * rows << SCALE)) / (rows * denominator << SCALE)
        variance = _scatter(sums) / (rows - 1) if rows > 1 else pooled
        return mean, rounding_error, variance or _VARIANCE_FLOOR * overall

    # A class without this feature gets the moments of all classes; one with a single row, the pooled variance.
    summary[1:].T[:] = describe(all_classes)
    for index, own in by_index.items():
        summary[:, index] = own[0], *describe(own)
    return summary
