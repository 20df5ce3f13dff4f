"""Cross-validated logistic regression on TF-IDF features: a second opinion on labels, with other blind spots."""

import numpy as np
from scipy import sparse, special

from stream_nb.arrays import Floats, Ints
from stream_nb.features.batch import Tokens

_FOLDS = 5
_L2_PENALTY = 0.2
_ITERATIONS = 20


def cross_validated_log_probabilities(tokens: Tokens, labels: Ints, classes: int) -> Floats:
    """Return each document's log probability of each class, from a model that was fitted without it."""
    matrix, folds = _tf_idf(tokens), np.arange(len(labels)) % _FOLDS
    scores = np.empty((len(labels), classes))
    for fold in range(_FOLDS):
        scores[folds == fold] = matrix[folds == fold] @ _fit(matrix[folds != fold], labels[folds != fold], classes)
    return np.asarray(special.log_softmax(scores, axis=1))


def _tf_idf(tokens: Tokens) -> sparse.csr_array:
    """Return a row of length 1 for each document, over the features that recur, and then a constant."""
    _, columns, documents = np.unique(tokens.ids, return_inverse=True, return_counts=True)
    rows = len(tokens.starts) - 1
    idf = 1 + np.log((1 + rows) / (1 + documents))
    matrix = sparse.csr_array((idf[columns], columns, tokens.starts), (rows, len(idf)))[:, documents > 1]
    lengths = np.maximum(np.sqrt(matrix.power(2).sum(axis=1)), 1)
    return sparse.hstack([sparse.diags_array(1 / lengths) @ matrix, np.ones((rows, 1))], format="csr")


def _fit(matrix: sparse.csr_array, labels: Ints, classes: int) -> Floats:
    truths = np.eye(classes)[labels]

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        logs = special.log_softmax(matrix @ flat.reshape(-1, classes), axis=1)
        gradient = (matrix.T @ (np.exp(logs) - truths)).ravel() + _L2_PENALTY * flat
        return _L2_PENALTY / 2 * float(flat @ flat) - (logs * truths).sum(), gradient

    start, options = np.zeros(matrix.shape[1] * classes), {"maxiter": _ITERATIONS, "maxcor": 4}
    from scipy import optimize  # 23 MB, which a process that only scores is spared

    fitted = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(fitted.x.reshape(-1, classes))
