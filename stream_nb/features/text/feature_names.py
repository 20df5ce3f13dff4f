"""The names of features, spelled from the word spans that the tokenizer recorded."""

import numpy as np

from stream_nb.arrays import Ids, Ints
from stream_nb.features.ids import KIND_SHIFT, PAIR
from stream_nb.features.text.characters import Characters
from stream_nb.features.text.tokenize import BEGIN, END
from stream_nb.native.jit import jit_helper, kernel, signed, unsigned

SHOWN = 64  # characters of a word that a name shows; an ellipsis stands for the rest
_ELLIPSIS, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _OPEN, _CLOSE = map(ord, '… "\\,[]')
_ESCAPES = np.array([list(b"\\u%04x" % code) for code in range(_SPACE)], np.uint32)
_ESCAPED = len("\\u0000")
LONGEST_NAME = 2 * (_ESCAPED * SHOWN + 3)  # as JSON


@kernel
def spell(ids: Ids, words: Ints, places: Ints, letters: Characters, chosen: Ints, out: Characters) -> int:
    """Write the names of the chosen positions of `ids` to `out`, as a JSON array. Return its size."""
    out[0], size = _OPEN, signed(1)
    for position in chosen:
        last = words[position]
        is_pair = signed(ids[position] >> np.uint64(KIND_SHIFT)) == PAIR
        for word in range(last - is_pair, last + 1):
            begin, end = places[word, BEGIN], places[word, END]
            out[unsigned(size)] = _SPACE if is_pair and word == last else _QUOTE
            size += 1
            for index in range(begin, min(end, begin + SHOWN)):
                size = _write(out, size, signed(letters[unsigned(index)]))
            out[unsigned(size)] = _ELLIPSIS
            size += end - begin > SHOWN
        out[unsigned(size)], out[unsigned(size + 1)] = _QUOTE, _COMMA
        size += 2
    size -= len(chosen) > 0
    out[unsigned(size)] = _CLOSE
    return size + 1


@jit_helper
def _write(out: Characters, size: int, letter: int) -> int:
    if letter >= _SPACE:
        out[unsigned(size)] = _BACKSLASH
        size += (letter == _QUOTE) | (letter == _BACKSLASH)
        out[unsigned(size)] = letter
        return size + 1
    for index in range(_ESCAPED):
        out[size + index] = _ESCAPES[letter, index]
    return size + _ESCAPED
