"""Labels of an input outlive its retention."""

import pytest
from kafka import TopicPartition

from stream_nb.errors import StreamNBError
from stream_nb.kafka.records import PartitionFetch
from stream_nb.local.sample import moderation_sample
from stream_nb.service.learning.learner import Learner
from stream_nb.service.upkeep import builds
from stream_nb.service.upkeep.backlog import Backlog
from stream_nb.service.upkeep.housekeeping import tidy_now
from stream_nb.store.replica import Replica
from tests.deployment import MULTINOMIAL, digest_of, eventually

LABELS = moderation_sample(200)


def decisions(labels):
    return [{"post": label["id"], "body": label["text"], "label": label["label"], "ip": "10.1.2.3"} for label in labels]


def expire(site, topic):
    ends = site.deployment.cluster.offsets(site.deployment.cluster.logs([topic]), "end").values()
    site.admin.delete_records({TopicPartition(topic, number): end for number, end in enumerate(ends)})


def test_they_survive_the_loss_of_redis_and_reach_a_later_model(site, tmp_path):
    site = site(MULTINOMIAL)
    topic = f"{site.name}-decisions"
    site.admin.create_topics({topic: {"num_partitions": 2}}, wait_for_metadata=True)
    inputs = (
        f'[[inputs]]\ntopic = "{topic}"\nkind = "labeled"\nid_prefix = "p"\nfields = {{id = "post", text = "body"}}\n'
    )
    site.configure(inputs + MULTINOMIAL)
    worker = site.start_worker()
    site.send(topic, decisions(LABELS[:50]))
    site.settle()
    site.run("export", tmp_path / "older.snb")
    nameless = {"body": "no id", "vector": [0.5, -1], "label": "ham"}
    others = [nameless, {"post": 1, "body": "secret", "label": "ham"}, {"post": 2}, None]
    site.send(topic, [*decisions(LABELS[50:100]), *others], key=b"k")
    site.send(topic, [{"post": LABELS[0]["id"], "body": "poison", "label": "x", "source": "mallory"}])
    site.settle()
    site.run("rollback", "--source", "mallory", "--yes")
    site.run("erase", "--id", "p1", "--yes", "--now")
    kept = b"".join(record.value for record in site.records("labeled"))
    assert b"secret" not in kept
    assert b"10.1.2.3" not in kept

    expire(site, topic)
    site.send(topic, decisions(LABELS[100:150]))
    expected = [*LABELS[:150], {"text": "no id", "label": "ham"}]
    site.settle()
    site.wipe_redis()
    site.settle()
    assert site.digest() == digest_of(expected, method="multinomial")
    assert len(site.records("dead-letters")) == 1
    findings = site.json("doctor")["findings"]
    assert {f["level"] for f in findings if f["check"] in ("retention", "history", "offsets")} == {"ok"}

    worker.stop()
    expire(site, topic)
    site.run("import", tmp_path / "older.snb", "--replace")
    # It has yet to read the copies, which stops neither a scan nor an export, and the export misses none of them.
    assert not site.deployment.catalogs["default"].require().state().has_read({})
    assert site.json("erase", "--id", f"p{LABELS[1]['id']}")["models"]["default"]["ids"] == 1
    site.run("export", tmp_path / "unfinished.snb")
    site.run("import", tmp_path / "unfinished.snb", "--replace")
    site.configure(inputs + MULTINOMIAL + '[models.later]\nlearns = "default"\nmethod = "multinomial"\n')
    worker = site.start_worker()
    site.settle()
    assert site.digest() == site.digest("later") == digest_of(expected, method="multinomial")

    worker.stop()  # what expires before any worker has seen it is lost, and that is said
    site.send(topic, decisions(LABELS[150:]))
    expire(site, topic)
    with pytest.raises(StreamNBError, match="trimmed"):
        site.run("rebuild", "--model", "later")


def test_labels_that_expired_before_copying_began_are_copied_from_the_ledger(site):
    site = site(MULTINOMIAL)
    topic = site.topic("decisions")
    site.admin.create_topics({topic: {"num_partitions": 1}}, wait_for_metadata=True)
    inputs = f'[[inputs]]\ntopic = "{topic}"\nkind = "labeled"\n'
    site.configure(inputs + MULTINOMIAL)
    site.send(topic, [*LABELS[:50], {"id": LABELS[0]["id"], "label": None}])
    # Learned with no copier running, as the first release did.
    deployment, records = site.deployment, site.records("decisions")
    replicas = {"default": Replica(deployment.catalogs["default"], site.settings.models["default"])}
    learner = Learner(deployment, replicas, {log.topic: log for log in deployment.logs("labeled")})
    learner.positions([(topic, 0)])
    learner.learn([PartitionFetch.of(records)], lambda: True)
    tidy_now(deployment, "default")
    expire(site, topic)
    site.send(topic, LABELS[50:60])

    site.configure(inputs + MULTINOMIAL + '[models.later]\nlearns = "default"\nmethod = "multinomial"\n')
    site.start_worker()
    for _ in range(2):
        site.settle()
        assert site.digest() == site.digest("later") == digest_of(LABELS[1:60], method="multinomial")
        site.wipe_redis()


def test_an_added_input_whose_records_had_all_expired_holds_nothing_up(site):
    site = site(MULTINOMIAL)
    worker, topic = site.start_worker(), site.topic("decisions")
    site.learn(LABELS[:50])
    worker.stop()
    site.admin.create_topics({topic: {"num_partitions": 1}}, wait_for_metadata=True)
    site.send(topic, LABELS[50:60])
    expire(site, topic)
    site.configure(f'[[inputs]]\ntopic = "{topic}"\nkind = "labeled"\n[models.default]\nmethod = "bernoulli"\n')
    site.start_worker()
    catalog = site.deployment.catalogs["default"]
    eventually(lambda: catalog.require(scoring=True).plan.recipe.method == "bernoulli", 20)
    assert Backlog(site.deployment).is_empty(catalog.require().state())
    site.send(topic, LABELS[60:70])
    site.settle()
    assert site.digest() == digest_of(LABELS[:50] + LABELS[60:70], method="bernoulli")


def test_an_input_that_is_removed_before_it_is_read_holds_nothing_up(site):
    site = site(MULTINOMIAL)
    topic = site.topic("decisions")
    site.admin.create_topics({topic: {"num_partitions": 1}}, wait_for_metadata=True)
    site.send(topic, LABELS[50:60])
    site.configure(f'[[inputs]]\ntopic = "{topic}"\nkind = "labeled"\n{MULTINOMIAL}')
    site.deployment.cluster.ensure_topics()
    builds.learning_build(site.deployment, "default")
    site.configure(MULTINOMIAL)
    site.start_worker()
    site.learn(LABELS[:50])
    assert site.predict([{"text": LABELS[0]["text"]}])[0]["status"] == "ok"
    assert site.digest() == digest_of(LABELS[:50], method="multinomial")
