"""A log that an unclean leader election cuts short."""

import json
from contextlib import closing
from itertools import product

from kafka import KafkaProducer

from tests.deployment import MULTINOMIAL, eventually
from tests.worker.test_brokers import quietly, site  # noqa: F401


def test_records_lost_in_an_unclean_election_are_noticed_once_it_has_regrown(kafka_cluster, site):  # noqa: F811
    topics = {kind: site.topic(f"unclean-{kind}") for kind in ("labeled", "unlabeled")}
    configs = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
    shapes = {topic: {"assignments": {0: [1, 2]}, "configs": configs} for topic in topics.values()}
    site.admin.create_topics(shapes, wait_for_metadata=True)
    inputs = "".join(f'[[inputs]]\ntopic = "{topic}"\nkind = "{kind}"\n' for kind, topic in topics.items())
    site.configure(MULTINOMIAL + inputs)

    def send(name, count):
        with closing(KafkaProducer(bootstrap_servers=site.brokers)) as producer:  # an old one's sequence would break
            for topic, n in product(topics.values(), range(count)):
                producer.send(topic, json.dumps({"id": f"{name}{n}", "text": "pills", "label": name}).encode()).get(60)

    send("kept", 2)
    kafka_cluster.brokers[2].stop()
    kafka_cluster.wait_until_in_sync()
    send("lost", 3)
    worker = site.start_worker()
    eventually(lambda: quietly(site.documents) == {"kept": 2, "lost": 3})
    worker.stop()
    kafka_cluster.brokers[1].stop()
    kafka_cluster.brokers[2].start()
    kafka_cluster.until_done(lambda admin: admin.elect_leaders(1, list(topics.values()), raise_errors=False) and None)
    kafka_cluster.wait_until_in_sync()
    send("new", 5)

    assert f"{topics['labeled']} partition 0 was truncated to 2" in site.worker_error()
    site.run("rebuild", "--skip-missing")
    site.start_worker()
    assert site.documents() == {"kept": 2, "lost": 3, "new": 5}
    assert {f"new{n}" for n in range(5)} <= {found["id"] for found in site.predictions()}
