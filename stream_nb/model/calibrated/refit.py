"""Refitting the calibrated method's weights, on labeled documents scored without their own counts."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from stream_nb.arrays import Floats, Ints
from stream_nb.counts.counting import counted_copies
from stream_nb.counts.counts import Counts
from stream_nb.counts.delta import Calibration, Delta, Placeholder, Windows
from stream_nb.documents import Content, Document, class_key
from stream_nb.model.calibrated.confidence import LOWEST_LIMIT, fit_limits
from stream_nb.model.calibrated.discounts import fit_discounts
from stream_nb.model.calibrated.leave_one_out import Basis, hold_out
from stream_nb.model.calibrated.long_texts import fragment, guess_harmless, size_windows
from stream_nb.model.calibrated.placeholders import find_placeholders, rebalanced_sizes, stored_placeholder
from stream_nb.model.calibrated.regression import fit_corrections, fit_weights, part_of
from stream_nb.model.calibrated.repeats import Repeats, one_of_each
from stream_nb.model.calibrated.sample import FEW_CLASSES, PLACES, copy_weights, thin
from stream_nb.model.calibrated.scoring import FORMULAS_VERSION, starting_weights
from stream_nb.model.calibrated.waves import find_waves
from stream_nb.model.method import softmax
from stream_nb.model.model import Model
from stream_nb.spec import ModelSpec

_REFIT_AFTER = 0.15  # share of the labels, or of one class's, that must have changed
_QUIET_REFIT_AFTER = 0.001


def refit_due(model: Model, quiet: bool = False) -> bool:
    """Return whether the weights are out of date. The answer depends only on the deltas, so all replicas agree.

    Pass `quiet` once labels have stopped coming: the weights then catch up with nearly any change.
    """
    counts, fitted = model.counts, model.calibration
    if not model.spec.traits.calibrated or len(counts.keys) < 2:
        return False
    if fitted is None or fitted.formulas != FORMULAS_VERSION or fitted.harmless != model.spec.harmless_keys:
        return True
    if _vectors_changed(counts, fitted):
        return True
    turnover = abs(counts.turnover - fitted.turnover) / max(sum(fitted.documents), 1)
    if turnover >= (_QUIET_REFIT_AFTER if quiet else _REFIT_AFTER):
        return True
    # Among many classes a small one is always changing.
    if turnover < (len(counts.keys) - 8) / 1000:
        return False
    before = np.array(fitted.documents)
    return counts.keys != fitted.classes or bool((abs(counts.documents - before) >= _REFIT_AFTER * before).any())


def _vectors_changed(counts: Counts, fitted: Calibration) -> bool:
    """Return whether vectors have come or gone, which a large ledger of labels without them would hide."""
    if counts.vectors.spaces() != [fit.space for fit in fitted.vectors]:
        return True
    sizes = ((counts.vectors.rows(fit.space, counts.numbers).sum(), sum(fit.rows)) for fit in fitted.vectors)
    return any(abs(now - before) > _REFIT_AFTER * before for now, before in sizes)


def refit(model: Model, documents: Sequence[Content], classes: Sequence[str], repeats: Repeats | None = None) -> Delta:
    """Return a delta that carries only the new weights. The model's lock is held in short stretches."""
    with model.lock:
        basis, sizes, turnover = Basis.of(model.counts), model.counts.documents, model.counts.turnover
    keys, counted = basis.keys, basis.sizes
    indexes = {key: index for index, key in enumerate(keys)}
    labels = np.array([indexes.get(class_key(name), -1) for name in classes], np.int64)
    documents, labels = _take(documents, labels, np.flatnonzero(labels >= 0))
    # Weigh each class by its size in the model, since rare classes are oversampled.
    class_weight = sizes / np.maximum(np.bincount(labels, minlength=len(keys)), 1)
    copies = find_placeholders(documents, labels, class_weight)
    placeholders = {text: stored_placeholder(text, by_class) for text, by_class in copies.items()}

    # A class's only document says nothing once its own counts are left out.
    documents, labels = _take(documents, labels, np.flatnonzero(counted[labels] > 1))
    documents, labels = _take(documents, labels, thin(documents, labels, placeholders))
    basis, kept = _discount_waves(model.spec, basis, _without(placeholders, documents), labels)
    documents, labels = _take(documents, labels, kept)
    if repeats:
        documents, labels = _take(documents, labels, one_of_each(repeats, _without(placeholders, documents)))
        basis = basis._replace(repeats={fragment(text): repeat for text, repeat in repeats.items()} | {**repeats})
    if copies:
        basis = basis._replace(sizes=rebalanced_sizes(basis.sizes, list(copies.values())))

    fitted = Calibration(
        keys,
        sizes.tolist(),
        turnover,
        basis.shares.tolist(),
        starting_weights().tolist(),
        [0.0] * len(keys),
        formulas=FORMULAS_VERSION,
        limits=[LOWEST_LIMIT] * len(keys),
        size_factors=(basis.sizes / counted).tolist(),
        placeholders=list(placeholders.values()),
        discounts=basis.discounts,
        harmless=model.spec.harmless_keys,
    )
    if documents and len(keys) > 1:
        fitted = _fit(model, basis, fitted, documents, labels, class_weight[labels], placeholders)
    return Delta(calibration=fitted)


def _take(documents: Sequence[Content], labels: Ints, rows: Ints) -> tuple[list[Content], Ints]:
    return [documents[row] for row in rows.tolist()], labels[rows]


def _without(placeholders: Mapping[str, Placeholder], documents: Sequence[Content]) -> list[Content]:
    """Return the documents, with no text in place of a placeholder."""
    return [Document(features=dict(d.features or {})) if d.text in placeholders else d for d in documents]


def _discount_waves(spec: ModelSpec, basis: Basis, documents: Sequence[Content], labels: Ints) -> tuple[Basis, Ints]:
    """Return the basis with each wave of near-copies damped as copies are, and the rows that stay in the sample."""
    weights, kept = np.ones(len(documents)), np.ones(len(documents), bool)
    for wave in find_waves(spec, documents, labels):
        counted = int(counted_copies(np.array(len(wave))))
        weights[wave], kept[wave[counted:]] = counted / len(wave), False
    if not kept.all():
        after, before = (np.bincount(labels, w, len(basis.keys)) + 1e-9 for w in (weights, None))
        discounts = fit_discounts(spec, basis.keys, documents, labels, weights)
        basis = basis._replace(sizes=basis.sizes * after / before, discounts=discounts)
    return basis, np.flatnonzero(kept)


def _fit(
    model: Model,
    basis: Basis,
    fitted: Calibration,
    documents: Sequence[Content],
    labels: Ints,
    class_weight: Floats,
    placeholders: Mapping[str, Placeholder],
) -> Calibration:
    """Return `fitted` with the weights, limits, corrections and windows that this sample gives."""
    keys, used, weights, scale = basis.keys, basis.used, starting_weights(), 1.0
    own_texts = _without(placeholders, documents)
    held = hold_out(model, basis, own_texts, labels)
    for row, document in enumerate(documents if placeholders else ()):
        if placeholder := placeholders.get(document.text or ""):
            held.inputs[row, :-1, -1] = np.log(np.array(placeholder.shares) * basis.sizes.sum())
    sample_weight = copy_weights(held.common) * class_weight / class_weight.mean()
    weights[used], biases, scores = fit_weights(held.inputs, labels, sample_weight, weights[used])
    biases, scores = biases[:-1] - biases[-1], scores[:, :-1]
    limits = fit_limits(scores, labels, sample_weight, pooled=len(keys) > FEW_CLASSES)

    def score(some: Sequence[Content], their_labels: Ints) -> Floats:
        return np.asarray(hold_out(model, basis, some, their_labels).inputs[:, :-1] @ weights[used] + biases)

    if len(keys) <= FEW_CLASSES:
        parts = np.array(list(map(part_of, documents)))
        ids, fits, scale = fit_corrections(held.common, held.scales, scores, labels, sample_weight, parts)
        corrections, *cross_fitted = (fit.astype("<f4").tobytes() for fit in fits)
        fitted = replace(
            fitted,
            corrected=ids.astype("<u8").tobytes(),
            corrections=corrections,
            cross_fitted=cross_fitted,
            windows=_fit_windows(model.spec, basis, own_texts, labels, scores, score),
        )
    return replace(fitted, weights=(weights * scale).tolist(), biases=(biases * scale).tolist(), limits=limits.tolist())


def _fit_windows(
    spec: ModelSpec,
    basis: Basis,
    documents: list[Content],
    labels: Ints,
    scores: Floats,
    score: Callable[[Sequence[Content], Ints], Floats],
) -> Windows | None:
    """Return how to score long texts, or None if no class is, or seems to be, the harmless one."""
    lengths = np.array([len(document.text or "") for document in documents])
    tried = np.concatenate([np.flatnonzero((labels == c) & (lengths > 0))[:PLACES] for c in range(len(basis.keys))])
    if not len(tried):
        return None
    if spec.harmless_keys:
        # Windows are weighed against one class. Of several harmless ones, that is the largest.
        named = [index for index, key in enumerate(basis.keys) if key in spec.harmless_keys and index in labels]
        largest = max(named, key=lambda index: basis.sizes[index], default=None)
        return None if largest is None else size_windows(basis.keys[largest], largest, True, lengths, labels, scores)
    fragments = [
        Document(text=fragment(documents[at].text or ""), features=dict(documents[at].features or {})) for at in tried
    ]
    wholes, parts = (softmax(some, np.empty_like(some)) for some in (scores[tried], score(fragments, labels[tried])))
    guess = guess_harmless(labels[tried], wholes, parts, basis.sizes)
    return guess and size_windows(basis.keys[guess[0]], *guess, lengths, labels, scores)
