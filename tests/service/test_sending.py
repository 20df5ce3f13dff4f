"""`send`: its check of a file's ids, and its batches."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner import murmur2

from stream_nb.errors import InvalidInput
from stream_nb.kafka import bulk
from stream_nb.kafka.bulk import partitions_for
from stream_nb.local.process import free_port
from stream_nb.local.servers import KafkaServer
from tests.deployment import MULTINOMIAL, Site


def numbered(site, name, words, label, rows=30):
    path = site.directory / f"{name}.csv"
    path.write_text("id,text,label\n" + "".join(f"{n},{words} {n},{label}\n" for n in range(1, rows + 1)))
    return path


def test_a_second_file_numbered_from_1_is_refused_whether_or_not_the_first_is_learned(site):
    site = site(MULTINOMIAL)
    first, second = numbered(site, "first", "free prize", "spam"), numbered(site, "second", "at lunch", "ham", 40)

    def refused():
        with pytest.raises(InvalidInput, match=r"30 ids .*Nothing was sent.*--id-prefix.*--id-column ''.*--edits"):
            site.run("send", second)

    site.run("send", first)
    refused()
    site.start_worker()
    assert site.documents() == {"spam": 30}
    refused()
    assert len(site.records("labeled")) == 30

    site.run("send", first)
    site.run("send", numbered(site, "corrected", "free  prize", "scam", 10))
    site.run("send", numbered(site, "edited", "an edit", "scam", 1))
    site.run("send", second, "--id-prefix", "b-")
    assert site.documents() == {"spam": 20, "scam": 10, "ham": 40}
    site.run("send", second, "--edits")
    assert site.documents() == {"ham": 80}
    site.run("rollback", "--source", "file", "--yes")
    assert site.json("send", first)["sent"] == 30

    site.config.write_text(site.config.read_text().replace(site.redis_url, f"redis://127.0.0.1:{free_port()}"))
    refused()


def test_rows_that_share_a_caption_are_told_apart_by_their_vectors(site):
    site = site(MULTINOMIAL)

    def photos(label, first, **columns):
        rows = [{"id": n, "text": "photo", "vector": [first, n / 7], "label": label} | columns for n in range(1, 6)]
        (path := site.directory / f"{label}.json").write_text(json.dumps(rows))
        return path

    site.start_worker()
    for label, first in (("cat", 1), ("dog", -1), ("cat", 1)):
        site.run("send", photos(label, first), "--id-column", "")
    assert site.documents() == {"cat": 5, "dog": 5}

    site.run("send", photos("owl", 1, vector=None))
    for label in ("hen", "fox"):  # they gain vectors, and are then corrected
        site.run("send", photos(label, 1))
        assert site.documents() == {"cat": 5, "dog": 5, label: 5}
    with pytest.raises(InvalidInput, match=r"5 ids .* name other documents"):
        site.run("send", photos("ant", -1))


def test_records_arrive_once_and_in_order_where_the_topic_takes_only_small_batches(site):
    site = site()
    site.configure(MULTINOMIAL + f"[topics]\nlabeled = '{site.name}.small'\n")
    small = {"num_partitions": 2, "replication_factor": 1, "configs": {"max.message.bytes": "70000"}}
    site.admin.create_topics({site.topic("small"): small})
    site.admin.wait_for_topics([site.topic("small")])
    rows = [{"id": str(n % 50), "text": "word " * 100, "label": str(n)} for n in range(400)]
    path = site.directory / "rows.json"
    path.write_text(json.dumps([*rows, {"text": "undecided", "label": None}]))
    assert site.json("send", path) == {"sent": 400, "topic": site.topic("small"), "skipped": {"no_label": 1}}
    arrived = sorted((json.loads(record.value) for record in site.records("small")), key=lambda row: int(row["id"]))
    assert arrived == [{**row, "source": "file"} for row in sorted(rows, key=lambda row: int(row["id"]))]


@given(st.lists(st.binary(min_size=1, max_size=40), max_size=8), st.integers(1, 100))
def test_keys_go_to_the_partitions_that_other_clients_choose(keys, partitions):
    assert partitions_for(keys, partitions).tolist() == [(murmur2(key) & 0x7FFFFFFF) % partitions for key in keys]


def test_batches_do_not_make_a_missing_topic_where_the_broker_would(servers, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "TIMEOUT", 1)
    with (
        KafkaServer(tmp_path / "kafka", properties={"auto.create.topics.enable": "true"}) as kafka,
        Site(kafka.address, servers.redis_url, tmp_path) as site,
        closing(bulk.BatchPublisher(site.deployment.cluster, "deleted")) as publisher,
    ):
        assert publisher.send({0: [(b"key", b"value", [])]}) == [(b"key", b"value", [])]
        assert "deleted" not in site.deployment.cluster.topic_names()
