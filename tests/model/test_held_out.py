import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb.features.batch import Batch
from stream_nb.model import held_out
from stream_nb.model.held_out import HeldOutModel
from stream_nb.spec import TRAITS
from tests.counts.test_tables import ROWS
from tests.learner import Learner, documents_of


def labeled(rows):
    return Batch(documents_of(document for document, _ in rows)), [label for _, label in rows]


def held_out_copy(learner):
    return HeldOutModel(learner.model, lambda fingerprints: [learner.copies[key] for key in fingerprints])


@pytest.mark.parametrize("method", TRAITS)
@settings(max_examples=15)
@given(st.lists(st.tuples(ROWS, st.integers(1, 8), st.integers(0, 2)), max_size=12), st.sampled_from([0, 10**6]))
def test_scores_equal_those_of_a_model_that_never_learned_the_labels(method, history, most_fetched):
    """Each row comes in some copies. Two groups are folds, and the third always stays."""
    groups = [[] for _ in range(3)]
    for row, copies, group in history:
        for copy in range(copies):
            groups[(group + copy // 3) % 3].append(row)
    learner = Learner(method=method).learn([row for group in groups for row in group])
    digest, questions = learner.model.digest(), labeled([row for row, _, _ in history])[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(held_out, "_MOST_FETCHED", most_fetched)
        model = held_out_copy(learner)
        for fold, other in ((groups[0], groups[1]), (groups[1], groups[0])):
            scores = model.score_without(*labeled(fold), questions)
            expected = Learner(method=method).learn(other + groups[2]).model.score(questions)
            assert (scores.classes, scores.informed.tolist()) == (expected.classes, expected.informed.tolist())
            np.testing.assert_allclose(scores.probabilities, expected.probabilities, rtol=1e-5, atol=1e-9)
    assert learner.model.digest() == digest


def test_the_model_may_gain_and_lose_classes_meanwhile():
    rows = [("buy now", "spam"), ("buy pills", "spam"), ("lunch now", "ham"), ("lunch soon", "ham"), ("x", "other")]
    learner = Learner(method="multinomial").learn(rows)
    model = held_out_copy(learner)
    learner.learn(rows[-1:], -1).learn([("buy buy buy", "abuse")])
    scores = model.score_without(*labeled(rows[:1]), labeled(rows[:1])[0])
    expected = Learner(method="multinomial").learn(rows[1:]).scores(["buy now"])
    assert scores.classes == expected.classes
    np.testing.assert_allclose(scores.probabilities, expected.probabilities)


@pytest.mark.parametrize("method", TRAITS)
def test_the_private_copy_is_freed_without_the_garbage_collector(method):
    rows = [("cheap pills", "spam"), ("see you soon", "ham"), ("pills for you", "spam")]
    model = held_out_copy(Learner(method=method).learn(rows))
    model.score_without(*labeled(rows[:1]), labeled(rows[:1])[0])
    table = weakref.ref(model._table)
    del model
    assert table() is None
