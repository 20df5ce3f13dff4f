import itertools
import string
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb.documents import Document
from stream_nb.features.batch import Batch, describe, word_id
from stream_nb.features.ids import GRAM, KIND_SHIFT, PAIR, WORD
from stream_nb.features.text.feature_names import SHOWN
from stream_nb.features.text.repeats import drop_repeats

seeded = settings(derandomize=True, deadline=None, max_examples=200)
AWKWARD = [
    *"abcfw1 .-:/@\n\0\ud800\u200b\u0301\u0323\u0336éệİßаеж免あがสั한😀£ﷺ½",
    "http://",
    "www.",
    ".com",
    "a b c ",
    "p q r s t u v w x y z 1 ",
]
texts = st.text() | st.lists(st.sampled_from(AWKWARD), max_size=150).map("".join)
MARKUP = ["<a ", "<a b='", "<!--", "<style>", "[b]", "[a=", "&a", "*a ", "a@", "xn--", "\u202e\u202d\u202c", "🇦"]
tokenizers = st.sampled_from(["unicode", "whitespace"])


def words(text, tokenizer="unicode"):
    return [feature.name for feature in describe(text, tokenizer, rich=False)]


def ids(text, table=None, tokenizer="unicode"):
    features = Batch([Document(text=text)]).rich(tokenizer).ids.tolist()
    return [feature for feature in features if table in (None, feature >> KIND_SHIFT)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Free, PRIZE!", "free prize"),
        ("Ｆｒｅｅ 𝐟𝐫𝐞𝐞 ⓕⓡⓔⓔ 🅵🆁🅴🅴 ꜰʀᴇᴇ ﬁne", "free free free free free fine"),
        ("Straße İstanbul I\u0307stanbul ΟΔΟΣ οδος", "strasse istanbul istanbul οδοσ οδοσ"),
        ("f\u200br\xade\u2060e\ufeff\U000e0041 ca\0sh", "free cash"),
        ("免费领取iPhone", "免 费 领 取 iphone"),
        ("ありがとう 本を", "あり りが がと とう 本 を"),
        ("ｶﾞｽ", "ガス"),
        ("สวัสดี", "สวั วัส สดี"),
        ("नमस्ते है कि वे مَرْحَبًا مـرحـبا", "नमस्ते है कि वे مَرْحَبًا مرحبا"),
        ("£100 😀😀 ❤️", "£ 100 😀 😀 ❤"),
        ("see HTTPS://www.Evil-x.example:80/a/b?c=d, then", "see evil-x.example then"),
        ("http://bank.com@evil.example/ ok", "evil.example ok"),
        (
            "www.a.example, bit.ly/x3 (win-now.com) so.http://b.example",
            "a.example bit.ly bit.ly/x3 win-now.com so b.example",
        ),
        ("点击http://xn--e1a.cn/x领取", "点 击 е.cn 领 取"),
        ("hello.how well-known http://", "hello how well known http"),
        ("frее саsh, Вank а prizе", "free cash bank a prize"),
        ("пpивeт, как дела", "привет как дела"),
        ("f\u0334\u0322r\u0301e\u0345\u0300\u0489e c\u0336a\u0336s\u0336h\u0336", "free cash"),
        ("w i n  a  f r e e   t v", "win a free tv"),
        ("f  r  e  e    c  a  s  h", "free cash"),
        ("a f.r.e.e c-a-s-h prize", "a free cash prize"),
        ("a  f r e e", "a free"),
        ("winnnn pleeeease", "win please"),
        ("good god w1 w11 w111 1000 10 www", "good god w1 w11 w111 1000 10 www"),
        ("I'm a 1 2 3, u r a star, e é o", "i m a 1 2 3 u r a star e é o"),
        ("и я в море сор её купил iphone", "и я в море сор её купил iphone"),
        ("καλημέρα ἄνθρωποι 한국어", "καλημέρα ἄνθρωποι 한국어"),
        ("tiếng việt được ma má mà mạ", "tiếng việt được ma má mà mạ"),
        ("a\ud800b", "a b"),
    ],
)
def test_words(text, expected):
    for indent in range(130):  # every position against the kernels' blocks
        assert words(" " * indent + text) == expected.split()
    assert ids(text, WORD) == list(dict.fromkeys(word_id(word, "unicode") for word in expected.split()))


@seeded
@given(texts.filter(lambda text: "\ud800" not in text))
def test_whitespace_changes_nothing(text):
    assert words(text, "whitespace") == text.split()


@seeded
@given(st.lists(st.text('a"\\,]\x01\x1b', min_size=1, max_size=SHOWN), min_size=2, max_size=2, unique=True))
def test_names_keep_the_characters_that_json_escapes(parts):
    assert [feature.name for feature in describe(" ".join(parts), "whitespace", rich=True)] == [*parts, " ".join(parts)]


@seeded
@given(st.text(st.characters(max_codepoint=0xD7A3, categories=["L", "Zs"])) | st.text("aeêệế\u0301\u0323\u0302 がか"))
def test_composed_and_decomposed_agree(text):
    assert ids(text) == ids(unicodedata.normalize("NFD", text)) == ids(unicodedata.normalize("NFC", text))


@seeded
@given(st.lists(texts, max_size=5), tokenizers, st.booleans())
def test_a_batch_gives_what_each_text_gives_alone(batch_texts, tokenizer, rich):
    batch = Batch([Document(text=text or None) for text in batch_texts])
    tokens = batch.rich(tokenizer) if rich else batch.words(tokenizer)
    noted = batch.noted(tokenizer, rich)
    assert noted.tokens.ids.tolist() == tokens.ids.tolist()
    for row, text in enumerate(batch_texts):
        features = describe(text, tokenizer, rich)
        positions = np.arange(*tokens.starts[row : row + 2])
        own = tokens.ids[positions].tolist()
        assert own == [f.id for f in features] + (ids(text, GRAM, tokenizer) if rich else [])
        assert noted.names(positions[: len(features)]) == [f.name for f in features]
        assert all(f.id and f.name.encode() and 0 <= f.start < f.end <= len(text) for f in features)
        assert not rich or len(set(own)) == len(own)


@seeded
@given(st.lists(st.text("abc", min_size=1, max_size=30), max_size=30))
def test_rich_features_are_words_pairs_and_grams(parts):
    noted = Batch([Document(text=" ".join(parts))]).noted("whitespace", rich=True)
    tables = noted.tokens.ids >> np.uint64(KIND_SHIFT)
    names = {table: noted.names(np.flatnonzero(tables == table)) for table in (WORD, PAIR, GRAM)}
    assert sorted(names[WORD]) == sorted(set(parts))
    assert sorted(names[PAIR]) == sorted(set(map(" ".join, itertools.pairwise(parts))))
    first_word_with = {}
    for part in parts:
        for start in range(len(part) - 1):
            first_word_with.setdefault(f"[{part}]"[start : start + 4], part)
    assert names[GRAM] == list(first_word_with.values())


def test_spans_point_into_the_original_text():
    text = "😀 Ｗiﬁ, f r e e nowww http://a.example/x"
    assert [text[f.start : f.end] for f in describe(text, "unicode", rich=False)] == [
        "😀",
        "Ｗiﬁ",
        "f r e e",
        "nowww",
        "a.example",
    ]
    spans = {f.name: text[f.start : f.end] for f in describe(text, "unicode", rich=True)}
    assert spans["wifi free"] == "Ｗiﬁ, f r e e"


def test_the_name_of_a_long_word_is_cut_short():
    word = "abcdefgh" * 8
    names = [feature.name for feature in describe(f"{word} {word * 1000}", "unicode", rich=True)]
    assert names == [word, f"{word}…", f"{word} {word}…"]


def test_grams_match_when_words_do_not():
    assert ids("freeee calllll winn càsh", GRAM) == ids("free call win cash", GRAM)


def test_words_are_guessed_when_spacing_hides_where_they_end():
    run_on, plain = "c l a i m y o u r p r i z e", "claim your prize"
    assert set(ids(run_on)) >= {*ids(plain, WORD), *ids(plain, GRAM)}
    assert words("c o n g r a t u l a t i o n s  w i n n e r") == ["congratulations", "winner"]


def test_distinct_words_have_distinct_well_mixed_ids():
    distinct = [*map("".join, itertools.product(string.ascii_letters, repeat=3)), *map(str, range(100_000))]
    distinct += [f"{'x' * 8}{chr(code)}" for code in range(0x4000, 0x30000)] + ["\0" * n for n in range(1, 20)]
    found = Batch([Document(text=" ".join(distinct))]).words("whitespace").ids
    assert len(np.unique(found)) == len(distinct)
    assert [(found >> np.uint64(bit) & np.uint64(1)).mean() for bit in range(61)] == pytest.approx([0.5] * 61, abs=0.01)


@pytest.mark.parametrize(
    "padding", ["a", "a ", "a.", "a-", "a://", "a://@", "www.", "\u0301", "ﷺ", "한", "aж", "あ", "1 2 ", *MARKUP]
)
def test_nothing_is_cut_from_a_huge_text(padding):
    text = padding * (1_000_000 // len(padding.encode())) + "\n, prize"
    assert word_id("prize", "unicode") in Batch([Document(text=text)]).rich("unicode").ids


@pytest.mark.parametrize("widest", ["!", "¡", "—", "\U00010100"])
def test_ids_do_not_depend_on_how_python_stores_a_text(widest):
    text = "Free prizes at example.com " * 20
    assert ids(text + widest) == ids(text)


def test_a_text_that_is_no_str_is_refused():
    with pytest.raises(TypeError):
        Batch([Document(text=b"bytes")]).words("unicode")


@seeded
@given(st.lists(st.lists(st.integers(1, 40) | st.integers(1, 2**64 - 1), max_size=80), max_size=6))
def test_repeats_are_dropped_within_each_document(documents):
    starts = np.cumsum([0, *map(len, documents)])
    kept, starts = drop_repeats(np.array(list(itertools.chain(*documents)), np.uint64), starts)
    assert [kept[a:b].tolist() for a, b in itertools.pairwise(starts)] == [list(dict.fromkeys(d)) for d in documents]


def test_ids_are_a_stored_format():
    """If these change, raise COUNTING_VERSION."""
    assert ids("Free 免") == [
        2107549967947265232,
        1937159753863735500,
        3286739571847324571,
        6621068967829006137,
        6445507078457191740,
    ]
    assert word_id("Größenwahnsinn", "unicode") == 387455236290351616
