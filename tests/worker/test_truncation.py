"""A log that an unclean leader election cuts short."""

import json
from contextlib import closing
from itertools import product

import pytest
from kafka import KafkaProducer

from stream_nb.errors import HistoryLost
from stream_nb.kafka.records import PartitionFetch
from stream_nb.service.admin.doctor import examine
from stream_nb.service.learning.learner import Learner
from stream_nb.service.learning.slices import Behind
from tests.deployment import MULTINOMIAL, eventually
from tests.service.test_recovery import trim
from tests.worker.test_brokers import quietly, site  # noqa: F401


def named_by_doctor(deployment):
    found = examine(deployment)
    return " ".join(one.message for one in found if one.check == "truncation" and one.level != "ok")


def fetch_from(deployment, topic, offset):
    """Return what a learner at this offset would fetch, with the leader's epoch in the batch's header."""
    records = [record for _, record in deployment.cluster.latest(topic, None) if record.offset >= offset]
    fetch = PartitionFetch.of(records)
    fetch.batches[0].raw[12:16] = records[-1].leader_epoch.to_bytes(4)
    return fetch


def test_records_lost_in_an_unclean_election_are_noticed_and_their_successors_are_read(kafka_cluster, site):  # noqa: F811
    topics = {kind: site.topic(f"unclean-{kind}") for kind in ("labeled", "unlabeled")}
    configs = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
    shapes = {topic: {"assignments": {0: [1, 2]}, "configs": configs} for topic in topics.values()}
    site.admin.create_topics(shapes, wait_for_metadata=True)
    inputs = "".join(f'[[inputs]]\ntopic = "{topic}"\nkind = "{kind}"\n' for kind, topic in topics.items())
    site.configure(MULTINOMIAL + inputs)
    deployment, labels = site.deployment, (topics["labeled"], 0)

    def send(name, count):
        with closing(KafkaProducer(bootstrap_servers=site.brokers)) as producer:  # an old one's sequence would break
            for (kind, topic), n in product(topics.items(), range(count)):
                message = {"id": f"{kind}-{name}{n}", "text": "pills", "label": name}
                producer.send(topic, json.dumps(message).encode()).get(60)

    send("kept", 2)
    kafka_cluster.brokers[2].stop()
    kafka_cluster.wait_until_in_sync()
    send("lost", 3)
    learning, predicting = site.start_worker("learn"), site.start_worker("predict")
    eventually(lambda: quietly(site.documents) == {"kept": 2, "lost": 3})
    eventually(lambda: deployment.recent.reach().documents == 5)
    eventually(lambda: getattr(deployment.cluster.committed(deployment.group("learn")).get(labels), "offset", 0) == 5)
    unaware = Learner(deployment, {}, {log.topic: log for log in deployment.logs("labeled")})
    assert unaware.positions([labels]) == {labels: 5}
    kafka_cluster.brokers[1].stop()
    kafka_cluster.brokers[2].start()
    kafka_cluster.until_done(lambda admin: admin.elect_leaders(1, list(topics.values()), raise_errors=False) and None)
    kafka_cluster.wait_until_in_sync(*topics.values())  # other tests' topics may have no leader now
    send("new", 5)

    cause = f"{topics['labeled']} partition 0 was truncated to 2"
    eventually(lambda: not learning.running, 120)
    assert cause in learning.log.read_text().splitlines()[-1]
    eventually(lambda: cause in named_by_doctor(deployment))
    with pytest.raises(Behind):  # the log had regrown before this learner's next fetch
        unaware.learn([fetch_from(deployment, topics["labeled"], 5)], lambda: True)
    with pytest.raises(HistoryLost, match=cause):  # as at a start
        Learner(deployment, {}, {log.topic: log for log in deployment.logs("labeled")}).positions([labels])

    site.run("rebuild", "--skip-missing")
    site.start_worker("learn")
    assert site.documents() == {"kept": 2, "lost": 3, "new": 5}
    assert {f"unlabeled-new{n}" for n in range(5)} <= {found["id"] for found in site.predictions()}
    assert predicting.running
    copied = lambda: {json.loads(record.value)["id"] for record in site.records("labeled")}  # noqa: E731
    eventually(lambda: {f"labeled-new{n}" for n in range(5)} <= copied())
    site.send("labeled", [{"id": f"unlabeled-new{n}", "label": "late"} for n in range(5)])
    eventually(lambda: site.documents().get("late") == 5)
    eventually(lambda: not named_by_doctor(deployment))


def test_a_repair_keeps_a_late_label_whose_document_an_unclean_election_cut_off(kafka_cluster, site):  # noqa: F811
    kafka_cluster.wait_until_in_sync()
    topic, configs = site.topic("unclean"), {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
    site.admin.create_topics({topic: {"assignments": {0: [1, 2]}, "configs": configs}}, wait_for_metadata=True)
    site.configure(f'[topics]\nlabeled = "{topic}"\n{MULTINOMIAL}')
    site.send(topic, [{"id": "a", "label": "late"}])
    kafka_cluster.brokers[2].stop()
    kafka_cluster.wait_until_in_sync()
    site.send("unlabeled", [{"id": "a", "text": "pills"}])
    worker = site.start_worker()
    eventually(lambda: quietly(site.documents) == {"late": 1})
    cluster, group = site.deployment.cluster, site.deployment.group("learn")
    eventually(lambda: getattr(cluster.committed(group).get((topic, 0)), "offset", 0) == 2)
    worker.stop()
    trim(site, "unlabeled")
    kafka_cluster.brokers[1].stop()
    kafka_cluster.brokers[2].start()
    kafka_cluster.until_done(lambda admin: admin.elect_leaders(1, [topic], raise_errors=False) and None)
    kafka_cluster.wait_until_in_sync(topic)

    site.redis.delete(site.deployment.catalogs["default"].require().keys.offsets)
    assert "was truncated to 1" in site.worker_error()
    site.run("rebuild", "--skip-missing")
    site.start_worker("learn")
    assert site.documents() == {"late": 1}
