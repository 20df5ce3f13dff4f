"""The arrays that the passes over one document share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.features.text.characters import Characters


class Workspace(NamedTuple):
    """Room for one document. Word i is chars[begins[i]:ends[i]]."""

    chars: Characters
    origins: Characters
    begins: NDArray[np.uint32]
    ends: NDArray[np.uint32]
    alerts: NDArray[np.uint32]  # places in words that may need more than hashing
    hashes: NDArray[np.uint64]
