"""A company's events, read with the manual's own settings."""

import json
import re
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer

from benchmarks.forum_events import event, event_serializer, value_context
from benchmarks.schema_registry import StandInRegistry
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.local.sample import moderation_sample
from stream_nb.service.admin.doctor import examine
from stream_nb.service.admin.removal import plan_erasure
from tests.deployment import MULTINOMIAL, digest_of, eventually
from tests.service.test_input_copies import expire
from tests.web.served import served
from tests.worker.probes import ProbedWorker

MANUAL = (Path(__file__).parents[2] / "docs" / "inputs.md").read_text()
FORUM, DEBEZIUM, STRUCTURED, BINARY = re.findall(r"^```toml\n(.*?)^```", MANUAL, re.M | re.S)
CORPUS = [{"id": f"c{n}", "text": m["text"], "label": m["label"]} for n, m in enumerate(moderation_sample(150))]
CODES = {"spam": "REMOVE_SPAM", "ham": "APPROVE"}
CORPUS = [message | {"label": "ham" if message["label"] == CORPUS[0]["label"] else "spam"} for message in CORPUS]


@pytest.fixture
def registry():
    with StandInRegistry() as server, SchemaRegistryClient({"url": server.url}) as server.client:
        yield server


def configure(site, recipe, registry, top=""):
    """Give the site a recipe's settings, on topics of its own."""
    for topic in set(re.findall(r'topic = "(.*)"', recipe)):
        if site.topic(topic) not in site.deployment.cluster.topic_names():
            site.admin.create_topics({site.topic(topic): {"num_partitions": 2}}, wait_for_metadata=True)
    recipe = recipe.replace('topic = "', f'topic = "{site.name}.').replace("http://127.0.0.1:8081", registry.url)
    site.configure(top + recipe + MULTINOMIAL)


def send_events(site, serialize, events):
    for fields in events:
        context = value_context(site.topic("forum.events"))
        site.producer.send(context.topic, serialize(fields, context), fields["post"]["id"].encode(), context.headers)
    site.producer.flush()


def change(site, table, op, row):
    sides = {"before": row if op == "d" else None, "after": None if op == "d" else row}
    envelope = {**sides, "source": {"connector": "postgresql", "ts_ms": 1_700_000_000_000}, "op": op}
    key = json.dumps(dict([next(iter(row.items()))])).encode()
    for value in [json.dumps(envelope).encode(), *[None] * (op == "d")]:
        site.producer.send(site.topic(f"db.public.{table}"), value, key)


def cloud_event(site, binary, type, subject, data):
    attributes = {"specversion": "1.0", "id": f"{type}-{subject}", "source": "/forum", "time": "2024-05-01T12:00:00Z"}
    attributes |= {"type": f"com.example.post.{type}", "subject": subject}
    headers = [(f"ce_{name}", value.encode()) for name, value in attributes.items()] if binary else []
    value = json.dumps(data if binary else attributes | {"data": data}).encode()
    site.producer.send(site.topic(f"forum.{'binary-' * binary}cloudevents"), value, subject.encode(), headers)


def writers(site, format, registry):
    """Return functions that send a message as a post, as a decision, and as an event of another kind."""
    if format == "debezium":
        return (
            lambda m: change(site, "posts", "c", {"id": m["id"], "body": m["text"], "author_id": 1}),
            lambda m: change(site, "decisions", "r", {"post_id": m["id"], "verdict": CODES[m["label"]]}),
            lambda m: change(site, "posts", "d", {"id": "gone"}),
        )
    if format == "cloudevents":  # every other message in binary mode
        return (
            lambda m: cloud_event(site, len(m["text"]) % 2, "created", m["id"], {"body": m["text"]}),
            lambda m: cloud_event(site, len(m["text"]) % 2, "judged", m["id"], {"verdict": CODES[m["label"]]}),
            lambda m: cloud_event(site, len(m["text"]) % 2, "liked", m["id"], {}),
        )
    serialize = event_serializer(format, registry.client)
    return (
        lambda m: send_events(site, serialize, [event("post", m["id"], m["text"])]),
        lambda m: send_events(site, serialize, [event("decision", m["id"], m["text"], CODES[m["label"]])]),
        lambda m: send_events(site, serialize, [event("like", m["id"])]),
    )


@pytest.mark.parametrize("format", ["avro", "protobuf", "debezium", "cloudevents"])
def test_each_format_gives_the_counts_and_predictions_of_native_json(site, registry, format):
    site, (learned, asked) = site(), (CORPUS[:60], CORPUS[100:120])
    configure(site, {"debezium": DEBEZIUM, "cloudevents": STRUCTURED + BINARY}.get(format, FORUM), registry)
    post, decide, other = writers(site, format, registry)
    for message in learned:
        for send in (post, other, decide):
            send(message)
    if format == "debezium":
        change(site, "decisions", "u", {"post_id": "c0", "verdict": "REMOVE_SPAM"})
        change(site, "decisions", "d", {"post_id": "c1"})
        learned = [learned[0] | {"label": "spam"}, *learned[2:]]
    site.producer.flush()
    site.start_worker()
    for round in ("first", "wiped"):
        eventually(lambda: not site.settle().models["default"].waiting)
        assert site.digest() == digest_of(learned, method="multinomial")
        for message in asked:
            post(message | {"id": f"{round}-{message['id']}"})
        site.producer.flush()
        native = site.predict([{"text": message["text"]} for message in asked])
        found = {prediction["id"].removeprefix("post-"): prediction for prediction in site.predictions()}
        assert [found[f"{round}-{m['id']}"]["probabilities"] for m in asked] == [p["probabilities"] for p in native]
        if round == "first":
            assert len(site.predictions()) == 60 + 2 * len(asked)
            eventually(lambda: site.settle().unlabeled_skipped == (60 if format == "debezium" else 120))
            assert site.settle().models["default"].skipped == (0 if format == "debezium" else 120 + len(asked))
            site.wipe_redis()
    assert not site.records("dead-letters")


def test_the_life_of_labels_whose_schema_id_is_in_a_header(site, registry):
    site = site()
    configure(site, FORUM, registry, "stall_timeout = 2\n")
    serialize = event_serializer("avro", registry.client, **{"schema.id.serializer": header_schema_id_serializer})
    posts = [event("post", "a", "cheap pills", author="u7"), event("post", "b", "see you"), event("like", "a")]
    unlisted = [event("decision", "c", "free prize", "BAN"), event("appeal", "d", "a secret", "BAN", author="u9")]
    late = [event("decision", "a", verdict="REMOVE_SPAM"), event("decision", "b", verdict="APPROVE")]
    send_events(site, serialize, [*posts, *unlisted, *late])

    documents, labels = site.json("preview")["inputs"]
    assert (documents["counts"], documents["missing_paths"]) == ({"read": 2, "skipped": 5}, ["forum.id"])
    assert labels["counts"] == {"skipped": 3, "invalid": 2, "read": 2}
    shown = site.run("preview", site.topic("forum.events"))
    assert '{"id":"post-a","text":"cheap pills","author":"u7"}, passing {"post.author":"u7"}' in shown
    assert 'type is "like"' in shown

    registry.stop()
    worker = ProbedWorker(site)
    worker.wait_until_unready("cannot use the schema registry")
    assert [found.level for found in examine(site.deployment) if found.check == "registry"] == ["problem"]
    assert not site.records("dead-letters")
    registry.start()
    worker.wait_until_ready()
    eventually(lambda: site.documents() == {"spam": 1, "ham": 1})
    passed = {found["id"]: found["fields"] for found in site.predictions()}
    assert passed == {"post-a": {"post.author": "u7"}, "post-b": {"post.author": "u1"}}

    with served(site) as console:
        eventually(lambda: "cheap pills" in console.get("/v1/predictions").text)
        ask = {"text": "pills", "forum": {"id": 3}}
        answer = eventually(lambda: console.post("/v1/predict", json=ask).json().get("predictions"))
        assert answer[0]["fields"] == {"forum.id": 3}

    site.run("erase", "--author", "u9", "--author", "u7", "--yes")
    assert "free prize" in (listed := site.run("dead-letters"))
    assert "secret" not in listed
    assert not re.search("secret|cheap", site.run("preview"))
    configure(site, FORUM.replace("APPROVE =", 'BAN = "spam", APPROVE ='), registry)
    outcome = site.json("dead-letters", "--resend", "--yes")
    assert (outcome["sent"], len(outcome["held"])) == ({site.topic("labeled"): 1}, 1)

    expected = [{"text": "see you", "label": "ham"}, {"text": "free prize", "label": "spam"}]
    site.settle()
    assert site.digest() == digest_of(expected, method="multinomial")
    expire(site, site.topic("forum.events"))
    site.wipe_redis()
    site.settle()
    assert site.digest() == digest_of(expected, method="multinomial")


def test_dead_documents_are_sent_again_with_their_fields_unless_erased(site, registry):
    site = site()
    configure(site, FORUM, registry)
    serialize, topic = event_serializer("avro", registry.client), site.topic("forum.events")
    fine, secret = (serialize(event("post", id, id, author=id), value_context(topic)) for id in ("fine", "secret"))
    letters = [DeadLetter("a reason", topic, 0, n, None, value) for n, value in enumerate((fine, secret + b"damage"))]
    site.deployment.cluster.publish(letter.outgoing(site.topic("dead-letters")) for letter in letters)
    for letter in letters:
        site.send(topic, [letter.value], partition=0)
    assert "secret" in site.run("dead-letters")
    site.deployment.control.publish(plan_erasure(site.deployment, ["post-secret"], []))
    assert "secret" not in site.run("dead-letters")
    assert len(site.json("dead-letters", "--resend", "--yes")["held"]) == 1
    (sent,) = site.records("unlabeled")
    assert json.loads(sent.value) == {"id": "post-fine", "text": "fine", "author": "fine", "post.author": "fine"}


def test_preview_needs_neither_redis_nor_topics_of_its_own(site, registry):
    site = site()
    configure(site, DEBEZIUM.replace("after.body", "after.bdy"), registry)
    change(site, "posts", "c", {"id": 1, "body": "hello", "author_id": 2})
    change(site, "decisions", "d", {"post_id": 1})
    site.producer.flush()
    settings = site.config.read_text().replace(f'name = "{site.name}"', f'name = "{site.name}-new"')
    site.config.write_text(settings.replace(site.redis_url, f"unix://{site.directory}/no-redis"))
    shown = site.run("preview")
    assert "None of these records has after.bdy" in shown
    assert "as labeled: 1 read, 1 tombstone" in shown
    assert '{"id":"1","label":null,"time":1700000000000.0}' in shown
    assert not [topic for topic in site.deployment.cluster.topic_names() if f"{site.name}-new" in topic]
