"""The names of features, spelled from the word spans that the tokenizer recorded."""

import numpy as np

from stream_nb.arrays import Ids, Ints
from stream_nb.features.ids import KIND_SHIFT, PAIR
from stream_nb.features.text.characters import Characters
from stream_nb.features.text.tokenize import BEGIN, END
from stream_nb.native.jit import kernel, signed, unsigned

SHOWN = 64  # characters of a word that a name shows; an ellipsis stands for the rest
LONGEST_NAME = 2 * (SHOWN + 1) + 1
_ELLIPSIS, _SPACE, _NEWLINE = map(ord, "… \n")


@kernel
def spell(ids: Ids, words: Ints, places: Ints, letters: Characters, chosen: Ints, out: Characters) -> int:
    """Write the name of each chosen position of `ids` to `out`, one a line. Return the number of characters."""
    size = signed(0)
    for position in chosen:
        last = words[position]
        is_pair = signed(ids[position] >> np.uint64(KIND_SHIFT)) == PAIR
        for word in range(last - is_pair, last + 1):
            begin, end = places[word, BEGIN], places[word, END]
            for index in range(begin, min(end, begin + SHOWN)):
                out[unsigned(size)] = letters[unsigned(index)]
                size += 1
            out[unsigned(size)] = _ELLIPSIS
            size += end - begin > SHOWN
            out[unsigned(size)] = _NEWLINE if word == last else _SPACE
            size += 1
    return size
