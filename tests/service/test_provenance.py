"""`sources`, `suspects` and `history`, as commands and over HTTP."""

import shlex

from tests.deployment import eventually
from tests.ledger.test_sources import generated, honest, passed
from tests.web.served import served


def test_a_bad_source_is_named_and_its_command_takes_it_back(site):
    site = site("[sources]\nmoderator = 10\n")
    worker = site.start_worker()
    name = "mallory's bot"
    site.learn(honest(4, 200))
    site.learn([{**message, "id": f"m{row}"} for row, message in enumerate(passed(generated(100, 99, source=name)))])
    records = site.json("sources")["models"]["default"]
    assert {source: record["labels"] for source, record in records.items() if record["flagged"]} == {name: 100}
    assert records[name]["rollback"] in site.run("sources")
    suspects = site.json("suspects", "--limit", 5)["models"]["default"]
    assert [suspect["source"] for suspect in suspects].count(name) >= 3
    worst = next(suspect["id"] for suspect in suspects if suspect["source"] == name)
    assert f"{worst}: ham" in site.run("suspects")
    build = site.deployment.catalogs["default"].require()
    eventually(lambda: (check := build.source_check()) and check.flagged == [name], seconds=120)

    assert site.json("status")["models"]["default"]["flagged_sources"] == [name]
    assert f"Flagged    {name}" in site.run("status")

    with served(site) as api:
        eventually(lambda: api.get("/readyz").is_success)
        assert api.get("/v1/sources").json()["models"]["default"] == records
        assert api.get("/v1/suspects", params={"limit": 5}).json() == site.json("suspects", "--limit", 5)
        assert api.get("/v1/suspects", params={"limit": 0}).status_code == 422
        assert api.get("/v1/sources", params={"model": "other"}).status_code == 422
        site.learn([{"id": worst, "label": "spam", "source": "moderator"}])
        assert api.get("/v1/sources").json()["models"]["default"][name]["overruled"] == 1
        worker.kill()
        site.send("labeled", [{"id": worst, "text": "edited", "label": "ham", "source": "ada"}])
        history = api.get("/v1/history", params={"id": worst}).json()
    assert history == site.json("history", worst)
    states = [(claim["source"], claim["state"]) for claim in history["models"]["default"]]
    assert states == [(name, "overruled"), ("moderator", "counts"), ("ada", "unread")]
    assert "spam by moderator (rank 10)" in site.run("history", worst)
    assert "no claim" in site.run("history", "nothing")

    site.run(*shlex.split(records[name]["rollback"])[1:], "--yes")
    assert name not in site.json("sources")["models"]["default"]
    assert build.source_check().flagged == []
