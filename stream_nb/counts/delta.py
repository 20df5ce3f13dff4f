"""A change to a model, as Redis stores it. Loads without numba."""

from typing import NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Struct, field

from stream_nb.arrays import Ids, Ints, narrow
from stream_nb.documents import MAX_VECTOR

GIVEN, ENCODED = range(2)  # where a vector comes from: the message, or the model's encoder


class Cells(Struct, eq=False):
    """Counts by feature id and class number, as three columns."""

    ids: Ids = field(default_factory=lambda: np.empty(0, np.uint64))
    classes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    counts: Ints = field(default_factory=lambda: np.empty(0, np.int64))


class MomentDelta(Struct, array_like=True):
    """A change to one class's sums of one named feature. They are exact integers; see `moments.SCALE`."""

    column: int
    class_number: int
    rows: int
    total: int
    squares: int


class Space(NamedTuple):
    """The vectors that can be compared with each other."""

    origin: int
    length: int


class VectorDelta(Struct, eq=False):
    """A change to one class's vectors. `total` is in whole units; see `vector_sums.UNIT`."""

    space: Space
    class_number: int
    rows: int
    total: Ints


class Windows(Struct, frozen=True):
    """The settings for scoring an unusually long text window by window."""

    harmless: str  # a class key
    size: int  # characters
    longest: int  # characters beyond which a text is scored only by its windows
    tail: list[float]  # the log odds against the harmless class that half, a quarter, ... of its texts exceed
    shortest: int | None = None  # characters beyond which a text that is barely harmless gets a second look


class Placeholder(Struct, frozen=True):
    """A text, such as "n/a", that recurs in several classes."""

    hash: int
    length: int  # characters
    shares: list[float]  # of its copies, by class


class Discounts(Struct, frozen=True):
    """The factors by which counts are read while the labels hold a wave of near-copies."""

    totals: dict[str, list[float]] = {}  # by class key and kind of text feature
    cells: bytes = b""  # a feature's id plus the hash of a class key, rising
    factors: bytes = b""  # float32, by cell


class Quadratic(Struct, frozen=True):
    """For each class, a polynomial of degree 2 in a vector's numbers. The bytes are float16."""

    rank: int
    directions: bytes  # by number, and then so many axes and each class's slopes
    origin: list[float]  # subtracted from a vector's products with the directions
    forms: bytes  # by class, axis and axis


class Covariance(Struct, frozen=True):
    """How vectors vary within a class, and what else was learned from the same sample of them."""

    axes: bytes  # of the greatest variance; float16, by number and axis
    precisions: list[float]  # one over the variance along each axis, and last along any other
    quadratic: Quadratic | None = None


class Blend(Struct, frozen=True):
    """How a vector is weighed against what the rest of its document says."""

    weights: list[float]
    biases: list[float]
    limits: list[float]
    quadratic: float = 0.0  # the weight of that term


class VectorFit(Struct, frozen=True):
    """What a refit found for the vectors of one space."""

    space: Space
    rows: list[int]  # the vectors that each class had
    shifts: dict[str, bytes]  # by class key; float16, added to the class's mean
    covariance: Covariance
    cross_fitted: list[Covariance]  # as fitted without each part of the sample, for held-out scores
    beside: Blend  # for a document that has other evidence
    alone: Blend
    sure: float  # a text whose best class is at least this probable is not encoded


class Calibration(Struct, frozen=True):
    """The result of a refit, and the state of the model that it was fitted to."""

    classes: list[str]  # class keys, sorted
    documents: list[int]
    turnover: int
    shares: list[list[float]]  # by feature kind and class
    weights: list[float]
    biases: list[float]
    corrected: bytes = b""  # feature ids, rising
    corrections: bytes = b""  # float32, by feature and class
    windows: Windows | None = None
    formulas: int = 1  # the version of the formulas that the weights were fitted for
    limits: list[float] | None = None  # by class, the log odds beyond which its predictions are held back
    size_factors: list[float] | None = None  # by class, what its counted documents are multiplied by
    placeholders: list[Placeholder] = []
    discounts: Discounts = Discounts()
    cross_fitted: list[bytes] = []  # `corrections` as fitted without each part of the sample, for held-out scores
    harmless: tuple[str, ...] = ()  # the setting, as class keys, that `windows` was fitted by
    vectors: list[VectorFit] = []  # in order of origin


class HeldOutRisks(Struct, frozen=True):
    """What the labels' held-out risks say about thresholds, and the state of the model that they were scored by."""

    settings: int  # a hash of those that the risks depend on
    classes: list[str]  # class keys, sorted
    documents: list[int]
    turnover: int
    fitted_at: int | None  # the `turnover` of the calibration
    harmless: int  # how many labels the cutoffs rest on
    harmful: int
    cutoffs: list[float]  # see `thresholds.levels`
    review: float | None  # the threshold that meets `review_recall`, if the labels support one
    withdrawn: bool = False  # labels have been rolled back or erased since


class Delta(Struct, eq=False):
    """A change to the statistics. Deltas add up in any order; only the last calibration and risks count."""

    classes: list[str] = []
    documents: list[int] = []
    texts: list[int] = []  # of those documents, the ones with text
    surplus: list[int] = []  # and the ones left uncounted as copies
    turnover: int = 0  # labels learned, plus `counting.UNDO_TURNOVER` for each one unlearned
    cells: Cells = field(default_factory=Cells)
    moments: list[MomentDelta] = []
    calibration: Calibration | None = None
    risks: HeldOutRisks | None = None
    vectors: list[VectorDelta] = []

    def encode(self) -> bytes:
        cells = self.cells
        stored = _Stored(
            self.classes,
            self.documents,
            self.texts,
            self.surplus,
            self.turnover,
            cells.ids.astype("<u8", copy=False).tobytes(),
            _sized(cells.classes),
            _sized(cells.counts),
            [(m.column, m.class_number, m.rows, _pack(m.total), _pack(m.squares)) for m in self.moments],
            self.calibration,
            self.risks,
            [(v.space, v.class_number, v.rows, _sized(v.total)) for v in self.vectors],
        )
        return msgspec.msgpack.encode(stored)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raise ValueError if the data is not a delta."""
        stored = _DECODER.decode(data)
        ids = np.frombuffer(stored.ids, "<u8").astype(np.uint64)
        cells = Cells(ids, _widen(stored.cell_classes), _widen(stored.counts))
        moments = [
            MomentDelta(column, number, rows, _unpack(total), _unpack(squares))
            for column, number, rows, total, squares in stored.moments
        ]
        vectors = [VectorDelta(space, number, rows, _widen(total)) for space, number, rows, total in stored.vectors]
        if not all(
            v.space.origin in (GIVEN, ENCODED) and 0 < v.space.length == len(v.total) <= MAX_VECTOR for v in vectors
        ):
            raise ValueError("the delta's vectors are damaged")
        # The kernels index with these unchecked.
        if not (len(ids) == len(cells.classes) == len(cells.counts) and ids.all()):
            raise ValueError("the delta's cells are damaged")
        classes, numbers = len(stored.classes), [moment.class_number for moment in moments]
        numbers += [sums.class_number for sums in vectors]
        numbers += [cells.classes.min(), cells.classes.max()] if len(ids) else []
        sizes = {classes, len(stored.documents), len(stored.texts), len(stored.surplus)}
        if len(sizes) > 1 or not all(0 <= number < classes for number in numbers):
            raise ValueError("the delta's classes are damaged")
        return cls(
            stored.classes,
            stored.documents,
            stored.texts,
            stored.surplus,
            stored.turnover,
            cells,
            moments,
            stored.calibration,
            stored.risks,
            vectors,
        )


_Sized = tuple[int, bytes]
_MOST_ZERO_BITS = 5000  # more than any sum of squares has; a damaged number could otherwise ask for all memory


class _Stored(Struct, array_like=True, omit_defaults=True):
    classes: list[str]
    documents: list[int]
    texts: list[int]
    surplus: list[int]
    turnover: int
    ids: bytes
    cell_classes: _Sized
    counts: _Sized
    moments: list[tuple[int, int, int, _Sized, _Sized]]
    calibration: Calibration | None
    risks: HeldOutRisks | None = None
    vectors: list[tuple[Space, int, int, _Sized]] = []


_DECODER = msgspec.msgpack.Decoder(_Stored)


def _sized(values: Ints) -> _Sized:
    small = narrow(values)
    return small.itemsize, small.tobytes()


def _widen(stored: _Sized) -> Ints:
    size, data = stored
    if size not in (1, 2, 4, 8):
        raise ValueError("the delta's cells are damaged")
    return np.frombuffer(data, f"<i{size}").astype(np.int64)


def _pack(number: int) -> _Sized:
    """Return a long integer as its number of trailing zero bits, which are most of it, and its other bits."""
    zeros = max((number & -number).bit_length() - 1, 0)
    rest = number >> zeros
    return zeros, rest.to_bytes(rest.bit_length() // 8 + 1, "little", signed=True)


def _unpack(stored: _Sized) -> int:
    zeros, rest = stored
    if not 0 <= zeros <= _MOST_ZERO_BITS:
        raise ValueError("the delta's sums are damaged")
    return int.from_bytes(rest, "little", signed=True) << zeros
