"""The setting `ignore`: words that are cut out of a text before its features are taken."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Flags, Ids, Ints
from stream_nb.documents import Document
from stream_nb.features.batch import Batch, FeatureSpan, Tokens, describe, describe_all
from stream_nb.features.ids import GRAM, WORD, kind_of
from stream_nb.spec import ModelSpec, Tokenizer

_FILTER_SIZE = 1 << 16
_CUT_AT_ONCE = 50_000  # characters, about; a word's span takes some 200 bytes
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
        for row, text, words in zip(page.tolist(), texts, describe_all(texts, spec.tokenizer, rich=False), strict=True):
            if (cut := _cut(text, words, ignored, spec.tokenizer)) != text:
                changes[row] = cut
    return batch.edited(changes) if changes else batch


def without_ignored_features(spec: ModelSpec, tokens: Tokens) -> Tokens:
    """Return the tokens without the ignored words' 4-grams, which a misspelling or a longer word would still give."""
    if not spec.ignore:
        return tokens
    dropped = _compiled(spec.ignore, spec.tokenizer).features.positions_in(tokens.ids)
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
    return _Ignored(phrases, _IdSet(signs), _IdSet(features))


def _cut(text: str, words: list[FeatureSpan], ignored: _Ignored, tokenizer: Tokenizer) -> str:
    spellings = _plain("\n".join([word.name for word in words]), tokenizer).split("\n")
    spans = [
        (word.start, word.end)
        for place, spelling in enumerate(spellings)
        for phrase in ignored.phrases.get(spelling, ())
        if spellings[place : place + len(phrase)] == phrase
        for word in words[place : place + len(phrase)]
    ]
    kept, position = [], 0
    for start, end in sorted(spans):
        kept.append(text[position:start])
        position = max(position, end)
    return " ".join(filter(None, map(str.strip, [*kept, text[position:]]))) if spans else text


def _plain(word: str, tokenizer: Tokenizer) -> str:
    """Return the word as its 4-grams spell it.

    >>> _plain("gááyy", "unicode")
    'gay'
    """
    if tokenizer == "whitespace":
        return word
    return _DOUBLED.sub(r"\1", _ACCENTS.sub("", unicodedata.normalize("NFD", word)))
