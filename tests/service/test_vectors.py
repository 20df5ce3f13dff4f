"""Vectors and the encoder, through Kafka."""

import json

import pytest
from msgspec.structs import replace

from stream_nb import InvalidInput
from stream_nb.store.replica import Replica
from tests.deployment import digest_of, eventually
from tests.encoders import ENCODER, FOOD, MONEY, encoder_folder
from tests.test_encoder import LABELS
from tests.test_vectors import documents, trained


def test_vectors_count_once_through_late_labels_removals_a_wipe_and_an_import(site, tmp_path):
    site = site()
    site.start_worker()
    labels, late = documents(150, 1), documents(10, 2) + documents(10, 3, parts=["vector"])
    site.learn(labels + [{**message, "source": "bot"} for message in documents(30, 4, signal=-1)])
    site.predict([{**message, "label": None} for message in late])
    bad = [{"text": "w1x", "vector": vector} for vector in ([1, 2], [float("nan")] * 24)]
    site.learn([{"id": m["id"], "label": m["label"]} for m in late] + [{**message, "label": "a"} for message in bad])
    site.run("rollback", "--source", "bot", "--yes")
    site.run("erase", "--id", labels.pop()["id"], "--yes")
    eventually(lambda: site.digest() == digest_of(labels + late))
    assert sum(b"the vector" in dict(r.headers)["error"] for r in site.records("dead-letters")) == len(bad)

    questions = [{**message, "id": f"q{message['id']}"} for message in documents(5, 5)]
    site.settle()
    *answers, plain, short, not_finite = site.predict([*questions, {"text": "w1x"}, *bad])
    assert plain["probabilities"] == short["probabilities"] == not_finite["probabilities"]
    for answer, own in zip(answers, trained(labels + late).predict(questions), strict=True):
        assert answer["probabilities"] == pytest.approx(own.probabilities, abs=1e-4)
    asked = site.json("predict", "--vector", json.dumps(questions[0]["vector"]))
    assert [found["feature"] for found in asked["evidence"]] == ["(meaning)"]

    site.wipe_redis()
    eventually(lambda: site.deployment.catalogs["default"].head().live)
    site.settle()
    site.run("export", tmp_path / "model")
    site.run("import", tmp_path / "model", "--replace")
    site.settle()
    assert site.digest() == digest_of(labels + late)


def test_setting_and_changing_the_encoder_recounts_the_ledger(site, tmp_path):
    site, other = site(), encoder_folder(tmp_path / "encoder", pooling_mode="max")
    worker = site.start_worker()
    site.learn(LABELS[1:])
    for encoder in (ENCODER, other):
        worker.stop()
        site.configure(f"[models.default]\nencoder = {json.dumps(encoder)}\n")
        worker = site.start_worker()
        site.send("labeled", [{"id": "first", **LABELS[0]}])
        expected = digest_of(LABELS, encoder=encoder)
        eventually(lambda expected=expected: site.digest() == expected)
        questions = [{"text": texts[-1]} for texts in (FOOD, MONEY)] * 70  # more than are answered at once
        eventually(lambda asked=questions: [p["label"] for p in site.predict(asked)] == ["food", "money"] * 70)

    worker.stop()
    (tmp_path / "encoder").rename(tmp_path / "moved")
    catalog, spec = site.deployment.catalogs["default"], site.settings.models["default"]
    with pytest.raises(InvalidInput, match="neither a folder"):  # which stops a worker of any role, and a server
        Replica(catalog, spec).refresh()
    (replacing := Replica(catalog, replace(spec, encoder=ENCODER))).refresh()
    assert replacing.model
