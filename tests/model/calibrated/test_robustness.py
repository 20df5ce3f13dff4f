"""The default method with few labels, padded texts, placeholders and waves of near-copies."""

import gzip
import json
import random

import numpy as np
import pytest
from msgspec.structs import replace

from stream_nb.counts.delta import Delta
from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.model.calibrated.refit import refit_due
from stream_nb.model.evidence import Evidence
from tests.learner import Learner
from tests.model.calibrated.test_calibration import TEST, TRAIN, fitted, flagged, log_loss

HAM = [text for text, _ in TEST if "offer" not in text]
SPAM = [text for text, label in TEST if label == "spam"]


@pytest.fixture(scope="module")
def clean():
    return fitted(TRAIN)


def corpus_rows(corpora, name):
    with gzip.open(corpora / f"{name}.jsonl.gz") as lines:
        rows = [(row.get("text", row.get("features")), row["label"]) for row in map(json.loads, lines)]
    random.Random(0).shuffle(rows)
    return rows


def padded(texts, each_side):
    chance = random.Random(5)
    return [" ".join([*chance.sample(HAM, each_side), text, *chance.sample(HAM, each_side)]) for text in texts]


def evidence(learner, text, index):
    return learner.model.evidence(Batch([Document(text=text)]), [0], [index], limit=1000)[0]


def test_two_labels_make_nothing_sure_but_keep_the_order():
    rows = [(" ".join(f"{label}{n}" for n in range(300)), label) for label in ("ham", "spam")]
    texts = [rows[1][0][:length] for length in (10, 100, 1000, 2000)]
    for learner in (Learner().learn(rows), fitted(rows)):
        spam = learner.scores(texts).probabilities[:, 1]
        assert (np.diff(spam) > 0).all()
        assert 0.95 < spam[-1] < 0.98


def test_a_class_is_not_sure_while_the_labels_hold_little_else():
    rows = [row for row in TRAIN if row[1] == "spam"] + [(text, "ham") for text in HAM[:3]]
    assert fitted(rows).scores(HAM[3:]).probabilities.max() < 0.99


def test_enough_right_predictions_earn_certainty(clean):
    assert np.median(clean.scores(HAM).probabilities[:, 0]) > 0.99


@pytest.mark.parametrize("corpus", ["sms", "davidson", "cold", "spamassassin", "banking77", "adult"])
def test_what_is_over_99_percent_is_right(corpora, corpus):
    rows = corpus_rows(corpora, corpus)
    tested, pool = rows[:300], rows[300:]
    pair = pool[0], next(row for row in pool if row[1] != pool[0][1])
    for size in (0, 2, 6, 30, 130, 600):
        classes, probabilities, _ = fitted([*pair, *pool[-size:][:size]]).scores(document for document, _ in tested)
        wrong = np.array(classes)[probabilities.argmax(axis=1)] != [label for _, label in tested]
        sure = probabilities.max(axis=1) > 0.99
        assert wrong[sure].sum() <= 0.03 * sure.sum()


def test_evidence_explains_the_window_that_gave_the_verdict(clean):
    texts = padded([text for text in SPAM if text.count("offer") > 1][:20], 30)
    assert flagged(clean, texts) == 1
    for text in texts:
        found = evidence(clean, text, 1)
        assert sum(item.weight for item in found) > 0
        assert "offer" in found[0].feature
        assert (
            sum(len(item.feature) for item in found if " " not in item.feature) < clean.model.calibration.windows.size
        )
    assert sum(item.weight for item in evidence(clean, " ".join(HAM[:60]), 0)) > 0


def test_a_second_look_halves_what_a_little_padding_hides(corpora):
    rows, chance = corpus_rows(corpora, "sms"), random.Random(1)
    learner = fitted(rows[:2800])
    ham, spam = ([text for text, label in rows[2800:] if label == name] for name in ("ham", "spam"))
    hidden, harmless = ([f"{chance.choice(ham)} {text} {chance.choice(ham)}" for text in t] for t in (spam * 4, ham))
    plain, caught, false_alarms = (flagged(learner, texts) for texts in (spam, hidden, harmless))
    stored = learner.model.calibration
    learner.apply(Delta(calibration=replace(stored, windows=replace(stored.windows, shortest=None))))
    assert plain - caught <= (plain - flagged(learner, hidden)) / 2
    assert false_alarms <= flagged(learner, harmless) + 0.005


@pytest.mark.parametrize("spam", [3, 100, 700])
@pytest.mark.parametrize("prior", ["empirical", "smoothed"])
def test_one_text_in_all_rows_keeps_the_prior(spam, prior):
    rows = [("No comment given", "ham")] * (1000 - spam) + [("No comment given", "spam")] * spam
    learner = fitted(rows, prior=prior)
    for text in ("No comment given", "never seen"):
        assert learner.ask(text)["spam"] == pytest.approx(spam / 1000, abs=0.002)


def test_one_text_beside_features_scores_as_the_features_alone():
    chance = random.Random(3)
    labels = ["spam" if chance.random() < 0.1 else "ham" for _ in range(1000)]
    bare = [({"days": chance.gauss(10 - (label == "spam"), 1), "land": chance.choice("ab")}, label) for label in labels]
    learner = fitted([(Document(text="n/a", features=features), label) for features, label in bare])
    expected = fitted(bare).scores(features for features, _ in bare).probabilities
    for text in ("n/a", None):
        scores = learner.scores(Document(text=text, features=features) for features, _ in bare)
        np.testing.assert_allclose(scores.probabilities, expected, atol=0.01)


def test_a_placeholder_among_other_texts_has_its_own_class_shares(clean):
    learner = fitted(TRAIN + [("w1 w2", "spam")] * 3000 + [("w1 w2", "ham")] * 1000)
    assert learner.ask("w1 w2")["spam"] == pytest.approx(0.75, abs=0.001)
    assert log_loss(learner, TEST) < 1.1 * log_loss(clean, TEST)
    prior = learner.ask("unknown")
    assert prior["spam"] == pytest.approx(clean.ask("unknown")["spam"], abs=0.01)
    weight = np.log(3 * prior["ham"] / prior["spam"])
    assert evidence(learner, "w1 w2", 1) == [Evidence("(recurring text)", pytest.approx(weight, abs=0.01))]


def wave_of(size, seed):
    chance, words = random.Random(seed), "w1 w2 w3 w4 w5 w6 w7 w8 offer1 collect your winnings today"
    return [(f"{words} w{chance.randrange(200)} {chance.randrange(10**6)}", "spam") for _ in range(size)]


def test_a_wave_of_near_copies_is_learned_and_leaves_other_text_alone(clean):
    wave, later = wave_of(4000, 1), wave_of(500, 2)
    learner = fitted(TRAIN + wave)
    assert flagged(learner, [text for text, _ in later]) == 1
    assert log_loss(learner, TEST) < 1.1 * log_loss(clean, TEST)
    assert log_loss(learner.learn(later), TEST) < 1.1 * log_loss(clean, TEST)

    assert refit_due(learner.learn(wave + later, -1).model)
    assert learner.refit(TRAIN).model.digest() == clean.model.digest()
    assert log_loss(learner, TEST) == pytest.approx(log_loss(clean, TEST), rel=1e-6)


@pytest.mark.parametrize("spam_share", [0.02, 0.2])
def test_a_form_around_every_text_is_no_wave(spam_share):
    form = "This message was sent through the contact form of our website, and the visitor wrote as follows: {}"
    ham, spam = ([row for row in TRAIN if row[1] == name] for name in ("ham", "spam"))
    rows = [(form.format(text), label) for text, label in ham + spam[: int(len(ham) * spam_share)]]
    assert not fitted(rows + ham[:50]).model.calibration.discounts.cells
