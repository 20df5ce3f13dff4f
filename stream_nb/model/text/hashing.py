"""Feature ids. They are a stored format: raise COUNTING_VERSION with any change."""

import numpy as np

from stream_nb.model.text.characters import CODE
from stream_nb.model.text.compiled import step

WORD, PAIR, GRAM = 0, 1, 2
TABLE_SHIFT = 61

_ABSORB = np.uint64(0x9E3779B97F4A7C15)
_FINISH = np.uint64(0xD6E8FEB86659FD93)
_OFFSET = np.uint64(0xA0761D6478BD642F)


@step
def absorb(state: np.uint64, value: np.uint64) -> np.uint64:
    """Mixes xor, multiplication and rotation, so that no algebra gives two words one state. A word starts from 0."""
    product = (state ^ (value + _OFFSET)) * _ABSORB
    return (product << np.uint64(29)) | (product >> np.uint64(35))


@step
def absorb_character(state: np.uint64, character: int) -> np.uint64:
    return absorb(state, np.uint64(character & CODE))


@step
def feature_id(state: np.uint64, table: int) -> np.uint64:
    mixed = state * _FINISH
    mixed = (mixed ^ (mixed >> np.uint64(32))) >> np.uint64(64 - TABLE_SHIFT)
    return max(mixed, np.uint64(1)) | (np.uint64(table) << np.uint64(TABLE_SHIFT))
