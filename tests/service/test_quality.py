"""The headline quality describes the model that is serving."""

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_nb import Classifier
from stream_nb.local.process import HOST, free_port
from stream_nb.local.sample import moderation_sample
from tests.deployment import eventually

SAMPLE = moderation_sample(7000)
LABELS, UNSEEN = SAMPLE[:4000], SAMPLE[4000:]


def unseen_accuracy(site, tmp_path):
    site.run("export", tmp_path / "model.snb")
    scores = Classifier.load(tmp_path / "model.snb").scores(UNSEEN)
    (tmp_path / "model.snb").unlink()
    return np.mean(np.array(scores.classes)[scores.probabilities.argmax(axis=1)] == [m["label"] for m in UNSEEN])


def gauge(port, name):
    families = text_string_to_metric_families(httpx.get(f"http://{HOST}:{port}/metrics", trust_env=False).text)
    return next((family.samples[0].value for family in families if family.name == name and family.samples), None)


def test_quality_holds_for_a_backlog_and_follows_a_rollback(site, tmp_path):
    site = site(f"metrics_port = {(port := free_port())}")
    worker = site.start_worker()
    model = site.learn(sorted(LABELS, key=lambda message: message["label"])).models["default"]
    clean = model.quality
    assert (clean.estimated, clean.labels) == (True, 4000)
    assert clean.accuracy == pytest.approx(unseen_accuracy(site, tmp_path), abs=0.02)
    assert all(sum(row.values()) <= model.documents[name] for name, row in clean.confusion.items())
    assert model.history[-1].documents <= 4000
    assert f"estimated accuracy {clean.accuracy:.3f}" in site.run("status")
    eventually(lambda: gauge(port, "stream_nb_model_accuracy") == clean.accuracy)

    wrong = [{"text": m["text"], "label": "ham" if m["label"] != "ham" else "spam", "source": "bot"} for m in UNSEEN]
    assert site.learn(wrong).models["default"].quality.accuracy < clean.accuracy - 0.2
    worker.kill()  # the command must do without a worker
    site.run("rollback", "--source", "bot", "--yes")
    restored = site.json("status")["models"]["default"]["quality"]
    assert (restored["labels"], restored["accuracy"]) == (4000, pytest.approx(clean.accuracy, abs=0.002))
