"""Refitting the calibrated method's weights, on labeled documents scored without their own counts."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from stream_nb.arrays import Floats, Ints
from stream_nb.counts.counting import counted_copies
from stream_nb.counts.delta import Calibration, Delta, Windows
from stream_nb.documents import Content, Document, class_key, text_hash
from stream_nb.model.calibrated.leave_one_out import Basis, HeldOut, hold_out
from stream_nb.model.calibrated.long_texts import find_harmless, fragment, size_windows
from stream_nb.model.calibrated.regression import fit_corrections, fit_weights
from stream_nb.model.calibrated.scoring import FORMULAS_VERSION, starting_weights
from stream_nb.model.method import softmax
from stream_nb.model.model import Model

_REFIT_AFTER = 0.15  # share of the labels, or of one class's, that must have changed
_QUIET_REFIT_AFTER = 0.001
SAMPLE = 12_000
_MOST_SCORES = 150_000  # documents times classes
_MOST_CHARACTERS = 6_000_000
_FEWEST = 100  # documents that a sample may hold, however long they are
_FEW_CLASSES = 12  # beyond this, the sample is too thin for corrections and windows
_PLACES = 300  # documents of each class that are sure of a place in the sample, and are cut into fragments
_RECURRING = 4  # copies of a text in a class; from this number on, not every copy is counted
_LEAST_SHARED = 12  # texts are near-duplicates if their sets of common features are equal and hold at least so many


def refit_due(model: Model, quiet: bool = False) -> bool:
    """Return whether the weights are out of date. The answer depends only on the deltas, so all replicas agree.

    Pass `quiet` once labels have stopped coming: the weights then catch up with nearly any change.
    """
    counts, fitted = model.counts, model.calibration
    if not model.spec.traits.calibrated or len(counts.keys) < 2:
        return False
    if fitted is None or fitted.formulas != FORMULAS_VERSION:
        return True
    turnover = abs(counts.turnover - fitted.turnover) / max(sum(fitted.documents), 1)
    if turnover >= (_QUIET_REFIT_AFTER if quiet else _REFIT_AFTER):
        return True
    # Among many classes a small one is always changing.
    if turnover < (len(counts.keys) - 8) / 1000:
        return False
    before = np.array(fitted.documents)
    return counts.keys != fitted.classes or bool((abs(counts.documents - before) >= _REFIT_AFTER * before).any())


def choose_sample(ids: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Return the indexes of the documents to refit on. They are a function of the set of ids, not of its order.

    Rare classes get extra places. The classes first take turns, so that a sample that is cut short keeps them all.
    """
    spellings = {name: class_key(name) for name in set(classes)}
    numbers = {key: number for number, key in enumerate(set(spellings.values()))}
    size = min(SAMPLE, _MOST_SCORES // max(len(numbers), 1) + 1)
    order = np.argsort(np.fromiter(map(text_hash, ids), np.uint64, len(ids)))
    labels = np.array([numbers[spellings[name]] for name in classes], np.int64)[order]
    turns = np.full(len(order), _PLACES)
    for number in numbers.values() if len(numbers) <= _FEW_CLASSES else ():
        places = np.flatnonzero(labels == number)[:_PLACES]
        turns[places] = np.arange(len(places))
    taken = (np.arange(len(order)) < size) | (turns < _PLACES)
    chosen: list[int] = order[taken][turns[taken].argsort(kind="stable")].tolist()
    return chosen


def affordable(lengths: ArrayLike, times: int = 1) -> int:
    """Return how many of these texts, from the first on, fit in `times` the characters that a refit may read."""
    return max(int(np.searchsorted(np.cumsum(lengths), times * _MOST_CHARACTERS)), _FEWEST)


def refit(model: Model, documents: Sequence[Content], classes: Sequence[str]) -> Delta:
    """Return a delta that carries only the new weights. The model's lock is held in short stretches."""
    with model.lock:
        basis, sizes, turnover = Basis.of(model.counts), model.counts.documents.tolist(), model.counts.turnover
    keys, used, weights = basis.keys, basis.used, starting_weights()
    fitted = Calibration(
        keys, sizes, turnover, basis.shares.tolist(), weights.tolist(), [0.0] * len(keys), formulas=FORMULAS_VERSION
    )
    # A class's only document says nothing once its own counts are left out.
    indexes = {key: index for index, key in enumerate(keys) if basis.counted[index] > 1}
    labeled = zip(documents, map(class_key, classes), strict=True)
    given = [(document, indexes[key]) for document, key in labeled if key in indexes]
    placeholder_texts = _placeholder_texts(given)
    sample = _thin(given, placeholder_texts)
    if not sample or len(keys) < 2:
        return Delta(calibration=fitted)

    chosen, labels = [document for document, _ in sample], np.array([label for _, label in sample])
    held = hold_out(model, basis, chosen, labels, placeholder_texts)
    # Weigh each class by its size in the model, since rare classes are oversampled.
    class_weight = np.array(sizes) / np.maximum(np.bincount([label for _, label in given], minlength=len(keys)), 1)
    sample_weight = np.where([document.text in placeholder_texts for document in chosen], 1.0, _sample_weight(held))
    sample_weight, scale = sample_weight * (class_weight[labels] / class_weight[labels].mean()), 1.0
    weights[used], biases, scores = fit_weights(held.inputs, labels, sample_weight, weights[used])
    biases, scores = biases[:-1] - biases[-1], scores[:, :-1]

    def score(some: Sequence[Content], their_labels: Ints) -> Floats:
        return np.asarray(
            hold_out(model, basis, some, their_labels, placeholder_texts).inputs[:, :-1] @ weights[used] + biases
        )

    if len(keys) <= _FEW_CLASSES:
        ids, corrections, scale = fit_corrections(held.common, held.scales, scores, labels, sample_weight)
        fitted = replace(
            fitted,
            corrected=ids.astype("<u8").tobytes(),
            corrections=corrections.astype("<f4").tobytes(),
            windows=_fit_windows(keys, chosen, labels, scores, score),
        )
    return Delta(calibration=replace(fitted, weights=(weights * scale).tolist(), biases=(biases * scale).tolist()))


def _fit_windows(
    keys: list[str],
    documents: list[Content],
    labels: Ints,
    scores: Floats,
    score: Callable[[Sequence[Content], Ints], Floats],
) -> Windows | None:
    """Return how to score long texts, or None if no class is clearly the harmless one."""
    lengths = np.array([len(document.text or "") for document in documents])
    tried = np.concatenate([np.flatnonzero((labels == c) & (lengths > 0))[:_PLACES] for c in range(len(keys))])
    if not len(tried):
        return None
    fragments = [
        Document(text=fragment(documents[at].text or ""), features=dict(documents[at].features or {})) for at in tried
    ]
    wholes, parts = (softmax(some, np.empty_like(some)) for some in (scores[tried], score(fragments, labels[tried])))
    harmless = find_harmless(labels[tried], wholes, parts)
    if harmless is None:
        return None
    return size_windows(keys[harmless], harmless, lengths[lengths > 0], scores[labels == harmless])


def _placeholder_texts(sample: list[tuple[Content, int]]) -> set[str]:
    """Return the texts, such as "n/a", that recur in several classes beside named features."""
    copies = Counter((d.text, label) for d, label in sample if d.text and d.features)
    classes = Counter(text for (text, _), count in copies.items() if count >= _RECURRING)
    return {text for text, count in classes.items() if count > 1}


def _thin(sample: list[tuple[Content, int]], placeholder_texts: set[str]) -> list[tuple[Content, int]]:
    """Return the sample in order of content hash, without uncounted copies, and cut to what a refit may read."""
    own_text = np.array([bool(d.text) and not (d.features and d.text in placeholder_texts) for d, _ in sample], bool)
    contents = (
        (d.text or "") + ("" if own else repr(sorted((d.features or {}).items())))
        for (d, _), own in zip(sample, own_text.tolist(), strict=True)
    )
    hashes = np.array(list(map(text_hash, contents, (label for _, label in sample))), np.uint64)
    order = np.argsort(hashes)
    copy = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    lengths = np.array([len(document.text or "") for document, _ in sample], np.int64)[order]
    kept = (counted_copies(copy + 1) > counted_copies(copy)) | ~own_text[order]
    return [sample[at] for at in order[kept][: affordable(lengths[kept])]]


def _sample_weight(held: HeldOut) -> Floats:
    """Return sample weights by which texts that differ only in rare features count as copies do."""
    _, groups, sizes = np.unique(held.common.hashes, return_inverse=True, return_counts=True)
    comparable = held.common.sizes >= _LEAST_SHARED
    return np.where(comparable, (counted_copies(sizes) / sizes)[groups], 1.0)
