"""Thresholds from targets: shared by every process, and never beyond what the evidence supports."""

import time

import pytest

from stream_nb.features.batch import Batch
from stream_nb.messages.inputs import Unlabeled
from stream_nb.messages.prediction_json import predict_json
from stream_nb.messages.risks import grounds_of
from stream_nb.service.admin.removal import plan_erasure
from stream_nb.service.admin.status import policy_status
from stream_nb.service.upkeep import builds
from stream_nb.service.upkeep.housekeeping import Housekeeper
from stream_nb.store import replica as replicas
from stream_nb.store.policy_state import PolicyState
from stream_nb.thresholds.traffic import SMALLEST_SPAN
from tests.deployment import Site, eventually
from tests.traffic import documents, precision_and_recall, truth
from tests.web.served import served

TARGETS = '[models.default]\nharmless = "ham"\npolicy = { block_precision = 0.9, audit = 0.1 }\n'


def learn(site):
    vendor = [{**message, "source": "vendor"} for message in documents(2500, 0.3, 0, labeled=True)]
    site.learn(documents(60, 0.3, 1, labeled=True) + vendor)


def outcome(site, share, seed, count=3000):
    return precision_and_recall((found["id"], found["action"]) for found in site.predict(documents(count, share, seed)))


def status(site):
    return policy_status(site.deployment, "default")


def test_workers_the_api_and_predict_share_thresholds_and_audits(site):
    site = site(TARGETS)
    site.start_worker(), site.start_worker()
    learn(site)
    assert (status(site).state, status(site).block_threshold) == ("needs_traffic", None)
    traffic = documents(3000, 0.4, 2)
    found = site.predict(traffic)
    eventually(lambda: status(site).traffic == 3000)
    threshold = site.json("status")["models"]["default"]["policy"]["block_threshold"]
    assert f"risk {threshold:.6g} and up" in site.run("status")

    riskiest = traffic[max(range(3000), key=lambda row: found[row]["risk"])]
    assert site.json("predict", riskiest["text"])["action"] == "block"
    with served(site) as client:
        eventually(lambda: client.post("/v1/predict", json=riskiest).is_success)
        eventually(lambda: client.post("/v1/predict", json=riskiest).json()["predictions"][0]["action"] == "block")
        audited = [prediction for prediction in found if prediction.get("audit")]
        site.learn([{"id": prediction["id"], "label": truth(prediction["id"])} for prediction in audited])
        eventually(lambda: (now := status(site)).audited_blocks and now.audited_allows)
        eventually(lambda: (now := status(site)).audited_blocks.labels + now.audited_allows.labels >= len(audited))
        shown = client.get("/v1/status").json()["models"]["default"]["policy"]
        assert shown["audited_blocks"]["low"] > 0.85
        assert shown["audited_allows"]["high"] < 0.15

        site.learn([{"id": prediction["id"], "label": "ham"} for prediction in audited])
        eventually(lambda: status(site).audited_blocks.share == 0)
        eventually(lambda: client.post("/v1/predict", json=riskiest).json()["predictions"][0]["action"] != "block")


def test_no_unsupported_block_after_deaths_a_wiped_redis_or_a_rollback(site):
    site = site(TARGETS)
    first, second = site.start_worker(), site.start_worker()
    learn(site)
    assert min(outcome(site, 0.4, 2)) > 0.9

    # The wave ends as both workers die, and its low threshold stays in Redis.
    first.kill(), second.kill()
    site.send("unlabeled", documents(3000, 0.003, 3))
    site.start_worker()
    site.settle()
    assert not [found for found in site.predictions() if "-3-" in found["id"] and found["action"] == "block"]

    outcome(site, 0.4, 4)
    site.wipe_redis()
    eventually(lambda: status(site).block_threshold is None)
    outcome(site, 0.003, 8, 2 * SMALLEST_SPAN)  # the worker may still remember the wave, until these show its end
    assert outcome(site, 0.003, 5) == (1, 0)
    assert min(outcome(site, 0.4, 6, 6000)) > 0.85

    site.run("rollback", "--source", "vendor", "--yes")
    assert outcome(site, 0.1, 7) == (1, 0)
    eventually(lambda: status(site).state == "needs_labels")


def test_in_a_rebuild_audits_and_a_large_erasure_stop_the_blocks_and_a_small_one_does_not(site):
    site = site(TARGETS)
    worker, deployment, labels = site.start_worker(), site.deployment, documents(2000, 0.3, 0, labeled=True)
    site.learn(labels)
    audited = [found["id"] for found in site.predict(documents(2000, 0.4, 2)) if found.get("audit")]
    catalog, spec = deployment.catalogs["default"], site.settings.models["default"]
    eventually(lambda: len(PolicyState(catalog, spec).audited()) > 100 and status(site).state == "blocking")
    worker.kill()  # so the rebuild never ends, and no label is scored anew
    builds.relearn(deployment, "default", catalog.head())
    housekeeper = Housekeeper(deployment, "default", replicas.Replica(catalog, spec))

    deployment.control.publish(plan_erasure(deployment, [labels[0]["id"]], []))
    deployment.control.refresh()
    housekeeper.run()
    model = builds.ledger_of(deployment, "default", catalog.require(scoring=True)).model
    assert (sum(model.documents.values()), grounds_of(model).current) == (1999, True)

    site.send("labeled", [{"id": id, "label": "ham"} for id in audited])
    eventually(lambda: housekeeper.judge_audits() or status(site).state == "audit_missed")

    deployment.control.publish(plan_erasure(deployment, [label["id"] for label in labels[:500]], []))
    deployment.control.refresh()
    housekeeper.run()
    assert (status(site).state, status(site).block_threshold) == ("measuring", None)


@pytest.mark.parametrize("clustered", [False, True])
def test_a_process_blocks_only_while_in_touch_and_measured(request, servers, tmp_path, monkeypatch, clustered):
    redis_url = request.getfixturevalue("redis_cluster").url if clustered else servers.redis_url
    with Site(servers.brokers, redis_url, tmp_path, TARGETS) as site:
        worker = site.start_worker()
        learn(site)
        worker.kill()
        catalog, spec = site.deployment.catalogs["default"], site.settings.models["default"]
        replica, wave = replicas.Replica(catalog, spec), [Unlabeled(**message) for message in documents(2000, 0.4, 2)]

        def blocks():
            options = {"evidence": "never", "listed_classes": 2, "gate": replica.gate}
            return predict_json("default", replica.model, Batch(wave), [d.id for d in wave], **options).actions[-1]

        replica.follow()
        assert blocks() > 700
        replica.follow()
        assert (status(site).traffic, status(site).state) == (2000, "blocking")
        assert len(PolicyState(catalog, spec).audited()) > 100

        monkeypatch.setattr(replicas, "BLOCKING_LEASE", 0.01)
        replica.follow()
        time.sleep(0.02)
        assert blocks() == 0
        monkeypatch.undo()

        for key in catalog.database.keys_from(f"{catalog.prefix}:policy"):
            catalog.database.call("SET", key, "damaged")
        replica.follow()
        assert blocks() > 700

        # A refit that brings no held-out risks, as a command with other settings makes.
        site.configure('[models.default]\nharmless = "ham"\n')
        site.run("rollback", "--source", "vendor", "--yes")
        replica.follow()
        assert blocks() == 0
