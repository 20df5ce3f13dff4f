"""The batch loop with LogisticRegression's weights, on the vectors that the documents bring."""

from array import array
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from benchmarks.peers.batch_loop import predictions_of, serve
from benchmarks.peers.common import Prediction, read_job


class Embedded(msgspec.Struct, gc=False):
    id: str
    vector: list[float]


def classifier(vectors: Any, labels: list[str]) -> Callable[[list[Any], Any], list[Prediction]]:
    """Return a function from documents and their vectors to predictions."""
    model = LogisticRegression(C=10).fit(vectors, labels)
    weights, biases, classes = model.coef_.T.astype(np.float32), model.intercept_, model.classes_.tolist()
    if len(classes) == 2:
        weights, biases = np.pad(weights, ((0, 0), (1, 0))), np.pad(biases, (1, 0))
    return lambda documents, rows: predictions_of(documents, classes, softmax(rows @ weights + biases, axis=1))


def main() -> None:
    job, parse = read_job(), msgspec.json.Decoder(Embedded).decode
    classify = classifier(job.vectors, job.labels)

    def decode(value: bytes) -> Embedded:
        """Pack each vector at once, so that its 384 floats are freed while they are still in the cache."""
        document: Any = parse(value)
        document.vector = array("f", document.vector)
        return document

    def predict(documents: list[Any]) -> list[Prediction]:
        numbers = np.frombuffer(b"".join([document.vector for document in documents]), np.float32)
        return classify(documents, numbers.reshape(len(documents), -1))

    serve(job, predict, decode)


if __name__ == "__main__":
    main()
