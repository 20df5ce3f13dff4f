"""Erased text leaves Kafka, and everything else stays as it was."""

import itertools
import json

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaConnectionError
from kafka import KafkaProducer
from kafka.admin import ConfigResource, ConfigResourceType

from stream_nb.clock import now
from stream_nb.errors import StreamNBError, Unavailable
from stream_nb.kafka import bulk
from stream_nb.kafka.bulk import BatchPublisher
from stream_nb.kafka.client import topic_configs
from stream_nb.ledger.exclusions import Erasure
from stream_nb.local.sample import moderation_sample
from stream_nb.service.admin.removal import plan_erasure
from stream_nb.service.learning import stored_labels
from stream_nb.service.upkeep import purge
from stream_nb.web.feed import Feed
from tests.deployment import MULTINOMIAL, digest_of, eventually

LABELS = moderation_sample(300)


def held(site, role="labeled"):
    """Everything that any client can read there, aborted records included."""
    return b"".join(record.value or b"" for record in site.records(role))


def secrets(author, count=9):
    return [
        {"id": f"{author}-{n}", "text": f"secret of {author}", "label": "ham", "author": author} for n in range(count)
    ]


def spread(site, messages):
    for partition in range(3):
        site.send("labeled", messages[partition::3], partition=partition)


def test_a_purge_changes_nothing_that_a_rebuild_or_an_older_export_depends_on(site, tmp_path):
    site = site('late_wait = "1s"\n' + MULTINOMIAL + "classes = ['ham', 'spam', 'abuse', 'scam']\n")
    worker = site.start_worker()
    kept = [*LABELS[:100], {"text": "no id", "label": "ham"}, {"id": "age", "features": {"age": 3}, "label": "ham"}]
    kept = [{**label, "label": "ham" if label["label"] == "ham" else "spam"} for label in kept]
    spread(site, kept)
    site.settle()
    site.run("export", tmp_path / "older.snb")

    site.predict([{"id": "late", "text": "found later"}, {"id": "gone", "text": "secret scored", "author": "u7"}])
    refused = [{"id": "refused", "features": {"age": "old"}, "label": "ham"}, {"id": "never", "label": "ham"}]
    unlisted = {"id": "unlisted", "text": "waits for its class", "label": "new"}
    invalid = [b"broken", b'{"author": "u7", "text": "secret "cut', {"id": "x", "author": "u7", "text": "secret"}]
    site.learn([*refused, unlisted, *invalid, {"id": "late", "label": "spam"}, {"id": "gone", "label": "spam"}])
    site.learn([{"id": kept[0]["id"], "text": "poison", "label": "scam", "source": "mallory"}])
    site.run("rollback", "--source", "mallory", "--yes")
    eventually(lambda: site.settle().models["default"].unmatched)
    spread(site, secrets("u7"))
    aborting = KafkaProducer(bootstrap_servers=site.brokers, transactional_id=site.name)
    aborting.init_transactions()
    aborting.begin_transaction()
    aborting.send(site.topic("labeled"), json.dumps(secrets("u7")[0]).encode()).get(30)
    aborting.abort_transaction()
    aborting.close()
    site.settle()
    kept.append({"text": "found later", "label": "spam"})

    feed = Feed(site.deployment, {})
    assert "secret" in site.run("dead-letters")
    assert "secret" in repr(feed.dead_letters(20))
    assert site.topic("labeled") in site.json("erase", "--author", "u7", "--yes")["still_held"]
    assert "secret" not in site.run("dead-letters") + site.run("dead-letters", "--json") + repr(feed.dead_letters(20))
    assert "broken" in site.run("dead-letters")
    assert "broken" in repr(feed.dead_letters(20))
    assert b"secret" in held(site)
    receipt = site.json("erase", "--author", "u7", "--yes", "--now")
    assert receipt["purged"]
    assert site.topic("labeled") not in receipt["still_held"]
    assert b"secret" not in held(site) + held(site, "control")
    assert site.settle().models["default"].dead_letters == 5

    for again in range(2):  # the second time, copies of copies
        site.wipe_redis()
        assert site.settle().models["default"].waiting == 0
        assert site.digest() == digest_of(kept, method="multinomial")
        assert len(site.records("dead-letters")) == 6
        spread(site, secrets(f"u{again}"))
        site.run("erase", "--author", f"u{again}", "--yes", "--now")
        assert b"secret" not in held(site)
    assert site.json("doctor")["ok"]

    # A label is still withdrawn and sent again by where and when it first arrived.
    no_id = next(json.loads(r.headers[-1][1]) for r in site.records("labeled") if b"no id" in r.value)
    site.learn([{"id": f"{site.topic('labeled')}:{no_id[1]}:{no_id[2]}", "label": None}])
    kept = [label for label in kept if label.get("text") != "no id"]
    worker.stop()
    site.configure(MULTINOMIAL)
    assert site.json("dead-letters", "--error", "`classes`", "--resend", "--yes")["sent"] == {site.topic("labeled"): 1}
    site.wipe_redis()
    assert site.json("import", tmp_path / "older.snb")["resumes"]
    site.start_worker()
    site.settle()
    assert site.digest() == digest_of([*kept, unlisted], method="multinomial")


def test_no_label_is_lost_wherever_a_purge_stops(site, monkeypatch):
    site = site(MULTINOMIAL)
    cluster, sent = site.deployment.cluster, LABELS[:60]
    spread(site, [*sent, *secrets("u7")])
    worker = site.start_worker()
    site.settle()
    site.deployment.control.publish(plan_erasure(site.deployment, [], ["u7"]))
    monkeypatch.setattr(stored_labels, "PAGE", 25)

    def crashing(write):
        def crash(*arguments):
            result = write(*arguments)
            if next(countdown) == 0:
                raise Unavailable("crashed")
            return result

        return crash

    for owner, name in ((BatchPublisher, "send"), (cluster, "publish"), (cluster, "delete_records")):
        monkeypatch.setattr(owner, name, crashing(getattr(owner, name)))
    # The writes are a trial deletion, three pages of copies, the control record and the deletion.
    for last_write in (1, 2, 4, 5):
        assert b"secret" in held(site)
        countdown = itertools.count(last_write, -1)
        with pytest.raises(Unavailable, match="crashed"):
            purge.purge(site.deployment)
        sent = LABELS[: len(sent) + 3]
        spread(site, sent[-3:])
        site.wipe_redis()
        site.settle()
        assert site.digest() == digest_of(sent, method="multinomial")
    assert b"secret" not in held(site)
    assert len(site.records("labeled")) == len(sent)
    assert worker.running


def test_purges_at_once_keep_labels_that_are_unread_or_arrive_meanwhile(site, monkeypatch):
    site = site(MULTINOMIAL)
    worker = site.start_worker()
    site.learn(LABELS[:50])
    worker.stop()
    spread(site, [*LABELS[50:100], b"broken", *secrets("u7")])
    site.deployment.control.publish(plan_erasure(site.deployment, [], ["u7"]))
    monkeypatch.setattr(stored_labels, "PAGE", 20)
    sent, overtaken = 100, False
    for _ in purge.purge_steps(site.deployment):
        spread(site, LABELS[sent : (sent := sent + 3)])
        if not overtaken and any(record.headers for record in site.records("labeled")):  # it has begun to copy
            assert b"secret" in held(site)
            purge.purge(site.deployment)
            overtaken = True
    assert overtaken
    assert b"secret" not in held(site)
    site.start_worker()
    for _ in range(2):
        site.settle()
        assert site.digest() == digest_of(LABELS[:sent], method="multinomial")
        assert {letter.value for letter in site.records("dead-letters")} == {b"broken"}
        site.wipe_redis()


def test_a_purge_of_a_topic_that_takes_only_small_batches_drops_no_label(site):
    site = site(MULTINOMIAL)
    site.deployment.cluster.ensure_topics()
    large = {"id": "large", "text": "word " * 30_000, "label": "ham"}
    kept = [{"id": str(n), "text": f"word{n} " * 100, "label": "ham"} for n in range(300)]
    site.send("labeled", [*kept[:150], b"broken " * 30_000, *kept[150:], large, *secrets("u7")], partition=0)
    site.start_worker()
    site.settle()

    def limit(size):
        topic = site.topic("labeled")
        configs = topic_configs(site.deployment.cluster, [topic])[topic]
        own = {name: configs[name] for name in ("retention.ms", "message.timestamp.type")}
        site.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, own | {"max.message.bytes": size})])
        eventually(lambda: topic_configs(site.deployment.cluster, [topic])[topic]["max.message.bytes"] == size)

    limit("100000")
    with pytest.raises(StreamNBError, match=r"not yet purged.*cannot copy a label.*max.message.bytes"):
        site.run("erase", "--author", "u7", "--yes", "--now")
    assert b"secret" in held(site)
    limit("160000")
    site.run("erase", "--author", "u7", "--yes", "--now")
    assert b"secret" not in held(site)
    assert b"broken" not in held(site)
    site.wipe_redis()
    site.settle()
    assert site.digest() == digest_of([*kept, large], method="multinomial")


@pytest.mark.parametrize("fault", ["no connection", "no acknowledgement"])
def test_a_purge_whose_batches_fail_goes_on_and_counts_each_label_once(site, monkeypatch, fault):
    site = site(MULTINOMIAL)
    site.start_worker()
    spread(site, [*secrets("u7"), *LABELS[:60], *secrets("u7")])
    site.settle()
    site.deployment.control.publish(plan_erasure(site.deployment, [], ["u7"]))
    monkeypatch.setattr(stored_labels, "PAGE", 3)  # so the first page has nothing to copy

    async def refuse(producer):
        raise KafkaConnectionError

    async def lose_acknowledgement(*arguments, deliver=bulk._deliver):
        await deliver(*arguments)
        return arguments[-1]

    if fault == "no connection":
        monkeypatch.setattr(AIOKafkaProducer, "start", refuse)
    else:
        monkeypatch.setattr(bulk, "_deliver", lose_acknowledgement)
    purge.purge(site.deployment)
    assert b"secret" not in held(site)
    assert len(site.records("labeled")) == (60 if fault == "no connection" else 63)
    site.wipe_redis()
    site.settle()
    assert site.digest() == digest_of(LABELS[:60], method="multinomial")


def test_workers_purge_by_themselves_within_a_week(site):
    site = site(MULTINOMIAL)
    site.start_worker()
    spread(site, [*LABELS[:30], *secrets("u1")])
    site.settle()
    site.run("erase", "--author", "u1", "--yes")
    spread(site, secrets("u2"))
    site.settle()
    assert b"secret of u1" in held(site)

    (erasure,) = plan_erasure(site.deployment, [], ["u2"])
    days_ago = now() - 6 * 86_400_000
    site.deployment.control.publish([Erasure(days_ago, erasure.ends, erasure.ids, erasure.authors)])
    eventually(lambda: b"secret" not in held(site))
    eventually(lambda: site.deployment.control.refresh() or site.deployment.control.oldest_unpurged != days_ago)
    site.wipe_redis()
    site.settle()
    assert site.digest() == digest_of(LABELS[:30], method="multinomial")
