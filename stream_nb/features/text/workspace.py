"""The arrays that the passes over one document share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.features.text.characters import Characters


class Workspace(NamedTuple):
    """Working arrays for one document. Word i is chars[begins[i]:ends[i]]."""

    chars: Characters
    origins: Characters  # each character's position in the original text
    begins: NDArray[np.uint32]
    ends: NDArray[np.uint32]
    alerts: NDArray[np.uint32]  # positions that may be in a link, or in spaced, stretched or unspaced letters
    hashes: NDArray[np.uint64]
