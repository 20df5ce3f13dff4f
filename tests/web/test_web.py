import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb.errors import InvalidInput
from stream_nb.features.batch import describe
from stream_nb.local.process import free_port
from stream_nb.local.servers import RedisServer
from stream_nb.model.evidence import Evidence
from stream_nb.spec import ModelSpec
from stream_nb.web.marking import mark
from tests.deployment import Site, eventually
from tests.web.served import served

TWO_MODELS = """
[models.default]
method = "multinomial"
policy = { block = { spam = 0.8 } }
[models.trial]
method = "bernoulli"
learns = "default"
"""
LABELS = [{"id": "s", "text": "free prize now", "label": "spam"}, {"id": "h", "text": "lunch now", "label": "ham"}]

pytestmark = pytest.mark.xdist_group("web")  # these tests share a model, so they run in order in one process


@pytest.fixture(scope="module")
def live(servers, tmp_path_factory):
    with Site(servers.brokers, servers.redis_url, tmp_path_factory.mktemp("web"), TWO_MODELS) as site:
        site.start_worker()
        site.learn(LABELS)
        yield site


@pytest.fixture(scope="module")
def api(live):
    with served(live) as client:
        eventually(lambda: client.get("/readyz").is_success)
        yield client


def scored(api, body, **query):
    return api.post("/v1/predict", json=body, params=query).raise_for_status().json()["predictions"]


def latest(api, **query):
    return {item["prediction"]["id"]: item for item in api.get("/v1/predictions", params=query).json()["predictions"]}


def test_predictions_are_those_that_kafka_gets(live, api):
    document = {"id": "same", "text": "free prize free"}
    (through_kafka,) = live.predict([document])
    eventually(lambda: scored(api, document, model="default") == [through_kafka])
    assert through_kafka["action"] == "block"


def test_a_list_gets_one_prediction_per_document_and_model(api):
    found = scored(api, [{"id": 7, "text": "prize"}, {"text": "lunch"}])
    assert [(one["id"], one["model"], one["label"]) for one in found] == [
        ("7", "default", "spam"),
        ("7", "trial", "spam"),
        ("1", "default", "ham"),
        ("1", "trial", "ham"),
    ]
    assert scored(api, []) == scored(api, [], model="trial") == []
    assert len(scored(api, [{"text": "a free lunch, once again"}] * 4000)) == 8000


def test_evidence_on_request(api):
    assert "evidence" not in scored(api, {"text": "lunch"})[0]
    assert scored(api, {"text": "lunch"}, evidence="true")[0]["evidence"][0]["feature"] == "lunch"
    assert "evidence" not in scored(api, {"text": "free prize free"}, evidence="false")[0]


@pytest.mark.parametrize(
    ("path", "body", "status", "reason"),
    [
        ("predict", b"{", 422, "not UTF-8 JSON"),
        ("predict", b'{"text": "\xff"}', 422, "not UTF-8 JSON"),
        ("predict", b"[" * 100_000, 422, "cannot read the body"),
        ("predict", [{"text": "a"}, {"id": "b"}], 422, "item 1 of the list: the message has no `text`"),
        ("predict", {"text": 3}, 422, "wrong type"),
        ("predict?model=other", {"text": "a"}, 422, "no model 'other'"),
        ("predict?evidence=maybe", {"text": "a"}, 422, "`evidence` must be"),
        ("predict", [{"text": ""}] * 4001, 413, "limit of 4,000"),
        ("predict", {"text": "a" * 1_000_000}, 413, "limits.document_bytes"),
        ("predict", b" " * 5_000_001, 413, "limit of 5,000,000"),
        ("labels", {"text": "a", "label": "ham"}, 422, "no `source`"),
        ("labels", {"text": "a", "labels": {}, "source": "ada"}, 422, "`labels` is empty"),
        ("labels", {"text": "a", "label": "ham", "source": " "}, 422, "no `source`"),
        ("labels", [{"text": "a", "label": "ham", "source": "ada"}, {"text": "b", "source": "ada"}], 422, "item 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_refused_with_the_reason(live, api, path, body, status, reason):
    before = live.settle().records
    answer = api.post(f"/v1/{path}", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (answer.status_code, live.settle().records) == (status, before)
    assert reason in answer.json()["error"]


def test_a_body_of_unannounced_length_is_limited_too(api):
    assert api.post("/v1/predict", content=iter([b" " * 1_000_000] * 6)).status_code == 413


def test_undo_brings_back_what_the_label_overruled(live, api):
    def label(**message):
        return api.post("/v1/labels", json={"source": "ada", **message}).raise_for_status().json()["labels"][0]

    def undo(receipt, expected):
        api.post("/v1/labels/undo", json=receipt).raise_for_status()
        eventually(lambda: live.documents() == expected)

    before = live.digest()
    first, nameless = label(id="h", text="lunch now", label="food"), label(text="no id", label="other")
    assert json.loads(max(live.records("labeled"), key=lambda record: record.timestamp).value)["label"] == "other"
    late = label(id="h", label="drink")
    eventually(lambda: live.documents() == {"spam": 1, "drink": 1, "other": 1})
    effect = api.get("/v1/rollback/preview", params={"source": "ada", "since": first["timestamp"]}).json()
    assert effect["models"]["default"]["restored"] == {"ham": 1}

    undo(late, {"spam": 1, "food": 1, "other": 1})
    undo(first, {"spam": 1, "ham": 1, "other": 1})
    undo(nameless, {"spam": 1, "ham": 1})
    assert live.digest() == before
    live.run("rebuild")
    live.settle()
    assert live.digest() == before


def test_undo_refuses_a_receipt_that_matches_nothing(live, api):
    cut = '{"id": "cut", "text": "half \\ud83d", "label": 7.0, "source": "cy"}'
    (receipt,) = api.post("/v1/labels", content=cut).raise_for_status().json()["labels"]
    assert live.documents()["7"] == 1
    for wrong in ({"id": "other"}, {"source": "other"}, {"timestamp": receipt["timestamp"] + 1}):
        assert api.post("/v1/labels/undo", json=receipt | wrong).status_code == 404
    assert [api.post("/v1/labels/undo", json=receipt).status_code for _ in range(2)] == [200, 404]
    eventually(lambda: "7" not in live.documents())


def test_half_an_emoji_is_scored(api):
    answer = api.post("/v1/predict?model=default", content='[{"text": "free prize \\ud83d"}]')
    assert answer.json()["predictions"] == scored(api, {"text": "free prize"}, model="default")


def test_undo_spares_the_other_labels_of_a_list(live, api):
    labels = [{"id": id, "text": id, "label": "pair", "source": "bo"} for id in ("p1", "p2", "p3", "p4")]
    *others, last = api.post("/v1/labels", json=labels).json()["labels"]
    for receipt in others:
        api.post("/v1/labels/undo", json=receipt)
    eventually(lambda: live.documents().get("pair") == 1)
    api.post("/v1/labels/undo", json=last)
    eventually(lambda: "pair" not in live.documents())


def test_latest_predictions_have_their_text_until_it_is_erased(live, api):
    live.predict([{"id": "bad", "text": "😀 FREE prize free"}, {"id": "long", "text": "lunch " * 2000}])
    item = eventually(lambda: (found := latest(api).get("bad")) and found["document"] and found)
    assert [piece["text"] for piece in item["pieces"] if piece["weight"] > 0] == ["FREE", "prize", "free"]
    assert not eventually(lambda: latest(api)["long"]["document"])["whole"]
    assert "long" not in latest(api, action="block")
    assert "bad" in latest(api, action="block")

    live.run("erase", "--id", "bad", "--yes")
    assert "prize" not in json.dumps(latest(api)["bad"])


def test_status_top_features_and_dead_letters(live, api):
    live.learn([b"not json"])
    assert api.get("/v1/status").json()["models"]["trial"]["documents"] == live.documents("trial")
    assert api.get("/v1/top", params={"limit": 1}).json()["ham"][0]["feature"] == "lunch"
    (letter,) = eventually(lambda: api.get("/v1/dead-letters").json()["dead_letters"])
    assert (letter["value"], letter["topic"]) == ("not json", live.topic("labeled"))


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "127.0.0.1.example"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_other_pages_can_neither_read_nor_post(api, headers):
    assert api.get("/v1/predictions", headers=headers).status_code == 403
    assert api.post("/v1/labels", json=[], headers=headers).status_code == 403
    assert api.get("/healthz", headers=headers).status_code == 200


@pytest.mark.parametrize("token", [None, "", " "])
def test_other_addresses_need_a_token(live, monkeypatch, token):
    if token is not None:
        monkeypatch.setenv("STREAM_NB_TOKEN", token)
    with pytest.raises(InvalidInput, match="STREAM_NB_TOKEN"):
        live.run("serve", "--host", "0.0.0.0", "--port", free_port())


def test_with_a_token_it_waits_for_a_model_then_outlives_redis(servers, tmp_path):
    with (
        RedisServer(tmp_path / "redis") as redis,
        Site(servers.brokers, redis.url, tmp_path, TWO_MODELS) as site,
        served(site, STREAM_NB_TOKEN="open-sesame") as api,
    ):
        for wrong in ({}, {"authorization": "Bearer open"}, {"authorization": "Basic open-sesame"}):
            assert api.get("/v1/status", headers=wrong).status_code == 401
        assert api.get("/").status_code == api.get("/healthz").status_code == 200
        api.headers.update({"authorization": "Bearer open-sesame", "host": "console.example"})
        early = api.post("/v1/predict", json={"text": "prize"})
        assert (early.status_code, early.headers["retry-after"], api.get("/readyz").status_code) == (503, "1", 503)

        site.start_worker("learn")
        site.learn(LABELS)
        eventually(lambda: api.get("/readyz").is_success and scored(api, {"text": "prize"})[0]["label"] == "spam")
        redis.kill()
        assert api.get("/v1/status").status_code == 503
        assert scored(api, {"text": "lunch"})[0]["label"] == "ham"
        assert "sesame" not in api.server.log.read_text()


@given(st.text(), st.sampled_from(["calibrated", "multinomial"]))
def test_pieces_add_up_to_the_text(text, method):
    evidence = [Evidence(feature.name, 1.0) for feature in describe(text, "unicode", method == "calibrated")[:3]]
    pieces = mark(text, ModelSpec(method), evidence)
    assert "".join(piece.text for piece in pieces) == text
    assert any(piece.weight for piece in pieces) == bool(evidence)


# The last two tests leave labels behind.


def test_the_documented_examples_run(api):
    manual = (Path(__file__).parents[2] / "docs" / "http.md").read_text()
    examples = [shlex.split(line) for line in re.findall(r"^curl .*", manual.replace("\\\n", ""), re.MULTILINE)]
    assert examples
    for _, url, _, body in examples:
        api.post(url.removeprefix("localhost:8000"), content=body).raise_for_status()


def test_schemathesis_finds_no_server_error(api, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{api.base_url}/openapi.json"]
    options = ["--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "15", "--generation-deterministic"]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout
