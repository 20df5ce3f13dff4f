import msgspec
import numpy as np
import pytest

from stream_nb.counts.delta import Blend, Covariance
from stream_nb.model.vectors.quadratic import MOST_VECTORS, QuadraticTerm, balanced_rows, fit_quadratic


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize(("classes", "offset"), [(2, 0), (4, 1), (3, 10)])
def test_with_all_axes_the_term_is_the_documented_kernel_regression(classes, offset):
    rng, size, length = np.random.default_rng(classes), 300, 10
    vectors, labels = unit(rng.normal(offset, 1, (size + 50, length))), rng.integers(classes, size=size)
    z = vectors.astype(float) - vectors[:size].mean(axis=0)
    z /= np.sqrt((z[:size] ** 2).sum(axis=1).mean() + 1 / size)
    products, y = z @ z[:size].T, np.eye(classes)[labels]
    kernel = 1 + 0.4 * products + 0.6 * products**2
    expected = kernel @ np.linalg.solve(kernel[:size] + 0.02 * np.eye(size), y - y.mean(axis=0))

    term = QuadraticTerm(fit_quadratic(vectors[:size], labels, classes), length, [*range(classes)])
    np.testing.assert_allclose(term(vectors), expected - expected[:size].mean(axis=0), atol=0.02)


def test_the_term_follows_todays_classes_and_is_zero_for_a_newer_one():
    vectors = unit(np.random.default_rng(0).normal(size=(90, 8)))
    fitted = fit_quadratic(vectors, np.arange(90) % 3, 3)
    before, after = (QuadraticTerm(fitted, 8, places)(vectors) for places in ([0, 1, 2], [2, -1, 0]))
    np.testing.assert_array_equal(after, before[:, [2, 1, 0]] * [1, 0, 1])


@pytest.mark.parametrize("outliers", [0, 2])
def test_equal_vectors_in_different_classes_give_finite_terms(outliers):
    vectors = unit(np.ones((MOST_VECTORS, 5)))
    vectors[:outliers] *= -1
    assert abs(QuadraticTerm(fit_quadratic(vectors, np.arange(MOST_VECTORS) % 2, 2), 5, [0, 1])(vectors)).max() < 1


def test_a_wrong_label_gets_no_axis_of_its_own():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    vectors = unit(rng.normal(size=(200, 384)) + rng.normal(size=(2, 384))[labels])
    own = unit(vectors[:1] - vectors[labels == 0].mean(axis=0))[0]
    labels[0] = 1
    fitted = fit_quadratic(vectors, labels, 2)
    axes = np.frombuffer(fitted.directions, "<f2").reshape(384, -1)[:, : fitted.rank].astype(float)
    assert np.linalg.norm(unit(axes.T) @ own) < 0.6


def test_a_large_sample_is_cut_in_its_great_classes_only():
    labels = np.repeat([0, 1, 2], [5000, 100, 900])
    assert np.bincount(labels[balanced_rows(labels)]).tolist() == [450, 100, 450]
    assert balanced_rows(labels[-MOST_VECTORS:]).all()


def test_a_stored_fit_may_lack_the_term():
    assert msgspec.convert({"axes": b"", "precisions": [1.0]}, Covariance).quadratic is None
    assert msgspec.convert({"weights": [1, 0, 0, 0], "biases": [], "limits": []}, Blend).quadratic == 0
