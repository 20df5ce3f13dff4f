"""What the calibrated method would see of labeled documents, had it not learned them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.model import terms
from stream_nb.model.batch import Batch, Tokens
from stream_nb.model.calibrated import COMMON, SCORED_TABLES, cell_starts, densities, starting_weights
from stream_nb.model.delta import Floats, Ids, Ints
from stream_nb.model.documents import Content
from stream_nb.model.features import field_tokens, learned_tokens, owners_of, starts_of
from stream_nb.model.fields import read_fields
from stream_nb.model.method import add_by_document
from stream_nb.model.model import Model
from stream_nb.model.tables import CATEGORY, table_of
from stream_nb.model.terms import Singles

_CHUNK_SCORES = 1024  # documents times classes, for one hold of the model's lock


class HeldOut(NamedTuple):
    inputs: Singles  # what each weight multiplies, by document, class and weight
    common: Tokens  # the common features of each text
    scales: Floats  # what each text's corrections are multiplied by


def hold_out(model: Model, keys: list[str], shares: Floats, documents: Sequence[Content], labels: Ints) -> HeldOut:
    inputs = np.zeros((len(documents), len(keys), len(starting_weights())), np.float32)
    step = max(1, _CHUNK_SCORES // len(keys))
    parts = [
        _fill(model, keys, shares, Batch(documents[at : at + step]), labels[at : at + step], inputs[at : at + step])
        for at in range(0, len(documents), step)
    ]
    ids, lengths, scales = map(np.concatenate, zip(*parts, strict=True))
    return HeldOut(inputs, Tokens(ids, starts_of(lengths)), scales)


def _fill(
    model: Model, keys: list[str], shares: Floats, batch: Batch, labels: Ints, inputs: Singles
) -> tuple[Ids, Ints, Floats]:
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

    sums = np.zeros((len(batch), len(keys), SCORED_TABLES, terms.TERMS), np.float32)
    masses = np.zeros((len(batch), SCORED_TABLES), np.float32)
    tables, starts, ks = table_of(ids), cell_starts(found.owners, len(ids)), terms.smoothings(len(keys))
    terms.held_out_sums(tables, starts, found.classes, found.counts, shares, ks, owners, labels, sums, masses)
    # The text is normalised as one whole, and the named features as another.
    for whole in (masses[:, :CATEGORY], masses[:, CATEGORY:]):
        whole[:] = whole.sum(axis=1, keepdims=True)
    norms = terms.norms(masses)
    inputs[:, :, :-2] = (sums[:, :, :, None] * norms[:, None, :, :, None]).reshape(*inputs.shape[:2], -1)
    if fields:
        _leave_out(summaries, fields.values[numbers], labels[fields.documents[numbers]])
        add_by_document(inputs[:, :, -2], fields.documents[numbers], densities(fields, numbers, summaries))

    common = (np.bincount(found.owners, found.counts, len(ids)) >= COMMON) & (tables < CATEGORY)
    return ids[common], np.bincount(owners[common], minlength=len(batch)), norms[:, 0, 0].astype(float)


def _leave_out(summaries: Floats, values: Floats, labels: Ints) -> None:
    """Takes each value out of its own class's mean and variance, where enough rows remain."""
    entries = np.flatnonzero(summaries[0, np.arange(len(values)), labels] > 2)
    rows, mean, remainder, variance = summaries[:, entries, labels[entries]]
    distance = values[entries] - mean - remainder
    left = ((rows - 1) * variance - distance**2 * rows / (rows - 1)) / (rows - 2)
    summaries[2:, entries, labels[entries]] = remainder - distance / (rows - 1), np.maximum(left, variance * 1e-9)
