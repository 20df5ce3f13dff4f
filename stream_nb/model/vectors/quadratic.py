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
_PENALTY = 0.05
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
    size, length = vectors.shape
    if size < _VECTORS_PER_AXIS:
        return None
    centre = vectors.mean(axis=0)
    spread = np.sqrt(1 - centre @ centre + np.float32(1 / size))
    scaled, targets = (vectors - centre) / spread, np.eye(classes, dtype=np.float32)[labels]
    products = scaled @ scaled.T
    kernel = products * (_LINEAR_SHARE + (1 - _LINEAR_SHARE) * products) + 1
    kernel[np.diag_indices(size)] += _PENALTY
    duals = np.linalg.solve(kernel, targets - targets.mean(axis=0))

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
    forms = (1 - _LINEAR_SHARE) * (along.T * duals.T[:, None]) @ along / spread**2
    slopes = _LINEAR_SHARE * scaled.T @ duals / spread

    # Give each term a mean of zero, and multiply the centre out, so that scoring need not subtract it.
    means, crossed = np.einsum("cij,ij->c", forms, along.T @ along) * spread**2 / size, forms @ (centre @ axes)
    constants = crossed @ (centre @ axes) - centre @ slopes - means
    slopes -= 2 * axes @ crossed.T
    return Quadratic(*(part.astype("<f2").tobytes() for part in (axes, forms, slopes)), constants.tolist())


class QuadraticTerm:
    def __init__(self, fitted: Quadratic, length: int, places: list[int]) -> None:
        """`places` has each class's place in the fit, or -1 for a newer class, whose term is zero."""
        stored = fitted.axes, fitted.forms, fitted.slopes
        axes, forms, slopes = (np.frombuffer(part, "<f2").astype(np.float32) for part in stored)
        classes, self._rank, is_fitted = len(fitted.constants), len(axes) // length, np.array(places) >= 0
        slopes = slopes.reshape(length, classes)[:, places] * is_fitted
        self._directions = np.hstack((axes.reshape(length, self._rank), slopes))
        self._forms = forms.reshape(classes, self._rank, self._rank)[places] * is_fitted[:, None, None]
        self._constants = np.array(fitted.constants, np.float32)[places] * is_fitted

    def __call__(self, vectors: Singles) -> Singles:
        """Return the term by vector and class."""
        products = vectors @ self._directions
        along, linear = products[:, : self._rank], products[:, self._rank :]
        return np.asarray(np.einsum("cij,ij->ic", along @ self._forms, along) + linear + self._constants)
