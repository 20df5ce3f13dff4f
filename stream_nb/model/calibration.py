"""Refitting the calibrated method's few weights, on labeled documents scored without their own counts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_nb.model import softmax, terms
from stream_nb.model.batch import Batch
from stream_nb.model.calibrated import SCORED_TABLES, cell_starts, densities, starting_weights, table_shares
from stream_nb.model.delta import Calibration, Delta, Floats, Ints
from stream_nb.model.documents import Content, class_key
from stream_nb.model.features import field_tokens, learned_tokens, owners_of
from stream_nb.model.fields import read_fields
from stream_nb.model.method import add_by_document
from stream_nb.model.model import Model
from stream_nb.model.tables import table_of

SAMPLE = 8000
_MOST_SCORES = 300_000  # documents times classes
_CHUNK_SCORES = 1024  # likewise, for one hold of the model's lock


def choose_sample(ids: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The documents to refit on: a function of the set of ids, not of its order."""
    hashes = np.array([xxh3_64_intdigest(id_.encode(errors="surrogatepass")) for id_ in ids], np.uint64)
    size = min(SAMPLE, _MOST_SCORES // max(len(set(map(class_key, set(classes)))), 1))
    chosen: list[int] = np.argsort(hashes)[:size].tolist()
    return chosen


def refit(model: Model, documents: Sequence[Content], classes: Sequence[str]) -> Delta:
    """A delta that carries only the new weights. Holds the model's lock in short stretches."""
    with model.lock:
        keys, turnover = model.tables.keys, model.tables.turnover
        sizes, counted, shares = model.tables.documents, model.tables.counted, table_shares(model.tables)
    # A class's only document says nothing once its own counts are left out.
    indexes = {key: index for index, key in enumerate(keys) if counted[index] > 1}
    sample = [
        (document, indexes[key])
        for document, key in zip(documents, map(class_key, classes), strict=True)
        if key in indexes
    ]
    weights, biases = starting_weights(), np.zeros(len(keys))
    if sample and len(keys) > 1:
        labels = np.array([label for _, label in sample])
        inputs = np.zeros((len(sample), len(keys), len(weights)), np.float32)
        step = max(1, _CHUNK_SCORES // len(keys))
        for first in range(0, len(sample), step):
            rows = slice(first, first + step)
            _held_out(
                model, keys, shares, Batch([document for document, _ in sample[rows]]), labels[rows], inputs[rows]
            )
        inputs[:, :, -1] = np.log(counted)
        used = inputs.any(axis=(0, 1))
        weights[used], biases = softmax.fit(inputs.compress(used, axis=2), labels, np.ones(len(labels)), weights[used])
    return Delta(calibration=Calibration(keys, sizes.tolist(), turnover, weights.tolist(), biases.tolist()))


def _held_out(
    model: Model, keys: list[str], shares: Floats, batch: Batch, labels: Ints, inputs: NDArray[np.float32]
) -> None:
    """Fills in what each weight multiplies, for documents whose own counts are left out."""
    tokens = learned_tokens(model.spec, batch)
    ids, owners = tokens.ids, owners_of(tokens)
    if fields := read_fields(model.spec, batch.documents):
        tokens, _ = field_tokens(model.spec, fields, len(batch))
        ids, owners = np.append(ids, tokens.ids), np.append(owners, owners_of(tokens))
        numbers = fields.of_kind("number")
    with model.lock:
        found = model.tables.read(ids, keys)
        if fields:
            summaries = model.tables.columns.summaries(fields.columns[numbers], model.tables.numbers)
            summaries = summaries if model.tables.keys == keys else np.zeros((4, len(numbers), len(keys)))
    sums = np.zeros((len(batch), len(keys), SCORED_TABLES, terms.TERMS))
    known = np.zeros((len(batch), SCORED_TABLES))
    starts = cell_starts(found.owners, len(ids))
    terms.held_out_sums(table_of(ids), starts, found.classes, found.counts, shares, owners, labels, sums, known)
    inputs[:, :, :-2] = (sums[:, :, :, None] * terms.norms(known)[:, None, :, :, None]).reshape(*inputs.shape[:2], -1)
    if fields:
        _leave_out(summaries, fields.values[numbers], labels[fields.documents[numbers]])
        add_by_document(inputs[:, :, -2], fields.documents[numbers], densities(fields, numbers, summaries))


def _leave_out(summaries: Floats, values: Floats, labels: Ints) -> None:
    """Takes each value out of its own class's mean and variance, where enough rows remain."""
    entries = np.flatnonzero(summaries[0, np.arange(len(values)), labels] > 2)
    rows, mean, remainder, variance = summaries[:, entries, labels[entries]]
    distance = values[entries] - mean - remainder
    left = ((rows - 1) * variance - distance**2 * rows / (rows - 1)) / (rows - 2)
    summaries[2:, entries, labels[entries]] = remainder - distance / (rows - 1), np.maximum(left, variance * 1e-9)
