import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from stream_nb.model.quality import Measurement, Quality


def scored(classes, count, seed=0):
    chance = np.random.default_rng(seed)
    probabilities = chance.dirichlet(np.ones(len(classes)), count)
    return probabilities, [classes[chance.choice(len(classes), p=row)] for row in probabilities]


def test_figures_match_scikit_learn():
    classes = ["a", "b", "c"]
    probabilities, truths = scored(classes, 500)
    predicted = [classes[column] for column in probabilities.argmax(axis=1)]
    summary = Quality.of(classes, probabilities, truths).summary()
    assert summary.accuracy == metrics.accuracy_score(truths, predicted)
    assert summary.macro_f1 == pytest.approx(metrics.f1_score(truths, predicted, average="macro"))
    assert summary.log_loss == pytest.approx(metrics.log_loss(truths, probabilities), abs=1e-6)
    assert summary.classes["b"].precision == metrics.precision_score(truths, predicted, average=None)[1]
    assert summary.classes["b"].recall == metrics.recall_score(truths, predicted, average=None)[1]
    assert summary.confusion["a"]["c"] == metrics.confusion_matrix(truths, predicted)[0, 2]


def test_calibration_error_weighs_each_bins_gap():
    probabilities = np.array([[1.0, 0.0], [0.9, 0.1], [0.35, 0.65]])
    summary = Quality.of(["a", "b"], probabilities, ["a", "b", "b"]).summary()
    assert summary.calibration_error == pytest.approx((2 * (0.95 - 0.5) + (1 - 0.65)) / 3)


def test_an_unknown_class_is_a_costly_miss_and_an_unready_model_is_not_scored():
    quality = Quality.of(["Ham", "spam"], np.array([[0.8, 0.2]] * 2), [" HAM", "scam"])
    summary = (quality + Quality.of([], np.empty((3, 0)), ["a"] * 3)).summary(["Ham"])
    assert (summary.documents, summary.not_ready, summary.new_class) == (2, 3, 1)
    assert summary.confusion == {"Ham": {"Ham": 1}, "scam": {"Ham": 1}}
    assert summary.log_loss == pytest.approx(-math.log(0.8 * 1e-15) / 2)
    assert summary.log_loss_known_classes == pytest.approx(-math.log(0.8), abs=1e-6)
    assert Quality().summary().accuracy is None


@given(st.lists(st.text(':",[]\\\0é', min_size=1), min_size=2, max_size=4, unique=True), st.integers(0, 30))
def test_workers_counters_add_up_to_the_whole(classes, cut):
    probabilities, truths = scored(classes, 30, cut)
    parts = [Quality.of(classes, probabilities[rows], truths[rows]) for rows in (slice(cut), slice(cut, None))]
    first, second = (part.as_counters() for part in parts)
    added = {name: first.get(name, 0) + second.get(name, 0) for name in first | second}
    assert Quality.from_counters(added) == parts[0] + parts[1] == Quality.of(classes, probabilities, truths)


def test_a_measurement_has_a_margin_and_goes_out_of_date():
    quality = Quality.of(["a", "b"], np.array([[0.9, 0.1]] * 1000), ["a"] * 900 + ["b"] * 100)
    measurement = Measurement(quality.as_counters(), version=7, labels=2000, turnover=2000, weights=0, removed=5)
    estimate = measurement.estimate()
    assert (estimate.accuracy, estimate.documents, estimate.labels) == (0.9, 1000, 2000)
    assert estimate.accuracy_margin == pytest.approx(0.9 - 0.8798, abs=5e-4)  # Wilson's lower bound
    totals = [(2100, 10), (4000, 5), (2000, 100)]
    assert [measurement.describes(labels, removed) for labels, removed in totals] == [True, False, False]
