"""FastAPI with CountVectorizer and MultinomialNB, on uvloop and httptools, with msgspec for the JSON."""

import socket

import msgspec
import numpy as np
import sklearn
import uvicorn
from fastapi import FastAPI, Request, Response
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from benchmarks.peers.batch_loop import predictions_of
from benchmarks.peers.common import Document, announce_ready, read_job, words


def main() -> None:
    job = read_job()
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    vectorizer = CountVectorizer(analyzer=words, dtype=np.float64)
    model = MultinomialNB().fit(vectorizer.fit_transform(job.texts), job.labels)
    # In this order the transposed weights are contiguous, and `predict_proba` does not copy them for each request.
    model.feature_log_prob_ = weights = np.asfortranarray(model.feature_log_prob_)
    classes, decode = model.classes_.tolist(), msgspec.json.Decoder(Document | list[Document]).decode
    app = FastAPI()

    def multiplied(counts: object) -> np.ndarray:
        scores = counts @ weights.T + model.class_log_prior_
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def route(path: str, probabilities_of) -> None:
        @app.post(path)
        async def predict(request: Request) -> Response:
            body = decode(await request.body())
            documents = body if isinstance(body, list) else [body]
            probabilities = probabilities_of(vectorizer.transform([document.text for document in documents]))
            answer = {"predictions": predictions_of(documents, classes, probabilities)}
            return Response(msgspec.json.encode(answer), media_type="application/json")

    route("/multiplied", multiplied)
    route("/predict_proba", model.predict_proba)
    listener = socket.create_server(("127.0.0.1", 0))
    print("port", listener.getsockname()[1])
    announce_ready()
    config = uvicorn.Config(app, access_log=False, proxy_headers=False, server_header=False, log_level="error")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
