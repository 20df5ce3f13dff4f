"""Refitting the calibrated method's weights, on labeled documents scored without their own counts."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_nb.model import fitting
from stream_nb.model.calibrated import starting_weights, table_shares
from stream_nb.model.delta import Calibration, Delta, Floats
from stream_nb.model.documents import Content, class_key
from stream_nb.model.features import set_hashes
from stream_nb.model.held_out import HeldOut, hold_out
from stream_nb.model.model import Model
from stream_nb.model.tally import counted_copies

SAMPLE = 12_000
_MOST_SCORES = 150_000  # documents times classes
_MOST_CHARACTERS = 6_000_000
_FEWEST = 100  # documents, however long they are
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
    weights, biases = starting_weights(), np.zeros(len(keys))
    ids, corrections = np.empty(0, np.uint64), np.empty(0)
    if sample and len(keys) > 1:
        labels = np.array([label for _, label in sample])
        held = hold_out(model, keys, shares, [document for document, _ in sample], labels)
        held.inputs[:, :, -1] = np.log(counted)
        importance = _importance(held)
        used = held.inputs.any(axis=(0, 1))
        weights[used], biases, scores = fitting.fit_weights(
            held.inputs.compress(used, axis=2), labels, importance, weights[used]
        )
        ids, corrections, scale = fitting.fit_corrections(held.common, held.scales, scores, labels, importance)
        weights, biases = weights * scale, biases * scale
    return Delta(
        calibration=Calibration(
            keys,
            sizes.tolist(),
            turnover,
            weights.tolist(),
            biases.tolist(),
            ids.astype("<u8").tobytes(),
            corrections.astype("<f4").tobytes(),
        )
    )


def _thin(sample: list[tuple[Content, int]]) -> list[tuple[Content, int]]:
    """In an order of its own, with as many copies of a text as are counted, and no more text than a refit can afford."""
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
