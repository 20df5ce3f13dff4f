"""What each class holds of each named feature: rows, and exact sums for a mean and a variance."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from stream_nb.arrays import Floats, Ints
from stream_nb.counts.delta import MomentDelta
from stream_nb.features.structured import Fields, type_of_column

# Every float is a whole multiple of 2**-SCALE, so sums in that unit are integers, and subtract exactly.
SCALE = 1074
_VARIANCE_FLOOR = 1e-9  # of the variance over all classes

_Sums = tuple[int, int, int]
_NONE = (0, 0, 0)


def sum_moments(fields: Fields, classes: Ints, signs: Ints) -> list[MomentDelta]:
    """`classes` and `signs` are by document."""
    rows: Counter[tuple[int, int, float]] = Counter()
    keys = zip(fields.columns.tolist(), classes[fields.documents].tolist(), fields.values.tolist(), strict=True)
    for key, sign in zip(keys, signs[fields.documents].tolist(), strict=True):
        rows[key] += sign
    sums: dict[tuple[int, int], _Sums] = {}
    for (column, number, value), times in rows.items():
        whole, denominator = value.as_integer_ratio()
        shift = SCALE + 1 - denominator.bit_length()
        change = times, times * whole << shift, times * whole * whole << 2 * shift
        sums[column, number] = _plus(sums.get((column, number), _NONE), change)
    return [MomentDelta(*key, *change) for key, change in sums.items() if change != _NONE]


class MomentTable:
    def __init__(self) -> None:
        self.measured = 0  # columns of numbers and of booleans
        self._sums: dict[int, dict[int, _Sums]] = {}  # by column, then class number
        self._values: Counter[int] = Counter()  # distinct categories by column
        self._held: Counter[int] = Counter()  # columns by class number
        self._summaries: dict[int, Floats] = {}

    def add(self, moments: Iterable[MomentDelta], numbers: Sequence[int]) -> None:
        for m in moments:
            number = numbers[m.class_number]
            by_class = self._sums.pop(m.column, {})
            existed, held = bool(by_class), number in by_class
            sums = _plus(by_class.pop(number, _NONE), (m.rows, m.total, m.squares))
            if sums != _NONE:
                by_class[number] = sums
            if by_class:
                self._sums[m.column] = by_class
            self._held[number] += (number in by_class) - held
            if type_of_column(m.column) != "category":
                self.measured += bool(by_class) - existed
            self._summaries.pop(m.column, None)

    def add_values(self, columns: Sequence[int], changes: Sequence[int]) -> None:
        for column, change in zip(columns, changes, strict=True):
            self._values[column] += change
            if not self._values[column]:
                del self._values[column]

    def __contains__(self, column: object) -> bool:
        return column in self._sums

    def holds(self, number: int) -> bool:
        return self._held[number] > 0

    def rows(self, column: int) -> int:
        return sum(sums[0] for sums in self._sums.get(column, {}).values())

    def distinct(self, columns: Ints) -> Ints:
        return np.array([self._values[column] for column in columns.tolist()], np.int64)

    def moments(self, renumber: Sequence[int]) -> list[MomentDelta]:
        return [
            MomentDelta(column, renumber[number], *sums)
            for column, by_class in self._sums.items()
            for number, sums in by_class.items()
        ]

    def forget_classes(self) -> None:
        self._summaries.clear()

    def summaries(self, columns: Ints, numbers: Ints) -> Floats:
        """Rows, mean, what rounding took from the mean, and variance: an array of [4, entry, class]."""
        distinct, places = np.unique(columns, return_inverse=True)
        summaries = np.zeros((4, len(distinct), len(numbers)))
        for place, column in enumerate(distinct.tolist()):
            if by_class := self._sums.get(column):
                if column not in self._summaries:
                    self._summaries[column] = _summarise([by_class.get(n, _NONE) for n in numbers.tolist()])
                summaries[:, place] = self._summaries[column]
        return summaries[:, places]


def _plus(a: _Sums, b: _Sums) -> _Sums:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def _scatter(sums: _Sums) -> float:
    """The sum of squared distances from the mean."""
    rows, total, squares = sums
    return max(rows * squares - total * total, 0) / (rows << 2 * SCALE)


def _summarise(by_class: list[_Sums]) -> Floats:
    present = [sums for sums in by_class if sums[0] > 0]
    summary = np.zeros((4, len(by_class)))
    if not present:
        return summary
    everyone = (sum(s[0] for s in present), sum(s[1] for s in present), sum(s[2] for s in present))
    overall = _scatter(everyone) / max(everyone[0] - 1, 1)
    freedom = everyone[0] - len(present)
    within = sum(map(_scatter, present)) / freedom if freedom else overall
    for index, own in enumerate(by_class):
        # A class without this feature is taken to be like all classes; one with a single row, to spread as others do.
        rows, total, _ = sums = own if own[0] > 0 else everyone
        mean = total / (rows << SCALE)
        whole, denominator = mean.as_integer_ratio()
        remainder = (total * denominator - (whole * rows << SCALE)) / (rows * denominator << SCALE)
        variance = _scatter(sums) / (rows - 1) if rows > 1 else within
        summary[:, index] = max(own[0], 0), mean, remainder, variance or _VARIANCE_FLOOR * overall
    return summary
