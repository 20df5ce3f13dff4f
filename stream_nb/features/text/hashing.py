"""The hashes behind feature ids. They are a stored format: raise COUNTING_VERSION with any change."""

import numpy as np

from stream_nb.features.ids import KIND_SHIFT
from stream_nb.features.text.characters import CODE, JOINS_LEFT, UNSPACED, Characters
from stream_nb.native.intrinsics import any_of_eight, eight_bytes
from stream_nb.native.jit import jit_helper, unsigned

_ABSORB = np.uint64(0x9E3779B97F4A7C15)
_FINISH = np.uint64(0xD6E8FEB86659FD93)
_OFFSET = np.uint64(0xA0761D6478BD642F)
_ALL = np.uint64(2**64 - 1)
_HIGH_CODE_BITS = np.uint64(int.from_bytes(bytes([CODE >> 16]) * 8))


@jit_helper
def absorb(state: np.uint64, value: np.uint64) -> np.uint64:
    """Mix a value into a hash state. Xor, addition, multiplication and rotation together resist crafted collisions."""
    product = (state ^ (value + _OFFSET)) * _ABSORB
    return (product << np.uint64(29)) | (product >> np.uint64(35))


@jit_helper
def hash_word(chars: Characters, begin: int, end: int) -> np.uint64:
    """Return the hash of chars[begin:end]. It takes eight characters at a time, so most words need one round."""
    if not chars[unsigned(begin)] & (JOINS_LEFT | UNSPACED):  # an ideograph or a symbol
        return absorb(_OFFSET, np.uint64(chars[unsigned(begin)] & CODE))
    state = np.uint64(end - begin)
    while True:
        present = _ALL >> np.uint64(64 - 8 * min(end - begin, 8))
        low, middle = eight_bytes(chars, begin, 0) & present, np.uint64(0)
        state = absorb(state, low)
        if any_of_eight(chars, begin, CODE & ~0xFF):
            middle = eight_bytes(chars, begin, 8) & present
            high = eight_bytes(chars, begin, 16) & present & _HIGH_CODE_BITS
            if middle | high:
                state = absorb(absorb(state, middle), high)
        state = absorb(state, low + middle)  # twice, so that nobody can solve for letters that give a chosen hash
        begin += 8
        if begin >= end:
            return state


@jit_helper
def feature_id(state: np.uint64, kind: int) -> np.uint64:
    """Return the id for a hash: its kind in the top bits, and never zero in the rest."""
    mixed = state * _FINISH
    mixed = (mixed ^ (mixed >> np.uint64(32))) >> np.uint64(64 - KIND_SHIFT)
    return max(mixed, np.uint64(1)) | (np.uint64(kind) << np.uint64(KIND_SHIFT))
