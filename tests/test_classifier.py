"""The Python API, and the model file."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb import Classifier, InvalidInput
from stream_nb.ledger import memory, refit, survey
from stream_nb.local.sample import moderation_sample
from stream_nb.model.calibrated import sample

CASES = json.loads((Path(__file__).parent / "cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_worked_cases_hold(case):
    classifier = Classifier(**case["model"])
    classifier.learn(case["train"])
    for question in case["ask"]:
        answer = classifier.predict(question["document"])
        assert answer.label == question["label"]
        assert answer.probabilities == pytest.approx(question["probabilities"], rel=1e-6)


def test_correcting_withdrawing_and_forgetting():
    classifier = Classifier(sources={"moderator": 1})
    classifier.learn({"id": 1, "text": "free prize", "label": "spam", "author": "u"})
    classifier.learn({"id": 1, "label": "ham", "source": "moderator"})
    classifier.learn({"id": 1, "label": "scam"})
    assert classifier.documents == {"ham": 1}
    assert classifier.forget(source="moderator") == 1
    assert classifier.counts("prize") == {"scam": 1}
    classifier.learn({"id": 1, "label": None})
    assert classifier.documents == {}
    (id,) = classifier.learn("see you", "ham")
    assert classifier.forget(id, author="u") == 2
    assert (classifier.features, classifier.predict("see you").status) == (0, "not_ready")


def test_spellings_of_a_class_are_one_class():
    classifier = Classifier()
    classifier.learn(["a", "b", "c", "d"], ["Dérive", " de\u0301rive", "ＤÉＲＩＶＥ", "derive"])
    assert classifier.documents == {"Dérive": 3, "derive": 1}


def test_numpy_input():
    classifier = Classifier(method="gaussian")
    classifier.learn([{"features": {"x": x}} for x in np.arange(6.0)], np.array([0, 0, 0, 1, 1, 1]))
    assert classifier.predict({"features": {"x": np.int64(5)}}).label == "1"


@pytest.mark.parametrize(
    "bad", [{"features": {"x": float("inf")}, "label": "a"}, {"id": "unseen", "label": "a"}, {"text": "a"}, 5]
)
def test_one_bad_document_learns_none(bad):
    classifier = Classifier()
    with pytest.raises(InvalidInput):
        classifier.learn([{"text": "fine", "label": "a"}, bad])
    assert classifier.documents == {}


def test_the_oldest_labels_are_evicted():
    classifier = Classifier(method="multinomial", max_labels=100)
    for number in range(500):
        classifier.learn(f"w{number}", number % 2)
        assert min(number, 90) <= sum(classifier.documents.values()) <= 100
    classifier.learn([f"v{number}" for number in range(150)], "new")
    assert [classifier.counts(word)["new"] for word in ("v0", "v49", "v60", "v149")] == [0, 0, 1, 1]


def test_the_refit_does_not_depend_on_how_much_of_the_ledger_is_read_at_once(monkeypatch):
    classifier = Classifier()
    classifier.learn(moderation_sample(1500))
    monkeypatch.setattr(sample, "SAMPLE", 100)
    whole = refit._sample(classifier._ledger, survey.survey_of(classifier._ledger))
    monkeypatch.setattr(memory, "PAGE", 70)
    assert refit._sample(classifier._ledger, survey.survey_of(classifier._ledger)) == whole


messages = st.fixed_dictionaries(
    {"id": st.text(min_size=1, max_size=2), "text": st.text(), "label": st.sampled_from(["a", "B", "b", None])},
    optional={"features": st.fixed_dictionaries({"n": st.floats(-1e50, 1e50) | st.integers(), "b": st.booleans()})},
)


@settings(max_examples=25)
@given(st.lists(messages, max_size=12), st.booleans())
def test_a_saved_model_answers_the_same(tmp_path_factory, messages, counts_only):
    file, saved = tmp_path_factory.getbasetemp() / "saved.snb", Classifier()
    saved.learn(messages)
    saved.save(file, counts_only=counts_only)
    loaded = Classifier.load(file)
    assert (loaded.documents, loaded.features) == (saved.documents, saved.features)
    assert loaded.scores(messages).probabilities == pytest.approx(saved.scores(messages).probabilities, abs=1e-4)


def test_counts_only_holds_no_text_and_only_scores(tmp_path):
    classifier = Classifier()
    classifier.learn(["confidential words", "other"], ["a", "b"])
    classifier.save(tmp_path / "model", counts_only=True)
    assert b"confidential" not in gzip.decompress((tmp_path / "model").read_bytes())
    with pytest.raises(InvalidInput, match="only score"):
        Classifier.load(tmp_path / "model").learn("more", "a")


def test_damage_anywhere_is_noticed(tmp_path):
    classifier, file = Classifier(method="multinomial"), tmp_path / "model"
    classifier.learn(moderation_sample(20))
    classifier.save(file)
    whole = file.read_bytes()
    lines = gzip.decompress(whole).splitlines(keepends=True)
    damaged = [whole[:end] for end in range(0, len(whole), 97)]
    damaged += [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(20, len(whole), 97)]
    damaged += [gzip.compress(b"".join(kept)) for kept in (lines[:-1], lines[:3] + lines[4:])]
    for data in damaged:
        file.write_bytes(data)
        with pytest.raises(InvalidInput, match="damaged"):
            Classifier.load(file)


def test_faust_is_not_imported():
    code = "import sys; from stream_nb import Classifier; print({'faust', 'kafka', 'redis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
