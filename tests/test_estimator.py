"""The scikit-learn estimator."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from stream_nb import Classifier, Estimator, InvalidInput

TEXTS = [f"{words} number {n}" for n in range(15) for words in ("win a free prize", "see you at lunch")]
LABELS = ["spam", "ham"] * 15
AGES = [0.5 + n % 3 if label == "spam" else 300.0 + n for n, label in enumerate(LABELS)]
FRAME = pd.DataFrame({"words": TEXTS, "age": [None, *AGES[1:]], "land": ["DE", "FR", None] * 10})


@parametrize_with_checks([Estimator()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "X",
    [
        TEXTS,
        np.array(TEXTS),
        np.array(TEXTS)[:, None],
        pd.Series(TEXTS, index=range(100, 130)),
        [{"text": text, "features": {"age": age}} for text, age in zip(TEXTS, AGES, strict=True)],
        [list(row) for row in zip(TEXTS, AGES, strict=True)],
        np.array(AGES)[:, None],
        FRAME,
    ],
    ids=lambda X: type(X).__name__,
)
def test_cross_validation_takes_lists_arrays_and_frames(X):
    assert cross_val_score(make_pipeline(Estimator()), X, LABELS, cv=2, error_score="raise").tolist() == [1, 1]


def test_it_follows_a_transformer_in_a_grid_search():
    prepare = ColumnTransformer([("scaled", StandardScaler(), ["age"])], remainder="passthrough")
    grid = {"estimator__alpha": np.array([0.5, 1])}
    search = GridSearchCV(make_pipeline(prepare, Estimator(method="multinomial")), grid, cv=2, error_score="raise")
    assert search.fit(FRAME, LABELS).best_score_ == 1
    assert search.best_estimator_[-1].classifier_.counts("prize") == {"ham": 0, "spam": 15}


def test_a_frame_gives_the_classifiers_probabilities():
    cells = FRAME.astype(object).where(FRAME.notna(), None).values.tolist()
    documents = [{"text": text, "features": {"age": age, "land": land}} for text, age, land in cells]
    classifier = Classifier(method="multinomial")
    classifier.learn(documents, LABELS)
    estimator = Estimator(method="multinomial").fit(FRAME, LABELS)
    scores = classifier.scores(documents)
    assert estimator.classes_.tolist() == list(scores.classes)
    assert estimator.predict_proba(FRAME) == pytest.approx(scores.probabilities)


def test_partial_fit_takes_new_classes_and_keeps_their_type():
    estimator = Estimator(method="multinomial").partial_fit(["free prize", "at lunch"], [10, 2], classes=[2, 5, 10])
    assert estimator.predict_proba(["prize"])[0] == pytest.approx([1 / 3, 0, 2 / 3])
    estimator.partial_fit(["you fool"], [1])
    assert estimator.classes_.tolist() == [1, 2, 5, 10]
    assert estimator.predict(["fool", "lunch", "prize"]).tolist() == [1, 2, 10]
    assert estimator.fit(["a", "b"], [True, False]).classifier_.documents == {"false": 1, "true": 1}


def test_classes_that_would_merge_are_refused():
    with pytest.raises(InvalidInput, match="letter case"):
        Estimator().fit(["a", "b"], ["Spam", "spam"])


def test_scikit_learn_is_optional():
    program = "import sys; sys.modules['sklearn'] = None; from stream_nb import *; from stream_nb import Estimator"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert error.splitlines()[-1].startswith("ImportError: Estimator needs scikit-learn")


@pytest.mark.parametrize("form", [np.float32, list])
def test_embeddings_are_read_from_the_column_vector_and_never_as_text(form):
    frame = pd.DataFrame({"embedding": [form([age, 20.0]) for age in AGES]})
    with pytest.raises(InvalidInput, match="rename it to `vector`"):
        Estimator().fit(frame, LABELS)
    assert cross_val_score(Estimator(), frame.set_axis(["vector"], axis=1), LABELS, cv=2).mean() == 1
