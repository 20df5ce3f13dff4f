import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb.documents import Document
from tests.learner import Learner
from tests.reference import naive_bayes as reference

WORDS = st.none() | st.lists(st.sampled_from(["buy", "now", "pills", "lunch", "at", "noon", "ok"]), max_size=6)
FEATURES = st.fixed_dictionaries({}, optional={"land": st.sampled_from(["DE", "FR", "US"]), "link": st.booleans()})
ROWS = st.lists(st.tuples(WORDS, FEATURES, st.sampled_from("abc")), min_size=1, max_size=12)
NUMBERS = st.integers(-8, 8).map(lambda quarters: quarters / 4)


def document(words, features):
    return Document(text=None if words is None else " ".join(words), features=features)


def assert_matches_reference(rows, questions, **model):
    learner = Learner(**model).learn([(document(words, features), label) for words, features, label in rows])
    for words, features in questions:
        expected = reference.probabilities(rows, words, features, **model)
        assert learner.ask(document(words, features)) == pytest.approx(expected, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize("method", reference.TEXT_LIKELIHOODS)
@settings(max_examples=50)
@given(
    ROWS,
    st.lists(st.tuples(WORDS, FEATURES), min_size=1, max_size=4),
    st.sampled_from([0.01, 1.0, 2.5]),
    st.sampled_from(["empirical", "smoothed", "uniform"]),
)
def test_text_categories_and_booleans_match_the_reference(method, rows, questions, alpha, prior):
    assert_matches_reference(rows, questions, method=method, alpha=alpha, prior=prior)


@settings(max_examples=50)
@given(st.lists(st.tuples(WORDS, st.fixed_dictionaries({}, optional={"x": NUMBERS}), st.sampled_from("abc"))), NUMBERS)
def test_numbers_match_the_reference(rows, value):
    # One class has a wide spread, so that the reference's densities cannot all round to zero.
    rows = [*rows, (None, {"x": -2.0}, "a"), (None, {"x": 2.0}, "a")]
    assert_matches_reference(rows, [(["buy"], {"x": value})], method="multinomial", alpha=1.0, prior="empirical")
