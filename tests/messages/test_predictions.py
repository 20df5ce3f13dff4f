import json
import threading

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stream_nb.counts.counting import Tally
from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.messages.prediction_json import predict_json
from stream_nb.model.evidence import Evidence, EvidenceLists
from stream_nb.model.model import Model, Scores
from stream_nb.spec import ModelSpec, Policy

seeded = settings(derandomize=True, deadline=None)
POLICY = Policy(block={" SPAM": 0.9}, review={"spam": 0.6, "scam": 0.1, "unlearned": 0})


class ChosenScores:
    """Stands in for a model, so that a test can put a probability exactly on a threshold."""

    version = 412

    def __init__(self, rows, classes, informed, spec):
        self.spec, self.lock = spec, threading.RLock()
        self.scores = Scores(tuple(classes), np.array(rows, float), np.array(informed or [True] * len(rows)))

    def embed_ahead(self, batch):
        pass

    def score(self, batch):
        return self.scores

    def evidence(self, batch, rows, class_indexes):
        names = (self.scores.classes[index] for index in class_indexes)
        return EvidenceLists.of([[Evidence(name, row)] for row, name in zip(rows, names, strict=True)])


def encoded(rows, classes=("ham", "spam"), *, ids=None, informed=None, name="m", policy=None, shadow=False, **options):
    model = ChosenScores(rows, classes, informed, ModelSpec(policy=policy, shadow=shadow))
    ids = ids or [str(row) for row in range(len(rows))]
    options = {"evidence": "never", "listed_classes": 10} | options
    return predict_json(name, model, Batch([Document()] * len(rows)), ids, **options)


def predicted(*args, **options):
    return json.loads(encoded(*args, **options).as_array())


def test_the_message_is_the_documented_one():
    assert encoded([[0.02, 0.98]], ids=["c1"], name="default").buffer == (
        b'{"id":"c1","model":"default","version":412,"status":"ok","label":"spam",'
        b'"probabilities":{"ham":0.02,"spam":0.98}}\n'
    )


def test_statuses():
    rows = [[0.5 + 1e-7, 0.5 - 1e-7], [0.5 + 1e-12, 0.5 - 1e-12], [0.3, 0.7], [0.5, 0.5], [0.1, 0.9]]
    found = predicted(rows, informed=[True, True, False, False, True], invalid=[4], policy=Policy())
    assert [(p["status"], p["label"], len(p["probabilities"]), p["action"]) for p in found] == [
        ("ok", "ham", 2, "allow"),
        ("tie", None, 2, "review"),
        ("no_evidence", "spam", 2, "review"),
        ("no_evidence", "ham", 2, "review"),
        ("invalid", None, 0, "review"),
    ]


@pytest.mark.parametrize("classes", [(), ("ham",)])
def test_not_ready_with_fewer_than_two_classes(classes):
    found = encoded([[1.0] * len(classes)] * 2, classes, invalid=[1], policy=POLICY, evidence="flagged").decode()
    assert [(p.status, p.label, p.probabilities, p.action, p.evidence) for p in found] == [
        ("not_ready", None, {}, "review", []),
        ("invalid", None, {}, "review", []),
    ]


@seeded
@given(st.lists(st.floats(0, 1), min_size=1))
@example([0.99999999499, 0.999999995, 0.0999999999, 0.00009999999999, 7e-24, 5e-324])
@example([float(f"{digits}e-{places}") for places in range(1, 324) for digits in (1, 9.999999999, 1.2345678912, 5)])
def test_probabilities_keep_eight_digits(values):
    found = [p["probabilities"]["ham"] for p in predicted([[value, 1 - value] for value in values])]
    assert found == pytest.approx(values, rel=5.1e-8, abs=0)
    assert all(isinstance(value, float) for value in found)


@seeded
@given(st.lists(st.text(), min_size=1), st.lists(st.text(), min_size=2, max_size=2, unique=True), st.text())
@example(['"', "\\", '\\"', "a\nb", "x" * 1000], ["\n", '"' * 100], "\\")
def test_any_text_survives_as_id_class_or_model(ids, classes, name):
    result = encoded([[0.25, 0.75]] * len(ids), classes, ids=ids, name=name)
    assert [(p.id, p.model, p.label, list(p.probabilities)) for p in result.decode()] == [
        (id, name, classes[1], classes) for id in ids
    ]
    assert np.cumsum([len(value) + 1 for value in result.values()]).tolist() == result.ends.tolist()


@seeded
@given(st.lists(st.integers(0, 50), min_size=2, max_size=80).filter(any), st.integers(1, 90))
def test_the_likeliest_classes_are_listed(weights, listed):
    classes = [f"c{index}" for index in range(len(weights))]
    [found] = predicted([np.divide(weights, sum(weights))], classes, listed_classes=listed)
    ranked = sorted(classes, key=lambda name: -weights[classes.index(name)])
    assert set(found["probabilities"]) == set(ranked[:listed])
    assert found["label"] == (ranked[0] if weights.count(max(weights)) == 1 else None)


def test_policy_sees_unlisted_classes_and_evidence_is_for_the_class_that_triggered():
    rows = [[0.95, 0.01, 0.04], [0.9, 0.1, 0.0], [0.2, 0.2, 0.6], [0.0, 0.1, 0.9]]
    options = {"classes": ("ham", "scam", "Spam"), "policy": POLICY, "listed_classes": 1}
    found = encoded(rows, evidence="flagged", **options).decode()
    assert [(p.action, p.evidence) for p in found] == [
        ("allow", None),
        ("review", [Evidence("scam", 1)]),
        ("review", [Evidence("Spam", 2)]),
        ("block", [Evidence("Spam", 3)]),
    ]
    assert encoded(rows, evidence="always", **options).decode()[0].evidence == [Evidence("ham", 0)]
    assert not any("evidence" in p for p in predicted(rows, evidence="never", **options))


def test_a_shadow_model_never_acts():
    found = predicted([[0, 1], [0.5, 0.5]], policy=POLICY, shadow=True)
    assert [(p.get("action"), p["shadow_action"]) for p in found] == [(None, "block"), (None, "review")]


def test_audits_are_a_share_of_allows_and_blocks_that_replays_agree_on():
    rows, policy = [[1, 0], [0, 1], [0.3, 0.7]] * 5000, Policy(block={"spam": 0.9}, review={"spam": 0.6}, audit=0.1)
    ids = [f"c{number}" for number in range(len(rows))]

    def audited(rows, ids, name):
        return {p.id: p.action for p in encoded(rows, ids=ids, name=name, policy=policy).decode() if p.audit}

    first = audited(rows, ids, "m")
    assert len(first) == pytest.approx(1000, abs=100)
    assert set(first.values()) == {"allow", "block"}
    assert audited(rows[::-1], ids[::-1], "m") == first
    assert len(audited(rows, ids, "other").keys() & first.keys()) < 150


@seeded
@given(st.lists(st.lists(st.builds(Evidence, st.text(), st.floats(-1e299, 1e299)), max_size=4), min_size=1))
@example([[Evidence("", weight) for weight in (0.9999994, 0.9999996, -9.999996, 999999.6, 123456.0, 5e-324, -0.0)]])
def test_evidence_has_six_digits_and_passed_fields_are_copied(lists):
    model = ChosenScores([[0.1, 0.9]] * len(lists), "ab", None, ModelSpec())
    model.evidence = lambda *_: EvidenceLists.of(lists)
    fields = [{"row": "}\n" * 30 * row} for row in range(len(lists))]
    passed = "".join(f"{json.dumps(own)}\n" for own in fields).encode()
    options = {"evidence": "always", "listed_classes": 2, "passed": passed}
    found = predict_json("m", model, Batch([Document()] * len(lists)), ["a"] * len(lists), **options).decode()
    assert [prediction.fields for prediction in found] == fields
    for prediction, expected in zip(found, lists, strict=True):
        assert [one.feature for one in prediction.evidence] == [one.feature for one in expected]
        for written, exact in zip(prediction.evidence, expected, strict=True):
            assert written.weight == float(f"{written.weight:.6g}") == pytest.approx(exact.weight, rel=6e-6, abs=0)


def test_with_a_real_model():
    model = Model(ModelSpec(method="multinomial"))
    learned = Batch([Document(text="free prize"), Document(text="see you")])
    model.apply(Tally(model.spec, learned, ["spam", "ham"], [1, 1]).delta([])[0])
    batch = Batch([Document(text="FREE"), Document(text="unheard")])
    spam, unknown = predict_json("m", model, batch, ["a", "b"], evidence="always", listed_classes=10).decode()
    assert spam.probabilities == pytest.approx({"ham": 1 / 3, "spam": 2 / 3})
    assert [evidence.feature for evidence in spam.evidence] == ["free"]
    assert (unknown.status, unknown.evidence, unknown.action) == ("no_evidence", [], None)
    assert predict_json("m", model, Batch([]), [], evidence="always", listed_classes=10).as_array() == b"[]"


def test_risk_is_the_probability_of_every_harmful_class_listed_or_not():
    rows, classes = [[0.5, 0.1, 0.3, 0.1], [1.0, 0.0, 1e-30, 0.0], [0.25] * 4], ("Ham", "news", "scam", "spam")
    model = ChosenScores(rows, classes, None, ModelSpec(harmless=("ham ", "NEWS")))
    batch = Batch([Document()] * 3)
    found = predict_json("m", model, batch, ["a", "b", "c"], evidence="never", listed_classes=1, invalid=[2]).decode()
    assert [prediction.risk for prediction in found] == [0.4, 1e-30, None]
    assert "risk" not in predicted([[0.5, 0.5]])[0]
