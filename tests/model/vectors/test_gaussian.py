import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb.model.vectors.gaussian import Gaussian, fit_covariance


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(2, 12), st.integers(2, 5), st.integers(30, 200))
def test_the_terms_are_those_of_the_documented_formulas(seed, length, classes, size):
    rng = np.random.default_rng(seed)
    labels = np.arange(size) % classes
    vectors = rng.normal(size=(classes, length))[labels] + rng.normal(size=(size, length)) * rng.uniform(0.2, 2, length)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    means = np.array([vectors[labels == c].mean(axis=0) for c in range(classes)])

    residuals, freedom = vectors - means[labels], size - classes
    shrinkage, usual = max(0.3, length / (length + size / 2)), ((residuals**2).sum() + 1) / (freedom + 1) / length
    inverse = np.linalg.inv((1 - shrinkage) * residuals.T @ residuals / freedom + shrinkage * usual * np.eye(length))
    x, m = vectors - means.mean(axis=0), means - means.mean(axis=0)
    xm, xx, mm = x @ inverse @ m.T, np.diag(x @ inverse @ x.T), np.diag(m @ inverse @ m.T)

    gaussian = Gaussian(fit_covariance(vectors.astype(np.float32), labels), length, [*range(classes)])
    gaussian.place(means.astype(np.float32), np.ones(classes, bool))
    discriminants, cosines, _ = gaussian.terms(vectors.astype(np.float32)).transpose(2, 0, 1)
    assert np.allclose(discriminants, xm - mm / 2, atol=0.01 * abs(xm).max())
    assert np.allclose(cosines, xm / np.sqrt(np.outer(xx, mm)), atol=0.01)
