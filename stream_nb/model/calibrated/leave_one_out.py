"""The inputs of a refit: each labeled document's summed terms, with its own counts left out."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Flags, Floats, Ints, Singles, starts_of
from stream_nb.counts.counts import Counts
from stream_nb.counts.delta import Discounts
from stream_nb.counts.moments import value_blocks
from stream_nb.documents import Content
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.extract import field_tokens, learned_tokens, owners_of
from stream_nb.features.ids import BIN, CATEGORY, kind_of
from stream_nb.features.structured import Fields, read_fields
from stream_nb.model.calibrated import terms
from stream_nb.model.calibrated.common_features import CommonFeatures
from stream_nb.model.calibrated.discounts import discount_cells
from stream_nb.model.calibrated.repeats import Repeats, other_copies
from stream_nb.model.calibrated.scoring import (
    COMMON,
    SCORED_KINDS,
    cell_starts,
    class_shares,
    densities,
    density_scales,
)
from stream_nb.model.method import add_by_document
from stream_nb.model.model import Model

_CHUNK_COST = 450_000  # characters times classes that are read each time the model's lock is taken
_OVERHEAD = 6  # the fixed cost of a character, in classes
_USUAL_LENGTH = 100  # the fixed cost of a document, in characters


class HeldOut(NamedTuple):
    # What each weight multiplies, by document, class and used weight. An extra last class has no counts.
    # The fit must make it lose, or a class that appears after the refit could win every document.
    inputs: Singles
    common: CommonFeatures
    scales: Floats  # what each text's corrections are multiplied by


class Basis(NamedTuple):
    """The classes and their totals when a refit began. Other threads go on changing the model."""

    keys: list[str]
    totals: Ints  # by feature kind and class
    sizes: Floats  # counted documents
    used: Flags  # for each weight, whether the model has any feature of its kind
    discounts: Discounts = Discounts()
    repeats: Repeats = {}

    @classmethod
    def of(cls, counts: Counts) -> Self:
        kinds = counts.vocabulary_sizes[:SCORED_KINDS] > 0
        used = np.append(np.repeat(kinds, terms.NORMS * terms.TERMS), [kinds[BIN], True])
        return cls(counts.keys, counts.totals, counts.counted.astype(float), used)

    @property
    def shares(self) -> Floats:
        return class_shares(self.totals, self.keys, self.discounts)


def hold_out(model: Model, basis: Basis, documents: Sequence[Content], labels: Ints) -> HeldOut:
    """Return the documents' leave-one-out inputs."""
    keys = basis.keys
    inputs = np.zeros((len(documents), len(keys) + 1, basis.used.sum()), np.float32)
    costs = [
        (len(keys) + _OVERHEAD) * (_USUAL_LENGTH + len(d.text or "") + 10 * len(d.features or ())) for d in documents
    ]
    bounds = [*np.unique(np.cumsum(costs) // _CHUNK_COST, return_index=True)[1], len(documents)]
    gain_cache, common, scales = terms.new_gain_cache(basis.shares), CommonFeatures(), np.empty(len(documents))
    for start, end in pairwise(bounds):
        part = slice(start, end)
        texts, scales[part] = _fill(model, basis, gain_cache, Batch(documents[part]), labels[part], inputs[part])
        common.add(texts)
    return HeldOut(inputs, common, scales)


def _fill(
    model: Model, basis: Basis, gain_cache: Floats, batch: Batch, labels: Ints, inputs: Singles
) -> tuple[Tokens, NDArray[np.floating]]:
    """Write one batch's `inputs`. Return its texts' common features, and the factors for their corrections."""
    keys, shares, used = basis.keys, basis.shares, basis.used
    tokens = learned_tokens(model.spec, batch)
    ids, owners = tokens.ids, owners_of(tokens)
    if fields := read_fields(model.spec, batch.features):
        tokens, _ = field_tokens(model.spec, fields, len(batch))
        ids, owners = np.append(ids, tokens.ids), np.append(owners, owners_of(tokens))
    with model.lock:
        found = model.counts.read(ids, keys)

    found = discount_cells(basis.discounts, keys, ids, found, COMMON)
    if basis.repeats:
        rows, others = owners[found.owners], other_copies(basis.repeats, keys, batch.texts, labels)
        left = found.counts - others[rows, found.classes] * (kind_of(ids) < CATEGORY)[found.owners]
        # A copy may lack the feature. The document's own count stays, for `held_out_sums` to take out.
        found = found._replace(counts=np.maximum(left, found.classes == labels[rows]))
    sums = np.zeros((len(batch), len(keys), SCORED_KINDS, terms.TERMS), np.float32)
    masses = np.zeros((len(batch), SCORED_KINDS), np.float32)
    kinds, starts, ks = kind_of(ids), cell_starts(found.owners, len(ids)), terms.smoothings(len(keys))
    left_out = labels[owners]
    totals = terms.held_out_sums(
        kinds, starts, found.classes, found.counts, shares, ks, gain_cache, owners, left_out, sums, masses
    )
    # The text is normalised as one whole, and the named features as another.
    for whole in (masses[:, :CATEGORY], masses[:, CATEGORY:]):
        whole[:] = whole.sum(axis=1, keepdims=True)
    norms = np.stack(terms.norms(masses), axis=-1)
    terms.normalise(sums, norms, np.flatnonzero(used[: -2 : terms.NORMS * terms.TERMS]), inputs)
    out = inputs[:, :-1]
    out[:, :, -1] = np.log(basis.sizes)
    if fields and used[-2]:
        out[:, :, -2] = _held_out_densities(model, keys, fields, labels)

    common = (totals >= COMMON) & (kinds < CATEGORY)
    return Tokens(ids[common], starts_of(np.bincount(owners[common], minlength=len(batch)))), norms[:, 0, 0]


def _held_out_densities(model: Model, keys: list[str], fields: Fields, labels: Ints) -> Floats:
    """Return the Gaussian term by document and class. It is zero if the classes have changed since the refit began."""
    sums, known_numbers = np.zeros((len(labels), len(keys))), np.zeros(len(labels))
    numbers = fields.of_type("number")
    for block in value_blocks(len(numbers), len(keys)):
        own = numbers[block]
        with model.lock:
            if model.counts.keys != keys:
                return np.zeros_like(sums)
            summaries = model.counts.moments.summaries(fields.columns[own], model.counts.numbers)
        _leave_out(summaries, fields.values[own], labels[fields.documents[own]])
        by_class, learned = densities(fields.values[own], summaries)
        add_by_document(sums, fields.documents[own], by_class)
        known_numbers += np.bincount(fields.documents[own], learned, len(labels))
    return sums * density_scales(known_numbers)[:, None]


def _leave_out(summaries: Floats, values: Floats, labels: Ints) -> None:
    """Take each value out of its own class's mean and variance, where enough rows remain."""
    places = np.flatnonzero(summaries[0, np.arange(len(values)), labels] > 2)
    rows, mean, remainder, variance = summaries[:, places, labels[places]]
    distance = values[places] - mean - remainder
    left = ((rows - 1) * variance - distance**2 * rows / (rows - 1)) / (rows - 2)
    summaries[2:, places, labels[places]] = remainder - distance / (rows - 1), np.maximum(left, variance * 1e-9)
