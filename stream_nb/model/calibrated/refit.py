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
from stream_nb.model.calibrated.scoring import starting_weights
from stream_nb.model.method import softmax
from stream_nb.model.model import Model

SAMPLE = 12_000
_MOST_SCORES = 150_000  # documents times classes
_MOST_CHARACTERS = 6_000_000
_FEWEST = 100  # documents, however long they are
_FEW_CLASSES = 12  # beyond this, the sample is too thin for corrections and windows
_PLACES = 300  # of each class, in the sample and among the fragments tried
_RECURRING = 4  # documents of a class; from here on, not every copy is counted
_TELLING = 12  # common features that texts must share, having no others, to be taken for copies


def choose_sample(ids: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The documents to refit on: a function of the set of ids, not of its order.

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
    """How many of these texts, from the first on, a refit has time for."""
    return max(int(np.searchsorted(np.cumsum(lengths), times * _MOST_CHARACTERS)), _FEWEST)


def refit(model: Model, documents: Sequence[Content], classes: Sequence[str]) -> Delta:
    """A delta that carries only the new weights. Holds the model's lock in short stretches."""
    with model.lock:
        basis, sizes, turnover = Basis.of(model.counts), model.counts.documents.tolist(), model.counts.turnover
    keys, used, weights = basis.keys, basis.used, starting_weights()
    fitted = Calibration(keys, sizes, turnover, basis.shares.tolist(), weights.tolist(), [0.0] * len(keys))
    # A class's only document says nothing once its own counts are left out.
    indexes = {key: index for index, key in enumerate(keys) if basis.counted[index] > 1}
    labeled = zip(documents, map(class_key, classes), strict=True)
    given = [(document, indexes[key]) for document, key in labeled if key in indexes]
    stock = _stock_texts(given)
    sample = _thin(given, stock)
    if not sample or len(keys) < 2:
        return Delta(calibration=fitted)

    chosen, labels = [document for document, _ in sample], np.array([label for _, label in sample])
    held = hold_out(model, basis, chosen, labels, stock)
    # A class that got extra places in the sample weighs no more for it.
    stands_for = np.array(sizes) / np.maximum(np.bincount([label for _, label in given], minlength=len(keys)), 1)
    sample_weight = np.where([document.text in stock for document in chosen], 1.0, _sample_weight(held))
    sample_weight, scale = sample_weight * (stands_for[labels] / stands_for[labels].mean()), 1.0
    weights[used], biases, scores = fit_weights(held.inputs, labels, sample_weight, weights[used])
    biases, scores = biases[:-1] - biases[-1], scores[:, :-1]

    def score(some: Sequence[Content], their_labels: Ints) -> Floats:
        return np.asarray(hold_out(model, basis, some, their_labels, stock).inputs[:, :-1] @ weights[used] + biases)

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


def _stock_texts(sample: list[tuple[Content, int]]) -> set[str]:
    """Texts such as "n/a", which recur in several classes beside named features. Their documents are not copies."""
    copies = Counter((d.text, label) for d, label in sample if d.text and d.features)
    classes = Counter(text for (text, _), count in copies.items() if count >= _RECURRING)
    return {text for text, count in classes.items() if count > 1}


def _thin(sample: list[tuple[Content, int]], stock: set[str]) -> list[tuple[Content, int]]:
    """In an order of its own, with only the counted copies of a text, and no more text than a refit can afford."""
    own_text = np.array([bool(d.text) and not (d.features and d.text in stock) for d, _ in sample], bool)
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
    """Texts that differ only in rare features, as a flood with random endings does, weigh as copies would."""
    _, groups, sizes = np.unique(held.common.hashes, return_inverse=True, return_counts=True)
    telling = held.common.sizes >= _TELLING
    return np.where(telling, (counted_copies(sizes) / sizes)[groups], 1.0)
