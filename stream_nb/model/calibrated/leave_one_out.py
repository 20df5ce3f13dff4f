"""What the calibrated method would see of labeled documents, had it not learned them."""

from collections.abc import Container, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Flags, Floats, Ints, Singles, starts_of
from stream_nb.counts.counts import Counts
from stream_nb.documents import Content
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.extract import field_tokens, learned_tokens, owners_of
from stream_nb.features.ids import BIN, CATEGORY, kind_of
from stream_nb.features.structured import read_fields
from stream_nb.model.calibrated import terms
from stream_nb.model.calibrated.common_features import CommonFeatures
from stream_nb.model.calibrated.scoring import COMMON, SCORED_KINDS, cell_starts, class_shares, densities
from stream_nb.model.method import add_by_document
from stream_nb.model.model import Model

_CHUNK_COST = 450_000  # characters times classes, for one hold of the model's lock
_OVERHEAD = 6  # what a character costs whatever the classes, as a number of them
_USUAL_LENGTH = 100


class HeldOut(NamedTuple):
    # What each weight multiplies, by document, class and used weight. The last class is one more, with no counts:
    # it must lose too, or a class that appears after the refit could win everything.
    inputs: Singles
    common: CommonFeatures
    scales: Floats  # what each text's corrections are multiplied by


class Basis(NamedTuple):
    """The model as a refit found it. Other threads go on changing it."""

    keys: list[str]
    shares: Floats
    counted: Ints
    used: Flags  # the weights that have anything to multiply

    @classmethod
    def of(cls, counts: Counts) -> Self:
        tables = counts.sizes[:SCORED_KINDS] > 0
        used = np.append(np.repeat(tables, terms.NORMS * terms.TERMS), [tables[BIN], True])
        return cls(counts.keys, class_shares(counts), counts.counted, used)


def hold_out(model: Model, basis: Basis, documents: Sequence[Content], labels: Ints, stock: Container[str]) -> HeldOut:
    """The `stock` texts have so many copies that the counts would be the same without one."""
    keys = basis.keys
    inputs = np.zeros((len(documents), len(keys) + 1, basis.used.sum()), np.float32)
    costs = [
        (len(keys) + _OVERHEAD) * (_USUAL_LENGTH + len(d.text or "") + 10 * len(d.features or ())) for d in documents
    ]
    bounds = [*np.unique(np.cumsum(costs) // _CHUNK_COST, return_index=True)[1], len(documents)]
    memo, common, scales = terms.new_memo(basis.shares), CommonFeatures(), np.empty(len(documents))
    for start, end in pairwise(bounds):
        part = slice(start, end)
        texts, scales[part] = _fill(model, basis, memo, Batch(documents[part]), labels[part], stock, inputs[part])
        common.add(texts)
    return HeldOut(inputs, common, scales)


def _fill(
    model: Model, basis: Basis, memo: Floats, batch: Batch, labels: Ints, stock: Container[str], inputs: Singles
) -> tuple[Tokens, NDArray[np.floating]]:
    """Returns the texts' common features, and their scales."""
    keys, shares, counted, used = basis
    tokens = learned_tokens(model.spec, batch)
    ids, owners = tokens.ids, owners_of(tokens)
    if fields := read_fields(model.spec, batch.documents):
        tokens, _ = field_tokens(model.spec, fields, len(batch))
        ids, owners = np.append(ids, tokens.ids), np.append(owners, owners_of(tokens))
        numbers = fields.of_type("number")
    with model.lock:
        found = model.counts.read(ids, keys)
        if fields:
            summaries = model.counts.columns.summaries(fields.columns[numbers], model.counts.numbers)
            summaries = summaries if model.counts.keys == keys else np.zeros((4, len(numbers), len(keys)))

    sums = np.zeros((len(batch), len(keys), SCORED_KINDS, terms.TERMS), np.float32)
    masses = np.zeros((len(batch), SCORED_KINDS), np.float32)
    tables, starts, ks = kind_of(ids), cell_starts(found.owners, len(ids)), terms.smoothings(len(keys))
    left_out = labels[owners]
    if stock:
        left_out[np.array([d.text in stock for d in batch.documents])[owners] & (tables < CATEGORY)] = -1
    totals = terms.held_out_sums(
        tables, starts, found.classes, found.counts, shares, ks, memo, owners, left_out, sums, masses
    )
    # The text is normalised as one whole, and the named features as another.
    for whole in (masses[:, :CATEGORY], masses[:, CATEGORY:]):
        whole[:] = whole.sum(axis=1, keepdims=True)
    norms = terms.norms(masses)
    terms.normalise(sums, norms, np.flatnonzero(used[: -2 : terms.NORMS * terms.TERMS]), inputs)
    out = inputs[:, :-1]
    out[:, :, -1] = np.log(counted)
    if fields and used[-2]:
        _leave_out(summaries, fields.values[numbers], labels[fields.documents[numbers]])
        add_by_document(out[:, :, -2], fields.documents[numbers], densities(fields, numbers, summaries))

    common = (totals >= COMMON) & (tables < CATEGORY)
    return Tokens(ids[common], starts_of(np.bincount(owners[common], minlength=len(batch)))), norms[:, 0, 0]


def _leave_out(summaries: Floats, values: Floats, labels: Ints) -> None:
    """Takes each value out of its own class's mean and variance, where enough rows remain."""
    entries = np.flatnonzero(summaries[0, np.arange(len(values)), labels] > 2)
    rows, mean, remainder, variance = summaries[:, entries, labels[entries]]
    distance = values[entries] - mean - remainder
    left = ((rows - 1) * variance - distance**2 * rows / (rows - 1)) / (rows - 2)
    summaries[2:, entries, labels[entries]] = remainder - distance / (rows - 1), np.maximum(left, variance * 1e-9)
