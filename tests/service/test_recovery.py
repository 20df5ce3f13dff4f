"""Exports, imports, rebuilds, changed settings, and logs that have lost records."""

import json
import stat

import pytest
from kafka import TopicPartition

from stream_nb import Classifier
from stream_nb.errors import StreamNBError
from stream_nb.local.sample import moderation_sample
from stream_nb.service.learning.learner import Learner
from tests.deployment import MULTINOMIAL, digest_of, eventually

LABELS = moderation_sample(300)


def trim(site, role="labeled"):
    logs = site.deployment.cluster.logs([site.topic(role)])
    ends = site.deployment.cluster.offsets(logs, "end").values()
    site.admin.delete_records({TopicPartition(site.topic(role), number): end for number, end in enumerate(ends)})


def test_an_export_restores_a_model_whose_log_was_trimmed(site, tmp_path):
    site, file = site(), tmp_path / "model.snb"
    worker = site.start_worker()
    site.learn(LABELS[:200])
    site.run("export", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert Classifier.load(file).documents == site.documents()
    with pytest.raises(StreamNBError, match="not empty"):
        site.run("import", file)
    trim(site)
    with pytest.raises(StreamNBError, match="trimmed"):
        site.run("rebuild")
    site.learn(LABELS[200:])
    site.run("erase", "--id", LABELS[0]["id"], "--yes")

    site.wipe_redis()
    eventually(lambda: not worker.running)
    assert "trimmed" in worker.log.read_text().splitlines()[-1]
    damaged = tmp_path / "damaged.snb"
    damaged.write_bytes(file.read_bytes()[:-5])
    keys = set(site.redis.keys(f"{{{site.name}:*"))
    with pytest.raises(StreamNBError, match="damaged"):
        site.run("import", damaged)
    assert set(site.redis.keys(f"{{{site.name}:*")) == keys
    assert site.json("import", file)["resumes"]
    site.start_worker()
    site.settle()
    assert site.digest() == digest_of(LABELS[1:])
    with pytest.raises(StreamNBError, match=r"import` model\.snb"):
        site.run("rebuild")


def test_a_second_import_needs_replace_even_before_a_worker_has_made_the_first_live(site, tmp_path):
    site = site()
    for name, labels in {"first": LABELS[:20], "second": LABELS[20:30]}.items():
        classifier = Classifier()
        classifier.learn(labels)
        classifier.save(tmp_path / name)
    site.deployment.cluster.ensure_topics()
    site.send("labeled", LABELS[30:31])
    site.run("import", tmp_path / "first")
    with pytest.raises(StreamNBError, match=r"not empty.*--replace"):
        site.run("import", tmp_path / "second")
    assert sum(site.deployment.catalogs["default"].require().documents().values()) == 20
    assert sum(site.json("import", tmp_path / "second", "--replace")["documents"].values()) == 10


def test_an_export_does_not_overwrite_a_backup_while_a_lost_model_is_relearned(site, tmp_path):
    site, file = site(), tmp_path / "model.snb"
    worker = site.start_worker()
    site.learn(LABELS[:50])
    site.run("export", file)
    worker.stop()
    site.wipe_redis()
    site.run("rebuild")
    with pytest.raises(StreamNBError, match="is being relearned"):
        site.run("export", file)
    assert sum(Classifier.load(file).documents.values()) == 50


def test_python_models_are_served_whole_or_as_counts(site, tmp_path):
    site = site("[models.default]\n[models.frozen]\nlearns = 'default'\n")
    classifier = Classifier()
    classifier.learn(LABELS)
    classifier.save(tmp_path / "whole")
    classifier.save(tmp_path / "counts", counts_only=True)
    site.start_worker()
    site.settle()
    site.run("import", tmp_path / "whole")
    site.run("import", tmp_path / "counts", "--model", "frozen")
    site.settle()
    expected = pytest.approx(classifier.predict("a useless kettle").probabilities, abs=1e-4)
    for model in ("default", "frozen"):
        eventually(lambda: site.predict([{"text": "a useless kettle"}], model)[0]["probabilities"] == expected)  # noqa: B023
    site.learn([{"text": "new", "label": "new"}])
    assert site.documents() == classifier.documents | {"new": 1}
    assert site.documents("frozen") == classifier.documents
    site.run("export", tmp_path / "again", "--counts-only")
    assert Classifier.load(tmp_path / "again").documents == site.documents()


def test_changed_settings_are_met_from_the_ledger_and_new_models_from_kafka(site):
    site = site(MULTINOMIAL)
    worker = site.start_worker()
    before = site.learn([*LABELS, b"broken"]).models["default"].version
    site.run("rebuild", "--wait")
    assert site.settle().models["default"].version > before
    assert site.digest() == digest_of(LABELS, method="multinomial")
    worker.stop()

    site.configure(MULTINOMIAL + '[models.added]\nlearns = "default"\nmethod = "bernoulli"\n')
    worker = site.start_worker()
    site.settle()
    assert site.digest("added") == digest_of(LABELS, method="bernoulli")
    assert len(site.records("dead-letters")) == 1

    trim(site)
    site.configure(
        '[models.default]\ntokenizer = "whitespace"\n[models.added]\nlearns = "default"\nmethod = "bernoulli"\n'
    )
    site.start_worker()  # beside one with the old settings
    more = moderation_sample(100, seed=1)
    site.learn(more)
    assert site.digest() == digest_of(LABELS + more, tokenizer="whitespace")


def test_a_topic_made_again_stops_the_worker_until_the_loss_is_accepted(site):
    site = site(MULTINOMIAL)
    worker = site.start_worker()
    site.learn(LABELS[:100])
    deployment, partitions = site.deployment, [(site.topic("labeled"), number) for number in range(3)]
    unaware = Learner(deployment, {}, {log.topic: log for log in deployment.logs("labeled")})
    eventually(lambda: sum(at.offset for at in deployment.cluster.committed(deployment.group("learn")).values()) == 100)
    unaware.positions(partitions)
    site.admin.delete_topics([site.topic("labeled")])
    eventually(lambda: not worker.running)
    assert "deleted and made again" in site.worker_error()
    with pytest.raises(StreamNBError, match="deleted and made again"):  # although it looks truncated
        unaware.positions(partitions)
    site.run("rebuild", "--skip-missing")
    site.start_worker()
    site.run("send", write_lines(site.directory / "rest.jsonl", LABELS[100:]))
    site.settle()
    assert site.digest() == digest_of(LABELS, method="multinomial")


def write_lines(path, messages):
    path.write_text("".join(json.dumps(message) + "\n" for message in messages))
    return path


def test_a_compacted_log_is_learned_but_not_relearned_short(site):
    site = site(MULTINOMIAL, partitions=1)
    topic = f"{site.name}-compacted"
    configs = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"}
    site.admin.create_topics({topic: {"num_partitions": 1, "configs": configs}}, wait_for_metadata=True)
    site.configure(f'[[inputs]]\ntopic = "{topic}"\nkind = "labeled"\n{MULTINOMIAL}')
    worker = site.start_worker()
    site.send(topic, LABELS[:50], key=b"same")
    site.settle()
    cluster = site.deployment.cluster
    eventually(lambda: 50 in [mark.offset for mark in cluster.committed(f"{site.name}.learn").values()])

    def compacted():
        site.send(topic, [None], key=b"rolls the segment")
        return sum(record.value is not None for _, record in cluster.latest(topic, None)) < 50

    eventually(compacted)
    with pytest.raises(StreamNBError, match="compacted"):
        site.run("rebuild", "--wait")
    assert sum(site.documents().values()) == 50
    site.wipe_redis()
    eventually(lambda: not worker.running)
    assert "compacted" in worker.log.read_text().splitlines()[-1]
    site.run("rebuild", "--skip-missing")
    site.start_worker()
    assert sum(site.documents().values()) == 1


def test_skipping_keeps_the_ledger_of_a_build_that_has_yet_to_score(site):
    site = site(MULTINOMIAL)
    worker, catalog = site.start_worker(), site.deployment.catalogs["default"]
    site.learn(LABELS)
    worker.stop()
    trim(site)
    site.redis.delete(catalog.require().keys.offsets)
    for _ in range(2):
        site.run("rebuild", "--skip-missing")
        assert not catalog.head().live
        assert catalog.require().state().labels == len(LABELS)
    site.start_worker()
    site.settle()
    assert site.digest() == digest_of(LABELS, method="multinomial")


def test_skipping_applies_changed_classes_and_refuses_another_label_key(site):
    site = site(MULTINOMIAL + 'classes = ["a", "b"]\n')
    labels = [label | {"label": "abc"[row % 3]} for row, label in enumerate(LABELS[:60])]
    worker = site.start_worker()
    site.learn(labels[:30])
    trim(site)
    site.learn(labels[30:])
    worker.stop()
    site.configure(MULTINOMIAL + 'classes = ["a", "b"]\nlearns = "other"\n')
    with pytest.raises(StreamNBError, match="`learns`"):
        site.run("rebuild", "--skip-missing")
    site.deployment.control.refresh()
    assert not site.deployment.control.origins["default"][1].needs

    site.configure(MULTINOMIAL + 'classes = ["b", "c"]\n')
    site.run("rebuild", "--skip-missing")
    site.start_worker()
    assert site.documents() == {"b": 20, "c": 10}


def test_an_evicting_redis_is_refused(site):
    site = site()
    site.redis.config_set("maxmemory-policy", "allkeys-lru")
    try:
        assert "noeviction" in site.worker_error()
    finally:
        site.redis.config_set("maxmemory-policy", "noeviction")


def test_a_replay_reads_old_records_as_they_were_first_read(site):
    spam = '[models.spam]\nmethod = "multinomial"\n'
    site = site(spam, partitions=1)
    worker = site.start_worker()
    site.learn([{"features": {"age": 3}, "label": "ham"}, {"features": {"age": "old"}, "label": "ham"}])
    site.learn([{"id": "busy", "text": "a", "label": "spam", "source": "bot"}] * 1000)
    site.learn(
        [{"id": "busy", "text": "a", "label": label, "source": by} for by, label in [("ada", "x"), ("bot", "y")]]
    )
    expected = {"ham": 1, "x": 1}
    assert site.documents("spam") == expected
    worker.stop()

    site.configure(spam + '[models.hate]\n[models.twin]\nlearns = "spam"\nmethod = "multinomial"\n')
    site.start_worker()
    site.learn([{"text": "still short for spam", "label": "z"}])
    expected["z"] = 1
    for _ in range(2):
        assert site.documents("spam") == site.documents("twin") == expected
        assert len(site.records("dead-letters")) == 2
        site.wipe_redis()


def test_a_model_left_alone_does_not_take_over_anothers_labels(site):
    hate = '[models.hate]\nmethod = "multinomial"\n'
    site = site(MULTINOMIAL + hate)
    worker = site.start_worker()
    site.learn([{"text": "a", "label": "spam", "labels": {"hate": "no"}}, {"text": "b", "label": "ham"}])
    worker.stop()
    site.configure(hate)
    site.start_worker()
    site.learn([{"text": "c", "label": "yes"}])
    site.wipe_redis()
    assert site.documents("hate") == {"no": 1, "yes": 1}
