"""Records that Kafka accepts, and that are refused, inflate or leave traces on their way through a worker."""

import json
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from stream_nb.errors import Unavailable
from stream_nb.kafka.client import Outgoing, TooLarge
from stream_nb.kafka.decompression import MAX_RECORD_BYTES
from stream_nb.local.servers import KafkaServer
from tests.deployment import MULTINOMIAL, Site, eventually
from tests.worker.probes import LABELS


def test_a_refused_record_fails_alone_and_with_the_brokers_reason(site):
    site = site()
    cluster, small, keyed = site.deployment.cluster, site.topic("small"), site.topic("keyed")
    configs = {small: {"max.message.bytes": "1000"}, keyed: {"cleanup.policy": "compact"}}
    shape = {"num_partitions": 1, "replication_factor": 1}
    site.admin.create_topics({t: shape | {"configs": own} for t, own in configs.items()}, wait_for_metadata=True)
    with pytest.raises(TooLarge):
        cluster.publish([Outgoing(small, None, bytes(2000))])
    assert cluster.publish([Outgoing(small, None, b"fits")])[0].offset == 0
    with pytest.raises(Unavailable, match=r"InvalidRecordError.*Compacted topic cannot accept message without key"):
        cluster.publish([Outgoing(keyed, None, b"no key")])
    assert cluster.publish([Outgoing(keyed, b"key", b"value")])[0].offset == 0


def test_documents_too_large_for_a_dead_letter_or_for_memory_are_answered(site):
    site = site(MULTINOMIAL, partitions=1)
    site.start_worker()
    site.learn(LABELS)
    roomy = {"bootstrap_servers": site.brokers, "max_request_size": 2**30}
    with closing(KafkaProducer(**roomy)) as producer:
        producer.send(site.topic("unlabeled"), b"x" * 1_048_461).get(30)
    values = [json.dumps({"id": str(n), "text": "pills " * 150_000, "label": "spam"}).encode() for n in range(12)]
    values.insert(6, bytes(MAX_RECORD_BYTES + 1))
    with closing(KafkaProducer(**roomy, compression_type="zstd", batch_size=2**28, linger_ms=60_000)) as producer:
        for role in ("unlabeled", "labeled"):
            for value in values:
                producer.send(site.topic(role), value, b"key")
        producer.flush(60)
    assert site.documents() == {"spam": 13, "ham": 1}
    assert [found["status"] for found in site.predictions()] == ["invalid", *["ok"] * 6, "invalid", *["ok"] * 6]
    letters = sorted((dict(r.headers)["error"][:22], r.key, r.value) for r in site.records("dead-letters"))
    assert letters == [(b"the message has 104846", b"", None), *[(b"the record decompresse", b"key", None)] * 2]
    sizes = [len(record.value) for _, record in site.deployment.cluster.latest(site.topic("unlabeled"), 13)]
    assert sizes[:6] + sizes[7:] == [len(value) for value in values[:6] + values[7:]]


def test_reading_goes_past_a_control_batch_that_compaction_emptied(site):
    site = site(MULTINOMIAL, partitions=1)
    topic = site.topic("unlabeled")
    compacted = {"cleanup.policy": "compact", "segment.ms": "100", "delete.retention.ms": "0"}
    compacted |= {"min.cleanable.dirty.ratio": "0"}
    site.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, compacted)])
    with closing(KafkaProducer(bootstrap_servers=site.brokers, transactional_id=site.name)) as interrupted:
        interrupted.init_transactions()
        interrupted.begin_transaction()
        interrupted.send(topic, b'{"text": "never committed"}', b"key").get(30)
        with closing(KafkaProducer(bootstrap_servers=site.brokers, transactional_id=site.name)) as restarted:
            restarted.init_transactions()

    def emptied():
        site.send("unlabeled", [{"text": "rolls the segment"}], key=b"filler")
        with closing(KafkaConsumer(bootstrap_servers=site.brokers, isolation_level="read_committed")) as stock:
            stock.assign([TopicPartition(topic, 0)])
            stock.seek_to_beginning()
            try:
                stock.poll(1000)
            except RuntimeError:  # the library's own consumer cannot read it
                return True

    eventually(emptied, 120)
    site.send("unlabeled", [{"id": "last", "text": "pills"}], key=b"last")
    assert [record.key for _, record in site.deployment.cluster.latest(topic, None)][-1] == b"last"
    site.start_worker()
    site.learn(LABELS)
    assert site.predictions()[-1]["id"] == "last"


def test_an_input_added_while_other_workers_run_starts_at_its_end(site):
    settings = f'start = "latest"\n{MULTINOMIAL}'
    site = site(settings)
    site.start_worker()
    site.learn(LABELS)
    eventually(lambda: site.deployment.cluster.group_members(site.deployment.group("predict")))
    chat = site.topic("chat")
    site.admin.create_topics({chat: {"num_partitions": 2, "replication_factor": 1}}, wait_for_metadata=True)
    for partition in range(2):
        site.send(chat, [{"id": "old", "text": "pills"}], partition=partition)
    site.configure(f'{settings}[[inputs]]\ntopic = "{chat}"\nkind = "unlabeled"\n')
    site.start_worker("predict")
    for partition in range(2):
        site.send(chat, [{"id": "new", "text": "pills"}], partition=partition)
    eventually(lambda: len(site.predictions()) >= 2)
    site.settle()
    assert {found["id"] for found in site.predictions()} == {"new"}


def test_requests_stay_within_what_event_hubs_takes(servers, tmp_path):
    with (
        KafkaServer(tmp_path / "kafka", properties={"socket.request.max.bytes": 1_046_528}) as kafka,
        Site(kafka.address, servers.redis_url, tmp_path, MULTINOMIAL, partitions=24) as site,
    ):
        cluster, topic = site.deployment.cluster, site.topic("unlabeled")
        cluster.publish(Outgoing(topic, b"%10d" % n * 900, b'{"text": "pills"}') for n in range(500))
        cluster.publish([Outgoing(topic, None, b"x" * 1_039_990)])  # its dead letter would be too large a request
        site.start_worker()
        status = site.learn(LABELS)
        assert (status.records.predictions, status.records.dead_letters) == (501, 1)
