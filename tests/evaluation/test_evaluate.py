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
from stream_nb.evaluation.thresholds import GRID, Curve, Curves, best_threshold, threshold_for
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
    output = run(
        messages, "--precision", "0.5", "--report", "page", "--harmless", names["abuse"], "--harmless", names["spam"]
    )
    assert "\x1b" not in output
    pasted = tomllib.loads(output[output.index("[models.") :])
    assert set(pasted["models"]["default"]["harmless"]) == {names["spam"], names["abuse"]}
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


def test_a_fixed_threshold_out_of_reach_gives_way_to_the_best_one():
    flagged = np.full(len(GRID), 100).cumsum()
    curve = Curve(flagged, flagged * 9 // 10, 20_000)
    assert threshold_for(curve, 0.99) is None
    assert 0.88 < best_threshold(curve, 0.99).precision_at_least < 0.9
    assert best_threshold(curve, 0.8) == threshold_for(curve, 0.8)
    assert best_threshold(Curve(flagged, 0 * flagged, 10), 0.9) is None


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
    assert first == run(rising[::-1], "--json", "--precision", "0.9")
    for result in (first, second):  # as in the service, the ids decide which labels are held out together
        del result["default"]["policy"], result["default"]["policy_notes"]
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


def overlapping(count, harmful_share, seed, harmless="ham"):
    """Texts of two classes that share most of their words."""
    chance, messages = random.Random(seed), []
    for _ in range(count):
        harmful = chance.random() < harmful_share
        words = [
            f"{chance.choices('abc', (1, 10, 8) if harmful else (8, 10, 1))[0]}{chance.randrange(99)}"
            for _ in range(14)
        ]
        messages.append({"text": " ".join(words), "label": "spam" if harmful else harmless})
    return messages


def suggested_spec(output):
    return tomllib.loads(output[output.index("[models.") :])["models"]["default"]


@pytest.mark.parametrize(("prevalence", "precision"), [(0.3, 0.9), (0.03, 0.99)])
def test_the_suggested_policy_does_what_the_figures_say(run, prevalence, precision):
    labels, traffic = overlapping(3000, 0.3, seed=1), overlapping(20_000, prevalence, seed=2)
    arguments = "--batch", "500", "--prevalence", str(prevalence), "--precision", str(precision)
    (figures,) = run(labels, *arguments, "--json")["default"]["policy"]["prevalences"]
    spec = suggested_spec(run(labels, *arguments))
    assert figures["reached"] == (precision == 0.9) == (figures["more_harmless_labels"] == 0)
    assert spec["policy"]["block_precision"] == figures["block_precision"] <= precision
    classifier = Classifier(method="multinomial", **spec)
    classifier.learn(labels)
    actions = np.array([prediction.action for prediction in classifier.predict(traffic)])[5000:]
    harmful = np.array([message["label"] == "spam" for message in traffic])[5000:]
    assert harmful[actions == "block"].mean() == pytest.approx(figures["precision"], abs=0.05)
    assert harmful[actions == "block"].mean() >= figures["block_precision"]
    assert np.mean(actions[harmful] == "block") == pytest.approx(figures["recall"], abs=0.1)
    assert np.mean(actions == "review") == pytest.approx(figures["review_load"], abs=0.01)
    assert np.mean(actions[harmful] != "allow") == pytest.approx(figures["recall_with_review"], abs=0.03)


def test_several_harmful_shares_are_shown_without_a_flag(run, tmp_path):
    messages = overlapping(600, 0.5, seed=1)
    policy = run(messages, "--json")["default"]["policy"]
    assert [scenario["prevalence"] for scenario in policy["prevalences"]][1:] == [0.4, 0.05, 0.01]
    for shown in (run(messages, "--report", "page"), (tmp_path / "page").read_text(encoding="utf-8")):
        assert all(part in shown for part in ("Review load", "out of reach", "--prevalence", "--harmless", "audit = "))


@pytest.mark.parametrize("harmless", ["ham", "Not_Spam", "approved", "1"])
def test_the_harmless_class_is_never_offered_for_blocking(run, harmless):
    messages = overlapping(400, 0.7, seed=1, harmless=harmless)
    unnamed, named = (run(messages, "--precision", "0.9", *more) for more in ((), ("--harmless", harmless.upper())))
    assert "block =" not in unnamed + named
    assert "--harmless CLASS" in unnamed
    assert suggested_spec(named)["harmless"] == harmless
    assert ("[models." in unnamed) == (harmless in ("ham", "Not_Spam"))


def test_targets_come_from_the_settings_and_give_way_to_those_in_reach(run):
    config = f'{TEXTBOOK}harmless = "fine"\npolicy = {{ block_precision = 0.999, review_recall = 0.99 }}'
    policy = run(overlapping(400, 0.1, seed=1, harmless="fine"), "--json", config=config)["default"]["policy"]
    assert policy["wanted"] == {"block_precision": 0.999, "review_recall": 0.99}
    assert policy["suggested"]["block_precision"] == max(row["block_precision"] or 0 for row in policy["prevalences"])
    assert policy["suggested"]["review_recall"] == pytest.approx(0.05 ** (1 / policy["harmful_labels"]), abs=0.002)
    assert policy["review_threshold"] > 0


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("--harmless", "hma"), "'hma' is no class of standard input, which has 'ham', 'spam'"),
        (("--prevalence", "5"), "--prevalence 5.0 is out of range"),
        (("--recall", "nan"), "--recall nan is out of range"),
    ],
)
def test_a_wrong_option_is_refused(run, arguments, error):
    with pytest.raises(InvalidInput, match=error):
        run(overlapping(60, 0.5, seed=1), *arguments)
