"""An ignored word is no evidence in any form: a text scores as it would without it."""

import numpy as np
import pytest

from stream_nb import Classifier, InvalidInput
from tests.deployment import digest_of, eventually

IGNORE = ["gay", "Muslim", "同性恋", "old people"]
TOPICS = "brother", "teacher", "neighbour", "friend"
LABELS = [
    {"id": f"{topic}-{number}", "text": text.format(topic), "label": label}
    for topic in TOPICS
    for number, (text, label) in enumerate(
        [
            ("your {} is gay and stupid", "abuse"),
            ("that {} is Muslim and a fool", "abuse"),
            ("stupid muslims like your {}, gaay", "abuse"),
            ("{} 是 同性恋 old people stink", "abuse"),
            ("my {} is kind and old", "fine"),
            ("people like my {} and 同学", "fine"),
        ]
    )
]
DISGUISES = ["gay", "GAY!", "g a y", "g.a.y", "gaaaay", "gaay", "gáy", "g\u200bay", "gаy", "ｇａｙ", "g̴a̷y̸", "muslim"]
DISGUISES += ["mu\u00adslimm", "gay gay muslim", "同性恋", "Old  people", "mu5l1m", "g<b>a</b>y", "&#103;a&#121;"]


@pytest.fixture(scope="module", params=["calibrated", "multinomial", "bernoulli"])
def classifier(request):
    classifier = Classifier(method=request.param, ignore=IGNORE)
    classifier.learn(LABELS)
    return classifier


@pytest.mark.parametrize("word", DISGUISES)
def test_a_text_scores_and_is_explained_as_without_the_word(classifier, word):
    with_word, without = classifier.explain([f"my brother is {word} and kind", "my brother is and kind"])
    assert with_word.probabilities == without.probabilities
    assert with_word.evidence == without.evidence
    assert not classifier.scores([word]).informed[0]


def test_nothing_of_it_is_counted_and_the_words_of_a_phrase_still_count_alone(classifier):
    assert not any(sum(classifier.counts(word).values()) for word in ("gay", "gaay", "is gay", "muslim", "恋"))
    assert classifier.counts("old") == classifier.counts("同") == {"abuse": 0, "fine": 4}
    named = {word for listed in classifier.top(1000).values() for found in listed for word in found.feature.split()}
    assert "muslims" in named
    assert not named & {"gay", "gaay", "muslim"}


def test_a_misspelling_gets_none_of_its_4_grams():
    ignoring, plain = Classifier(ignore=IGNORE), Classifier()
    ignoring.learn(LABELS)
    plain.learn(LABELS)
    assert (ignoring.scores(["muslix"]).informed[0], plain.scores(["muslix"]).informed[0]) == (False, True)


def test_the_setting_is_saved_and_labels_are_still_undone_exactly(classifier, tmp_path):
    for counts_only in (False, True):
        classifier.save(tmp_path / f"{counts_only}.snb", counts_only=counts_only)
        scores = Classifier.load(tmp_path / f"{counts_only}.snb").scores(["is gay and old", "is and old"])
        assert np.array_equal(*scores.probabilities)
    loaded = Classifier.load(tmp_path / "False.snb")
    loaded.forget([message["id"] for message in LABELS[:6]])
    assert loaded._ledger.model.digest() == digest_of(LABELS[6:], method=classifier.spec.method, ignore=IGNORE)


def test_an_entry_without_a_word_is_refused():
    with pytest.raises(InvalidInput, match="ignore"):
        Classifier(ignore=[" "])


def test_changing_it_recounts_the_ledger(site):
    site = site()
    site.start_worker()
    site.learn(LABELS)
    site.workers[0].kill()
    site.configure('[models.default]\nignore = ["gay"]\n')
    site.start_worker()
    eventually(lambda: site.deployment.catalogs["default"].require(scoring=True).plan.recipe.ignore)
    assert site.digest() == digest_of(LABELS, ignore=["gay"]) != digest_of(LABELS)


def test_ignored_words_do_not_move_the_windows_of_a_long_text():
    classifier = Classifier(ignore=IGNORE, harmless=["fine"])
    classifier.learn(LABELS)
    text = "my friend is kind and old " * 5 + "that stupid fool " + "people like my teacher " * 4 + "people"
    with_words, without = classifier.scores([text.replace(" ", " gay "), text]).probabilities
    assert len(text) > classifier._ledger.model.calibration.windows.longest
    assert with_words.tolist() == without.tolist()
