"""Quix Streams with river's MultinomialNB in memory."""

from collections import Counter
from typing import Any

import msgspec
from quixstreams import Application
from river.naive_bayes import MultinomialNB

from benchmarks.peers.common import CONSUMER, PRODUCER, announce_ready, prediction_of, read_job, words


def main() -> None:
    job = read_job()
    model: Any = MultinomialNB()
    for text, label in zip(job.texts, job.labels, strict=True):
        model.learn_one(Counter(words(text)), label)

    def predict(document: dict[str, Any]) -> bytes:
        probabilities = model.predict_proba_one(Counter(words(document["text"])))
        return msgspec.json.encode(prediction_of(document["id"], probabilities), enc_hook=float)

    app = Application(
        broker_address=job.brokers,
        consumer_group=job.name,
        auto_offset_reset="earliest",
        auto_create_topics=False,
        consumer_extra_config=CONSUMER,
        producer_extra_config=PRODUCER,
        loglevel="WARNING",
    )
    documents = app.dataframe(app.topic(f"{job.name}.unlabeled", value_deserializer="json"))
    documents.apply(predict).to_topic(app.topic(f"{job.name}.predictions", value_serializer="bytes"))
    announce_ready()
    app.run()


if __name__ == "__main__":
    main()
