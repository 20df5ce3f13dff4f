import gzip
import json
import random
import statistics
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB

from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.features.structured import value_type
from stream_nb.model.calibrated import scoring
from stream_nb.model.top_features import top_features
from stream_nb.spec import ModelSpec
from tests.learner import Learner, documents_of

CASES = json.loads((Path(__file__).parents[1] / "cases.json").read_text(encoding="utf-8"))
REFERENCES = {"multinomial": MultinomialNB, "bernoulli": BernoulliNB, "complement": ComplementNB}
METHODS = ["calibrated", *REFERENCES]


def trained(case):
    rows = [(Document(text=row.get("text"), features=row.get("features")), row["label"]) for row in case["train"]]
    return Learner(**case["model"]).learn(rows), [document for document, _ in rows]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_worked_examples(case):
    learner, _ = trained(case)
    for question in case["ask"]:
        assert learner.ask(Document(**question["document"])) == pytest.approx(question["probabilities"], rel=1e-6)


def test_top_features_are_log_likelihood_ratios():
    case = next(case for case in CASES if "log_ratio_sports_over_tech" in case)
    learner, documents = trained(case)
    top = top_features(learner.model, documents, 4)
    ratios = {e.feature: e.weight for e in top["sports"]} | {e.feature: -e.weight for e in top["tech"]}
    assert ratios == pytest.approx(case["log_ratio_sports_over_tech"], abs=0.002)
    assert [e.feature for e in top["sports"]] == ["team", "goal", "win", "match"]


def assert_matches_scikit_learn(method, alpha, rows, questions):
    vectorizer = CountVectorizer(analyzer=str.split, lowercase=False)
    texts, labels = zip(*rows, strict=True)
    reference = REFERENCES[method](alpha=alpha).fit(vectorizer.fit_transform(texts), labels)
    learner = Learner(method=method, alpha=alpha, tokenizer="whitespace")
    for part in (rows[:7], rows[7:]):
        scores = learner.learn(part).scores(questions)
    counts = vectorizer.transform(questions)
    assert scores.classes == tuple(reference.classes_)
    assert scores.informed.tolist() == (counts.getnnz(axis=1) > 0).tolist()
    expected = reference.predict_proba(counts[scores.informed])
    np.testing.assert_allclose(scores.probabilities[scores.informed], expected, rtol=1e-6, atol=1e-300)


@pytest.mark.parametrize("method", REFERENCES)
@pytest.mark.parametrize(("classes", "alpha"), [(2, 1.0), (3, 0.1), (40, 2.5)])
def test_text_methods_match_scikit_learn(method, classes, alpha):
    chance = random.Random(classes)
    labels = [chance.randrange(classes) for _ in range(500)]
    texts = [" ".join(f"w{int(chance.expovariate(0.03)) + c}" for _ in range(chance.randrange(20))) for c in labels]
    rows = [(text, f"c{label:02}") for text, label in zip(texts, labels, strict=True)]
    assert_matches_scikit_learn(method, alpha, rows[:400], texts[400:])


@pytest.mark.parametrize("method", REFERENCES)
def test_text_methods_match_scikit_learn_on_a_corpus(method, corpora):
    with gzip.open(corpora / "davidson.jsonl.gz") as lines:
        rows = [(" ".join(row["text"].split()), row["label"]) for row in map(json.loads, lines)]
    assert_matches_scikit_learn(method, 1.0, rows[:20_000], [text for text, _ in rows[20_000:]])


@pytest.mark.parametrize(("prior", "ham"), [("empirical", 3 / 4), ("smoothed", 4 / 6), ("uniform", 1 / 2)])
@pytest.mark.parametrize("method", METHODS)
def test_unknown_words_leave_the_prior(method, prior, ham):
    learner = Learner(method=method, prior=prior).learn([("a", "ham"), ("b", "ham"), ("c", "ham"), ("d", "spam")])
    scores = learner.scores(["zzz", "", {"new": 1}])
    assert not scores.informed.any()
    assert scores.probabilities[:, 0] == pytest.approx(ham)


@pytest.mark.parametrize("method", REFERENCES)
def test_without_smoothing_a_class_can_be_ruled_out(method):
    learner = Learner(method=method, alpha=0).learn([("buy now", "spam"), ("buy", "spam"), ("hi now", "ham")])
    assert learner.ask("buy now") == {"ham": 0, "spam": 1}
    assert np.isfinite(learner.scores(["buy hi", "now", "hi hi buy"]).probabilities).all()


def test_when_every_class_is_ruled_out_there_is_no_evidence():
    learner = Learner(method="multinomial", alpha=0).learn([("buy", "spam"), ("buy", "spam"), ("hi", "ham")])
    assert not learner.scores(["buy hi"]).informed[0]
    assert learner.ask("buy hi")["spam"] == pytest.approx(2 / 3)


def numbers(**by_class):
    return [({"x": value}, name) for name, values in by_class.items() for value in values]


@pytest.mark.parametrize("offset", [0, 1e9])
def test_gaussian_is_exact_far_from_zero_and_after_an_outlier_is_withdrawn(offset):
    a, b = [offset + x / 1024 for x in (1, 2, 4)], [offset + x / 1024 for x in (3, 6, 7)]
    learner = Learner(method="gaussian").learn(numbers(a=[*a, 1e100], b=b)).learn(numbers(a=[1e100]), -1)
    first, second = (norm.pdf(4, statistics.mean(xs), statistics.stdev(xs)) for xs in ((1, 2, 4), (3, 6, 7)))
    assert learner.ask({"x": offset + 4 / 1024})["a"] == pytest.approx(first / (first + second), rel=1e-9)


@pytest.mark.parametrize("method", ["gaussian", "calibrated"])
def test_awkward_columns_give_finite_and_right_answers(method):
    rows = [({"x": x, "same": 5, "tiny": 5e-324 * x}, "low") for x in (1, 2, 3)] + [({"x": 50, "same": 5}, "lone")]
    learner = Learner(method=method).learn([*rows, ({"other": "y"}, "absent")])
    assert learner.ask({"x": 2.2, "same": 6})["low"] > 0.6
    answer = learner.ask({"x": 50.5})
    assert max(answer, key=answer.get) == "lone"
    assert np.isfinite(learner.scores([{"x": 1e100, "tiny": -1e100}, {"x": -1e100}]).probabilities).all()
    for unusable in ("2", True, None, [2], {"x": 2}, float("nan"), float("inf"), 10**400):
        assert learner.ask({"x": unusable, "other": "y"}) == learner.ask({"other": "y"})


def test_categories_booleans_and_text_multiply():
    rows = [
        (Document(text="buy", features={"land": "DE", "link": True}), "spam"),
        (Document(text="buy", features={"land": "FR", "link": True}), "spam"),
        (Document(text="hi", features={"land": "US"}), "ham"),
    ]
    learner = Learner(method="multinomial").learn(rows)
    spam, ham = 2 / 3 * 3 / 4 * 2 / 5 * 1 / 4, 1 / 3 * 1 / 3 * 1 / 4 * 1 / 2
    answer = learner.ask(Document(text="buy", features={"land": "DE", "link": False}))
    assert answer["spam"] == pytest.approx(spam / (spam + ham))
    assert learner.ask({"land": "unseen", "link": True}) == learner.ask({"link": True})
    assert [learner.model.value_type_of(name) for name in ("land", "link", "age")] == ["category", "boolean", None]


def test_numbers_can_be_codes():
    learner = Learner(method="categorical").learn(numbers(a=[1, 1.0], b=[2, 3]))
    assert learner.ask({"x": 1.0})["a"] == pytest.approx(3 / 4)
    assert [value_type(ModelSpec(categorical=("x",)), name, 1) for name in "xy"] == ["category", "number"]


@pytest.mark.parametrize("method", METHODS)
def test_evidence_names_what_decided(method):
    spam, ham = Document(text="prize", features={"land": "XX"}), Document(text="lunch", features={"land": "DE"})
    model = Learner(method=method).learn([(spam, "spam"), (ham, "ham")]).model
    batch = Batch(documents_of(["zzz", Document(text="prize lunch", features={"land": "XX"})]))
    nothing, evidence = model.evidence(batch, [0, 1], [1, 1], limit=50)
    weights = {e.feature: e.weight for e in evidence}
    assert nothing == []
    assert weights["prize"] > 0 > weights["lunch"]
    assert weights["land=XX"] > 0
    assert [e.weight for e in evidence] == sorted((e.weight for e in evidence), reverse=True)


@pytest.mark.parametrize("method", ["calibrated", "multinomial"])
@pytest.mark.parametrize("classes", [2, 30])
def test_evidence_adds_up_to_the_score_and_a_limit_keeps_the_strongest(method, classes, monkeypatch):
    monkeypatch.setattr(scoring, "LOWEST_LIMIT", np.inf)  # evidence is of the score before its confidence is limited
    labeled = [(Document(text=f"prize{n} for lunch{n % 3}", features={"n": n}), f"c{n % classes}") for n in range(60)]
    model = Learner(method=method).learn(labeled).model
    texts = ["prize1 prize1 for lunch2", "", "lunch0 prizes for you", Document(text="for prize7", features={"n": 7})]
    batch, rows = Batch(documents_of(texts)), [0, 1, 2, 3]
    logs = np.log(model.score(batch).probabilities)
    leads = logs[:, 1] - np.delete(logs, 1, axis=1).mean(axis=1)  # the classes are of one size
    everything = list(model.evidence(batch, rows, [1] * 4, limit=50))
    assert [sum(e.weight for e in evidence) for evidence in everything] == pytest.approx(leads, abs=1e-3)
    assert list(model.evidence(batch, rows, [1] * 4, limit=2)) == [evidence[:2] for evidence in everything]
    assert [model.evidence(batch, [row], [1], limit=50)[0] for row in rows] == everything


def test_grams_are_shown_as_their_word_even_if_it_is_new():
    model = (
        Learner(method="calibrated").learn([(Document(text="prize"), "spam"), (Document(text="lunch"), "ham")]).model
    )
    (evidence,) = model.evidence(Batch([Document(text="lunch prizes zzz")]), [0], [1])
    assert [(e.feature, e.weight > 0) for e in evidence] == [("prizes", True), ("lunch", False)]


@pytest.mark.parametrize("method", METHODS)
def test_names_in_evidence_are_short(method):
    long = "ab" * 100_000
    spam, ham = Document(text=f"{long} {long}c", features={long: long}), Document(text="hi", features={long: "x"})
    model = Learner(method=method).learn([(spam, "spam"), (ham, "ham")]).model
    (evidence,) = model.evidence(Batch([spam]), [0], [1])
    assert len(evidence) >= 3
    assert max(len(e.feature) for e in evidence) <= 131
