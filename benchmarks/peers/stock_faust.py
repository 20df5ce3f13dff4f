"""A plain Faust agent that reads each document's counts from Redis in one round trip."""

import asyncio
import math
from collections import Counter
from typing import Any

import faust
import msgspec
import redis.asyncio
import uvloop

from benchmarks.peers.common import Document, announce_ready, prediction_of, read_job, words
from benchmarks.peers.redis_increments import add_counts


def main() -> None:
    job = read_job()
    add_counts(redis.Redis.from_url(job.redis_url), job.name, zip(job.texts, job.labels, strict=True))
    classes = sorted(set(job.labels))
    vocabulary = len({word for text in job.texts for word in words(text)})
    database = redis.asyncio.Redis.from_url(job.redis_url)
    decode = msgspec.json.Decoder(Document).decode

    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    app = faust.App(
        job.name,
        broker=f"kafka://{job.brokers}",
        loop=loop,
        key_serializer="raw",
        value_serializer="raw",
        broker_max_poll_records=10_000,
        producer_linger=0.05,
        producer_max_batch_size=500_000,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )
    predictions = app.topic(f"{job.name}.predictions")

    async def probabilities_of(text: str) -> dict[str, float]:
        repeats = Counter(words(text) or [""])
        pipeline = database.pipeline(transaction=False)
        pipeline.hmget(f"{job.name}:documents", classes)
        pipeline.hmget(f"{job.name}:totals", classes)
        for name in classes:
            pipeline.hmget(f"{job.name}:words:{name}", list(repeats))
        documents, totals, *rows = await pipeline.execute()
        scores = [
            math.log(int(prior))
            + sum(times * math.log1p(int(count)) for times, count in zip(repeats.values(), row, strict=True) if count)
            - repeats.total() * math.log(int(total) + vocabulary)
            for prior, total, row in zip(documents, totals, rows, strict=True)
        ]
        best = max(scores)
        odds = [math.exp(score - best) for score in scores]
        whole = sum(odds)
        return {name: odd / whole for name, odd in zip(classes, odds, strict=True)}

    @app.agent(app.topic(f"{job.name}.unlabeled"))
    async def predict(stream: Any) -> None:
        async for key, value in stream.items():
            document = decode(value)
            prediction = prediction_of(document.id, await probabilities_of(document.text))
            await predictions.send(key=key, value=msgspec.json.encode(prediction))

    announce_ready()
    faust.Worker(app, loop=loop, quiet=True, loglevel="warning").execute_from_commandline()


if __name__ == "__main__":
    main()
