"""What an encoder is given of a text: what the words are counted from, so that no disguise works better on it."""

import numpy as np

from stream_nb.features.batch import describe
from stream_nb.features.extract import texts_as_read
from stream_nb.spec import ModelSpec

_PIECES, _PIECE = 8, 4000  # of a huge text, and the characters of each; more than an encoder's windows hold


def text_for_encoder(spec: ModelSpec, text: str) -> str:
    """Return the text without markup, ignored words or disguises.

    >>> text_for_encoder(ModelSpec(), "Your F R E E <b>v1agra</b> is here").lower()
    'your free viagra is here'
    """
    text = texts_as_read(spec, [text])[0]
    if len(text) > _PIECES * _PIECE:
        starts = np.linspace(0, len(text) - _PIECE, _PIECES, dtype=int).tolist()
        text = " ".join(text[start : start + _PIECE] for start in starts)
    return _undisguised(spec, text).encode(errors="ignore").decode()  # its tokenizer takes no half emoji


def _undisguised(spec: ModelSpec, text: str) -> str:
    """Return the text with each disguised word spelled as it is counted. All else stays as it was written."""
    pieces, end = list[str](), 0
    for word in describe(text, spec.tokenizer, rich=False):
        written = text[word.start : word.end]
        is_plain = (written.isascii() and written.isalpha()) or written.casefold() == word.name
        if not is_plain and word.start >= end:
            pieces += text[end : word.start], word.name
            end = word.end
    return "".join(pieces) + text[end:]
