"""The main job, Kafka to Kafka."""

import json
import random
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaProducer
from kafka.admin import ConfigResource

from stream_nb.local.sample import moderation_sample
from tests.deployment import MULTINOMIAL, digest_of, eventually

CASES = json.loads((Path(__file__).parents[1] / "cases.json").read_text())
TWO_CLASSES = [{"id": "s", "text": "free prize", "label": "spam"}, {"id": "h", "text": "see you", "label": "ham"}]


def check_cases(site, cases):
    tables = [
        f"[models.{case['name']}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in case["model"].items())
        for case in cases
    ]
    site = site("".join(tables))
    site.start_worker()
    site.learn([{**row, "labels": {case["name"]: row["label"]}} for case in cases for row in case["train"]])
    for case in cases:
        answers = site.predict([question["document"] for question in case["ask"]], case["name"])
        for question, answer in zip(case["ask"], answers, strict=True):
            assert answer["label"] == question["label"]
            assert answer["probabilities"] == pytest.approx(question["probabilities"], rel=1e-6)
            assert answer["status"] == question.get("status", answer["status"])
    return site


def test_the_worked_cases_hold(site):
    site = check_cases(site, CASES)
    ratios = next(case for case in CASES if case["name"] == "sports-and-tech")["log_ratio_sports_over_tech"]
    ranked = site.json("top", "--model", "sports-and-tech")
    found = {row["feature"]: -row["weight"] for row in ranked["tech"]}
    found |= {row["feature"]: row["weight"] for row in ranked["sports"]}
    assert {word: found[word] for word in ratios} == pytest.approx(ratios, abs=0.002)
    assert site.json("counts", "chinese", "--model", "china-or-not") == {"no": 1, "yes": 5}


def test_a_kill_and_a_wipe_lose_nothing(site):
    site = site(MULTINOMIAL, partitions=6)
    labels = moderation_sample(3000)
    documents = [{"id": f"d{number}", "text": label["text"]} for number, label in enumerate(labels)]
    doomed, _ = site.start_worker(), site.start_worker()
    for step in range(6):
        part = slice(500 * step, 500 * (step + 1))
        site.send("labeled", labels[part])
        site.send("unlabeled", documents[part])
        if step == 1:
            eventually(lambda: site.json("status")["models"]["default"]["documents"])
        elif step == 2:
            doomed.kill()
            site.start_worker()
        elif step == 3:
            site.settle()
        elif step == 4:
            site.wipe_redis()
    site.settle()
    assert site.digest() == digest_of(labels, method="multinomial")
    assert {found["id"] for found in site.predictions()} == {document["id"] for document in documents}


def test_two_learners_work_off_a_backlog_of_labels_and_scattered_corrections_beside_an_erasure(site):
    site, chance = site(MULTINOMIAL), random.Random(0)
    texts = [f"word{n % 97} and {n} " + "filler " * 20 for n in range(16_000)]
    first = [{"id": f"d{n}", "text": text, "label": "ab"[n % 2], "time": 1e12} for n, text in enumerate(texts)]
    corrections = [{**message, "label": "c", "time": 1.1e12} for message in chance.sample(first, 2000)]
    erased = [{"id": f"e{n}", "text": f"secret {n}", "label": "a", "author": "u7"} for n in range(1000)]
    bad = [b'{"text": "no label %d"}' % n for n in range(8)]
    records = [*first, *corrections, *erased, *bad]
    chance.shuffle(records)
    site.send("labeled", records)  # with no keys, so the claims on one id meet on different partitions
    for _ in range(2):
        site.start_worker("learn")
    catalog = site.deployment.catalogs["default"]
    eventually(lambda: (id := catalog.head().learning) and catalog.build(id).state().labels)
    site.run("erase", "--author", "u7", "--yes")
    assert sum(site.documents().values()) == len(first)
    assert site.digest() == digest_of(first + corrections, method="multinomial")
    assert {record.value for record in site.records("dead-letters")} == set(bad)


def test_bad_records_are_set_aside_and_their_neighbours_processed(site):
    site = site(
        '[limits]\nclasses = 3\ndocument_bytes = 5000\n[models.default]\nmethod = "multinomial"\n', partitions=1
    )
    site.start_worker()
    assert site.predict([{"text": "early"}])[0]["status"] == "not_ready"
    bad = [
        b"{broken",
        b"[1]",
        b'{"id": "blank"}',
        b'{"id": "typed", "text": 5}',
        b'{"id": "large", "text": "%b"}' % (b"x" * 6000),
        b'{"id": "deep", "text": "a", "extra": %b%b}' % (b"[" * 300, b"]" * 300),
        b'{"text": "\xff"}',
    ]
    refused = [
        {"text": "a", "label": " "},
        {"text": "a", "label": "fourth"},
        {"text": "a", "label": "ham", "time": 1_700_000_000},
        {"features": {"age": "old"}, "label": "ham"},
        {"features": {"age": [1]}, "label": "ham"},
    ]
    site.learn([TWO_CLASSES[0], *bad, TWO_CLASSES[1], {"features": {"age": 3}, "label": True}, *refused], key=b"k")
    site.send("labeled", [None, {"text": "a", "labels": {"other": "x"}}], key=b"k")
    site.send(
        "unlabeled", [{"id": 1, "text": "prize"}, *bad, None, {"text": "zzz", "features": {"age": "x"}}], key=b"k"
    )
    status = site.settle()
    model = status.models["default"]
    assert model.documents == {"ham": 1, "spam": 1, "true": 1}
    assert (model.dead_letters, model.tombstones, model.unused) == (len(bad) + len(refused), 1, 1)

    made = site.predictions()[1:]
    assert [found["status"] for found in made] == ["ok", *["invalid"] * len(bad), "no_evidence"]
    position = f"{site.topic('unlabeled')}:0:"
    expected = ["1", position + "2", position + "3", "blank", "typed", "large", "deep", position + "8", position + "10"]
    assert [found["id"] for found in made] == expected
    letters = site.records("dead-letters")
    assert sorted(letter.value for letter in letters) == sorted(bad * 2 + [json.dumps(m).encode() for m in refused])
    assert {(letter.key, *dict(letter.headers)) for letter in letters} == {
        (b"k", "error", "topic", "partition", "offset")
    }

    before = site.digest()
    site.wipe_redis()
    site.settle()
    assert site.digest() == before
    assert len(site.records("dead-letters")) == len(letters)


def test_compressed_and_transactional_input(site):
    site = site(MULTINOMIAL)
    site.start_worker()
    topics = site.topic("labeled"), site.topic("unlabeled")
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        with closing(KafkaProducer(bootstrap_servers=site.brokers, compression_type=codec)) as producer:
            for topic in topics:
                producer.send(topic, json.dumps({"id": codec, "text": "word " * 200, "label": codec}).encode()).get(30)
    with closing(KafkaProducer(bootstrap_servers=site.brokers, transactional_id=site.name)) as producer:
        producer.init_transactions()
        for outcome, finish in (("aborted", producer.abort_transaction), ("committed", producer.commit_transaction)):
            producer.begin_transaction()
            for topic in topics:
                producer.send(topic, json.dumps({"id": outcome, "text": "a", "label": outcome}).encode(), partition=0)
            producer.flush()
            finish()
    eventually(lambda: "committed" in site.documents())
    assert site.documents() == dict.fromkeys([*codecs, "committed"], 1)
    assert sorted(found["id"] for found in site.predictions()) == sorted([*codecs, "committed"])


def test_foreign_inputs_policies_and_shadows(site):
    site = site()
    decisions, posts = f"{site.name}-forum.decisions", f"{site.name}-forum.posts"
    site.admin.create_topics({topic: {"num_partitions": 5} for topic in (decisions, posts)}, wait_for_metadata=True)
    site.configure(f"""
        start = "latest"
        [[inputs]]
        topic = "{decisions}"
        kind = "labeled"
        fields = {{ id = "@key", text = ["title", "body.text"], label = "verdict" }}
        [[inputs]]
        topic = "{posts}"
        kind = "unlabeled"
        fields = {{ id = "post.id", text = "post.body" }}
        [models.default]
        method = "multinomial"
        policy = {{ block = {{ Spam = 0.9 }}, review = {{ spam = 0.6 }} }}
        [models.trial]
        learns = "default"
        shadow = true
        policy = {{ block = {{ spam = 0.0 }} }}
    """)
    site.send(posts, [{"post": {"id": "before", "body": "old"}}])
    site.send(decisions, [{"title": "free", "body": {"text": "prize"}, "verdict": "Spam"}], key=b"1")
    site.send(decisions, [{"title": "see you", "verdict": "ham"}], key=b"2")
    site.start_worker()
    assert site.documents() == site.documents("trial") == {"Spam": 1, "ham": 1}
    texts = {"block": "free prize " * 3, "review": "prize", "allow": "see you"}
    headers = [("traceparent", b"00-1"), ("secret", b"x")]
    site.send(posts, [{"post": {"id": id, "body": text}} for id, text in texts.items()], key=b"u7", headers=headers)
    site.settle()
    records = site.records("predictions")
    assert {(record.key, *record.headers) for record in records} == {(b"u7", headers[0])}
    made = [json.loads(record.value) for record in records]
    live = [(p["id"], p["action"], "evidence" in p) for p in made if p["model"] == "default"]
    assert live == [("block", "block", True), ("review", "review", True), ("allow", "allow", False)]
    assert [(p["shadow_action"], "action" in p) for p in made if p["model"] == "trial"] == [("block", False)] * 3

    site.learn([{"id": "review", "label": " HAM "}])  # late, and found in the foreign topic
    assert site.json("counts", "prize") == {"Spam": 1, "ham": 1}


def test_files_in_and_predictions_out(site, tmp_path):
    site = site(MULTINOMIAL)
    site.start_worker()
    file = tmp_path / "comments.csv"
    file.write_text("text,label\nfree prize,spam\nfree prize,spam\nsee you \x1b[2J,ham\n")
    for _ in range(2):
        assert site.json("send", file)["sent"] == 3
    assert site.documents() == {"ham": 1, "spam": 2}
    site.run("send", file, "--unlabeled")
    site.settle()
    lines = site.run("tail", "--from-start", "--count", 3, "--json").splitlines()
    assert sorted(json.loads(line)["label"] for line in lines) == ["ham", "spam", "spam"]
    assert site.json("predict", "a prize")["evidence"][0]["feature"] == "prize"
    assert "spam 2, ham 1" in site.run("status")
    assert "\x1b" not in site.run("top")

    file.write_text('{"text": "fine", "label": "ham"}\n{"text": "bad", "label": "ham", "time": "yesterday"}\n')
    with pytest.raises(ValueError, match="line 2"):
        site.run("send", file.rename(tmp_path / "comments.jsonl"))
    assert len(site.records("labeled")) == 6


class Latin1Name(str):
    """A header name that the producer writes as it is not allowed to."""

    def encode(self, *_):
        return super().encode("latin-1")


def test_records_that_could_stop_a_worker_do_not(site):
    site = site('evidence = "always"\n' + MULTINOMIAL, partitions=1)
    site.start_worker()
    odd = [(Latin1Name("caf\xe9"), b"v"), (Latin1Name("\x80"), bytes(64)), ("fine", b"")]
    site.learn([{"text": "x" * 600_000, "label": "spam"}, TWO_CLASSES[1]], headers=odd)
    site.send("unlabeled", [{"id": "odd", "text": "prize"}], headers=odd)
    site.send("unlabeled", [{"id": "key", "text": "a"}], key=b"k" * 600_000)
    site.send("unlabeled", [{"id": "word", "text": "x" * 600_000}])
    site.learn([{"id": "odd", "label": "spam"}])
    assert site.documents() == {"ham": 1, "spam": 2}
    assert [found["status"] for found in site.predictions()] == ["no_evidence", "invalid", "ok"]

    site.admin.alter_configs([ConfigResource("topic", site.topic("predictions"), {"max.message.bytes": "100000"})])
    site.send("unlabeled", [{"id": "bare", "text": "a"}], key=b"k" * 200_000)
    assert site.predict([{"text": "see you"}])[0]["label"] == "ham"
    assert site.predictions()[3]["id"] == "bare"
