"""Linear discriminant analysis: each class is a Gaussian with its own mean, and all share one covariance.

With x a unit vector and m_c a class's mean, both less the mean of the means, and <a, b> = a' inverse(covariance) b,
each class gets two terms:

    DISCRIMINANT   <x, m_c> - <m_c, m_c> / 2             the log likelihood, up to a constant
    COSINE         <x, m_c> / sqrt(<x, x> <m_c, m_c>)    which an unusual vector or a noisy mean cannot inflate

A third, QUADRATIC, is the refit's regression, or zero where it has none.
"""

import numpy as np

from stream_nb.arrays import Flags, Ints, Singles
from stream_nb.counts.delta import Covariance
from stream_nb.model.vectors.quadratic import QuadraticTerm

DISCRIMINANT, COSINE, QUADRATIC = range(3)
MOST_AXES = 128
_LEAST_SHRINKAGE = 0.3
_POWER_ITERATIONS = 3
_TINY = 1e-6


def class_sums(vectors: Singles, labels: Ints, classes: int) -> Singles:
    sums, order = np.zeros((classes, vectors.shape[1]), np.float32), np.argsort(labels, kind="stable")
    present, firsts = np.unique(labels[order], return_index=True)
    if len(present):
        sums[present] = np.add.reduceat(vectors[order], firsts)
    return sums


def fit_covariance(vectors: Singles, labels: Ints) -> Covariance:
    """Return the covariance within classes, shrunk toward a multiple of the identity: the fewer vectors, the more."""
    (size, length), counts = vectors.shape, np.bincount(labels, minlength=1)
    means = class_sums(vectors, labels, len(counts)) / np.maximum(counts, 1).astype(np.float32)[:, None]
    residuals, freedom = vectors - means[labels], size - np.count_nonzero(counts)
    scatter = float(np.einsum("ij,ij", residuals, residuals))
    # Randomised subspace iteration, whose cost grows only linearly with the vectors' length.
    axes = np.random.default_rng(0).standard_normal((length, min(MOST_AXES, length, freedom)), np.float32)
    for _ in range(_POWER_ITERATIONS):
        axes = np.linalg.qr(residuals.T @ (residuals @ axes))[0]
    along = residuals @ axes
    spreads, rotation = np.linalg.eigh(along.T @ along)
    elsewhere = (scatter - spreads.sum()) / max(length - len(spreads), 1)
    variances = np.maximum(np.append(spreads, elsewhere), 0) / max(freedom, 1)
    usual = (scatter + 1) / (freedom + 1) / length  # as if there were one more residual, of length 1
    shrinkage = max(_LEAST_SHRINKAGE, length / (length + size / 2))
    precisions = 1 / ((1 - shrinkage) * variances + shrinkage * usual)
    return Covariance((axes @ rotation).astype("<f2").tobytes(), precisions.tolist())


class Gaussian:
    def __init__(self, covariance: Covariance, length: int, places: list[int]) -> None:
        """`places` has each class's place in the fit, or -1."""
        self._quadratic = covariance.quadratic and QuadraticTerm(covariance.quadratic, length, places)
        *along, self._precision = covariance.precisions
        self._axes = np.frombuffer(covariance.axes, "<f2").reshape(length, len(along)).astype(np.float32)
        self._excess = np.array(along, np.float32) - self._precision

    def place(self, means: Singles, known: Flags) -> None:
        """Set the classes' means. One that is not `known` lies at the centre, where its Gaussian terms are zero."""
        self._centre = means[known].sum(axis=0) / max(int(known.sum()), 1)
        centred = (means - self._centre) * known[:, None]
        self._directions = (self._precision * centred + (centred @ self._axes * self._excess) @ self._axes.T).T
        self._squares = np.maximum(np.einsum("ij,ji->i", centred, self._directions), _TINY)

    def terms(self, vectors: Singles) -> Singles:
        """Return the terms by vector, class and term."""
        centred = vectors - self._centre
        products, along = centred @ self._directions, centred @ self._axes
        squares = self._precision * np.einsum("ij,ij->i", centred, centred) + (along * along) @ self._excess
        cosines = products / np.sqrt(np.maximum(squares, _TINY)[:, None] * self._squares)
        quadratics = self._quadratic(vectors) if self._quadratic else np.zeros_like(cosines)
        return np.stack((products - self._squares / 2, cosines, quadratics), axis=-1)
