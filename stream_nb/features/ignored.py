"""The setting `ignore`: words that are cut out of a text before its features are taken."""

import re
import unicodedata
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Flags, Ids, Ints
from stream_nb.documents import Contents, Document
from stream_nb.features.batch import Batch, Tokens, TokensWithSpans, describe
from stream_nb.features.ids import GRAM, WORD, kind_of
from stream_nb.features.text.feature_names import SHOWN
from stream_nb.features.text.tokenize import BEGIN, DOCUMENT, END
from stream_nb.spec import ModelSpec, Tokenizer

_FILTER_SIZE = 1 << 16
_CUT_AT_ONCE = 200_000  # characters, about; the tokenizer's notes take some 70 bytes for each
_NOT_ASCII = 128
_SHORTEST_SPACED = 3  # letters
_ACCENTS = re.compile("[\u0300-\u036f]")
_DOUBLED = re.compile(r"([^\W\d])\1+")


class _IdSet:
    def __init__(self, ids: list[int]) -> None:
        self._ids: Ids = np.unique(np.array(ids, np.uint64))
        self._filter: Flags = np.zeros(_FILTER_SIZE, bool)  # by an id's low bits; it rules out nearly all others
        self._filter[self._ids.astype(np.uint16)] = True

    def positions_in(self, ids: Ids) -> Ints:
        maybe = np.flatnonzero(self._filter.take(ids.astype(np.uint16)))
        return np.asarray(maybe[self._ids[np.searchsorted(self._ids[:-1], ids[maybe])] == ids[maybe]])


class _Ignored(NamedTuple):
    phrases: dict[str, list[list[str]]]  # each as its words' plain spellings, under the first of those
    spellings: set[str]  # of all their words
    outlines: Flags  # by a word's first and last character, whether it may have one of those spellings
    signs: _IdSet  # a text that has one of the phrases has one of these features
    features: _IdSet  # the ids and 4-grams of the entries that are one word


def without_ignored_words(spec: ModelSpec, batch: Batch) -> Batch:
    """Return the batch's texts with the ignored words cut out. That is the batch itself if it has none."""
    if not spec.ignore:
        return batch
    ignored, tokens = _compiled(spec.ignore, spec.tokenizer), batch.rich(spec.tokenizer)
    rows = np.unique(np.searchsorted(tokens.starts, ignored.signs.positions_in(tokens.ids), "right") - 1)
    if not len(rows):
        return batch
    changes, pages = {}, np.cumsum([len(batch.texts[row] or "") for row in rows.tolist()]) // _CUT_AT_ONCE
    for page in np.split(rows, np.flatnonzero(np.diff(pages)) + 1):
        texts = [batch.texts[row] or "" for row in page.tolist()]
        for number, spans in _spans(texts, ignored, spec.tokenizer).items():
            changes[page.item(number)] = _cut(texts[number], spans)
    return batch.edited(changes) if changes else batch


def without_ignored_features(spec: ModelSpec, tokens: Tokens) -> Tokens:
    """Return the tokens without the ignored words' 4-grams, which a misspelling or a longer word would still give."""
    if not spec.ignore:
        return tokens
    dropped = _compiled(spec.ignore, spec.tokenizer).features.positions_in(tokens.ids)
    if not len(dropped):
        return tokens
    return Tokens(np.delete(tokens.ids, dropped), tokens.starts - np.searchsorted(dropped, tokens.starts))


@lru_cache(maxsize=32)
def _compiled(entries: tuple[str, ...], tokenizer: Tokenizer) -> _Ignored:
    phrases: dict[str, list[list[str]]] = {}
    signs: list[int] = []
    features: list[int] = []
    for entry in entries:
        if not (words := describe(entry, tokenizer, rich=False)):
            continue
        spellings = [_plain(word.name, tokenizer) for word in words]
        phrases.setdefault(spellings[0], []).append(spellings)
        ids = Batch([Document(text=entry)]).rich(tokenizer).ids
        grams = ids[kind_of(ids) == GRAM].tolist()
        # A 4-gram passes over accents and doubled letters, and one from the middle is in few other words.
        signs += [words[0].id, *grams[len(grams) // 2 :][:1]]
        if len(words) == 1:
            features += [*ids[kind_of(ids) == WORD].tolist(), *grams]
            if len(letters := list(spellings[0])) >= _SHORTEST_SPACED and tokenizer != "whitespace":
                phrases.setdefault(letters[0], []).append(letters)  # the tokenizer does not join every short word
                signs += [pair.id for pair in describe(" ".join(letters[:2]), tokenizer, rich=True)[-1:]]
    known = {spelling for group in phrases.values() for phrase in group for spelling in phrase}
    return _Ignored(phrases, known, _outlines(known), _IdSet(signs), _IdSet(features))


def _outlines(spellings: set[str]) -> Flags:
    """Return a table by first and last character. `_plain` keeps both of them, as long as they are ASCII."""
    outlines = np.ones((_NOT_ASCII + 1, _NOT_ASCII + 1), bool)
    outlines[:_NOT_ASCII, :_NOT_ASCII] = False
    for spelling in filter(None, spellings):
        outlines[min(ord(spelling[0]), _NOT_ASCII), min(ord(spelling[-1]), _NOT_ASCII)] = True
    return outlines


def _spans(texts: list[str], ignored: _Ignored, tokenizer: Tokenizer) -> dict[int, list[tuple[int, int]]]:
    """Return where the ignored words are in each text that has any."""
    words = Batch(Contents([*texts], [None] * len(texts))).noted(tokenizer, rich=False)
    spellings, owners, found = _known_spellings(words, ignored), words.places[:, DOCUMENT], list[int]()
    for first, spelling in spellings.items():
        for phrase in ignored.phrases.get(spelling, ()):
            own = range(first, first + len(phrase))
            if list(map(spellings.get, own)) == phrase and owners.item(first) == owners.item(own[-1]):
                found += own
    spans = defaultdict(list)
    for owner, span in zip(owners[found].tolist(), words.spans(texts, np.array(found, np.int64)), strict=True):
        spans[owner].append(span)
    return spans


def _known_spellings(words: TokensWithSpans, ignored: _Ignored) -> dict[int, str]:
    """Return the words that are part of some entry, by position. Only the likely ones are spelled, and each once."""
    begins, ends = words.places[:, BEGIN], words.places[:, END]
    first, last = (np.minimum(words.letters[at], _NOT_ASCII) for at in (begins, ends - 1))
    likely = np.flatnonzero(ignored.outlines[first, last] | (ends - begins > SHOWN))
    _, examples, numbers = np.unique(words.tokens.ids[likely], return_index=True, return_inverse=True)
    plain = _plain("\n".join(words.names(likely[examples])), words.tokenizer).split("\n")
    known = np.array([spelling in ignored.spellings for spelling in plain])[numbers]
    return dict(zip(likely[known].tolist(), map(plain.__getitem__, numbers[known].tolist()), strict=True))


def _cut(text: str, spans: list[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in sorted(spans):
        kept.append(text[position:start])
        position = max(position, end)
    return " ".join(filter(None, map(str.strip, [*kept, text[position:]])))


def _plain(word: str, tokenizer: Tokenizer) -> str:
    """Return the word as its 4-grams spell it.

    >>> _plain("gááyy", "unicode")
    'gay'
    """
    if tokenizer == "whitespace":
        return word
    return _DOUBLED.sub(r"\1", _ACCENTS.sub("", unicodedata.normalize("NFD", word)))
