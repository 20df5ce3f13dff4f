"""A label, or an erasure, reaches the document that was meant."""

import json
import time

from kafka import TopicPartition

from stream_nb import Classifier
from tests.deployment import MULTINOMIAL, digest_of, eventually


def counts(pairs):
    return digest_of([{"text": text, "label": label} for text, label in pairs.items()], method="multinomial")


def with_inputs(site, inputs):
    """Return a site that reads these inputs, given as {name: (kind, id_prefix)}."""
    site, tables = site(MULTINOMIAL), ""
    for name, (kind, prefix) in inputs.items():
        site.admin.create_topics({site.topic(name): {"num_partitions": 1}}, wait_for_metadata=True)
        tables += f'[[inputs]]\ntopic = "{site.topic(name)}"\nkind = "{kind}"\nid_prefix = "{prefix}"\n'
    site.configure(tables + MULTINOMIAL)
    site.start_worker()
    return site


def test_ids_that_inputs_share_are_told_apart_by_a_prefix_or_refused(site):
    kinds = {"posts": "", "comments": "", "ads": "ad-", "ad-edits": "ad-", "chats": "chat-"}
    inputs = {name: ("unlabeled", prefix) for name, prefix in kinds.items()}
    site = with_inputs(site, inputs | {"verdicts": ("labeled", "ad-"), "a": ("labeled", ""), "b": ("labeled", "")})
    site.send(
        "posts", [{"id": 42, "text": "buy pills", "author": "u1"}, {"id": 7, "text": "same"}, {"id": 8, "text": "x"}]
    )
    site.send("comments", [{"id": 42, "text": "nice photo", "author": "u2"}, {"id": 7, "text": "same"}])
    site.send("ads", [{"id": 42, "text": "first ad"}, {"id": "x" * 1999, "text": "too long with its prefix"}])
    site.send("chats", [{"id": "42", "text": "hello"}, {"text": "no id"}])
    site.send("a", [{"id": 9, "text": "one", "label": "ham", "time": "2020-01-01T00:00Z"}])
    site.send("b", [{"id": 9, "text": "other", "label": "ham"}])
    site.settle()
    site.send("ad-edits", [{"id": 42, "text": "edited ad"}])
    site.settle()
    assert {"42", "ad-42", "chat-42", f"{site.topic('chats')}:0:1"} < {found["id"] for found in site.predictions()}

    site.send("verdicts", [{"id": 42, "label": "spam"}])
    site.learn([{"id": id, "label": "spam"} for id in (42, 7, 8, 9, "chat-42")])
    learned = {"edited ad": "spam", "same": "spam", "x": "spam", "hello": "spam", "other": "ham"}
    for _ in range(2):
        assert not site.settle().models["default"].waiting
        assert site.digest() == counts(learned)
        errors = {json.loads(r.value)["id"]: dict(r.headers)["error"].decode() for r in site.records("dead-letters")}
        assert errors.keys() == {42, 9, "x" * 1999}
        assert all("`id_prefix`" in error for error in errors.values())
        assert site.topic("posts") in errors[42]
        assert site.topic("comments") in errors[42]
        site.wipe_redis()

    site.learn([{"id": 42, "text": "nice photo", "label": "ham"}])
    assert site.json("erase", "--author", "u1")["models"]["default"]["ids"] == 0
    assert site.json("erase", "--author", "u2")["models"]["default"]["ids"] == 1


def test_late_labels_go_by_their_time_and_authors_by_what_was_scored(site):
    site = site(MULTINOMIAL)
    worker = site.start_worker()
    began = time.time_ns() // 1_000_000 - 60_000
    for delay, text in ((0, "you idiot"), (10_000, "you genius")):
        edits = [{"id": id, "text": f"{text} {id}"} for id in ("before", "after", "timeless", "early")]
        site.send("unlabeled", edits, timestamp_ms=began + delay)
    times = {"before": began + 9_999, "after": began + 10_000, "timeless": None, "early": began - 5_000}
    site.learn([{"id": id, "label": "abuse", "time": at} for id, at in times.items()])
    texts = "you idiot before", "you genius after", "you genius timeless", "you idiot early"
    assert site.digest() == (expected := counts(dict.fromkeys(texts, "abuse")))

    # The author is remembered once the scored document has expired, and Redis has been lost.
    site.predict([{"id": "old", "text": "private one", "author": "u9"}])
    site.learn([{"id": "old", "text": "private one", "label": "ham"}])
    eventually(lambda: any(b'"u9"' in record.value for record in site.records("labeled")))
    site.admin.delete_records({TopicPartition(site.topic("unlabeled"), number): -1 for number in range(3)})
    site.wipe_redis()
    assert site.documents() == {"abuse": 4, "ham": 1}
    # It is found too where no worker has seen the document or the label yet.
    worker.stop()
    site.send("unlabeled", [{"id": id, "text": "private two", "author": "u9"} for id in ("new", "invalid")])
    site.send("labeled", [{"id": "new", "text": "private two", "label": "ham"}, {"id": "invalid", "text": "private"}])
    assert site.json("erase", "--author", "u9", "--yes", "--now")["models"]["default"]["ids"] == 2
    assert site.digest() == expected
    assert not any(b"private" in record.value for record in site.records("labeled"))


def test_the_python_api_relabels_the_version_at_the_labels_time():
    versions = [
        {"id": "a", "text": text, "label": "ham", "time": f"2020-01-0{day}T00:00Z"}
        for day, text in ((1, "idiot"), (3, "genius"))
    ]
    verdict = {"id": "a", "label": "abuse", "source": "ada", "time": "2020-01-02T00:00Z"}
    for calls in ([[*versions, verdict]], [versions, [verdict]], [versions[:1], [versions[1], verdict]]):
        classifier = Classifier(method="multinomial", sources={"ada": 1})
        for messages in calls:
            classifier.learn(messages)
        assert (classifier.counts("idiot"), classifier.counts("genius")) == ({"abuse": 1}, {"abuse": 0})
