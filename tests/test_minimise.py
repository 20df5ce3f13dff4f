import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from stream_nb.model.minimise import minimise


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("scale", [0.01, 1, 30])
def test_it_finds_the_minimum_that_scipy_finds(seed, scale):
    inputs = scale * np.random.default_rng(seed).normal(0.2, size=(200, 20))

    def evaluate(point):
        margins = inputs @ point
        return np.logaddexp(0, -margins).sum() + point @ point / 2, point - expit(-margins) @ inputs

    best = minimize(evaluate, np.zeros(20), jac=True, method="L-BFGS-B").fun
    assert evaluate(minimise(evaluate, 20, 100, 1e-9))[0] == pytest.approx(best, rel=1e-6)


def test_it_stays_at_a_minimum():
    assert minimise(lambda point: (point @ point, 2 * point), 3, 30, 1e-4).tolist() == [0, 0, 0]
