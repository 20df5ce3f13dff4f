"""The batch loop with HashingVectorizer and MultinomialNB's weights."""

import numpy as np
from scipy.special import softmax
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB

from benchmarks.peers.batch_loop import predictions_of, serve
from benchmarks.peers.common import Document, Prediction, read_job, words


def main() -> None:
    job = read_job()
    vectorizer = HashingVectorizer(analyzer=words, n_features=2**18, alternate_sign=False, norm=None, dtype=np.float32)
    # The smoothing is spread over every bucket, used or not, so it has to be small.
    model = MultinomialNB(alpha=0.01).fit(vectorizer.transform(job.texts), job.labels)
    # `predict_proba` would copy the transposed weights for each batch.
    weights = np.ascontiguousarray(model.feature_log_prob_.T, dtype=np.float32)
    prior, classes = model.class_log_prior_.astype(np.float32), model.classes_.tolist()

    def predict(documents: list[Document]) -> list[Prediction]:
        scores = vectorizer.transform([document.text for document in documents]) @ weights + prior
        return predictions_of(documents, classes, softmax(scores, axis=1))

    serve(job, predict)


if __name__ == "__main__":
    main()
