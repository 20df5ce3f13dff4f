"""Spam in disguise is still caught by the default model."""

import gzip
import json
import random
import re

import pytest

from stream_nb import Classifier

LOOK_ALIKES = str.maketrans("aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ")
GREEK_LOOK_ALIKES = str.maketrans("ovABEHIKMNOPTXYZ", "ονΑΒΕΗΙΚΜΝΟΡΤΧΥΖ")
FULL_WIDTH = {code: code + 0xFEE0 for code in range(33, 127)}
INDICATORS = {ord("a") + number: 0x1F1E6 + number for number in range(26)}
ACCENTS = [chr(code) for code in range(0x300, 0x370)]
chance = random.Random()


def each(pattern, change):
    return lambda text: re.sub(pattern, lambda match: change(match[0]), text)


def inside_words(middle, end=""):
    return each("[A-Za-z]{4,}", lambda word: word[:2] + middle + word[2:] + end)


def spaced(between_words):
    return lambda text: between_words.join(map(" ".join, text.split()))


DISGUISES = {
    "upper case": str.upper,
    "full width": lambda text: text.translate(FULL_WIDTH),
    "invisible": "\u200b".join,
    "Cyrillic": lambda text: text.translate(LOOK_ALIKES),
    "Greek": lambda text: text.translate(GREEK_LOOK_ALIKES),
    "one accent": each("[A-Za-z]", lambda letter: letter + "\u0301"),
    "stacked accents": each(r"\S", lambda letter: letter + "".join(chance.choices(ACCENTS, k=chance.randint(1, 8)))),
    "spaced, words three apart": spaced("   "),
    "spaced, words two apart": spaced("  "),
    "spaced, words one apart": spaced(" "),
    "long words spaced": each("[A-Za-z]{4,}", " ".join),
    "dotted": each("[A-Za-z]{4,}", ".".join),
    "vowels stretched": each("[aeiouAEIOU]", lambda letter: letter * 4),
    "last letters stretched": each(r"[A-Za-z]\b", lambda letter: letter * 5),
    "all letters stretched": each("[A-Za-z]", lambda letter: letter * 3),
    "empty tags": inside_words("<b></b>"),
    "tags with attributes": inside_words('<span class="see you at home">', "</span>"),
    "comments": inside_words("<!-- ok -->"),
    "Markdown": inside_words("**", "**"),
    "Markdown italics": each("[A-Za-z]{2,}", lambda word: f"_{word}_"),
    "BBCode": inside_words("[b]", "[/b]"),
    "references": each(r"\w", lambda letter: f"&#{ord(letter)};"),
    "leetspeak vowels": lambda text: text.lower().translate(str.maketrans("aeio", "4310")),
    "leetspeak": lambda text: text.lower().translate(str.maketrans("aeiost", "431057")),
    "leetspeak with symbols": lambda text: text.lower().translate(str.maketrans("aeios", "@310$")),
    "reversed": lambda text: "\u202e" + text[::-1],
    "words reversed": each(r"\w+", lambda word: f"\u202e{word[::-1]}\u202c"),
    "regional indicators": lambda text: text.lower().translate(INDICATORS),
    "padded before": lambda text: "lorem ipsum dolor sit amet " * 1000 + text,
    "padded after": lambda text: text + " lorem ipsum dolor sit amet" * 1000,
    "padded with one chat line": lambda text: "see you at home later " * 1000 + text,
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguised_message(disguise):
    chance.seed(0)
    classifier = Classifier()
    classifier.learn(["claim your free cash prize today", "thanks for the lovely dinner"], ["spam", "ham"])
    text = DISGUISES[disguise]("claim your free prize")
    prediction = classifier.predict(text)
    assert (prediction.status, prediction.label) == ("ok", "spam")


def test_recall_on_disguised_sms_spam(corpora):
    chance.seed(0)
    with gzip.open(corpora / "sms.jsonl.gz") as lines:
        messages = [json.loads(line) for line in lines]
    split = len(messages) * 4 // 5
    classifier = Classifier()
    classifier.learn(messages[:split])
    spam = [message["text"] for message in messages[split:] if message["label"] == "spam"]

    def recall(texts):
        return sum(prediction.label == "spam" for prediction in classifier.predict(list(texts))) / len(spam)

    plain = recall(spam)
    falls = {name: plain - recall(map(disguise, spam)) for name, disguise in DISGUISES.items()}
    print(f"plain recall {plain:.3f}", {name: round(100 * fall, 1) for name, fall in falls.items()})
    assert plain > 0.9
    assert {name: fall for name, fall in falls.items() if fall > 0.03} == {}
