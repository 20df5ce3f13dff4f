"""Drawing the labels that vectors are fitted to, with their held-out scores."""

from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from stream_nb.arrays import Flags
from stream_nb.counts.class_numbers import number_classes
from stream_nb.counts.counting import counted_copies
from stream_nb.counts.delta import GIVEN, Calibration, Space, VectorFit
from stream_nb.documents import class_key
from stream_nb.features.vectors.embedding import embedded_vector
from stream_nb.features.vectors.packing import has_direction, stacked, unit_vectors
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.held_out import held_out_scores
from stream_nb.ledger.upkeep import Ledger
from stream_nb.model.calibrated.sample import PLACES, SAMPLE
from stream_nb.model.vectors.fit import Classes, LeftOut, Sample, fit_vectors
from stream_nb.model.vectors.gaussian import class_sums
from stream_nb.model.vectors.scoring import priors

_MOST_NUMBERS = 6_000_000  # in a sample: labels times the vectors' length and the classes


def with_vector_fits(ledger: Ledger, fitted: Calibration) -> Calibration:
    """Return the calibration with a fit for each space. Each builds on the scores that those before it give."""
    model = ledger.model
    with model.lock:
        spaces = model.counts.vectors.spaces() if len(fitted.classes) > 1 else []
    for space in spaces:
        fitted = replace(fitted, vectors=[*fitted.vectors, _fit(ledger, fitted, space)])
    return fitted


def _fit(ledger: Ledger, fitted: Calibration, space: Space) -> VectorFit:
    model, keys = ledger.model, fitted.classes
    with model.lock:
        counts, numbers = model.counts, np.array(list(map(model.counts.number, keys)), np.int64)
        counted = dict(zip(counts.keys, counts.counted.tolist(), strict=True))
        rows, means = counts.vectors.rows(space, numbers), counts.vectors.means(space, numbers)
    classes = Classes(keys, rows, means, *priors(model.spec, np.array([counted.get(key, 1) for key in keys])))
    return fit_vectors(space, classes, _sample(ledger, fitted, space, classes))


def _sample(ledger: Ledger, fitted: Calibration, space: Space, classes: Classes) -> Sample:
    """Return labels that are drawn by a hash of their vectors, with extra places for rare classes, and no copies."""
    indexes, size = {key: index for index, key in enumerate(classes.keys)}, len(classes.keys)
    most = min(SAMPLE, _MOST_NUMBERS // (space.length + size))
    rows = np.maximum(classes.rows, 1)
    chances = np.minimum(np.maximum(most / rows.sum(), min(PLACES, most / size) / rows), 1)

    def vector_of(given: bytes | None, embedding: bytes | None) -> bytes:
        vector = given if space.origin == GIVEN else embedded_vector(embedding)
        return vector if vector and len(vector) == space.length and has_direction(vector) else b""

    def drawn(labels: Claims) -> Flags:
        vectors = list(map(vector_of, labels.vectors, labels.embeddings))
        draws = np.array([xxh3_64_intdigest(vector, 1) / 2**64 if vector else 1 for vector in vectors])
        return np.asarray(draws < np.append(chances, 0)[np.minimum(number_classes(labels.labels, {**indexes}), size)])

    def key_of(claim: Claim) -> tuple[bytes, int] | None:
        vector, label = vector_of(claim.vector, claim.embedding), indexes.get(class_key(claim.label or ""))
        return (vector, label) if vector and label is not None else None

    found: dict[tuple[bytes, int], tuple[Any, ...]] = {}
    left_out: list[LeftOut] = []
    for number, fold in enumerate(held_out_scores(ledger, only=drawn, sample=2 * most, calibration=fitted)):
        probabilities = np.zeros((len(fold.claims), size + 1))  # the last column takes classes that are newer
        probabilities[:, [indexes.get(class_key(name), size) for name in fold.scores.classes]] = (
            fold.scores.probabilities
        )
        for claim, own, informed in zip(fold.claims, probabilities[:, :size], fold.scores.informed, strict=True):
            if key := key_of(claim):  # else it was corrected after it was drawn
                found.setdefault(key, (number, fold.part, own, informed))
        left_out.append(_summed(Counter(filter(None, map(key_of, fold.left_out))), space.length))
    ordered = sorted(found)
    labels = np.array([label for _, label in ordered], np.int64)
    folds, parts, scores, informed = ([found[key][column] for key in ordered] for column in range(4))
    return Sample(
        unit_vectors(stacked([vector for vector, _ in ordered], space.length)),
        labels,
        1 / chances[labels],
        np.array(folds, np.int64),
        np.array(parts, np.int64),
        np.reshape(scores, (len(labels), size)),
        np.array(informed, bool),
        left_out,
    )


def _summed(copies: Counter[tuple[bytes, int]], length: int) -> LeftOut:
    """Return what these copies, by vector and class, add to their classes. They are damped, as in the model."""
    counted = counted_copies(np.array([*copies.values()], np.int64)).astype(np.float32)
    classes, members = np.unique(np.array([label for _, label in copies], np.int64), return_inverse=True)
    vectors = unit_vectors(stacked([vector for vector, _ in copies], length)) * counted[:, None]
    return LeftOut(classes, np.bincount(members, counted).astype(float), class_sums(vectors, members, len(classes)))
