"""Documents and their features."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import starts_of
from stream_nb.documents import Content, Contents
from stream_nb.features.ids import GRAM, PAIR, kind_of
from stream_nb.features.text.characters import Characters, tables
from stream_nb.features.text.feature_names import LONGEST_NAME, spell
from stream_nb.features.text.masking import mask_numbers
from stream_nb.features.text.repeats import new_sieve
from stream_nb.features.text.tokenize import DOCUMENT, END, PLACE_COLUMNS, ROWS, SPARE, TEXT_END, TEXT_START, tokenize
from stream_nb.features.vectors.packing import pack_vector
from stream_nb.native.string_lists import locate
from stream_nb.spec import Tokenizer

_HUGE = 1 << 15  # characters
_REFERENCE = re.compile(r"&(?:#[xX][0-9a-fA-F]+;?|#[0-9]+;?|[0-9a-zA-Z]+;)")
_NO_SIEVE = new_sieve(0, 0)
_NO_NOTES = np.empty(0, np.int64), np.empty((0, PLACE_COLUMNS), np.int64), np.empty(0, np.uint32)


class Tokens(NamedTuple):
    """Document i owns ids[starts[i]:starts[i + 1]]. An id is never 0, and its top three bits name its kind."""

    ids: NDArray[np.uint64]
    starts: NDArray[np.int64]

    def part(self, documents: slice) -> "Tokens":
        starts = self.starts[documents.start : documents.stop + 1]
        return Tokens(self.ids[starts[0] : starts[-1]], starts - starts[0])

    def replaced(self, rows: list[int], others: "Tokens") -> "Tokens":
        """Return these tokens, with those of `others` for the documents in `rows`, which rise."""
        lengths, pieces, end = np.diff(self.starts), list[NDArray[np.uint64]](), 0
        lengths[rows] = np.diff(others.starts)
        gaps = zip(self.starts[rows].tolist(), self.starts[1:][rows].tolist(), strict=True)
        for (start, stop), own in zip(gaps, starmap(slice, pairwise(others.starts.tolist())), strict=True):
            pieces += self.ids[end:start], others.ids[own]
            end = stop
        return Tokens(np.concatenate([*pieces, self.ids[end:]]), starts_of(lengths))


class FeatureSpan(NamedTuple):
    """A word or a pair, and the part of the text that it came from."""

    id: int
    name: str
    start: int
    end: int


class TokensWithSpans(NamedTuple):
    """Features, with the words that they came from."""

    tokens: Tokens
    words: NDArray[np.int64]  # each id's row of `places`; for a pair, its second word's
    places: NDArray[np.int64]  # see PLACE_COLUMNS
    letters: Characters
    tokenizer: Tokenizer

    def masked(self) -> "TokensWithSpans":
        """Return the same features, with # for each digit of a long number in their names."""
        letters = self.letters[: self.places[:, END].max(initial=0)].copy()
        mask_numbers(letters, self.places)
        return self._replace(letters=letters)

    def spans(self, texts: Sequence[str], positions: NDArray[np.int64]) -> list[tuple[int, int]]:
        """Return the start and the end, in its own text, of the word or the pair at each of these positions."""
        last, is_pair = self.words[positions], kind_of(self.tokens.ids[positions]) == PAIR
        both = self.places[[last - is_pair, last]]  # a pair's words, in either order in the text
        starts, ends = both[..., TEXT_START].min(axis=0).tolist(), both[..., TEXT_END].max(axis=0).tolist()
        for number, owner in enumerate(both[1, :, DOCUMENT].tolist() if self.tokenizer == "unicode" else ()):
            # A letter that came from a character reference has only the position of its "&".
            if found := _REFERENCE.match(texts[owner], ends[number] - 1):
                ends[number] = found.end()
        return list(zip(starts, ends, strict=True))

    def names(self, positions: NDArray[np.int64]) -> list[str]:
        """Return the names of the ids at these positions. A 4-gram is named after its word."""
        return msgspec.json.decode(self.json_names(positions), type=list[str])

    def json_names(self, positions: NDArray[np.int64]) -> bytes:
        """Return `names` as a JSON array, which spares an object for each."""
        out = np.empty(len(positions) * LONGEST_NAME + 2, np.uint32)
        size = spell(self.tokens.ids, self.words, self.places, self.letters, positions, out)
        # Lone surrogates are replaced, so that any name can be printed.
        array = str(out[:size].data, "utf-32-le", "replace")
        return (array if self.tokenizer == "whitespace" else unicodedata.normalize("NFC", array)).encode()


class Batch:
    """Documents, with each tokenisation made once and shared by the models."""

    def __init__(self, documents: Sequence[Content]) -> None:
        self.documents = documents
        self.texts = documents.texts if isinstance(documents, Contents) else [document.text for document in documents]
        self._tokens: dict[tuple[Tokenizer, bool], Tokens] = {}

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def features(self) -> list[Any]:
        documents = self.documents
        return documents.features if isinstance(documents, Contents) else [d.features for d in documents]

    @cached_property
    def vectors(self) -> list[bytes | None]:
        """The vectors that the documents brought, packed. An invalid one is None."""
        documents = self.documents
        return documents.vectors if isinstance(documents, Contents) else [pack_vector(d.vector) for d in documents]

    @cached_property
    def embeddings(self) -> list[bytes | None]:
        documents = self.documents
        return documents.embeddings if isinstance(documents, Contents) else [d.embedding for d in documents]

    def words(self, tokenizer: Tokenizer) -> Tokens:
        """Return every word, with repeats."""
        return self._tokenized(tokenizer, rich=False)

    def rich(self, tokenizer: Tokenizer) -> Tokens:
        """Return the words, adjacent pairs and the 4-grams inside words, each once per document."""
        return self._tokenized(tokenizer, rich=True)

    def noted(self, tokenizer: Tokenizer, rich: bool) -> TokensWithSpans:
        return _run(self.texts, tokenizer, rich, noted=True)

    def edited(self, changes: Mapping[int, str]) -> "Batch":
        """Return a batch of the texts alone, with these in their rows. Only they are tokenized again."""
        texts, rows = list(self.texts), sorted(changes)
        for row in rows:
            texts[row] = changes[row]
        batch = Batch(Contents(texts, [None] * len(texts)))
        for (tokenizer, rich), tokens in self._tokens.items():
            changed = _run([changes[row] for row in rows], tokenizer, rich, noted=False).tokens
            batch._tokens[tokenizer, rich] = tokens.replaced(rows, changed)
        return batch

    def _tokenized(self, tokenizer: Tokenizer, rich: bool) -> Tokens:
        if (tokenizer, rich) not in self._tokens:
            self._tokens[tokenizer, rich] = _run(self.texts, tokenizer, rich, noted=False).tokens
        return self._tokens[tokenizer, rich]


def _run(texts: list[Any], tokenizer: Tokenizer, rich: bool, noted: bool) -> TokensWithSpans:
    identities, lengths = locate(texts)
    if (absent := int(np.count_nonzero(lengths < 0))) and absent != texts.count(None):
        raise TypeError("a text must be a string or None")
    longest, total = int(lengths.max(initial=0)), int(lengths.sum()) + absent
    growth = 1  # folding can lengthen a text, up to 18 times
    while True:
        # Leave room to grow, but less for a huge text: very large arrays get fresh memory, which is slow to fill.
        room = (longest + 2 * min(longest, _HUGE) + 64) * growth
        rows = np.empty((ROWS, room + SPARE), np.uint32)
        hashes = np.empty(room + SPARE, np.uint64)
        candidates = np.empty(2 * room * rich, np.uint64)
        sieve = new_sieve(len(candidates), total) if rich else _NO_SIEVE
        ids = np.empty((3 if rich else 1) * (total - longest) * growth + 2 * room, np.uint64)
        notes, places, letters = _NO_NOTES
        if noted:
            most = total * growth + room
            notes, letters = np.empty(len(ids), np.int64), np.empty(most, np.uint32)
            places = np.empty((most, PLACE_COLUMNS), np.int64)
        starts = np.zeros(len(texts) + 1, np.int64)
        rules = *tables(tokenizer), tokenizer == "unicode"
        words = tokenize(identities, starts, *rules, rows, hashes, candidates, *sieve, ids, notes, places, letters)
        if words >= 0:
            return TokensWithSpans(
                Tokens(ids[: starts[-1]], starts), notes[: starts[-1]], places[:words], letters, tokenizer
            )
        growth *= 3


def describe(text: str, tokenizer: Tokenizer, rich: bool, masked: bool = False) -> list[FeatureSpan]:
    """Return the words of one text and, if `rich`, its pairs, in the order that `Batch` gives them.

    With `masked`, they are named as in evidence, where long numbers are hidden.

    >>> [feature.name for feature in describe("FREE cash", "unicode", rich=True)]
    ['free', 'cash', 'free cash']
    """
    noted = _run([text], tokenizer, rich, noted=True)
    positions = np.flatnonzero(kind_of(noted.tokens.ids) != GRAM)
    ids, names = noted.tokens.ids[positions].tolist(), (noted.masked() if masked else noted).names(positions)
    spans = noted.spans([text], positions)
    return [FeatureSpan(id, name, *span) for id, name, span in zip(ids, names, spans, strict=True)]


def word_id(word: str, tokenizer: Tokenizer) -> int | None:
    """Return the id of a word or of a link's host, or None if this is not one word."""
    features = describe(word, tokenizer, rich=False)
    if len(features) > 1 and "." in word:
        features = describe(f"http://{word}", tokenizer, rich=False)
    if len(features) == 2 and features[1].name.startswith(f"{features[0].name}/"):  # a host, and an account on it
        return features[1].id
    return features[0].id if len(features) == 1 else None
