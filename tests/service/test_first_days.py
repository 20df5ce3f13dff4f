"""The manual's way from no labels to automatic blocking, followed step by step."""

import csv
import random
import re
import shlex
from collections import Counter

import pytest

from stream_nb.local.process import free_port
from tests.deployment import eventually
from tests.service.test_quality import scrape
from tests.test_docs import ROOT

PAGE = (ROOT / "docs/blocking.md").read_text()


def comments(day, count):
    """A quarter are spam. Most words are common to both classes."""
    chance = random.Random(day)
    for number in range(count):
        label = "spam" if chance.random() < 0.25 else "ham"
        words = [f"{chance.choice([label, 'any'])}{chance.randrange(150)}" for _ in range(16)]
        yield {"id": f"{day}-{number}", "text": " ".join(words), "label": label}


def write(path, rows, *columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *([row[column] for column in columns] for row in rows)])


def test_the_page_leads_to_blocks_that_meet_the_target(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monday, tuesday = list(comments("monday", 1500)), list(comments("tuesday", 4000))
    write(tmp_path / "monday.csv", monday, "id", "text")
    write(tmp_path / "decisions.csv", monday, "id", "text", "label")
    write(tmp_path / "tuesday.csv", tuesday, "id", "text")
    site, port, printed = site(partitions=1), free_port(), {}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.M | re.S):
        if language == "toml":
            for worker in site.workers:
                worker.kill()
            site.configure(f"metrics_port = {port}\n{block}")
            site.start_worker()
            eventually(lambda: scrape(port).get("worker_ready"), 180)
            site.settle()
            continue
        for line in block.splitlines():
            command, *arguments = shlex.split(line)[1:]
            printed[command] = site.run(command, *arguments)
            site.settle()

    assert "review" in printed["tail"]
    assert "ada" in printed["sources"]
    assert "block_precision = " in printed["evaluate"]
    assert sum(site.documents().values()) == len(monday)  # the rollback was a preview
    made = {prediction["id"]: prediction for prediction in site.predictions()}
    assert {made[row["id"]]["action"] for row in monday} == {"review"}
    outcomes = Counter((made[row["id"]]["action"], row["label"]) for row in tuesday)
    spam = sum(row["label"] == "spam" for row in tuesday)
    assert outcomes["block", "spam"] > max(0.5 * spam, 19 * outcomes["block", "ham"])
    assert outcomes["allow", "ham"] > 0.9 * (len(tuesday) - spam)

    actions = Counter(made[row["id"]]["action"] for row in tuesday)
    eventually(lambda: actions == Counter({action: scrape(port)[f"actions_total {action}"] for action in actions}))
    eventually(lambda: scrape(port).get("blocking"))
    assert not [name for name in scrape(port) if name.startswith("audited")]
    site.learn([row for row in tuesday if made[row["id"]].get("audit")])

    def shows_the_status():
        policy, gauges = site.settle().models["default"].policy, scrape(port)
        if not (policy.audited_blocks and policy.audited_allows and policy.block_threshold):
            return False
        expected = {"block_precision_target": 0.95, "flagged_sources": 0}
        expected |= {"block_threshold": policy.block_threshold, "review_threshold": policy.review_threshold}
        for name, rate in (("audited_precision", policy.audited_blocks), ("audited_harm", policy.audited_allows)):
            expected |= {name: rate.share, f"{name}_low": rate.low, f"{name}_high": rate.high}
            expected[f"{name}_labels"] = rate.labels
        return {name: gauges.get(name) for name in expected} == pytest.approx(expected)

    eventually(shows_the_status)
