"""Loading a counts-only model file. It has no claims to count again, and those of release 0.1 have no checksum."""

import sys

import numpy as np

from stream_nb.counts.delta import Calibration, Delta, VectorFit
from stream_nb.counts.moments import SCALE
from stream_nb.counts.vector_sums import UNIT
from stream_nb.documents import Document, class_key
from stream_nb.features.batch import Batch
from stream_nb.ledger.archive import Archive
from stream_nb.model.calibrated.scoring import FORMULAS_VERSION, SCORED_KINDS, starting_weights
from stream_nb.model.model import Model
from stream_nb.model.vectors.scoring import GAUSSIAN

LARGEST_COUNT = 2**48  # far more than any stream gives, and too little for a sum to overflow
LARGEST_SQUARES = LARGEST_COUNT << 2 * (SCALE + sys.float_info.max_exp)
LARGEST_WEIGHT = 1e6
_SMALLEST_WINDOW = 6  # characters; below this, windows would not advance


def load_counts(archive: Archive) -> Model:
    """Return the file's model. Raise `InvalidInput` if no labels could have given its counts."""
    header, pieces = archive.header, list(archive.counts())
    model = Model(header.recipe.applied_to(header.spec))
    try:
        _require(pieces, "it holds no counts")
        documents: dict[str, int] = {}
        for piece in pieces:
            delta = Delta.decode(piece)
            _check_counts(delta, documents)
            if delta.calibration:
                _check_calibration(delta.calibration)
            model.apply(delta)
        with np.errstate(all="ignore"):
            probabilities = model.score(Batch([Document(text="a text of some words " * 5)])).probabilities
        _require(np.isfinite(probabilities).all(), "it gives no probabilities")
    except (ValueError, LookupError, ArithmeticError) as error:
        raise archive.damaged(error) from None
    return model


def _require(sound: object, fault: str) -> None:
    if not sound:
        raise ValueError(fault)


def _check_counts(delta: Delta, documents: dict[str, int]) -> None:
    """Check one piece, and add its `documents` by class. The first piece has them all."""
    keys, cells = list(map(class_key, delta.classes)), delta.cells
    _require(len(set(keys)) == len(keys), "a class is listed twice")
    _require(len(keys) == len(delta.documents) == len(delta.texts) == len(delta.surplus), "its classes are incomplete")
    for key, count, texts, uncounted in zip(keys, delta.documents, delta.texts, delta.surplus, strict=True):
        _require(not (count and key in documents), "a class is counted twice")
        documents[key] = documents.get(key, 0) + count
        _require(0 <= uncounted <= texts <= count < LARGEST_COUNT and documents[key], "a class has an impossible size")
    _require(((cells.classes >= 0) & (cells.classes < len(keys))).all(), "a count belongs to no class")
    _require(((cells.counts > 0) & (cells.counts < LARGEST_COUNT)).all(), "a count is out of range")
    for sums in delta.vectors:
        is_short = (abs(sums.total) <= sums.rows * UNIT).all()
        _require(0 < sums.rows <= documents[keys[sums.class_number]] and is_short, "a sum of vectors is impossible")
    for moment in delta.moments:
        _require(0 <= moment.class_number < len(keys), "a sum belongs to no class")
        has_variance = moment.squares < LARGEST_SQUARES and moment.rows * moment.squares >= moment.total**2
        _require(0 < moment.rows <= documents[keys[moment.class_number]] and has_variance, "a sum is impossible")


def _check_calibration(fitted: Calibration) -> None:
    """Check the sizes, which the kernels rely on, and that the numbers are usable."""
    if fitted.formulas > FORMULAS_VERSION:
        return  # they are not used
    classes, corrected = len(fitted.classes), np.frombuffer(fitted.corrected, "<u8")
    corrections = np.frombuffer(fitted.corrections, "<f4")
    sizes = len(fitted.weights), len(fitted.biases), len(fitted.documents), len(corrections), np.shape(fitted.shares)
    expected = len(starting_weights()), classes, classes, classes * len(corrected), (SCORED_KINDS, classes)
    _require(sizes == expected and (corrected[1:] > corrected[:-1]).all(), "its weights are incomplete")
    numbers = np.concatenate([fitted.weights, fitted.biases, corrections])
    _require((abs(numbers) < LARGEST_WEIGHT).all(), "a weight is out of range")
    _require(((np.array(fitted.shares) > 0) & (np.array(fitted.shares) <= 1)).all(), "a share is out of range")
    if windows := fitted.windows:
        sound = _SMALLEST_WINDOW <= windows.size <= windows.longest and windows.tail and np.isfinite(windows.tail).all()
        _require(sound and windows.harmless in fitted.classes, "its settings for long texts are impossible")
        _require(windows.shortest is None or windows.shortest >= windows.size, "its second look is impossible")
    for fit in fitted.vectors:
        _check_vectors(fit, classes)
    by_class = [fitted.limits, fitted.size_factors, *(placeholder.shares for placeholder in fitted.placeholders)]
    discounts, factors = fitted.discounts, np.frombuffer(fitted.discounts.factors, "<f4")
    complete = all(values is None or len(values) == classes for values in by_class)
    _require(complete and len(discounts.cells) == 2 * len(discounts.factors), "its weights are incomplete")
    positive = np.concatenate([factors, *filter(None, by_class), *discounts.totals.values()])
    _require(((positive > 0) & (positive < LARGEST_COUNT)).all(), "a factor is out of range")


def _check_vectors(fit: VectorFit, classes: int) -> None:
    precisions, blends = np.array(fit.covariance.precisions), (fit.beside, fit.alone)
    halves = [np.frombuffer(stored, "<f2") for stored in (fit.covariance.axes, *fit.shifts.values())]
    expected = [fit.space.length * (len(precisions) - 1), *[fit.space.length] * len(fit.shifts)]
    others = [[*blend.weights, *blend.biases, *blend.limits, blend.quadratic] for blend in blends]
    if quadratic := fit.covariance.quadratic:
        width = quadratic.rank + classes
        _require(quadratic.rank > 0 and len(quadratic.origin) == width, "its weights are incomplete")
        halves += [np.frombuffer(stored, "<f2") for stored in (quadratic.directions, quadratic.forms)]
        expected += [fit.space.length * width, classes * quadratic.rank**2]
        others.append(quadratic.origin)
    sizes = {(len(blend.weights), len(blend.biases), len(blend.limits)) for blend in blends}
    _require(
        list(map(len, halves)) == expected and sizes == {(GAUSSIAN.stop, classes, classes)},
        "its weights are incomplete",
    )
    numbers = np.concatenate([*halves, *others])
    _require((abs(numbers) < LARGEST_WEIGHT).all(), "a weight is out of range")
    _require(((precisions > 0) & (precisions < LARGEST_COUNT)).all(), "a variance is out of range")
