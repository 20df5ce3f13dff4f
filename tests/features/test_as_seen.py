"""The tokenizer reads what a person would see, and evidence points at it without giving numbers away."""

import pytest

from stream_nb import Classifier
from stream_nb.documents import Document
from stream_nb.features.batch import Batch, describe, word_id
from stream_nb.spec import ModelSpec
from stream_nb.web.marking import mark


def words(text, tokenizer="unicode"):
    return [feature.name for feature in describe(text, tokenizer, rich=False)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fr<b></b>ee<BR>pr<!-- > -->i<xq>ze<style>p {}</style>", "free prize"),
        ("<p>fr<a title='>' href=\"http://e.example/x\">ee</a> prize</p>", "e.example free prize"),
        ("fr**ee** _prize_ n~~o~~w c||as||h wi****n", "free prize now cash win"),
        ("fr[b]ee[/b] [url=https://e.example]prize[/url]", "free e.example prize"),
        ("&#102;r&#x65;&#101 caf&Eacute;&nbsp;&pound;5 &lt;b&gt;", "free café £ 5 < b >"),
        ("fr33 pr1z3 t0 c1aim, ca11 4 c@$h: mp3 150p £5k", "free prize to claim call 4 cash mp3 150p £ 5k"),
        ("\u202eezirp eerf\u202c now \u202eéfac\nnext", "free prize now café next"),
        ("\u202e\u2066ee\u2069\u2066fr\u2069", "free"),
        ("🇫🇷🇪🇪 🇵🇷🇮🇿🇪", "free prize"),
        ("🇫\u200b🇷\u200b🇪\u200b🇪", "free"),
        ("http://xn--bcher-kva.example/x xn--e1afmkfd.xn--p1ai", "bücher.example пример.рф"),
        ("t.me/LuckyBot?start=1 https://t.me/s/garden/5 t.me", "t.me/luckybot t.me/s/garden t me"),
        ("evil.zone/win evil.shop youtube.com/@ada", "evil.zone evil.shop youtube.com youtube.com/@ada"),
    ],
)
def test_disguises_are_read(text, expected):
    for indent in range(70):  # every position against the kernels' blocks
        assert words(" " * indent + text) == expected.split()


@pytest.mark.parametrize(
    "text",
    [
        "🇫🇷 🇪🇪 🇺🇸🇬🇧 go",
        "a < b, x<a and b>y, <grin> <ada@example.com> I <3 you >:(",
        "mp3 h264 win10 b2b 1st covid19 ak47 4k",
        "£1.50 $100 US$5 150p 10k 3.5/5 and/or",
        "مرحبا بالعالم 123 \u202bשלום עולם\u202c \u202eשלום עולם\u202c",
        "2*3*4 f**k snake_case_name a[i] AT&T x || y * z",
        "<!-- free prize -->",
    ],
)
def test_ordinary_text_keeps_its_ids(text):
    assert describe(text, "unicode", rich=True) == describe(text, "unicode-1", rich=True)


def test_an_account_is_not_judged_by_its_host():
    classifier = Classifier()
    classifier.learn(["https://t.me/luckybot", "see you at home"], ["spam", "ham"])
    known, other = classifier.predict(["t.me/luckybot", "https://t.me/gardenclub"])
    assert (known.status, known.label) == ("ok", "spam")
    assert other.status == classifier.predict("unheard").status != "ok"
    assert word_id("bit.ly/x3", "unicode") not in (None, word_id("bit.ly", "unicode"))


def test_spans_point_into_the_original_text():
    text = "<p>fr<b></b>e&#101; \u202ehsac gib\u202c xn--bcher-kva.example pr1z3</p>"
    spans = {found.name: text[found.start : found.end] for found in describe(text, "unicode", rich=True)}
    assert [spans[name] for name in ("free", "big", "big cash", "bücher.example", "prize")] == [
        "fr<b></b>e&#101;",
        "gib",
        "hsac gib",
        "xn--bcher-kva.example",
        "pr1z3",
    ]


@pytest.mark.parametrize("tokenizer", ["unicode", "whitespace"])
@pytest.mark.parametrize(
    "number", ["09061701461", "0906 170 1461", "+44 (906) 170-1461", "0.9.0.6.1.7.0", "０９０６１７０１４", "٠٩٠٦١٧٠١٤"]
)
def test_evidence_masks_long_numbers(number, tokenizer):
    spam = {"text": f"call {number} win 88", "features": {"phone": number, "to": 9061701461, "share": 0.8888888}}
    classifier = Classifier(tokenizer=tokenizer, categorical=("to",))
    classifier.learn([spam, {"text": "see you", "features": {"phone": "", "to": 8, "share": 0.0}}], ["spam", "ham"])
    evidence = classifier._ledger.model.evidence(Batch([Document(**spam)]), [0], [1], limit=100)[0]
    names = [found.feature for found in evidence]
    assert {letter for name in names for letter in name if letter.isdigit()} == {"0", "8"}
    assert {name for name in names if "0" in name} == {"share=0.8888888"}
    assert {"88", "to=##########"} <= set(names)
    marked = [piece.text for piece in mark(spam["text"], ModelSpec(tokenizer=tokenizer), evidence) if piece.weight]
    assert "".join(marked) == spam["text"]


def test_the_numbers_of_two_documents_are_not_one():
    classifier = Classifier()
    classifier.learn(["1234", "5678"], ["spam", "ham"])
    assert [found.evidence[0].feature for found in classifier.explain(["1234", "5678"])] == ["1234", "5678"]
