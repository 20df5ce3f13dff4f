"""Spelling out features, from the tokenizer's notes."""

import numpy as np

from stream_nb.model.compiled import at, kernel, signed
from stream_nb.model.delta import Ids, Ints
from stream_nb.model.text.characters import Characters
from stream_nb.model.text.features import BEGIN, END
from stream_nb.model.text.hashing import PAIR, TABLE_SHIFT

SHOWN = 64  # characters of a word; an ellipsis stands for the rest
LONGEST_NAME = 2 * (SHOWN + 1) + 1
_ELLIPSIS, _SPACE, _NEWLINE = map(ord, "… \n")


@kernel
def spell(ids: Ids, words: Ints, places: Ints, letters: Characters, chosen: Ints, out: Characters) -> int:
    """Writes a line for each chosen position of `ids`. Returns the characters written."""
    size = signed(0)
    for position in chosen:
        last = words[position]
        is_pair = signed(ids[position] >> np.uint64(TABLE_SHIFT)) == PAIR
        for word in range(last - is_pair, last + 1):
            begin, end = places[word, BEGIN], places[word, END]
            for index in range(begin, min(end, begin + SHOWN)):
                out[at(size)] = letters[at(index)]
                size += 1
            out[at(size)] = _ELLIPSIS
            size += end - begin > SHOWN
            out[at(size)] = _NEWLINE if word == last else _SPACE
            size += 1
    return size
