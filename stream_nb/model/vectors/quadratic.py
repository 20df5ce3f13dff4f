"""Ridge regression of the classes on a vector's numbers and their products, which can draw a curved border.

It is solved with a polynomial kernel. The solution is summed into one quadratic form for each class, so no vector is
kept, and scoring does not grow with the labels.
"""

import numpy as np

from stream_nb.arrays import Flags, Ints, Singles
from stream_nb.counts.delta import Quadratic

FEWEST_VECTORS = 200  # with fewer, an axis can be close to one of them
MOST_VECTORS = 1000  # the cost grows with their cube
_MOST_AXES = 32
_VECTORS_PER_AXIS = 16
_LINEAR_SHARE = 0.4  # of the kernel
_PENALTY = 0.02
_CAPPED = 1 / 8  # of the labels; twice as many as there are axes
_POWER_ITERATIONS = 3
_TINY = 1e-9


def balanced_rows(labels: Ints) -> Flags:
    """Return which rows to fit to: all of the smaller classes, and equally many of each other."""
    places = np.zeros(len(labels), np.int64)
    for label in np.unique(labels):
        own = labels == label
        places[own] = np.random.default_rng(0).permutation(np.count_nonzero(own))
    return np.asarray(places < np.sort(places)[MOST_VECTORS]) if len(labels) > MOST_VECTORS else places >= 0


def fit_quadratic(vectors: Singles, labels: Ints, classes: int) -> Quadratic | None:
    """Return the regression on these unit vectors, or None if there are next to none."""
    size, length = vectors.shape
    if size < _VECTORS_PER_AXIS:
        return None
    centre = vectors.mean(axis=0)
    spread = np.sqrt(1 - centre @ centre + np.float32(1 / size))
    scaled, targets = (vectors - centre) / spread, np.eye(classes, dtype=np.float32)[labels]
    products = scaled @ scaled.T
    kernel = (products * (_LINEAR_SHARE + (1 - _LINEAR_SHARE) * products) + 1).astype(float)
    kernel[np.diag_indices(size)] += _PENALTY
    duals = np.linalg.solve(kernel, targets - targets.mean(axis=0)).astype(np.float32)

    # Class c's whole form is A_c = scaled' diag(duals_c) scaled. Keep the greatest axes of the sum of their squares.
    # The duals are capped for this, or a surprising label would get an axis to itself, which gives its vector away.
    norms = np.linalg.norm(duals, axis=1, keepdims=True) + _TINY
    capped = duals * np.minimum(np.quantile(norms, 1 - _CAPPED) / norms, 1)
    products *= capped @ capped.T
    rank = min(_MOST_AXES, length, size // _VECTORS_PER_AXIS)
    axes = np.random.default_rng(0).standard_normal((length, rank), np.float32)
    for _ in range(_POWER_ITERATIONS):
        axes = np.linalg.qr(scaled.T @ (products @ (scaled @ axes)))[0]
    along = scaled @ axes
    forms = (1 - _LINEAR_SHARE) * (along.T * duals.T[:, None]) @ along
    means = np.einsum("cij,ij->c", forms, along.T @ along) / size
    directions = (np.hstack((axes, _LINEAR_SHARE * scaled.T @ duals)) / spread).astype("<f2")
    origin = centre @ directions + np.append(np.zeros(rank), means)  # so each term has a mean of zero
    return Quadratic(rank, directions.tobytes(), origin.tolist(), forms.astype("<f2").tobytes())


class QuadraticTerm:
    def __init__(self, fitted: Quadratic, length: int, places: list[int]) -> None:
        """`places` has each class's place in the fit, or -1 for a newer class, whose term is zero."""
        directions = np.frombuffer(fitted.directions, "<f2").reshape(length, -1)
        forms = np.frombuffer(fitted.forms, "<f2")
        self._directions, self._origin = directions.astype(np.float32), np.array(fitted.origin, np.float32)
        self._forms = forms.reshape(-1, fitted.rank, fitted.rank).astype(np.float32)
        self._places, self._is_fitted = places, np.array(places) >= 0

    def __call__(self, vectors: Singles) -> Singles:
        """Return the term by vector and class."""
        products, rank = vectors @ self._directions - self._origin, self._forms.shape[1]
        along, linear = products[:, :rank], products[:, rank:]
        terms = np.einsum("cij,ij->ic", along @ self._forms, along) + linear
        return np.asarray(terms[:, self._places] * self._is_fitted)
