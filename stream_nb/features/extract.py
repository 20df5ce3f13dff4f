"""The feature ids that each method counts."""

from typing import Any

import numpy as np

from stream_nb.arrays import Floats, Ids, Ints, starts_of
from stream_nb.documents import Contents
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.ids import BIN, KIND_SHIFT, with_kind
from stream_nb.features.ignored import without_ignored_features, without_ignored_words
from stream_nb.features.structured import Fields
from stream_nb.features.text.repeats import drop_repeats
from stream_nb.features.text.visible import visible_text
from stream_nb.native.jit import allocating_kernel, jit_helper, signed, unsigned
from stream_nb.spec import ModelSpec

MOST_LEARNED = 4096  # features of one text, where floods are damped
# Bits of a number's mantissa that each of its bins keeps: an octave, a quarter of one, a sixteenth, the value itself.
_BIN_BITS = np.array([0, 2, 4, 52], np.uint64)


def text_tokens(spec: ModelSpec, batch: Batch) -> Tokens:
    """Return the features that the method scores in each text."""
    batch = without_ignored_words(spec, batch)
    if spec.traits.ngrams:
        return without_ignored_features(spec, batch.rich(spec.tokenizer))
    words = batch.words(spec.tokenizer)
    return Tokens(*drop_repeats(*words)) if spec.traits.binary else words


def texts_as_read(spec: ModelSpec, texts: list[str]) -> list[str]:
    """Return the texts without markup or ignored words, for steps that do not go through their features."""
    visible = [visible_text(text, spec.tokenizer) for text in texts]
    return [text or "" for text in without_ignored_words(spec, Batch(Contents([*visible], [None] * len(texts)))).texts]


def learned_tokens(spec: ModelSpec, batch: Batch) -> Tokens:
    """Return the features that the method learns. Of a huge text, that may be only those with the lowest hashes."""
    tokens = text_tokens(spec, batch)
    lengths = np.diff(tokens.starts)
    if not spec.traits.damps_floods or lengths.max(initial=0) <= MOST_LEARNED:
        return tokens
    keep = np.ones(len(tokens.ids), bool)
    for row in np.flatnonzero(lengths > MOST_LEARNED):
        start, end = tokens.starts[row : row + 2]
        ranks = with_kind(0, tokens.ids[start:end])
        keep[start + np.argpartition(ranks, MOST_LEARNED)[MOST_LEARNED:]] = False
    return Tokens(tokens.ids[keep], starts_of(np.minimum(lengths, MOST_LEARNED)))


def field_tokens(spec: ModelSpec, fields: Fields, documents: int) -> tuple[Tokens, Ints]:
    """Return the ids that are counted for these named features, and the position in `fields` that each came from."""
    if spec.traits.bins_numbers:
        ids, positions = _with_bins(fields.columns, fields.values, fields.ids)
    else:
        positions = fields.of_type("category")
        ids = fields.ids[positions]
    return Tokens(ids, starts_of(np.bincount(fields.documents.take(positions), minlength=documents))), positions


def owners_of(tokens: Tokens) -> Ints:
    """Return the document of each id."""
    return np.repeat(np.arange(len(tokens.starts) - 1), np.diff(tokens.starts))


def mix(values: Ids) -> Ids:
    """Return a 64-bit hash of each value."""
    for _ in range(2):
        values = (values ^ values >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ values >> np.uint64(32)


_mix: Any = jit_helper(mix)


def set_hashes(tokens: Tokens) -> Ids:
    """Return a hash of each document's set of features."""
    return _sums_of_hashes(*tokens)


@allocating_kernel
def _sums_of_hashes(ids: Ids, starts: Ints) -> Ids:
    sums = np.empty(len(starts) - 1, np.uint64)
    for document in range(len(sums)):
        total = np.uint64(0)
        for position in range(unsigned(starts[document]), unsigned(starts[document + 1])):
            total += _mix(ids[position])
        sums[document] = total
    return sums


@allocating_kernel
def _with_bins(columns: Ints, values: Floats, ids: Ids) -> tuple[Ids, Ints]:
    """Return the ids with each number's bins in place of its 0, and the position that each came from."""
    size = len(ids) + (len(_BIN_BITS) - 1) * (len(ids) - np.count_nonzero(ids))
    out, positions, count = np.empty(size, np.uint64), np.empty(size, np.int64), signed(0)
    for position in range(len(ids)):
        if ids[position]:
            out[unsigned(count)], positions[unsigned(count)] = ids[position], position
            count += 1
            continue
        bits = np.float64(values[position] + 0.0).view(np.uint64)  # the sum makes -0.0 zero
        for kept in _BIN_BITS:
            mixed = _mix(_mix(bits >> np.uint64(52) - kept) ^ _mix(np.uint64(columns[position]) << np.uint64(8) | kept))
            out[unsigned(count)] = mixed & np.uint64((1 << KIND_SHIFT) - 1) | np.uint64(BIN) << np.uint64(KIND_SHIFT)
            positions[unsigned(count)] = position
            count += 1
    return out, positions
