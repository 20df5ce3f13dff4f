"""What every peer shares. It imports nothing of stream-nb, since a peer may have an environment of its own."""

import gc
import heapq
import re
import sys
from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

LISTED_CLASSES = 10
AUDIT = 0.05  # the share of documents that a policy draws
ENCODER, ORIGINAL_ENCODER = "Xenova/all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"  # one model, twice
READY_LINE = "peer is ready"

CONSUMER = {
    "check.crcs": True,
    "fetch.queue.backoff.ms": 10,  # the default idles for a second whenever the local queue is full
    "max.partition.fetch.bytes": 4 << 20,
    "queued.min.messages": 200_000,
}
PRODUCER = {"acks": "all", "linger.ms": 50, "queue.buffering.max.messages": 1_000_000}

_ASCII_WORDS = re.compile(r"\w\w+", re.ASCII).findall
_IDEOGRAPHS_AND_WORDS = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+").findall


class Job(msgspec.Struct):
    name: str  # prefix of topics and Redis keys, and the consumer group
    brokers: str
    redis_url: str
    texts: list[str]
    labels: list[str]
    features: list[dict[str, Any]] = []
    format: str = "native"  # of the documents: see `benchmarks.setups`
    registry_url: str = ""
    harmless: str = ""  # the class; it is named only for the production set-up
    vectors: list[list[float]] = []


class Document(msgspec.Struct, gc=False):
    id: str
    text: str
    label: str = ""


class Row(msgspec.Struct, gc=False):
    id: str
    features: dict[str, str]


class Prediction(msgspec.Struct, gc=False):
    id: str
    model: str
    version: int
    status: str
    label: str
    probabilities: dict[str, float]


def read_job() -> Job:
    return msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Job)


def words(text: str) -> list[str]:
    return (_ASCII_WORDS if text.isascii() else _IDEOGRAPHS_AND_WORDS)(text.lower())


def prediction_of(document_id: str, probabilities: Mapping[str, float]) -> Prediction:
    likeliest = heapq.nlargest(LISTED_CLASSES, probabilities.items(), key=itemgetter(1))
    return Prediction(document_id, "default", 1, "ok", likeliest[0][0], dict(likeliest))


def announce_ready() -> None:
    gc.collect()
    gc.freeze()
    gc.set_threshold(500_000, 20, 20)
    print(READY_LINE, flush=True)
