"""A text as a reader sees it, for code that cuts texts up: a cut through markup would change what it means."""

import re

import numpy as np
from numpy.typing import NDArray

from stream_nb.features.text.characters import CODE, Characters, Tables, tables
from stream_nb.features.text.folding import fold
from stream_nb.features.text.tokenize import SPARE
from stream_nb.native.jit import kernel
from stream_nb.native.pystrings import text_at
from stream_nb.spec import Tokenizer

# Tags, references, bidi controls and regional indicators. The other rules need nothing from beyond a word or two.
_NEEDS_CONTEXT = re.compile("[<&[\u202a-\u202e\u2066-\u2069\U0001f1e6-\U0001f1ff]")


@kernel
def _fold(
    text: int,
    characters: Characters,
    expansions: Characters,
    mark_order: NDArray[np.uint8],
    real_accents: NDArray[np.bool_],
    twins: Characters,
    rows: Characters,
    as_seen: bool,
) -> int:
    all_tables = Tables(characters, expansions, mark_order, real_accents, twins)
    return fold(text_at(text), all_tables, rows[0], rows[1], rows[2], rows.shape[1] - SPARE, as_seen)


def visible_text(text: str, tokenizer: Tokenizer) -> str:
    """Return the text without markup and in reading order. It may also be folded to lower case.

    >>> visible_text("fr<!-- x -->ee &#112;rize", "unicode")
    'free prize'
    """
    if tokenizer != "unicode" or not _NEEDS_CONTEXT.search(text):
        return text
    size, room = -1, len(text)
    while size < 0:  # folding can lengthen a text
        room *= 2
        rows = np.empty((3, room + SPARE), np.uint32)
        size = _fold(id(text), *tables(tokenizer), rows, True)
    return str((rows[0, :size] & CODE).data, "utf-32-le", "surrogatepass")
