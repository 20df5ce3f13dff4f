"""Documents and their features."""

import secrets
import struct
import unicodedata
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.documents import Content
from stream_nb.model.spec import Tokenizer
from stream_nb.model.text.characters import CODE, tables
from stream_nb.model.text.features import CODE_BITS, FEATURES_PER_CHARACTER, ROWS, SPARE, tokenize
from stream_nb.model.text.hashing import GRAM, PAIR, TABLE_SHIFT, WORD

__all__ = ["GRAM", "PAIR", "TABLE_SHIFT", "WORD", "Batch", "Named", "Tokens", "describe", "word_id"]

# Strangers choose the words, so they must not know which ones share a slot.
_SALT = secrets.randbits(63) | 1
_NO_SLOTS = np.empty(0, np.uint32)
_NO_NOTES = np.empty((0, 3), np.int64)


class Tokens(NamedTuple):
    """Document i owns ids[starts[i]:starts[i + 1]]. An id is never 0, and its top three bits name its table."""

    ids: NDArray[np.uint64]
    starts: NDArray[np.int64]


class Named(NamedTuple):
    """A feature, and the part of the text that it came from: for a gram, the whole word."""

    id: int
    name: str
    start: int
    end: int


class Batch:
    """Documents, with each tokenisation made once and shared by the models."""

    def __init__(self, documents: Sequence[Content]) -> None:
        self.documents = documents
        self._tokens: dict[tuple[Tokenizer, bool], Tokens] = {}

    def __len__(self) -> int:
        return len(self.documents)

    def words(self, tokenizer: Tokenizer) -> Tokens:
        """Every word, repeats kept."""
        return self._tokenized(tokenizer, rich=False)

    def rich(self, tokenizer: Tokenizer) -> Tokens:
        """Words, adjacent pairs and the 4-grams inside words, each once per document."""
        return self._tokenized(tokenizer, rich=True)

    def _tokenized(self, tokenizer: Tokenizer, rich: bool) -> Tokens:
        if (tokenizer, rich) not in self._tokens:
            texts = [document.text or "" for document in self.documents]
            self._tokens[tokenizer, rich] = _run(texts, tokenizer, rich, noted=False)[0]
        return self._tokens[tokenizer, rich]


def _run(
    texts: list[str], tokenizer: Tokenizer, rich: bool, noted: bool
) -> tuple[Tokens, NDArray[np.uint32], NDArray[np.int64]]:
    """The features, the last text's workspace, and the notes."""
    text = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    longest = int(lengths[lengths.argmax()]) if texts else 0
    growth = 1  # folding can lengthen a text, up to 18 times
    while True:
        room = (longest * 3 + 64) * growth
        rows = np.empty((ROWS, room + SPARE), np.uint32)
        hashes = np.empty(room + SPARE, np.uint64)
        seen = np.zeros(1 << (FEATURES_PER_CHARACTER * room).bit_length(), np.uint32) if rich else _NO_SLOTS
        ids = np.empty(
            (FEATURES_PER_CHARACTER if rich else 1) * len(text) * growth + FEATURES_PER_CHARACTER * room + 1, np.uint64
        )
        notes = np.empty((len(ids), 3), np.int64) if noted else _NO_NOTES
        starts = np.zeros(len(texts) + 1, np.int64)
        starts[1:] = lengths
        if tokenize(text, starts, *tables(tokenizer), rows, hashes, seen, _SALT, ids, notes):
            return Tokens(ids[: starts[-1]], starts), rows, notes
        growth *= 3


def describe(text: str, tokenizer: Tokenizer, rich: bool, only: Container[int] | None = None) -> list[Named]:
    """The features of one text, in the order that `Batch` gives them. Naming is slow: `only` picks the ids worth it.

    >>> [feature.name for feature in describe("FREE cash", "unicode", rich=True)]
    ['free', 'cash', 'free cash', '[fre…', '…fre]', '[cas…', '…cash…', '…ash]']
    """
    tokens, rows, notes = _run([text], tokenizer, rich, noted=rich)
    chars, origins, begins, ends = (row.data for row in rows[:4])

    def spell(word: int) -> str:
        return _text(*[character & CODE for character in chars[begins[word] : ends[word]]])

    features = []
    for position, feature in enumerate(tokens.ids.tolist()):
        if only is not None and feature not in only:
            continue
        word, three, last = notes[position].tolist() if rich else (position, 0, 0)
        table = feature >> TABLE_SHIFT
        if table == GRAM:
            name = _gram_name(three, last)
        else:
            name = f"{spell(word - 1)} {spell(word)}" if table == PAIR else spell(word)
        if tokenizer == "unicode":
            name = unicodedata.normalize("NFC", name)
        first_word = word - (table == PAIR)
        features.append(Named(feature, name, origins[begins[first_word]], origins[ends[word] - 1] + 1))
    return features


def _text(*codes: int) -> str:
    """Lone surrogates are replaced, so that any name can be printed."""
    return struct.pack(f"<{len(codes)}I", *codes).decode("utf-32-le", "replace")


def _gram_name(three: int, last: int) -> str:
    gram = _text(three >> 2 * CODE_BITS, three >> CODE_BITS & CODE, three & CODE, last)
    return ("[" if gram[0] == " " else "…") + gram.strip(" ") + ("]" if gram[-1] == " " else "…")


def word_id(word: str, tokenizer: Tokenizer) -> int | None:
    """The id of what a user calls one word, which may be a link's host. None if it is not one word."""
    features = describe(word, tokenizer, rich=False)
    if len(features) > 1 and "." in word:
        features = describe(f"http://{word}", tokenizer, rich=False)
    return features[0].id if len(features) == 1 else None
