import json
import math
import random
import tomllib
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

from stream_nb.classifier import Classifier
from stream_nb.cli.evaluate import evaluate
from stream_nb.errors import InvalidInput
from stream_nb.evaluation.order import is_clustered
from stream_nb.evaluation.thresholds import GRID, Curve, Curves, threshold_for
from stream_nb.evaluation.trial import Evaluation
from stream_nb.files.options import FileOptions
from stream_nb.files.reader import DocumentFile, Row
from stream_nb.local.sample import moderation_sample
from stream_nb.settings import Settings

TEXTBOOK = '[models.default]\nmethod = "multinomial"\n'


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(messages, *arguments, config=TEXTBOOK):
        (tmp_path / "stream-nb.toml").write_text(config)
        lines = "\n".join(map(json.dumps, messages))
        output = CliRunner().invoke(evaluate, ["-", *arguments], input=lines, catch_exceptions=False).stdout
        return json.loads(output)["models"] if "--json" in arguments else output

    return run


def test_each_document_is_scored_before_it_is_learned(run, tmp_path):
    pairs = [("a", "ham"), ("b", "spam"), ("a", "ham"), ("a", "spam")]
    messages = [{"id": str(id), "text": text, "label": label} for id, (text, label) in enumerate(pairs)]
    corrections = [{"id": "3", "label": "ham"}, {"id": "0", "text": "a", "label": "ham"}]
    result = run(messages + corrections, "--batch", "2", "--json", "--predictions", "out")["default"]
    assert (result["documents"], result["not_ready"], result["corrections"], result["accuracy"]) == (2, 2, 2, 0.5)
    assert result["log_loss"] == pytest.approx(-math.log(2 / 3 * 1 / 3) / 2, abs=1e-6)
    predictions = list(map(json.loads, (tmp_path / "out").read_text().splitlines()))
    assert [prediction["id"] for prediction in predictions] == ["0", "1", "2", "3", "0"]
    assert [prediction["label"] for prediction in predictions] == [None, None, "ham", "ham", "ham"]


def test_policies_are_evaluated_apart(run):
    messages = [
        {"text": message["text"], "labels": {name: message["label"] == name for name in ("spam", "abuse")}}
        for message in moderation_sample(100)
    ]
    for message in messages[:30]:
        del message["labels"]["abuse"]
    scored = {name: result["documents"] for name, result in run(messages, "--json").items()}
    assert scored == {"spam": 80, "abuse": 60}
    assert [*run(messages, "--json", "--model", "abuse")] == ["abuse"]
    config = '[models.spam]\n[models.trial]\nlearns = "spam"\nmethod = "bernoulli"\n[models.other]\n'
    assert [*run(messages, "--json", config=config)] == ["spam", "trial"]
    with pytest.raises(InvalidInput, match="which are for spam, abuse"):
        run(messages, config="[models.other]")


@pytest.mark.parametrize(
    ("last", "error"),
    [
        ({"features": {"n": "x"}, "label": "b"}, "line 3: the feature 'n' is a category"),
        ({"text": 5, "label": "b"}, "line 3: wrong type"),
        ({"id": "new", "label": "b"}, "line 3: no document"),
        ({"text": "x", "label": "a"}, "nothing in standard input was scored"),
    ],
)
def test_a_refusal_says_where(run, last, error):
    with pytest.raises(InvalidInput, match=error):
        run([*[{"features": {"n": 1}, "label": "a"}] * 2, last])


def test_hostile_names_stay_text(run, tmp_path):
    names = {"ham": "正常", "spam": '$\\bad{$ </svg><img src="x">', "abuse": "_\x1b[31m\u202e"}
    messages = [{**message, "label": names[message["label"]]} for message in moderation_sample(1000)]
    output = run(messages, "--precision", "0.5", "--report", "page")
    assert "\x1b" not in output
    pasted = [tomllib.loads(line)["block"] for line in output.splitlines() if line.startswith("block")]
    assert {name for block in pasted for name in block} == set(names.values())
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), words.append
    parser.feed((tmp_path / "page").read_text(encoding="utf-8"))
    assert tags.count("svg") == 7
    assert not {"img", "script", "link"} & {*tags}
    assert {"正常", names["spam"]} <= {*words}


def test_a_curve_counts_what_a_block_policy_would():
    curves, probabilities = Curves(), np.array([[0.1, 0.9], [0.1, 0.9], [0.4, 0.6], [0.0, 1.0]])
    curves.add(["ham", "spam"], probabilities, ["spam", "ham", "Spam", "spam"], np.array([True, True, True, False]))
    flagged, right, support = curves.curve("spam")
    places = [GRID.tolist().index(threshold) for threshold in (0.905, 0.9, 0.6)]
    assert (flagged[places].tolist(), right[places].tolist(), support) == ([0, 2, 3], [0, 1, 2], 3)


def test_searching_the_thresholds_keeps_the_confidence():
    def share_found(true_precision):
        chance, per_step = np.random.default_rng(0), np.full(len(GRID), 30)
        rights = chance.binomial(per_step, true_precision, (200, len(GRID))).cumsum(axis=1)
        return np.mean([threshold_for(Curve(per_step.cumsum(), right, 9999), 0.9) is not None for right in rights])

    assert share_found(0.899) <= 0.05
    assert share_found(0.93) >= 0.95


def test_accuracy_climbs_on_the_sample(run):
    assert moderation_sample(50) == moderation_sample(50) != moderation_sample(50, seed=1)
    early, whole = (run(moderation_sample(count), "--json")["default"]["accuracy"] for count in (300, 2000))
    assert early + 0.08 < whole < 0.97


@pytest.mark.parametrize(("corpus", "blocked"), [("sms", "spam"), ("cold", "offensive")])
def test_a_threshold_from_the_first_half_holds_on_the_second(corpora, run, corpus, blocked):
    rows = DocumentFile(str(corpora / f"{corpus}.jsonl.gz"), FileOptions(), labeled=True)
    messages = [row.message for row in rows]
    first, second = messages[: len(messages) // 2], messages[len(messages) // 2 :]
    found = run(first, "--precision", "0.95", "--json", config="")["default"]["thresholds"][blocked]
    classifier = Classifier(policy={"block": {blocked: found["threshold"]}})
    classifier.learn(first)
    blocks = np.array([prediction.action == "block" for prediction in classifier.predict(second)])
    positives = np.array([message["label"] == blocked for message in second])
    print(f"{corpus}: {found['threshold']}, precision {positives[blocks].mean()}, recall {blocks[positives].mean()}")
    assert positives[blocks].mean() >= 0.95


def test_a_bad_row_leaves_the_last_outputs_alone(run, tmp_path):
    messages = moderation_sample(60)
    for count in (60, 50):
        run(messages[:count], "--predictions", "out")
    with pytest.raises(InvalidInput, match="line 61"):
        run([*messages, {"text": 5, "label": "ham"}], "--predictions", "out", "--report", "new.html")
    assert len((tmp_path / "out").read_text().splitlines()) == 50
    assert not (tmp_path / "new.html").exists()


def meaningless(labels):
    chance = random.Random(0)
    return [{"text": " ".join(f"w{chance.randrange(2000)}" for _ in range(8)), "label": label} for label in labels]


@pytest.mark.parametrize("config", [TEXTBOOK, ""])
def test_a_sorted_file_of_meaningless_texts_certifies_nothing(run, config):
    messages = meaningless(["ham"] * 500 + ["spam"] * 500)
    result = run(messages, "--precision", "0.99", "--json", config=config)["default"]
    assert result["thresholds"] == {"ham": None, "spam": None}
    assert result["accuracy"] == pytest.approx(0.5, abs=0.06)
    assert run(messages, "--json", "--keep-order")["default"]["not_ready"] == 520


def test_every_sorted_order_gives_the_same_figures_and_those_of_a_random_order(run):
    messages = [{"text": message["text"], "label": message["label"]} for message in moderation_sample(2000)]
    rising = sorted(messages, key=lambda message: message["label"])
    numbered = [{**message, "id": str(number)} for number, message in enumerate(reversed(rising))]
    first, second, unsorted = (run(rows, "--json", "--precision", "0.9") for rows in (rising, numbered, messages))
    assert first == second
    assert first["default"]["accuracy"] == pytest.approx(unsorted["default"]["accuracy"], abs=0.02)


def test_shuffling_keeps_corrections_and_the_order_of_predictions(run, tmp_path):
    messages = [{**message, "id": str(id)} for id, message in enumerate(meaningless(["ham"] * 50 + ["spam"] * 50))]
    corrections = [{"id": str(id), "label": label} for label in ("spam", "scam") for id in range(30)]
    run(messages + corrections, "--predictions", "out", "--report", "page")
    ids = [json.loads(line)["id"] for line in (tmp_path / "out").read_text().splitlines()]
    assert ids == [message["id"] for message in messages]
    assert "were shuffled" in (tmp_path / "page").read_text(encoding="utf-8")
    evaluation = Evaluation(Settings(), None, "file")
    list(evaluation.run([Row("", message) for message in messages + corrections], 20, predict=False))
    (trial,) = evaluation.results()
    assert (evaluation.shuffled, trial.corrections) == (True, 60)
    assert trial.classifier.documents == {"ham": 20, "scam": 30, "spam": 50}


def test_which_orders_are_clustered():
    chance = np.random.default_rng(0)
    mixed = (chance.random(20_000) < 0.2).astype(int)
    drifting = (chance.random(20_000) < np.linspace(0.15, 0.3, 20_000)).astype(int)
    by_day = np.sort(mixed.reshape(-1, 25)).ravel()
    for labels in (np.sort(mixed), drifting, by_day, np.append(mixed, [1] * 40), np.repeat(np.arange(77), 3)):
        assert is_clustered(labels)
    assert sum(is_clustered(chance.integers(0, classes, 500)) for classes in (2, 3, 77) for _ in range(100)) <= 6
