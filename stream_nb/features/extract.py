"""The feature ids that each method counts."""

import numpy as np

from stream_nb.arrays import Ids, Ints, starts_of
from stream_nb.documents import Contents
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.ids import BIN, with_kind
from stream_nb.features.ignored import without_ignored_features, without_ignored_words
from stream_nb.features.structured import Fields
from stream_nb.features.text.repeats import drop_repeats
from stream_nb.features.text.visible import visible_text
from stream_nb.spec import ModelSpec

MOST_LEARNED = 4096  # features of one text, where floods are damped
# Bits of a number's mantissa that each of its bins keeps: an octave, a quarter of one, a sixteenth, the value itself.
_BIN_BITS = np.array([0, 2, 4, 52], np.uint64)
_BLOCK = 1 << 16  # ids; keeps temporary arrays small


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
    if not spec.traits.bins_numbers:
        positions = fields.of_type("category")
        ids = fields.ids[positions]
    else:
        numbers = fields.of_type("number")
        grid = np.zeros((len(fields.ids), len(_BIN_BITS)), np.uint64)
        grid[:, 0] = fields.ids
        bits = (fields.values[numbers, None] + 0.0).view(np.uint64)  # the sum makes -0.0 zero
        column = mix(fields.columns[numbers, None].view(np.uint64) << np.uint64(8) | _BIN_BITS)
        grid[numbers] = with_kind(BIN, mix(mix(bits >> np.uint64(52) - _BIN_BITS) ^ column))
        positions, ids = np.nonzero(grid)[0], grid[grid != 0]
    return Tokens(ids, starts_of(np.bincount(fields.documents[positions], minlength=documents))), positions


def owners_of(tokens: Tokens) -> Ints:
    """Return the document of each id."""
    return np.repeat(np.arange(len(tokens.starts) - 1), np.diff(tokens.starts))


def set_hashes(tokens: Tokens) -> Ids:
    """Return a hash of each document's set of features."""
    sums = np.zeros(len(tokens.ids) + 1, np.uint64)
    for start in range(0, len(tokens.ids), _BLOCK):
        sums[start + 1 : start + 1 + _BLOCK] = mix(tokens.ids[start : start + _BLOCK])
    np.cumsum(sums, out=sums)
    return np.diff(sums[tokens.starts])


def mix(values: Ids) -> Ids:
    """Return a 64-bit hash of each value."""
    for _ in range(2):
        values = (values ^ values >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ values >> np.uint64(32)
