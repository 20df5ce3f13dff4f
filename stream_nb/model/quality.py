"""How well scores match their labels, kept as integer sums so that those of any batches add up."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import asdict
from numpy.typing import NDArray

from stream_nb.documents import class_key

SMALLEST_PROBABILITY = 1e-15
BINS = 10
MICRO = 1_000_000

# Shares of a measured model's labels. Once so many have come or been removed, the measurement is no longer shown.
_STALE_GROWTH, _STALE_REMOVALS = 0.25, 0.01
_TOTALS = ("documents", "correct", "loss", "not_ready", "new_class", "new_class_loss")
_BINNED = ("bin_documents", "bin_correct", "bin_confidence")


class ClassQuality(Struct):
    precision: float
    recall: float
    f1: float
    support: int


class ReliabilityBin(Struct):
    """Documents whose likeliest class had about the same probability."""

    confidence: float
    accuracy: float
    documents: int


class Summary(Struct):
    """The figures are None until a document has been scored."""

    documents: int
    not_ready: int
    new_class: int
    accuracy: float | None = None
    macro_f1: float | None = None
    log_loss: float | None = None
    log_loss_known_classes: float | None = None
    calibration_error: float | None = None
    classes: dict[str, ClassQuality] = {}
    confusion: dict[str, dict[str, int]] = {}  # true class, then predicted class; no zeros
    reliability: list[ReliabilityBin] = []


class Estimate(Summary, kw_only=True):
    """The quality of the serving model on new documents, estimated from held-out scores of a sample of its labels.

    `documents`, `support` and `confusion` describe that sample, and not the whole ledger.
    """

    estimated: bool = True
    labels: int  # that the model had
    version: int  # of the model
    accuracy_margin: float | None = None  # the true accuracy is this near, 19 times in 20


class Measurement(Struct):
    """The stored sums behind an `Estimate`, and the state of the model that they were taken from."""

    sums: dict[str, int]  # see `Quality.as_counters`
    version: int
    labels: int
    turnover: int
    weights: int  # a hash of the calibrated weights
    removed: int  # ids that had lost a claim to a removal

    def describes(self, labels: int, removed: int) -> bool:
        """Return whether the model, which now has these totals, is still much the same."""
        return abs(labels - self.labels) <= _STALE_GROWTH * self.labels and (
            abs(removed - self.removed) <= _STALE_REMOVALS * self.labels
        )

    def estimate(self, spellings: Iterable[str] = ()) -> Estimate:
        quality = Quality.from_counters(self.sums)
        estimate = Estimate(**asdict(quality.summary(spellings)), labels=self.labels, version=self.version)
        if estimate.accuracy is not None:
            # The wider side of the Agresti-Coull interval, which also holds for few documents and near 100%.
            centre = (quality.correct + 2) / (quality.documents + 4)
            spread = 1.96 * math.sqrt(centre * (1 - centre) / (quality.documents + 4))
            estimate.accuracy_margin = abs(centre - estimate.accuracy) + spread
        return estimate


class Quality(Struct):
    """
    >>> quality = Quality.of(["ham", "spam"], np.array([[0.5, 0.5], [0.2, 0.8]]), ["Spam", "spam"])
    >>> quality.summary().accuracy, round(quality.summary().log_loss, 4)  # -(ln 0.5 + ln 0.8) / 2
    (0.5, 0.4581)
    """

    documents: int = 0  # scored ones
    correct: int = 0
    loss: int = 0  # micro-nats
    not_ready: int = 0  # met while the model had under two classes, and not scored
    new_class: int = 0  # scored, though the model did not yet have their class
    new_class_loss: int = 0  # their part of `loss`
    confusion: Counter[tuple[str, str]] = field(default_factory=Counter)  # class keys: true, predicted
    bin_documents: Counter[int] = field(default_factory=Counter)
    bin_correct: Counter[int] = field(default_factory=Counter)
    bin_confidence: Counter[int] = field(default_factory=Counter)  # millionths

    @classmethod
    def of(cls, classes: Sequence[str], probabilities: NDArray[np.float64], truths: Sequence[str]) -> Self:
        """Return the sums for one row of probabilities per true label. A tie counts as its first class."""
        if len(classes) < 2 or not len(truths):
            return cls(not_ready=len(truths))
        keys, true = class_columns(classes, truths)
        rows, known = np.arange(len(true)), true < len(classes)
        predicted = probabilities.argmax(axis=1)
        right = predicted == true
        given = np.where(known, probabilities[rows, np.where(known, true, 0)], 0.0)
        losses = np.rint(-MICRO * np.log(given.clip(SMALLEST_PROBABILITY, 1))).astype(np.int64)
        confidence = probabilities[rows, predicted]
        bins = np.minimum((confidence * BINS).astype(np.int64), BINS - 1)
        cells, counts = np.unique(true * len(keys) + predicted, return_counts=True)
        pairs = [(keys[cell // len(keys)], keys[cell % len(keys)]) for cell in cells.tolist()]
        return cls(
            documents=len(true),
            correct=int(right.sum()),
            loss=int(losses.sum()),
            new_class=int((~known).sum()),
            new_class_loss=int(losses[~known].sum()),
            confusion=Counter(dict(zip(pairs, counts.tolist(), strict=True))),
            bin_documents=_nonzero(np.bincount(bins)),
            bin_correct=_nonzero(np.bincount(bins[right])),
            bin_confidence=_nonzero(np.bincount(bins, np.rint(confidence * MICRO))),
        )

    def __iadd__(self, other: "Quality") -> Self:
        for name in _TOTALS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in ("confusion", *_BINNED):
            getattr(self, name).update(getattr(other, name))
        return self

    def __add__(self, other: "Quality") -> "Quality":
        total = Quality()
        total += self
        total += other
        return total

    def as_counters(self) -> dict[str, int]:
        """Return the sums that are not zero, by name. Class names are quoted, so that none can collide."""
        counters = {name: getattr(self, name) for name in _TOTALS}
        for name in _BINNED:
            counters |= {f"{name}:{index}": count for index, count in getattr(self, name).items()}
        for pair, count in self.confusion.items():
            counters[f"confusion:{msgspec.json.encode(pair).decode()}"] = count
        return {name: count for name, count in counters.items() if count}

    @classmethod
    def from_counters(cls, counters: Mapping[str, int]) -> Self:
        """Invert `as_counters`."""
        quality = cls()
        for key, count in counters.items():
            name, _, detail = key.partition(":")
            if key in _TOTALS:
                setattr(quality, key, count)
            elif name in _BINNED and count:
                getattr(quality, name)[int(detail)] = count
            elif name == "confusion" and count:
                quality.confusion[msgspec.json.decode(detail, type=tuple[str, str])] = count
        return quality

    def summary(self, spellings: Iterable[str] = ()) -> Summary:
        """Return the figures. Classes are spelled as in `spellings`, or else case-folded."""
        summary = Summary(self.documents, self.not_ready, self.new_class)
        if not self.documents:
            return summary
        shown = {class_key(name): name for name in spellings}
        actual, called = Counter[str](), Counter[str]()
        for (true, predicted), count in sorted(self.confusion.items()):
            actual[true] += count
            called[predicted] += count
            summary.confusion.setdefault(shown.get(true, true), {})[shown.get(predicted, predicted)] = count
        for key in sorted(actual.keys() | called.keys()):
            hits = self.confusion[key, key]
            summary.classes[shown.get(key, key)] = ClassQuality(
                precision=hits / max(called[key], 1),
                recall=hits / max(actual[key], 1),
                f1=2 * hits / (actual[key] + called[key]),
                support=actual[key],
            )
        summary.reliability = [
            ReliabilityBin(self.bin_confidence[index] / MICRO / count, self.bin_correct[index] / count, count)
            for index, count in sorted(self.bin_documents.items())
        ]
        gaps = sum(abs(part.confidence - part.accuracy) * part.documents for part in summary.reliability)
        summary.accuracy = self.correct / self.documents
        summary.macro_f1 = sum(scores.f1 for scores in summary.classes.values()) / len(summary.classes)
        summary.log_loss = self.loss / MICRO / self.documents
        if known := self.documents - self.new_class:
            summary.log_loss_known_classes = (self.loss - self.new_class_loss) / MICRO / known
        summary.calibration_error = gaps / self.documents
        return summary


def class_columns(classes: Sequence[str], truths: Sequence[str]) -> tuple[list[str], NDArray[np.int64]]:
    """Return the keys of the classes and then of any other true labels, and each label's position among them."""
    columns = {class_key(name): column for column, name in enumerate(classes)}
    by_spelling = {truth: columns.setdefault(class_key(truth), len(columns)) for truth in dict.fromkeys(truths)}
    return list(columns), np.fromiter(map(by_spelling.__getitem__, truths), np.int64, len(truths))


def _nonzero(sums: NDArray[np.generic]) -> Counter[int]:
    return Counter({index: int(total) for index, total in enumerate(sums.tolist()) if total})
