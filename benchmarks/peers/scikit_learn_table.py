"""The batch loop with CategoricalNB's weights. Dictionaries number the values: scikit-learn's encoders are slower."""

from itertools import repeat
from operator import itemgetter

import msgspec
import numpy as np
from scipy.special import softmax
from sklearn.naive_bayes import CategoricalNB

from benchmarks.peers.batch_loop import predictions_of, serve
from benchmarks.peers.common import Prediction, Row, read_job


def main() -> None:
    job = read_job()
    names = list(job.features[0])
    # Number 0 is for a value that was never learned.
    numbers = [{value: n for n, value in enumerate({row[name] for row in job.features}, 1)} for name in names]

    def encoded(rows: list[dict[str, str]]) -> list[np.ndarray]:
        columns = zip(numbers, zip(*map(itemgetter(*names), rows), strict=True), strict=True)
        return [np.fromiter(map(own.get, values, repeat(0)), np.intp, len(rows)) for own, values in columns]

    model = CategoricalNB().fit(np.column_stack(encoded(job.features)), job.labels)
    weights = [np.ascontiguousarray(own.T, dtype=np.float32) for own in model.feature_log_prob_]
    prior, classes = model.class_log_prior_.astype(np.float32), model.classes_.tolist()

    def predict(rows: list[Row]) -> list[Prediction]:
        columns = zip(weights, encoded([row.features for row in rows]), strict=True)
        scores = sum(own.take(column, axis=0) for own, column in columns) + prior
        return predictions_of(rows, classes, softmax(scores, axis=1))

    serve(job, predict, msgspec.json.Decoder(Row).decode)


if __name__ == "__main__":
    main()
