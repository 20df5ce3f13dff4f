"""Groups texts that are nearly the same, by MinHash over their word pairs (Broder, 1997)."""

import numpy as np
from numpy import uint32, uint64
from numpy.typing import NDArray

from stream_nb.arrays import Bytes, Ids, Ints
from stream_nb.documents import text_hash
from stream_nb.features.batch import Batch
from stream_nb.features.extract import mix
from stream_nb.native.jit import kernel
from stream_nb.native.probing import scramble
from stream_nb.spec import Tokenizer

_Hashes = NDArray[uint32]

SIGNATURE_BYTES = 32
SIMILARITY = 0.6  # the share of their word pairs that near-copies have in common (Jaccard)
_BAND = 3  # bytes
_FEWEST_WORDS = 4  # shorter texts, such as "thank you", recur without being copied
_MULTIPLIERS = (mix(np.arange(1, SIGNATURE_BYTES + 1, dtype=uint64)) | uint64(1)).astype(uint32)


def signatures(batch: Batch, tokenizer: Tokenizer) -> Bytes:
    """Return a row of bytes for each document. Two rows agree in about the share of pairs that their texts share.

    Documents whose `features` differ are not copies. A row of zeros stands for a text that is too short to tell.
    """
    salts = [text_hash(repr(sorted(d.features.items()))) if d.features else 0 for d in batch.documents]
    result = np.zeros((len(batch), SIGNATURE_BYTES), np.uint8)
    _min_hash(*batch.words(tokenizer), np.array(salts, uint64), _MULTIPLIERS, np.empty_like(_MULTIPLIERS), result)
    return result


def group_near_copies(signatures: Bytes) -> Ints:
    """Return, for each row, the first row of its group.

    Two groups merge only if their first rows are alike, so that no long chain of small changes links unlike texts.
    """
    leaders = np.arange(len(signatures))
    rows = np.flatnonzero(signatures.any(axis=1))
    # Only the groups of rows that agree in a whole band of bytes are compared.
    for start in range(0, SIGNATURE_BYTES - _BAND + 1, _BAND):
        band = signatures[rows, start : start + _BAND] @ 256 ** np.arange(_BAND)
        _, firsts, buckets = np.unique(band, return_index=True, return_inverse=True)
        pairs = np.sort([leaders[rows], leaders[rows[firsts[buckets]]]], axis=0)
        earlier, later = pairs[:, pairs[0] != pairs[1]]
        alike = np.count_nonzero(signatures[earlier] == signatures[later], axis=1) >= SIMILARITY * SIGNATURE_BYTES
        np.minimum.at(leaders, later[alike], earlier[alike])
        while not np.array_equal(leaders, further := leaders[leaders]):
            leaders = further
    return leaders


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
