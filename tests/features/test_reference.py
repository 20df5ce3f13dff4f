"""The kernels give the ids that the plain-Python definition of the tokenizer gives."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from tests.reference import tokenizer as reference

# Texts are drawn from the pieces that one rule turns on, so that its corners come up often.
PIECES = {
    "words": [*"aB1_ ,\n\0\ud800\u200bİßﬁ½免😀£ﷺ한あがสั", "free", "extraordinarily"],
    "links": [*"a1é .-:/@?#\\)免", "http://", "www.", ".com", ".ly", "--", ":80", "evil", "a" * 125],
    "accounts": [*"a1 ./@+?", "t.me", "bit.ly", "/s", "/lucky", "http://", "a.bc"],
    "spacing": [*"bé1 .-'*", "a ", "b ", "c ", "ж ", "b.", "d  ", "word ", "p q r s t u v w x y z "],
    "stretching": [*"aAb1 ж\u0301", "aa", "www", "o o o "],
    "look-alikes": [*"aeopcfAB аеорсжВНοΝ.", " ", "é"],
    "accents": [*"aeiαжक1 あ\u0301\u0302\u0307\u0313\u0323\u0334\u0345\u0489\u093f\u3099ệ", " "],
    "html": [
        *"a <>/=\"'",
        "<b>",
        "</b>",
        "<p",
        "<x",
        " c=",
        "<!--",
        "-->",
        "<style>",
        "</style>",
        "<a h=",
        "http://e.com",
    ],
    "bbcode": [*"a []=/", "[b]", "[/b]", "[url=", "[quote", "http://e.com"],
    "emphasis": [*"a2 *_~|`", "**", "__", "~~", "free"],
    "references": [*"a1 ;&#x", "&#102", "&amp;", "&eacute;", "&#x301;", "&#146;", "&#8238;", "&#xfdfa", "&lt;b>"],
    "punycode": [*"a9 -.é", "xn--", "xn--bcher-kva", "xn--e1afmkfd", "xn--3e0b707e", ".com"],
    "leetspeak": [*"abciys013429 £@$.", "33", "fr", "mp3", " ", " "],
    "bidi": [*"ab1 \né\u202a\u202c\u202d\u202e\u2066\u2069אבﬁ", "\u202e"],
    "indicators": [*"🇫🇷🇪🇿a \u200b", "🇺🇸", "&#127482;&#127480;", " "],
}
PIECES["all"] = [piece for pieces in PIECES.values() for piece in pieces]


def check(texts):
    batch = Batch([Document(text=text) for text in texts])
    words, features = batch.words("unicode"), batch.rich("unicode")
    for row, text in enumerate(texts):
        own = slice(row, row + 1)
        assert words.part(own).ids.tolist() == list(map(reference.word_id, reference.words(text))), ascii(text)
        assert sorted(features.part(own).ids.tolist()) == sorted(reference.feature_ids(text)), ascii(text)


@pytest.mark.parametrize("rule", PIECES)
def test_each_rule(rule):
    chance = random.Random(rule)
    check(["".join(chance.choices(PIECES[rule], k=chance.choice([3, 8, 20, 60]))) for _ in range(200)])


@given(st.lists(st.text(), max_size=3))
def test_any_text(texts):
    check(texts)
