import gzip
import json
import random
import weakref

import numpy as np
import pytest
from sklearn.metrics import f1_score

from stream_nb.counts.delta import Delta
from stream_nb.documents import Document
from stream_nb.features.extract import MOST_LEARNED
from stream_nb.model.calibrated.refit import refit, refit_due
from stream_nb.model.calibrated.sample import choose_sample
from stream_nb.model.model import Model
from tests.learner import Learner, documents_of


def messages(count, seed):
    """Everyday words in all, and in spam a short run of words that ham seldom has."""
    chance = random.Random(seed)
    rows = []
    for _ in range(count):
        words = [f"w{int(chance.expovariate(0.01))}" for _ in range(chance.randint(6, 16))]
        spam = chance.random() < 0.2
        at = chance.randrange(len(words))
        words[at:at] = [
            f"offer{chance.randrange(40)}" for _ in range(chance.randint(1, 4) if spam else chance.random() < 0.01)
        ]
        rows.append((" ".join(words), "spam" if spam else "ham"))
    return rows


TRAIN, TEST = messages(1500, 1), messages(1000, 2)


def fitted(rows, **settings):
    return Learner(**settings).learn(rows).refit(rows)


def log_loss(learner, rows):
    scores = learner.scores(document for document, _ in rows)
    truth = [scores.classes.index(label) for _, label in rows]
    return -np.log(scores.probabilities[np.arange(len(rows)), truth]).mean()


def flagged(learner, texts):
    return (learner.scores(texts).probabilities[:, 1] > 0.5).mean()


@pytest.fixture(scope="module")
def clean():
    return fitted(TRAIN)


def test_a_refit_beats_the_starting_weights_and_the_textbook(clean):
    assert log_loss(clean, TEST) < log_loss(Learner().learn(TRAIN), TEST)
    assert log_loss(clean, TEST) < 0.8 * log_loss(Learner(method="multinomial").learn(TRAIN), TEST)


def test_labels_that_mean_nothing_give_the_prior():
    chance = random.Random(3)
    learner = fitted([(text, "spam" if chance.random() < 0.3 else "ham") for text, _ in TRAIN])
    spam = learner.scores(text for text, _ in TEST).probabilities[:, 1]
    assert np.abs(spam - 0.3).mean() < 0.07


def test_numbers_that_are_not_gaussian_are_learned_from_their_bins():
    chance = random.Random(4)
    values = [chance.uniform(1, 64) for _ in range(1200)]
    rows = [({"x": x}, "odd" if int(np.log2(x)) % 2 else "even") for x in values]
    assert log_loss(fitted(rows[:900]), rows[900:]) < 0.3 * log_loss(fitted(rows[:900], method="gaussian"), rows[900:])


def test_each_of_the_first_labels_moves_the_next_prediction():
    rows = [("see you at lunch", "ham"), ("win a free prize", "spam")]
    learner = fitted(rows)
    assert learner.ask("free prize")["spam"] > 0.6
    assert learner.ask("lunch")["ham"] > 0.6
    for row in [
        ("cheap pills for you", "spam"),
        ("a free afternoon", "ham"),
        ("you win", "ham"),
        ("see pills", "spam"),
    ]:
        before = learner.ask(row[0])[row[1]]
        rows.append(row)
        assert learner.learn([row]).refit(rows).ask(row[0])[row[1]] > max(before, 0.5)


def test_the_weights_do_not_depend_on_the_order_of_the_labels(clean):
    by_class = sorted(TRAIN, key=lambda row: row[1])
    learner = Learner()
    for start in range(0, len(by_class), 250):
        learner.learn(by_class[start : start + 250]).refit(by_class[: start + 250])
    assert log_loss(learner, TEST) == pytest.approx(log_loss(clean, TEST), rel=1e-4)


def test_the_sample_is_a_function_of_the_set_and_has_the_rare_classes():
    ids = [str(i) for i in range(50_000)]
    classes = ["rare" if i < 200 else "common" for i in range(len(ids))]
    chosen = {ids[at] for at in choose_sample(ids, classes)}
    assert chosen == {ids[::-1][at] for at in choose_sample(ids[::-1], classes[::-1])}
    assert set(ids[:200]) < chosen
    assert len(chosen) < 13_000


def test_a_snapshot_carries_the_calibration(clean):
    replica = Learner()
    for piece in clean.model.snapshot():
        replica.apply(piece)
    assert log_loss(replica, TEST) == log_loss(clean, TEST)
    assert not refit_due(replica.model)


@pytest.mark.parametrize(
    ("rows", "sign", "due"),
    [
        (TEST[:20], 1, False),
        (TEST[:250], 1, True),
        (TRAIN[:2], -1, False),
        (TRAIN[:20], -1, True),
        ([("a new kind", "scam")], 1, True),
        ([row for row in TEST if row[1] == "spam"][:60], 1, True),
    ],
    ids=["a few more", "growth", "a few undone", "undoing", "a new class", "one class grows"],
)
def test_when_a_refit_is_due(clean, rows, sign, due):
    learner = Learner().learn(TRAIN)
    assert refit_due(learner.model)
    assert refit_due(learner.apply(clean.deltas[-1]).learn(rows, sign).model) == due
    assert not refit_due(Learner(method="multinomial").learn(TRAIN).model)


def test_a_quiet_stream_lets_the_weights_catch_up(clean):
    learner = Learner().learn(TRAIN).apply(clean.deltas[-1])
    assert not refit_due(learner.model, quiet=True)
    assert refit_due(learner.learn(TEST[:20]).model, quiet=True)


def test_a_refit_copes_with_documents_and_classes_that_the_counts_lack():
    learner = Learner().learn(TRAIN[:300])
    rows = [*TRAIN[:320], ("gone", "scam"), (Document(features={"n": 1}), "ham")]
    delta = refit(learner.model, documents_of(row[0] for row in rows), [row[1] for row in rows])
    assert log_loss(learner.learn([("late", "advert")]).apply(delta), TEST) < 0.3
    assert refit(Learner().model, [], []).calibration.classes == []


@pytest.mark.parametrize("ending", ["", " x{}"])
def test_a_flood_of_one_text_leaves_other_text_alone(clean, ending):
    flood = [("w1 w2 w3 w4 w5 w6 w7 w8 offer1 flood" + ending.format(i), "spam") for i in range(10_000)]
    learner = fitted(TRAIN + flood)
    assert log_loss(learner, TEST) < (1.5 if ending else 1.1) * log_loss(clean, TEST)
    assert learner.model.word_counts("flood") == {"ham": 0, "spam": 10_000}
    assert learner.model.documents["spam"] == clean.model.documents["spam"] + 10_000
    assert learner.learn(flood[:7000], -1).learn(flood[7000:], -1).model.digest() == clean.model.digest()


@pytest.mark.parametrize("text", ["n/a", "The applicant left this field as it was: option {}"])
def test_a_stock_text_does_not_spoil_the_features_beside_it(text):
    chance = random.Random(3)
    rows = []
    for _ in range(3000):
        spam = chance.random() < 0.2
        features = {"days": round(chance.gauss(10 - 2 * spam, 1), 1), "land": chance.choice("abc" + "a" * spam)}
        rows.append((Document(text=text.format(chance.randrange(8)), features=features), "spam" if spam else "ham"))
    bare = [(document.features, label) for document, label in rows]
    assert log_loss(fitted(rows[:2000]), rows[2000:]) < 1.05 * log_loss(fitted(bare[:2000]), bare[2000:])


def test_equal_rows_without_text_all_count():
    learner = Learner().learn([({"land": "DE"}, "ham")] * 90 + [({"land": "DE"}, "spam")] * 10)
    assert learner.ask({"land": "DE"})["ham"] == pytest.approx(0.9, abs=0.01)


def test_padding_does_not_hide_spam(clean):
    chance = random.Random(5)
    ham = [text for text, _ in TEST if "offer" not in text]
    spam = [text for text, _ in TEST if text.count("offer") > 1][:100]
    before, after = ([" ".join(chance.sample(ham, 30)) for _ in spam] for _ in range(2))
    assert flagged(clean, map(" ".join, zip(before, spam, after, strict=True))) >= flagged(clean, spam) - 0.03
    assert flagged(clean, before) <= 0.15


def test_a_huge_text_learns_a_bounded_sample():
    row = (" ".join(f"word{i}" for i in range(50_000)), "spam")
    learner = Learner().learn([row])
    assert learner.model.features == MOST_LEARNED
    assert learner.learn([row], -1).model.digest() == Learner().model.digest()


@pytest.mark.parametrize("method", ["calibrated", "multinomial"])
def test_a_dropped_model_is_freed_without_the_collector(method):
    model = Model(Learner(method=method).model.spec)
    model.apply(Delta())
    table = weakref.ref(model.counts.table)
    del model
    assert table() is None


# The best that Vowpal Wabbit reached, over its learning rates and features: macro-F1, log loss.
@pytest.mark.parametrize(("corpus", "f1", "loss"), [("sms", 0.954, 0.085), ("cold", 0.877, 0.321)])
def test_quality_on_a_corpus(corpora, corpus, f1, loss):
    with gzip.open(corpora / f"{corpus}.jsonl.gz") as lines:
        rows = [(row["text"], row["label"]) for row in map(json.loads, lines)]
    learner, scored = Learner().learn(rows[:20]), []
    for start in range(20, len(rows), 20):
        if refit_due(learner.model):
            learner.refit(rows[:start])
        scored.append(learner.scores(text for text, _ in rows[start : start + 20]).probabilities)
        learner.learn(rows[start : start + 20])
    probabilities, truth = np.concatenate(scored), np.unique([label for _, label in rows[20:]], return_inverse=True)[1]
    assert f1_score(truth, probabilities.argmax(axis=1), average="macro") >= f1
    assert -np.log(probabilities[np.arange(len(truth)), truth]).mean() < loss


def test_a_sample_that_is_cut_short_keeps_a_rare_class():
    classes = ["rare" if n % 1000 == 0 else "usual" for n in range(30_000)]
    chosen = choose_sample([str(n) for n in range(len(classes))], classes)
    assert [classes[index] for index in chosen[:100]].count("rare") == 30
