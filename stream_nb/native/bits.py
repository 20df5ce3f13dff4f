"""From the bit masks that `matching` gives to lists of positions."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.native.intrinsics import BLOCK, popcount, store_widened
from stream_nb.native.jit import jit_helper, unsigned

# For each byte value, the positions of its set bits, packed as the bytes of one number.
_BIT_PLACES = np.array([int.from_bytes([n for n in range(8) if byte >> n & 1], "little") for byte in range(256)])


@jit_helper
def list_bits(bits: int, base: int, places: NDArray[np.uint32], count: int) -> int:
    """Append `base` plus the position of each set bit to `places`, and return the new count. It takes no branch."""
    for shift in range(0, BLOCK, 8):
        byte = bits >> shift & 0xFF
        store_widened(places, count, _BIT_PLACES[unsigned(byte)], base + shift)
        count += popcount(byte)
    return count
