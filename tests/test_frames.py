"""Data frames, series and arrays give what the same rows give as strings and dictionaries."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_matrix

from stream_nb import Classifier, InvalidInput

TEXTS, LABELS = ["free prize now", "lunch at noon", "win a prize", "see you at lunch"], ["spam", "ham", "spam", "ham"]
INDEX = [9, 3, 7, 1]
TEXT_SHAPES = {
    "frame": lambda: pd.DataFrame({"text": TEXTS}, INDEX),
    "usual name": lambda: pd.DataFrame({"ID": INDEX, "Comment Text": TEXTS}),
    "any name": lambda: pd.DataFrame({"v2": TEXTS}),
    "series": lambda: pd.Series(TEXTS, INDEX),
    "named rows": lambda: pd.Series(TEXTS, list("abcd"), dtype="string"),
    "array": lambda: np.array(TEXTS),
    "column vector": lambda: np.array(TEXTS, object)[:, None],
    "records": lambda: pd.DataFrame({"text": TEXTS}).to_records(index=False),
    "arrow table": lambda: pa.table({"text": TEXTS}),
    "arrow column": lambda: pa.table({"text": TEXTS})["text"],
}


def trained(*arguments):
    classifier = Classifier(method="multinomial")
    classifier.learn(*arguments)
    return classifier


def probabilities(classifier, documents):
    return classifier.scores(documents).probabilities.tolist()


@pytest.mark.parametrize("shape", TEXT_SHAPES.values(), ids=TEXT_SHAPES)
def test_texts_in_any_shape(shape):
    classifier = trained(shape(), LABELS)
    assert probabilities(classifier, shape()) == probabilities(trained(TEXTS, LABELS), TEXTS)
    assert [p.label for p in classifier.predict(shape())] == [p.label for p in classifier.explain(shape())] == LABELS


@pytest.mark.parametrize(
    "labels",
    [pd.Series(LABELS, INDEX), pd.Categorical(LABELS), pd.DataFrame({"y": LABELS}), np.array(LABELS)[:, None]],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_in_any_shape(labels):
    assert [prediction.label for prediction in trained(TEXTS, labels).predict(TEXTS)] == LABELS


def test_a_frame_with_its_labels_learns_no_column_that_gives_them_away():
    frame = pd.DataFrame({"id": INDEX, "text": TEXTS, "class": LABELS, "votes": [3, 0, 2, 0], "source": "staff"})
    expected = probabilities(trained(TEXTS, LABELS), TEXTS)
    for classifier in (trained(frame), trained(frame, frame["class"])):
        assert probabilities(classifier, frame) == expected
        assert [prediction.id for prediction in classifier.predict(frame)] == ["9", "3", "7", "1"]
        assert classifier.predict(frame.iloc[0]).label == "spam"
        assert (classifier.forget(frame[:1]), classifier.forget(frame["id"][:2])) == (1, 1)
        assert classifier.forget(source="staff") == 2


def test_other_columns_are_features_and_missing_values_are_unknown():
    ages, lands = pd.array([1, 50, None, 60], "Int64"), ["XX", None, "XX", "DE"]
    frame = pd.DataFrame({"text": TEXTS, "time": ages, "land": lands})
    features = [{"time": 1, "land": "XX"}, {"time": 50}, {"land": "XX"}, {"time": 60, "land": "DE"}]
    for table, documents in (
        (frame, [{"text": text, "features": own} for text, own in zip(TEXTS, features, strict=True)]),
        (frame[["time", "land"]], [{"features": own} for own in features]),
        (np.array([[1.0], [9.0], [np.nan], [8.0]]), [{"features": {"x": x}} for x in (1.0, 9.0, None, 8.0)]),
    ):
        assert probabilities(trained(table, LABELS), table) == probabilities(trained(documents, LABELS), documents)


def test_every_row_gets_one_score():
    classifier, texts = trained(TEXTS, LABELS), pd.Series(["a prize", None])
    for documents in (texts, texts.to_frame("text")):
        assert classifier.scores(documents).informed.tolist() == [True, False]
    assert len(classifier.scores("a prize").informed) == len(classifier.scores({"text": "a prize"}).informed) == 1
    assert classifier.predict(pd.DataFrame({"text": []})) == []


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((pd.DataFrame({"text": TEXTS, "label": [*LABELS[:3], None]}),), "document 4: the label is missing"),
        ((TEXTS, np.array([0, 1, np.nan, 1])), "document 3: the label is missing"),
        ((TEXTS, np.eye(4)), "4 columns"),
        ((pd.DataFrame({"text": TEXTS}),), "no `label`"),
        ((pd.DataFrame([["a", "b"]], columns=["text", "text"]), ["ham"]), "one name"),
        ((csr_matrix(np.eye(4)), LABELS), "no vectorizer"),
    ],
)
def test_what_cannot_be_learned_is_named(arguments, error):
    with pytest.raises(InvalidInput, match=error):
        trained(*arguments)
