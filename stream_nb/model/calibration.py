"""Refitting the calibrated method's weights, on labeled documents scored without their own counts."""

from collections.abc import Callable, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_nb.model.calibrated import starting_weights, table_shares
from stream_nb.model.delta import Calibration, Delta, Floats, Ints, Windows
from stream_nb.model.documents import Content, Document, class_key
from stream_nb.model.features import set_hashes
from stream_nb.model.fitting import fit_corrections, fit_weights
from stream_nb.model.held_out import HeldOut, hold_out
from stream_nb.model.method import softmax
from stream_nb.model.model import Model
from stream_nb.model.tally import counted_copies
from stream_nb.model.windows import find_harmless, fragment, size_windows

SAMPLE = 12_000
_MOST_SCORES = 150_000  # documents times classes
_MOST_CHARACTERS = 6_000_000
_FEWEST = 100  # documents, however long they are
_FEW_CLASSES = 12  # beyond this, the sample is too thin for corrections and windows
_FRAGMENTS = 300  # of each class
_TELLING = 12  # common features that texts must share, having no others, to be taken for copies


def choose_sample(ids: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The documents to refit on: a function of the set of ids, not of its order."""
    hashes = np.array([_hash(id_) for id_ in ids], np.uint64)
    size = min(SAMPLE, _MOST_SCORES // max(len(set(map(class_key, set(classes)))), 1))
    chosen: list[int] = np.argsort(hashes)[: max(size, _FEWEST)].tolist()
    return chosen


def refit(model: Model, documents: Sequence[Content], classes: Sequence[str]) -> Delta:
    """A delta that carries only the new weights. Holds the model's lock in short stretches."""
    with model.lock:
        keys, turnover = model.tables.keys, model.tables.turnover
        sizes, counted, shares = model.tables.documents, model.tables.counted, table_shares(model.tables)
    # A class's only document says nothing once its own counts are left out.
    indexes = {key: index for index, key in enumerate(keys) if counted[index] > 1}
    sample = _thin(
        [(d, indexes[key]) for d, key in zip(documents, map(class_key, classes), strict=True) if key in indexes]
    )
    weights = starting_weights()
    if not sample or len(keys) < 2:
        return Delta(calibration=Calibration(keys, sizes.tolist(), turnover, weights.tolist(), [0.0] * len(keys)))
    chosen, labels = [document for document, _ in sample], np.array([label for _, label in sample])

    def held_out(some: Sequence[Content], their_labels: Ints) -> HeldOut:
        held = hold_out(model, keys, shares, some, their_labels)
        held.inputs[:, :, -1] = np.log(counted)
        return held

    held = held_out(chosen, labels)
    importance, used = _importance(held), held.inputs.any(axis=(0, 1))
    weights[used], biases, scores = fit_weights(held.inputs.compress(used, axis=2), labels, importance, weights[used])
    windows, ids, corrections, scale = None, np.empty(0), np.empty(0), 1.0
    if len(keys) <= _FEW_CLASSES:
        windows = _fit_windows(keys, chosen, labels, scores, lambda *given: held_out(*given).inputs @ weights + biases)
        ids, corrections, scale = fit_corrections(held.common, held.scales, scores, labels, importance)
    fitted = Calibration(
        keys,
        sizes.tolist(),
        turnover,
        (weights * scale).tolist(),
        (biases * scale).tolist(),
        ids.astype("<u8").tobytes(),
        corrections.astype("<f4").tobytes(),
        windows,
    )
    return Delta(calibration=fitted)


def _fit_windows(
    keys: list[str],
    documents: list[Content],
    labels: Ints,
    scores: Floats,
    score: Callable[[Sequence[Content], Ints], Floats],
) -> Windows | None:
    lengths = np.array([len(document.text or "") for document in documents])
    tried = np.concatenate([np.flatnonzero((labels == c) & (lengths > 0))[:_FRAGMENTS] for c in range(len(keys))])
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


def _thin(sample: list[tuple[Content, int]]) -> list[tuple[Content, int]]:
    """In an order of its own, with only the counted copies of a text, and no more text than a refit can afford."""
    hashes = np.array(
        [_hash(d.text or repr(sorted((d.features or {}).items())), label) for d, label in sample], np.uint64
    )
    order = np.argsort(hashes)
    copy = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    lengths = np.array([len(document.text or "") for document, _ in sample], np.int64)[order]
    kept = (counted_copies(copy + 1) > counted_copies(copy)) | (lengths == 0)
    affordable = np.searchsorted(np.cumsum(lengths[kept]), _MOST_CHARACTERS)
    return [sample[at] for at in order[kept][: max(int(affordable), _FEWEST)]]


def _importance(held: HeldOut) -> Floats:
    """Texts that differ only in rare features, as a flood with random endings does, weigh as copies would."""
    _, groups, sizes = np.unique(set_hashes(held.common), return_inverse=True, return_counts=True)
    telling = np.diff(held.common.starts) >= _TELLING
    return np.where(telling, (counted_copies(sizes) / sizes)[groups], 1.0)


def _hash(text: str, seed: int = 0) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"), seed)
