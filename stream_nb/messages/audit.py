"""Drawing documents for audit. A draw is a hash, so replays agree, and a label's id tells whether it was drawn."""

from collections.abc import Sequence

import numpy as np
from msgspec.json import encode
from xxhash import xxh32_intdigest

from stream_nb.arrays import Floats
from stream_nb.documents import text_hash
from stream_nb.features.batch import Batch
from stream_nb.messages.json_kernels import SPARE, draw_ids


def id_draws(model_name: str, quoted_ids: bytes, count: int) -> Floats:
    """Return a number in [0, 1) for each of the `count` ids of a JSON array. Those below `audit` are drawn."""
    draws = np.empty(count)
    draw_ids(np.frombuffer(quoted_ids + SPARE, np.uint8), _seed(model_name), draws)
    return draws


def audit_draws(model_name: str, quoted_ids: bytes, batch: Batch, unnamed: Sequence[int]) -> Floats:
    """Return each document's draw: by its id or, for the rows in `unnamed`, by its content."""
    draws, seed = id_draws(model_name, quoted_ids, len(batch)), _seed(model_name)
    for row in unnamed:
        document = batch.documents[row]
        content = f"{document.text or ''}{sorted((document.features or {}).items())}{batch.vectors[row] or ''!s}"
        draws[row] = (text_hash(content, seed) >> 11) / 2**53
    return draws


def _seed(model_name: str) -> int:
    return xxh32_intdigest(encode(model_name))
