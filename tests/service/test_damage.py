"""Damage to any one Redis key is noticed and repaired, or stops the worker with its cause."""

import gzip
import itertools
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import redis

from stream_nb.errors import StreamNBError
from stream_nb.kafka.records import PartitionFetch
from stream_nb.local.sample import moderation_sample
from stream_nb.local.servers import RedisServer
from stream_nb.service.admin.doctor import examine
from stream_nb.service.admin.status import model_status, read_status
from stream_nb.service.learning.learner import Learner
from stream_nb.service.upkeep.housekeeping import tidy_now
from stream_nb.service.upkeep.readable import uncopied_records
from stream_nb.service.upkeep.repair import ModelRepair, audit_index, audit_model
from stream_nb.store import follower
from stream_nb.store.audit import audit
from stream_nb.store.damage import Damaged
from stream_nb.store.page_format import decode_pages
from stream_nb.store.replica import Replica
from stream_nb.store.state import Keys
from tests.deployment import MULTINOMIAL, Site, digest_of, eventually
from tests.service.test_recovery import trim
from tests.store.builds import way_back
from tests.store.damages import damages_of, of_field
from tests.test_formats import restore

LABELS = moderation_sample(200)
CORRECTIONS = [label | {"label": "corrected"} for label in LABELS[::10]]
DOCUMENTS = [{"id": f"scored-{number}", "text": f"document {number}"} for number in range(50)]
# Nothing depends on these, or a later write mends them.
HARMLESS = {("history", "missing"), ("history", "garbled"), ("builds", "nonsense")}


def filled(site):
    """Start a worker, and give every key of the model something to hold."""
    worker = site.start_worker()
    site.learn(LABELS[:100])
    follower.load(build_of(site), site.settings.models["default"]).compact(force=True)
    site.learn([*LABELS[100:150], {"id": "its document is still to come", "label": "spam"}])
    site.learn(LABELS[150:])
    site.send("unlabeled", [*DOCUMENTS, None], key=b"one partition")
    eventually(lambda: site.deployment.recent.reach().documents == len(DOCUMENTS) and site.deployment.counters.read())
    return worker


def build_of(site):
    return site.deployment.catalogs["default"].require()


def problems(site):
    return [found.message for found in examine(site.deployment) if found.level == "problem"]


def unnoticed(site, damages, check):
    """Return the (key, name) of each damage that `check` passes. Whatever it is, `status` and loading must end."""
    keys = [key.decode() for key in site.redis.keys(f"{{{site.name}*")]
    go_back, missed, spec = way_back(site.deployment.database, keys), [], site.settings.models["default"]
    build, digest = build_of(site), site.digest()
    for key, name, damage in damages:
        check()
        damage(site.redis, key)
        with suppress(Damaged):
            check()
            missed.append((key.rpartition(":")[2], name))
        assert min(model_status(site.deployment, "default").documents.values(), default=1) > 0
        with suppress(Damaged):
            assert follower.load(build, spec).model.digest() == digest, (key, name)
        go_back()
    return set(missed)


def all_damages(site, keys):
    return [(key, *damage) for key in keys for damage in damages_of(site.redis, key).items()]


def test_every_damage_to_every_key_is_noticed(site):
    site = site()
    filled(site).stop()
    deployment, keys, prefix = site.deployment, build_of(site).keys, f"{{{site.name}:default}}"
    damages = all_damages(site, [*(key for key in keys if key != keys.meta), f"{prefix}:builds"])
    for key, fields in {keys.meta: "plan fence swept version checkpoint paged ids", f"{prefix}:head": "live"}.items():
        damages += all_damages(site, [key])[:2]
        damages += [(key, f"{field} {name}", how) for field in fields.split() for name, how in of_field(field).items()]
    assert unnoticed(site, damages, lambda: audit_model(deployment, "default")) <= HARMLESS

    index = f"{{{site.name}}}:recent:"
    damages = all_damages(site, [min(site.redis.keys(f"{index}0:*")).decode(), f"{index}meta"])[:-1]
    damages += [(f"{index}meta", field, of_field(field)["missing"]) for field in ("generation", "documents:0")]
    damages += [one for one in all_damages(site, [f"{index}offsets"]) if one[1] in ("of the wrong type", "nonsense")]
    assert unnoticed(site, damages, lambda: audit_index(deployment)) <= {("meta", "missing"), ("meta", "garbled")}


def test_released_state_passes_and_is_sealed_and_its_lost_keys_are_noticed(site):
    site = site()
    restore(site, gzip.decompress((Path(__file__).parents[1] / "formats/1/calibrated/redis.msgpack.gz").read_bytes()))
    build = build_of(site)
    stored = [key for key in build.keys if site.redis.exists(key)]
    damages = [one for one in all_damages(site, stored) if one[1] in ("deleted", "of the wrong type")]
    # Without offsets the topics are read again, and each label still counts once. `quality` only holds statistics.
    missed = unnoticed(site, damages, lambda: audit_model(site.deployment, "default"))
    assert missed == {("offsets", "deleted"), ("quality", "deleted")}

    build.set_seal(audit(build))
    assert build.state().seal
    assert not unnoticed(site, damages, lambda: audit_model(site.deployment, "default"))
    site.redis.hincrby(build.keys.meta, "stamp")  # as a commit of the release does, which leaves the seal behind
    site.redis.hset(build.keys.copies, b"8 bytes.", 1)
    assert audit(build).copies_size == site.redis.hlen(build.keys.copies)


def test_a_running_worker_repairs_the_loss_of_each_key(site):
    site = site()
    worker, sent, numbers = filled(site), list(LABELS), itertools.count()
    for name in ("head", *Keys._fields):
        build = build_of(site)
        if name in ("counts", "journal"):
            follower.load(build, site.settings.models["default"]).compact(force=True)
        if name in ("journal", "quality", "history"):
            sent.append({"id": name, "text": f"something new about {name}", "label": "ham"})
            site.learn(sent[-1:])
        assert site.redis.delete(getattr(build.keys, name, f"{{{site.name}:default}}:head")), name
        sent += (corrections := [label | {"label": f"class {next(numbers) % 3}"} for label in CORRECTIONS])
        site.send("labeled", corrections)
        eventually(lambda: is_sound(site))
        assert site.settle().models["default"].waiting == 1, name
        assert site.digest() == digest_of(sent), name
    assert worker.running
    assert not problems(site)


def is_sound(site):
    with suppress(StreamNBError):
        audit_model(site.deployment, "default")
        return True


def test_a_starting_worker_repairs_a_garbled_page_and_the_index(site):
    site = site(MULTINOMIAL)
    worker = site.start_worker()
    site.learn(LABELS)
    site.predict(DOCUMENTS)
    eventually(lambda: site.deployment.recent.reach().documents == len(DOCUMENTS))
    worker.stop()
    ledger, bucket = build_of(site).keys.ledger, min(site.redis.keys(f"{{{site.name}}}:recent:0:*"))
    damages_of(site.redis, ledger)["garbled"](site.redis, ledger)
    site.redis.delete(bucket)
    assert f"{ledger} is damaged" in " ".join(problems(site))
    assert ":recent:0:* is damaged" in " ".join(problems(site))
    with pytest.raises(StreamNBError, match="damaged"):
        site.run("export", site.directory / "model.snb")

    site.start_worker()
    site.send("labeled", [{"id": document["id"], "label": "late"} for document in DOCUMENTS])
    eventually(lambda: site.documents().get("late") == len(DOCUMENTS))
    assert site.digest() == digest_of(LABELS + [d | {"label": "late"} for d in DOCUMENTS], method="multinomial")
    assert not problems(site)


def test_without_kafkas_history_the_ledger_repairs_or_the_worker_stops(site):
    site = site(MULTINOMIAL)
    worker = site.start_worker()
    site.learn(LABELS[:100])
    site.learn(LABELS[100:])
    trim(site)
    site.redis.delete(build_of(site).keys.pages)
    eventually(lambda: is_sound(site))
    site.settle()
    assert site.digest() == digest_of(LABELS, method="multinomial")

    ledger = build_of(site).keys.ledger
    damages_of(site.redis, ledger)["missing"](site.redis, ledger)
    eventually(lambda: not worker.running)
    for last_line in (worker.log.read_text().splitlines()[-1], site.worker_error()):
        assert f"{ledger} is damaged" in last_line
        assert "--skip-missing" in last_line
    status = read_status(site.deployment).models["default"]
    assert (status.ready, status.documents, ledger in status.notice) == (False, {}, True)
    site.run("rebuild", "--skip-missing")
    site.start_worker()
    assert 0 < sum(site.documents().values()) < len(LABELS)


def test_drop_works_on_a_full_redis_and_on_a_damaged_model(servers, tmp_path):
    with RedisServer(tmp_path / "redis") as server, Site(servers.brokers, server.url, tmp_path) as site:
        site.configure(MULTINOMIAL + "".join(f'[models.{name}]\nlearns = "default"\n' for name in "ab"))
        site.run("rebuild")
        site.configure(MULTINOMIAL)
        site.redis.delete(*site.redis.keys("*:b}:*:meta"))
        site.redis.config_set("maxmemory", 1)
        with pytest.raises(redis.OutOfMemoryError):
            site.redis.set("any", "write")
        for name in "ab":
            assert "Dropped" in site.run("drop", name, "--yes")
            assert not site.redis.keys(f"*:{name}}}:*")
        assert site.redis.keys("*:default}:head")


def learned_and_compacted(site, as_input):
    """Learn 200 labels from a topic, and have Kafka drop the first 100."""
    topic, cluster = site.topic("compacted"), site.deployment.cluster
    configs = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"}
    site.admin.create_topics({topic: {"num_partitions": 1, "configs": configs}}, wait_for_metadata=True)
    role = f'[[inputs]]\nkind = "labeled"\ntopic = "{topic}"' if as_input else f'[topics]\nlabeled = "{topic}"'
    site.configure(f"{role}\n{MULTINOMIAL}")
    worker = site.start_worker()
    site.send(topic, LABELS[:100], key=b"same")
    site.settle()
    for label in LABELS[100:]:
        site.send(topic, [label], key=label["id"].encode())
    site.settle()
    eventually(lambda: 200 in [mark.offset for mark in cluster.committed(f"{site.name}.learn").values()])
    eventually(lambda: not uncopied_records(site.deployment))
    worker.stop()

    def compacted():
        site.send(topic, [None], key=b"same")
        return sum(record.value is not None for _, record in cluster.latest(topic, None)) == 100

    eventually(compacted)


def garble_last_page(site):
    """Garble the page of the last label, which Kafka still has. Return the ledger's key."""
    key = build_of(site).keys.ledger
    pages = {name: decode_pages([page]).ids for name, page in site.redis.hgetall(key).items()}
    name = next(name for name, ids in pages.items() if LABELS[-1]["id"] in ids)
    assert set(pages[name]) <= {label["id"] for label in LABELS[100:]}
    of_field(name)["garbled"](site.redis, key)
    return key


@pytest.mark.parametrize("case", ["alone", "of an input", "during a rebuild"])
def test_a_repair_keeps_the_sound_pages_of_labels_that_were_compacted_away(site, case):
    site = site(MULTINOMIAL, partitions=1)
    learned_and_compacted(site, as_input=case == "of an input")
    ledger = garble_last_page(site)
    if case == "during a rebuild":
        site.run("rebuild")
        assert "has been compacted" in site.worker_error()
    else:
        assert re.search(f"{re.escape(ledger)} is damaged.*compacted.*--skip-missing", site.worker_error())
    with pytest.raises(StreamNBError, match="compacted"):
        site.run("rebuild")
    site.run("rebuild", "--skip-missing")
    site.start_worker()
    assert sum(site.documents().values()) == len(LABELS)
    assert site.digest() == digest_of(LABELS, method="multinomial")


def test_a_repair_relearns_labels_that_were_moved_copied_or_completed(site):
    site = site(partitions=2)
    topic = site.topic("decisions")
    site.admin.create_topics({topic: {"num_partitions": 1}}, wait_for_metadata=True)
    site.configure(f'[[inputs]]\nkind = "labeled"\ntopic = "{topic}"\n{MULTINOMIAL}')
    worker = site.start_worker()
    site.send(topic, LABELS[:50])
    site.predict(DOCUMENTS[:1])
    site.learn([*LABELS[50:100], {"id": DOCUMENTS[0]["id"], "label": "late"}])
    eventually(lambda: site.documents().get("late") and not uncopied_records(site.deployment))
    trim(site, "decisions")
    site.run("erase", "--id", LABELS[60]["id"], "--yes", "--now")
    site.send(topic, LABELS[100:150])
    site.learn(LABELS[150:])
    site.redis.delete(build_of(site).keys.offsets)
    eventually(lambda: is_sound(site) or not worker.running)
    site.settle()
    expected = [*LABELS[:60], *LABELS[61:], DOCUMENTS[0] | {"label": "late"}]
    assert site.digest() == digest_of(expected, method="multinomial")


@pytest.mark.parametrize("killed", [0, 1])  # one of the two does the upkeep
def test_a_worker_that_takes_over_a_damaged_model_repairs_it(site, killed):
    site = site(MULTINOMIAL, partitions=1)
    workers = [site.start_worker(), site.start_worker()]
    site.learn(LABELS)
    workers[killed].kill()
    site.redis.delete(build_of(site).keys.offsets)
    eventually(lambda: is_sound(site))
    site.settle()
    assert site.digest() == digest_of(LABELS, method="multinomial")


def learned_by_key(site):
    """Learn the labels from a topic on which a tombstone soon takes its key's records away. Return the worker."""
    topic = site.topic("compacted")
    configs = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"}
    site.admin.create_topics({topic: {"num_partitions": 1, "configs": configs}}, wait_for_metadata=True)
    site.configure(f'[topics]\nlabeled = "{topic}"\n{MULTINOMIAL}')
    worker = site.start_worker()
    for label in LABELS:
        site.send(topic, [label], key=label["id"].encode())
    site.settle()
    return worker


def compact_away(site, id):
    """Have Kafka drop the records with this key, and the learn group's offsets, which would show that."""
    topic, cluster = site.topic("compacted"), site.deployment.cluster

    def compacted():
        site.send(topic, [None], key=id.encode())
        return not any(record.value and record.key == id.encode() for _, record in cluster.latest(topic, None))

    eventually(compacted)
    site.admin.delete_groups([site.deployment.group("learn")])
    assert not cluster.committed(site.deployment.group("learn"))


def go_on_with(site, labels):
    site.run("rebuild", "--skip-missing")
    site.start_worker()
    assert sum(site.documents().values()) == len(labels)
    assert site.digest() == digest_of(labels, method="multinomial")
    assert site.redis.keys(f"{{{site.name}:default}}:*:ledger") == [build_of(site).keys.ledger.encode()]


@pytest.mark.parametrize(("loss", "key"), [("trimmed", "meta"), ("compacted", "offsets")])
def test_labels_that_kafka_loses_after_a_repair_began_are_reported_and_kept(site, loss, key):
    site = site(MULTINOMIAL, partitions=1)
    if loss == "trimmed":
        worker = site.start_worker()
        site.learn(LABELS)
    else:
        worker = learned_by_key(site)
    worker.stop()
    site.redis.delete(getattr(build_of(site).keys, key))
    ModelRepair(site.deployment).run()
    trim(site) if loss == "trimmed" else compact_away(site, LABELS[0]["id"])
    assert loss in last_words(site)
    go_on_with(site, LABELS)


def last_words(site):
    """Start a worker, which must stop before the model is ready, and return its last line."""
    command, catalog = site.command_line("worker"), site.deployment.catalogs["default"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            eventually(lambda: worker.poll() is not None or not catalog.head().next)
            assert catalog.head().next, "the model was passed off as whole"
            return worker.stderr.read().splitlines()[-1]
        finally:
            worker.kill()


def test_a_repair_keeps_a_late_label_whose_copy_with_the_document_is_gone(site):
    site = site(MULTINOMIAL, partitions=1)
    worker, late = learned_by_key(site), DOCUMENTS[0] | {"label": "late"}
    site.predict(DOCUMENTS[:1])
    site.send(site.topic("compacted"), [{"id": late["id"], "label": "late"}], key=b"not its id")
    eventually(lambda: site.documents().get("late"))
    worker.stop()
    trim(site, "unlabeled")
    compact_away(site, late["id"])
    site.redis.delete(build_of(site).keys.offsets)
    ModelRepair(site.deployment).run()
    assert "--skip-missing" in last_words(site)
    go_on_with(site, [*LABELS, late])


def in_mid_rebuild(site):
    """Return a live build with half of the labels, and a next one that has them all but is not yet in use."""
    deployment, catalog = site.deployment, site.deployment.catalogs["default"]
    worker = site.start_worker()
    site.learn(LABELS[:100])
    worker.stop()
    site.run("rebuild")
    site.send("labeled", LABELS[100:])
    replicas = {"default": Replica(catalog, site.settings.models["default"])}
    learner = Learner(deployment, replicas, {log.topic: log for log in deployment.logs("labeled")})
    learner.positions([(site.topic("labeled"), 0)])
    records = [record for _, record in deployment.cluster.latest(site.topic("labeled"), None)]
    learner.learn([PartitionFetch.of(records)], lambda: True)
    head = catalog.head()
    assert catalog.build(head.next).state().labels == len(LABELS)
    return catalog.build(head.live), catalog.build(head.next)


@pytest.mark.parametrize(
    ("of_live", "of_next", "trimmed"),
    [("ledger", "ledger", False), ("meta", "pages", True), ("offsets", "offsets", True), (None, "offsets", True)],
)
def test_both_builds_of_a_rebuild_are_repaired_with_the_labels_of_either(site, of_live, of_next, trimmed):
    site = site(MULTINOMIAL, partitions=1)
    for build, key in zip(in_mid_rebuild(site), (of_live, of_next), strict=True):
        if key:
            how = "garbled" if key == "ledger" else "deleted"
            damages_of(site.redis, key := getattr(build.keys, key))[how](site.redis, key)
    if trimmed:
        trim(site)
    if of_next == "offsets":  # so that only Kafka could say how far it had read
        with pytest.raises(StreamNBError, match=r"is damaged.*trimmed.*--skip-missing"):
            ModelRepair(site.deployment).run()
        return go_on_with(site, LABELS)
    ModelRepair(site.deployment).run()
    site.start_worker()
    site.settle()
    assert site.digest() == digest_of(LABELS, method="multinomial")
    assert len(site.redis.keys(f"{{{site.name}:default}}:*:ledger")) == 1


def relearned_without(site, id):
    """Begin a repair, and have Kafka lose this key's records before the new build reads them."""
    site.redis.delete(build_of(site).keys.offsets)
    ModelRepair(site.deployment).run()
    compact_away(site, id)
    replicas = {name: Replica(site.deployment.catalogs[name], spec) for name, spec in site.settings.models.items()}
    learner = Learner(site.deployment, replicas, {log.topic: log for log in site.deployment.logs("labeled")})
    learner.positions([(topic := site.topic("compacted"), 0)])
    records = [record for _, record in site.deployment.cluster.latest(topic, None)]
    learner.learn([PartitionFetch.of(records)._replace(start=0)], lambda: True)


def test_commands_allow_for_a_kept_ledger(site, tmp_path):
    site = site(MULTINOMIAL, partitions=1)
    worker, backup = learned_by_key(site), tmp_path / "backup.snb"
    site.run("export", backup)
    versions = [{"id": "two", "text": "first", "label": "spam", "author": "u7"}, {"id": "two", "text": "second"}]
    site.send(site.topic("compacted"), [{"label": "spam"} | version for version in versions], key=b"two")
    site.send(site.topic("compacted"), [kept := {"id": "kept", "text": "only here", "label": "spam"}], key=b"two")
    site.settle()
    worker.stop()
    relearned_without(site, "two")

    assert any("damaged ledger is kept" in found.message for found in examine(site.deployment))
    with pytest.raises(StreamNBError, match="is being relearned"):
        site.run("export", backup)
    with pytest.raises(StreamNBError, match="--replace"):
        site.run("import", backup)
    receipt = site.json("erase", "--author", "u7", "--id", LABELS[0]["id"], "--yes")
    assert "model default's replaced ledger in Redis" in receipt["still_held"]
    go_on_with(site, [*LABELS[1:], kept])
    assert not any("ledger" in place for place in site.json("erase", "--id", "kept")["still_held"])


def test_an_import_does_not_discard_a_recounted_ledger_that_is_not_yet_live(site, tmp_path):
    site, older = site(MULTINOMIAL, partitions=1), tmp_path / "older.snb"
    worker = site.start_worker()
    site.learn(LABELS[:100])
    site.run("export", older)
    site.learn(LABELS[100:])
    worker.stop()
    trim(site)
    site.redis.delete(build_of(site).keys.classes)
    ModelRepair(site.deployment).run()
    assert not site.deployment.catalogs["default"].head().live

    with pytest.raises(StreamNBError, match=r"not empty.*--replace"):
        site.run("import", older, "--skip-missing")
    tidy_now(site.deployment, "default")
    assert site.digest() == digest_of(LABELS, method="multinomial")


def test_a_receipt_says_that_only_drop_deletes_the_kept_ledger_of_a_retired_model(site):
    site = site(MULTINOMIAL + "[models.trial]\nlearns = 'default'\n", partitions=1)
    worker = site.start_worker()
    site.learn(LABELS)
    worker.stop()
    site.redis.delete(site.deployment.catalogs["trial"].require().keys.offsets)
    ModelRepair(site.deployment).run()
    site.configure(MULTINOMIAL)

    held = site.json("erase", "--id", LABELS[0]["id"], "--yes")["still_held"]
    assert held["model trial's replaced ledger in Redis"] == "keeps the text until you run `stream-nb drop trial`"
    site.run("drop", "trial", "--yes")
    assert not site.redis.keys(f"{{{site.name}:trial}}:*")


@pytest.mark.parametrize("removal", ["erasure", "window"])
def test_a_repair_does_not_miss_a_kept_label_that_no_longer_counts(site, removal):
    site = site(MULTINOMIAL, partitions=1)
    worker = learned_by_key(site)
    site.send(site.topic("compacted"), [{"id": "old", "text": "old", "label": "spam", "time": 10**12}], key=b"old")
    assert sum(site.documents().values()) == len(LABELS) + 1
    worker.stop()
    if removal == "window":
        site.configure(f'[topics]\nlabeled = "{site.topic("compacted")}"\n{MULTINOMIAL}window = "30d"\n')
    relearned_without(site, "old")
    if removal == "erasure":
        site.run("erase", "--id", "old", "--yes")
    else:
        tidy_now(site.deployment, "default")
    assert site.digest() == digest_of(LABELS, method="multinomial")
    assert len(site.redis.keys(f"{{{site.name}:default}}:*:ledger")) == 1
