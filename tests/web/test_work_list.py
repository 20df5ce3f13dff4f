"""The routes behind the console's pages."""

import pytest
from fastapi.testclient import TestClient

from stream_nb.clock import now
from stream_nb.model.evidence import Evidence
from stream_nb.spec import ModelSpec
from stream_nb.store.replica import Replica
from stream_nb.web import work_list
from stream_nb.web.app import create_app
from stream_nb.web.marking import mark
from tests.deployment import Site, eventually

SETTINGS = """
[limits]
classes = 2
[models.default]
method = "multinomial"
policy = { review = { spam = 0.6 } }
[models.closed]
method = "multinomial"
classes = ["yes", "no"]
"""

pytestmark = pytest.mark.xdist_group("work_list")  # these tests share a model, so they run in order in one process


@pytest.fixture(scope="module")
def live(servers, tmp_path_factory):
    with Site(servers.brokers, servers.redis_url, tmp_path_factory.mktemp("work"), SETTINGS) as site:
        site.start_worker()
        site.learn([{"text": "prize", "label": "spam"}, {"text": "lunch", "label": "ham"}])
        yield site


@pytest.fixture
def api(live):
    """In this process, so that a test can make the windows small."""
    replicas = {name: Replica(live.deployment.catalogs[name], spec) for name, spec in live.settings.models.items()}
    return TestClient(create_app(live.deployment, replicas), base_url="http://127.0.0.1")


def get(api, path, **query):
    return api.get(f"/v1/{path}", params=query).raise_for_status().json()


def post(api, path, body, **query):
    return api.post(f"/v1/{path}", json=body, params=query).raise_for_status().json()


def searched(api, **query):
    return eventually(lambda: not (page := get(api, "work", **query))["searching"] and page)


def walk(api, **query):
    page = searched(api, **query)
    ids = [one["id"] for item in page["items"] for one in (item["prediction"], *item["copies"])]
    return ids + (walk(api, **query | {"cursor": page["next"]}) if page["next"] else [])


def test_work_is_ordered_paged_to_the_start_and_leaves_once_labeled(live, api, monkeypatch):
    live.predict([{"id": f"w{n}", "text": "prize " * n + "lunch"} for n in (3, 2, 4)])
    assert walk(api, order="riskiest", limit=2) == ["w4", "w3", "w2"]
    assert walk(api, order="least_sure") == ["w2", "w3", "w4"]

    risky = [{"id": f"r{n}", "text": f"prize {n}"} for n in range(150)]
    live.predict(risky + [{"text": "lunch"}] * 300)
    page = searched(api, limit=1)
    assert (page["waiting"], page["older"]) == (153, False)
    item = searched(api, order="riskiest")["items"][0]
    post(api, "labels", {"id": "w4", "scored": item["scored"], "label": "spam", "source": "ada"})
    live.run("erase", "--id", "w3", "--yes")
    live.settle()
    assert searched(api)["waiting"] == 151

    monkeypatch.setattr(work_list, "WINDOW_ENTRIES", 60)
    assert searched(api, view="review")["older"]
    assert sorted(walk(api, view="review", limit=40)) == sorted(["w2", "w4", *(one["id"] for one in risky)])


def test_an_erased_document_cannot_be_labeled_back_in(live, api):
    live.predict([{"id": "gone", "text": "prize", "author": "eve"}])
    (item,) = searched(api, limit=1)["items"]
    live.run("erase", "--author", "eve", "--yes")
    shown = {"id": "gone", "scored": item["scored"]}
    assert post(api, "decisions", [shown | {"author": "eve"}]) == [{"erased": True, "labeled": None}]
    assert api.post("/v1/labels", json=shown | {"label": "ham", "source": "ada"}).status_code == 422


def test_a_label_sent_twice_is_one_label_and_its_undo_forces_no_checkpoint(live, api):
    def states(*receipts):
        live.settle()
        return [found["state"] for found in post(api, "labels/states", receipts)]

    def checkpoint():
        return live.deployment.catalogs["default"].require().state().meta.checkpoint

    message = {"id": "twice", "text": "prize", "label": "spam", "source": "ada", "time": now() - 1000}
    (first,) = post(api, "labels", message)["labels"]
    (later,) = post(api, "labels", message | {"label": "ham", "source": "bo", "time": None})["labels"]
    (repeat,) = post(api, "labels", message)["labels"]
    assert states(first, later, repeat) == ["overruled", "counts", "overruled"]
    post(api, "labels/undo", later)
    assert states(first, later, repeat) == ["counts", "undone", "counts"]
    spams, written = eventually(lambda: (found := live.documents())["ham"] == 1 and found["spam"]), checkpoint()
    assert len(post(api, "labels/undo", [repeat, later])) == 1
    assert states(first, repeat) == ["undone", "undone"]
    eventually(lambda: live.documents()["spam"] == spams - 1)
    assert checkpoint() == written
    live.run("erase", "--id", "twice", "--yes")
    assert states(first) == ["erased"]
    assert checkpoint() > written


def test_labels_that_do_not_count_say_why(live, api):
    messages = [{"id": "third", "label": "eggs"}, {"id": "unused", "labels": {"other": "spam"}}]
    receipts = post(api, "labels", [{"text": "a", "source": "ada", **message} for message in messages])["labels"]
    live.settle()
    refused, unused, unread = post(api, "labels/states", [*receipts, receipts[0] | {"offset": 10**6}])
    assert (refused["state"], unused["state"], unread["state"]) == ("dead_lettered", "not_learned", "pending")
    assert "limits.classes" in refused["reason"]


def test_many_dead_letters_of_one_kind_hide_no_other(live, api):
    live.learn([{"id": "odd", "text": "a", "labels": {"closed": "maybe"}}, {"id": "typed", "text": 3, "label": "ham"}])
    live.learn([{"id": "nested", "vector": [[1]], "label": "ham"}])
    live.learn([{"id": n, "text": "a", "label": n + 0.5} for n in range(700)])
    groups = eventually(lambda: (found := get(api, "dead-letters/groups"))["complete"] and found["groups"])
    assert (groups[0]["count"], len(groups[0]["latest"])) == (700, 10)
    by_id = {example["id"]: example for group in groups for example in group["latest"]}
    assert (by_id["odd"]["models"], by_id["odd"]["offending"]) == (["closed"], 'label: "maybe"')
    assert by_id["typed"]["offending"] == "text: 3"
    assert by_id["nested"]["offending"] == "vector: [[1]]"
    live.run("erase", "--id", "odd", "--yes")
    assert "maybe" not in api.get("/v1/dead-letters/groups").text


def test_the_fields_of_every_request_are_described(api):
    shapes = api.get("/openapi.json").json()["components"]["schemas"]
    for name in ("Unlabeled", "Sent", "Receipt", "Placed", "Shown", "Prediction", "Page", "LabelState"):
        assert [field for field, schema in shapes[name]["properties"].items() if "description" not in schema] == []
    assert shapes["Sent"]["properties"]["vector"]["anyOf"][0]["items"] == {"type": "number"}


def test_every_occurrence_is_marked():
    pieces = mark("free cash or free cash", ModelSpec(), [Evidence("free cash", 1.0)])
    assert [piece.text for piece in pieces if piece.weight] == ["free cash", "free cash"]
