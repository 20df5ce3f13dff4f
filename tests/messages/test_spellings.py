"""Labels, ids and texts as other programs write them, on Kafka and in the Python API."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb import Classifier, InvalidInput
from stream_nb.messages.inputs import Labeled
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.messages.surrogates import whole_text
from tests.messages.decoders import decoder_for
from tests.messages.test_messages import claims


@pytest.mark.parametrize(
    ("label", "name"), [(1.0, "1"), (-0.0, "0"), (["spam"], "spam"), ([1.0], "1"), ([True], "true")]
)
def test_whole_floats_and_lists_of_one_are_labels(label, name):
    assert claims({"text": "a", "label": label})["default"].label == name
    assert claims({"text": "a", "labels": {"hate": label}})["hate"].label == name
    assert claims({"text": "a", "v": [{"code": label}]}, {"label": "v.0.code"})["default"].label == name


@pytest.mark.parametrize(
    ("label", "cause"), [(0.73, "score"), (1e300, "score"), ([], "length"), (["a", "b"], "length")]
)
def test_scores_and_other_lists_are_refused(label, cause):
    with pytest.raises(InvalidInput, match=cause):
        claims({"text": "a", "label": label})


def test_python_takes_numpys_labels_and_ids():
    classifier = Classifier(method="multinomial")
    classifier.learn(["a", "b"], np.array([0, 1], np.float32))
    classifier.learn(["c", "d"], np.array([[0], [1]]))
    classifier.learn(["e", "f", "g"], [[1], [True], 1.0])
    classifier.learn("h", np.float64(1))
    assert classifier.learn({"id": np.int64(7), "text": np.str_("i"), "labels": {"default": np.float64(0)}}) == ["7"]
    assert classifier.documents == {"0": 3, "1": 5, "true": 1}
    with pytest.raises(InvalidInput, match="document 2: the label is NaN"):
        classifier.learn(["j", "k"], [1, np.nan])
    with pytest.raises(InvalidInput, match="document 2: the label is missing"):
        classifier.learn(["j", "k"], np.array([1, np.nan]))


@given(st.text('a\\u"d83😀\ud83d\ude00', max_size=8))
def test_json_with_half_an_emoji_is_read_as_utf_16_would_be(text):
    value = json.dumps({"text": text, "label": "a"}).encode()
    for paths in (None, {"id": "key"}):
        assert decoder_for(paths).decode_all(ListedRecords([value]))[:2] == (
            [Labeled(text=whole_text(text), label="a")],
            {},
        )


def test_python_learns_half_an_emoji_as_a_space(tmp_path):
    cut, clean = Classifier(), Classifier()
    cut.learn(["free prize\ud83d", {"text": "lunch", "features": {"name": "\ude00"}}], ["spam", "ham"])
    clean.learn(["free prize", {"text": "lunch", "features": {"name": "?"}}], ["spam", "ham"])
    cut.save(tmp_path / "model")
    assert cut.explain("a prize\ud83d").probabilities == pytest.approx(clean.explain("a prize").probabilities)


@pytest.mark.parametrize(("field", "digits"), [("id", 2000), ("author", 2000), ("source", 500)])
def test_integers_have_the_length_limit_of_strings(field, digits):
    messages = [{"text": "a", "label": "b", field: n} for n in (10**digits - 1, 10**digits, -(10 ** (digits - 1)))]
    for paths in (None, {"text": "text"}):
        errors = decoder_for(paths).decode_all(ListedRecords([json.dumps(m).encode() for m in messages])).errors
        assert errors == dict.fromkeys((1, 2), f"`{field}` is over the limit of {digits} characters; shorten it")
    with pytest.raises(InvalidInput, match="over the limit"):
        Classifier().learn({**messages[0], field: 10**5000})


def test_documents_without_an_id_are_drawn_for_audit_by_their_content():
    classifier = Classifier(method="multinomial", policy={"block": {"spam": 0.6}, "audit": 0.2})
    classifier.learn(["free prize", "lunch now"], ["spam", "ham"])
    texts = [f"prize {number}" for number in range(500)]
    alone = [bool(classifier.predict(text).audit) for text in texts]
    assert 70 < sum(alone) < 130
    assert [bool(prediction.audit) for prediction in classifier.predict(texts[::-1])] == alone[::-1]
