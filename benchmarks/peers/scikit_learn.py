"""The batch loop with HashingVectorizer and MultinomialNB's weights."""

import numpy as np
from scipy.special import softmax
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB

from benchmarks.peers.batch_loop import predictions_of, serve
from benchmarks.peers.common import Document, Prediction, read_job, words
from benchmarks.peers.production import serve_production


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

    if not job.harmless:
        return serve(job, predict)
    shadow_weights = weights.copy()

    def score_twice(texts: list[str]) -> list[np.ndarray]:
        counts = vectorizer.transform(texts)
        return [softmax(counts @ own + prior, axis=1) for own in (weights, shadow_weights)]

    vocabulary = list({word for text in job.texts for word in words(text)})
    by_word = vectorizer.transform(vocabulary) @ weights
    harm = by_word.mean(axis=1) - by_word[:, classes.index(job.harmless)]
    serve_production(job, classes, score_twice, dict(zip(vocabulary, harm.tolist(), strict=True)))


if __name__ == "__main__":
    main()
