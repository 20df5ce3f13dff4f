import gzip
import json
import random

import numpy as np
import pytest

from stream_nb import Classifier
from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.features.near_copies import group_near_copies, signatures
from stream_nb.ledger import held_out
from stream_nb.ledger.held_out import held_out_scores
from stream_nb.model.quality import Quality


def noise(count, seed=0):
    """Messages whose words say nothing of their label."""
    chance = random.Random(seed)
    texts = (" ".join(f"w{chance.randrange(300)}" for _ in range(12)) for _ in range(count))
    return [{"id": str(id), "text": text, "label": chance.choice("ab")} for id, text in enumerate(texts)]


def with_near_copies(messages):
    endings = "", " please", " thanks"
    return [{**m, "id": f"{m['id']}-{n}", "text": m["text"] + end} for n, end in enumerate(endings) for m in messages]


def trained(messages, **settings):
    classifier = Classifier(**settings)
    classifier.learn(messages)
    classifier.scores([])  # refits
    return classifier


def by_id(classifier, **options):
    folds = held_out_scores(classifier._ledger, **options)
    rows = [(id, row.tolist()) for f in folds for id, row in zip(f.ids, f.scores.probabilities, strict=True)]
    assert len(rows) == len(dict(rows))
    return dict(rows)


def summary(classifier, **options):
    quality = Quality()
    for fold in held_out_scores(classifier._ledger, **options):
        quality += Quality.of(fold.scores.classes, fold.scores.probabilities, [claim.label for claim in fold.claims])
    return quality.summary()


def test_a_small_ledger_is_left_out_one_label_at_a_time():
    messages = noise(15)
    scores = by_id(trained(messages, method="bernoulli"))
    for message in messages:
        others = trained([other for other in messages if other is not message], method="bernoulli")
        assert scores[message["id"]] == pytest.approx(others.scores([message]).probabilities[0])


def test_an_empty_ledger_has_no_scores():
    assert by_id(Classifier()) == by_id(Classifier(), sample=10) == {}


def test_only_the_chosen_labels_are_scored():
    messages = [{**message, "source": "bot" if n % 3 else "staff"} for n, message in enumerate(noise(30))]
    scores = by_id(trained(messages, method="multinomial"), only=lambda labels: np.equal(labels.sources, "staff"))
    assert scores.keys() == {message["id"] for message in messages[::3]}


def test_large_groups_make_the_sample_smaller_and_a_small_share_takes_few_folds(monkeypatch):
    monkeypatch.setattr(held_out, "_SAMPLE_BYTES", 200_000)
    monkeypatch.setattr(held_out, "_FEWEST_SAMPLED", 10)
    classifier = trained(with_near_copies(noise(1000)), method="multinomial")
    folds = list(held_out_scores(classifier._ledger, sample=1000))
    assert sum(len(fold.ids) for fold in folds) == pytest.approx(200_000 / 3 / 560, rel=0.1)
    assert len(folds) == 9  # each leaves out 1.3% of the labels


@pytest.mark.parametrize("buffered", [held_out._BUFFERED, 100_000])
def test_near_copies_do_not_give_each_other_away(buffered, monkeypatch):
    monkeypatch.setattr(held_out, "_BUFFERED", buffered)
    classifier = trained(with_near_copies(noise(300)), method="multinomial")
    assert len(by_id(classifier)) == 900
    assert summary(classifier).accuracy == pytest.approx(0.5, abs=0.08)
    assert summary(classifier, near_copies=False).accuracy > 0.7
    assert summary(classifier, sample=1000).documents == pytest.approx(300, abs=5)
    assert summary(classifier, sample=50).documents == 50


def test_a_flood_too_large_for_memory_still_counts_once(monkeypatch):
    monkeypatch.setattr(held_out, "_LARGEST_GROUP", 10_000)
    flood = [{"id": f"f{n}", "text": f"win a free prize at our casino right now {n}", "label": "a"} for n in range(500)]
    classifier = trained(noise(100) + flood, method="multinomial")
    assert (summary(classifier).documents, summary(classifier, sample=1000).documents) == (600, 101)


def test_the_order_of_learning_changes_no_score():
    messages = noise(200)
    in_order = by_id(trained(sorted(messages, key=lambda message: message["label"]), method="multinomial"))
    assert in_order == by_id(trained(messages, method="multinomial"))


def test_a_ledger_of_templates_is_scored_as_its_stream_would_be():
    templates = {"spam": "win a free prize at our casino", "ham": "see you at lunch in the canteen"}
    messages = [{"text": text, "label": label} for label, text in templates.items() for _ in range(30)]
    assert summary(trained(messages, method="multinomial"), sample=1000).accuracy == 1


def test_which_documents_are_near_copies():
    text = "claim your free prize today at the link below my friend"
    documents = [Document(text=t) for t in (text, "ok then", "ok then", f"{text.upper()} x7", "a wholly other text")]
    documents += [Document(text=text, features={"age": 3}), Document(features={"age": 3}), Document()]
    assert group_near_copies(signatures(Batch(documents), "unicode")).tolist() == [0, 1, 2, 0, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("corpus", "change"), [("banking77", list), ("cold", list), ("adult", list), ("davidson", with_near_copies)]
)
def test_accuracy_is_within_two_points_of_unseen_rows(corpora, corpus, change):
    with gzip.open(corpora / f"{corpus}.jsonl.gz") as lines:
        rows = list(map(json.loads, lines))
    classifier, unseen = trained(change(rows[:4000])), rows[4000:13_000]
    scores = classifier.scores(unseen)
    truth = Quality.of(scores.classes, scores.probabilities, [row["label"] for row in unseen]).summary()
    estimate = summary(classifier, sample=10_000)
    assert estimate.accuracy == pytest.approx(truth.accuracy, abs=0.02)
    assert estimate.calibration_error == pytest.approx(truth.calibration_error, abs=0.02)
