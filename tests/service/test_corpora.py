"""The service on real corpora. These need --data; `-s` shows their figures."""

import gzip
import json
import random

import numpy as np
import pytest

from stream_nb import Classifier
from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.model.quality import Quality
from stream_nb.service.admin.queries import load_model
from tests.deployment import digest_of


def read(corpora, name):
    with gzip.open(corpora / f"{name}.jsonl.gz") as lines:
        messages = list(map(json.loads, lines))
    return messages[: len(messages) * 4 // 5], messages[len(messages) * 4 // 5 :]


def log_loss(scores, held_out):
    return Quality.of(scores.classes, scores.probabilities, [row["label"] for row in held_out]).summary().log_loss


def served_loss(site, held_out):
    site.settle()
    documents = [Document(text=row["text"]) for row in held_out]
    return log_loss(load_model(site.deployment, "default").score(Batch(documents)), held_out)


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("corpus", ["sms", "davidson", "banking77"])
def test_two_workers_learn_what_the_python_api_does(site, corpora, corpus, by_class):
    training, held_out = read(corpora, corpus)
    classifier = Classifier()
    classifier.learn(training)
    expected = log_loss(classifier.scores(held_out), held_out)
    site = site(partitions=6)
    site.start_worker()
    site.start_worker()
    site.learn(sorted(training, key=lambda row: row["label"]) if by_class else training)
    found = served_loss(site, held_out)
    print(f"\n{corpus}, sorted {by_class}: {found:.4f} through Kafka, {expected:.4f} in Python")
    assert found == pytest.approx(expected, rel=0.03)


def test_flipped_labels_are_rolled_back(site, corpora):
    training, held_out = read(corpora, "sms")
    site = site()
    site.start_worker()
    site.learn(training)
    clean = served_loss(site, held_out)
    other = {"ham": "spam", "spam": "ham"}
    victims = random.Random(0).sample(training, len(training) // 5)
    site.learn([{**row, "label": other[row["label"]], "source": "mallory"} for row in victims])
    losses = [clean, served_loss(site, held_out)]
    assert losses[-1] > 2 * clean
    for repair in (lambda: site.run("rollback", "--source", "mallory", "--yes"), site.wipe_redis):
        repair()
        losses.append(served_loss(site, held_out))
        assert site.digest() == digest_of(training)
        assert losses[-1] == pytest.approx(clean, rel=0.03)
    print("\nclean, poisoned, rolled back, wiped:", np.round(losses, 4))


def test_six_policies_run_on_one_stream(site, corpora):
    training, held_out = read(corpora, "toldbr")
    policies = list(training[0]["labels"])
    site = site("".join(f"[models.{name}]\npolicy = {{ review = {{ yes = 0.5 }} }}\n" for name in policies))
    site.start_worker()
    models = site.learn(training).models
    for name in policies:
        assert models[name].documents["yes"] == sum(row["labels"][name] == "yes" for row in training)
    site.predict(held_out[:200], policies[0])
    assert sorted(found["model"] for found in site.predictions() if "action" in found) == sorted(policies * 200)
