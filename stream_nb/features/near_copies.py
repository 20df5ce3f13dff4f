"""Groups texts that are nearly the same, by MinHash over their word pairs (Broder, 1997)."""

import numpy as np
from numpy import uint32, uint64
from numpy.typing import NDArray

from stream_nb.arrays import Bytes, Ids, Ints, Singles
from stream_nb.documents import text_hash
from stream_nb.features.batch import Batch
from stream_nb.features.extract import mix
from stream_nb.native.jit import jit_helper, kernel
from stream_nb.native.probing import new_salt, scramble
from stream_nb.spec import Tokenizer

_Hashes = NDArray[uint32]

SIGNATURE_BYTES = 32
SIMILARITY = 0.6  # the share of their word pairs that near-copies have in common (Jaccard)
_BAND = 3  # bytes
_FEWEST_WORDS = 4  # shorter texts, such as "thank you", recur without being copied
_MULTIPLIERS = (mix(np.arange(1, SIGNATURE_BYTES + 1, dtype=uint64)) | uint64(1)).astype(uint32)


def signatures(batch: Batch, tokenizer: Tokenizer, texts_alone: bool = False) -> Bytes:
    """Return a row of bytes for each document. Two rows agree in about the share of pairs that their texts share.

    Documents whose `features` differ are not copies, unless `texts_alone`.
    A row of zeros stands for a text that is too short to tell.
    """
    features, salts = batch.features, np.zeros(len(batch), uint64)
    if not texts_alone and any(features):
        salts[:] = [text_hash(repr(sorted(own.items()))) if own else 0 for own in features]
    result = np.zeros((len(batch), SIGNATURE_BYTES), np.uint8)
    _min_hash(*batch.words(tokenizer), salts, _MULTIPLIERS, np.empty_like(_MULTIPLIERS), result)
    return result


def similarities(signatures: Bytes, other: Bytes) -> Singles:
    """Return the share of its bytes in which each signature agrees with `other`."""
    return np.asarray((signatures == other) @ np.full(SIGNATURE_BYTES, 1 / SIGNATURE_BYTES, np.float32))


def group_near_copies(signatures: Bytes) -> Ints:
    """Return, for each row, the first row of its group.

    Two groups merge only if their first rows are alike, so that no long chain of small changes links unlike texts.
    """
    leaders, rows = np.arange(len(signatures)), np.flatnonzero(signatures.view(uint64).any(axis=1))
    buckets = np.empty(2 << len(rows).bit_length(), np.int32)
    _merge_groups(signatures, rows, new_salt(), np.empty(len(rows), uint32), buckets, leaders)
    return leaders


@kernel
def _merge_groups(
    signatures: Bytes, rows: Ints, salt: uint64, bands: _Hashes, buckets: NDArray[np.int32], leaders: Ints
) -> None:
    """For each band of bytes, compare each row's group with that of the first row that agrees with it in the band."""
    mask = uint64(len(buckets) - 1)
    for start in range(0, SIGNATURE_BYTES - _BAND + 1, _BAND):
        buckets[:] = -1
        for i in range(len(rows)):
            bands[i] = 0
            for byte in range(start, start + _BAND):
                bands[i] = bands[i] << 8 | signatures[rows[i], byte]
        for i in range(len(rows)):
            slot = uint64(bands[i]) * salt >> uint64(32) & mask
            while buckets[slot] >= 0 and bands[buckets[slot]] != bands[i]:
                slot = slot + uint64(1) & mask
            if buckets[slot] < 0:
                buckets[slot] = i
                continue
            one, other = _leader(leaders, rows[buckets[slot]]), _leader(leaders, rows[i])
            if one != other and _agreement(signatures, one, other) >= SIMILARITY * SIGNATURE_BYTES:
                leaders[max(one, other)] = min(one, other)
    for row in range(len(leaders)):
        leaders[row] = leaders[leaders[row]]


@jit_helper
def _leader(leaders: Ints, row: int) -> int:
    while leaders[row] != row:
        leaders[row] = leaders[leaders[row]]
        row = leaders[row]
    return row


@jit_helper
def _agreement(signatures: Bytes, one: int, other: int) -> int:
    same = 0
    for byte in range(SIGNATURE_BYTES):
        same += signatures[one, byte] == signatures[other, byte]
    return same


@kernel
def _min_hash(words: Ids, starts: Ints, salts: Ids, multipliers: _Hashes, least: _Hashes, result: Bytes) -> None:
    for document in range(len(result)):
        if starts[document + 1] - starts[document] < _FEWEST_WORDS:
            continue
        least[:] = 0xFFFFFFFF
        previous = salts[document]
        for word in words[starts[document] : starts[document + 1]]:
            pair = uint32(scramble(scramble(previous) + word) >> uint64(32))
            previous = word ^ salts[document]
            for i in range(len(least)):
                least[i] = min(least[i], uint32(pair * multipliers[i]))
        for i in range(len(least)):
            result[document, i] = scramble(uint64(least[i])) >> uint64(56)
