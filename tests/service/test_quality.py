"""The headline quality describes the model that is serving."""

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_nb import Classifier
from stream_nb.local.process import HOST, free_port
from stream_nb.local.sample import moderation_sample
from tests.deployment import MULTINOMIAL, eventually
from tests.promtool import check_firing

SAMPLE = moderation_sample(7000)
LABELS, UNSEEN = SAMPLE[:4000], SAMPLE[4000:]


def unseen_accuracy(site, tmp_path):
    site.run("export", tmp_path / "model.snb")
    scores = Classifier.load(tmp_path / "model.snb").scores(UNSEEN)
    (tmp_path / "model.snb").unlink()
    return np.mean(np.array(scores.classes)[scores.probabilities.argmax(axis=1)] == [m["label"] for m in UNSEEN])


def scrape(port):
    """Return a worker's metrics by short name, followed by the action if there is one. It must have one model."""
    try:
        text = httpx.get(f"http://{HOST}:{port}/metrics", trust_env=False, timeout=60).text
    except httpx.ConnectError:
        return {}
    return {
        f"{sample.name.removeprefix('stream_nb_')} {sample.labels.get('action', '')}".strip(): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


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
    eventually(lambda: scrape(port).get("model_accuracy") == clean.accuracy)

    wrong = [{"text": m["text"], "label": "ham" if m["label"] != "ham" else "spam", "source": "bot"} for m in UNSEEN]
    assert site.learn(wrong).models["default"].quality.accuracy < clean.accuracy - 0.2
    worker.kill()  # the command must do without a worker
    site.run("rollback", "--source", "bot", "--yes")
    restored = site.json("status")["models"]["default"]["quality"]
    assert (restored["labels"], restored["accuracy"]) == (4000, pytest.approx(clean.accuracy, abs=0.002))


def test_400_bad_labels_after_20000_raise_an_alert(site, tmp_path):
    site = site(f"metrics_port = {(port := free_port())}\n{MULTINOMIAL}")
    site.start_worker()
    labels = moderation_sample(20_400)
    good, bad = labels[:20_000], [{**m, "label": "ham" if m["label"] != "ham" else "spam"} for m in labels[20_000:]]

    def check(condition, alert):
        gauges = eventually(lambda: condition(found := scrape(port)) and found)
        names = "model_ready", "model_recent_log_loss", "model_earlier_log_loss"
        check_firing(tmp_path, {f'{name}{{model="m"}}': f"{gauges[name]:f}x60" for name in names}, alert)

    site.learn(good[:19_000])
    site.learn(good[19_000:])
    check(lambda gauges: gauges.get("model_recent_accuracy", 0) > 0.8 and "model_earlier_log_loss" in gauges, None)
    assert not {"unknown_words_ratio", "block_threshold", "audited_precision", "actions_total block"} & {*scrape(port)}
    site.learn(bad)
    check(lambda gauges: gauges.get("model_recent_accuracy", 1) < 0.4, "RecentQualityDropped")

    site.predict([{"text": "zqx wvk you the"}])
    eventually(lambda: scrape(port).get("unknown_words_ratio") == 0.5)
