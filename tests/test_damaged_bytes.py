"""Seeded fuzzing of the parsers of stored bytes. Each gives a sound result or a clear error, and nothing else.

`.ci/run` repeats these tests with numba's bounds checks on.
"""

import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
from kafka.record.default_records import DefaultRecordBatchBuilder

from stream_nb import Classifier
from stream_nb.counts.delta import Delta
from stream_nb.errors import StreamNBError
from stream_nb.kafka.record_kernels import END, HEADERS, VALUE, VALUE_END
from stream_nb.kafka.records import BatchWriter, PartitionFetch, Records, Replies, read_runs
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims
from stream_nb.messages.decoding import JsonDecoder
from stream_nb.messages.inputs import Unlabeled
from stream_nb.model.model import Model
from stream_nb.spec import ModelSpec
from stream_nb.store.damage import parsing
from stream_nb.store.page_format import decode_pages, encode_pages

BATCH_HEADER = 61  # bytes


def damaged(data, chance, shortest=0):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        place = chance.randrange(len(data) + 1)
        replacement = chance.choice(
            [chance.randbytes(1), chance.randbytes(1), b"\0", b"\1", b"\x90", b"\xff", b"", b"\xff" * 11]
        )
        data[place : place + 1] = replacement
    return bytes(data).ljust(shortest, b"\0")


def fuzz(samples, use, refusal, rounds, shortest=0):
    """Give `use` damaged copies of the samples. Some must be refused and some read, or the test shows nothing."""
    chance, outcomes = random.Random(0), Counter()
    for _ in range(rounds):
        try:
            use(damaged(chance.choice(samples), chance, shortest))
            outcomes["read"] += 1
        except refusal:
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > rounds / 50


def kafka_batch():
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**20)
    for offset, key in enumerate([b"key", None, b""]):
        builder.append(offset, 1000, key, b'{"text":"%b"}' % (b"a" * 30), [("trace", b"1"), ("other", None)])
    return bytes(builder.build())


def test_kafka_records():
    sound, decoder = kafka_batch(), JsonDecoder(Unlabeled, 1000)

    def use(data):
        batches = [SimpleNamespace(raw=memoryview(raw)) for raw in (sound, data, sound)]
        records, _ = read_runs([PartitionFetch("topic", 0, 0, 2**62, batches)])
        table = records.table
        assert ((table[:, VALUE] <= table[:, VALUE_END]) & (table[:, HEADERS] < table[:, END])).all()
        assert table[:, END].max() <= len(records.data)
        assert records.keys()[:3] == records.keys()[-3:] == [b"key", None, b""]
        records.headers_named("trace")
        Records(records.data, table[table[:, VALUE] >= 0]).decode(decoder)
        replies = Replies(records, b"x\n" * len(table), 2 * np.arange(len(table) + 1))
        BatchWriter(["trace"], records.carried_bytes().max()).write([replies], 100)

    fuzz([sound], use, StreamNBError, 4000, BATCH_HEADER)


def test_ledger_pages():
    claims = [Claim(n, "log", 0, n, 1000 * n, "ada", "ab"[n % 2], "text", {"n": n}, None, None) for n in range(4)]
    (page,) = encode_pages(Claims.of(["a", "a", "a", "b"], claims))

    def use(data):
        with parsing("ledger"):
            found = decode_pages([page.data, data])
        assert {len(found.numbers), *map(len, found.lists)} == {len(found)}
        assert list(found)[:4] == claims
        assert all(isinstance(text, str | None) for text in found.texts)

    fuzz([page.data], use, StreamNBError, 6000)


def test_deltas():
    classifier = Classifier(method="multinomial")
    classifier.learn([{"text": text, "features": {"n": 1.5, "kind": text}} for text in "abc"], ["x", "y", "x"])

    def use(data):
        with parsing("journal"):
            delta = Delta.decode(data)
        assert set(delta.cells.classes.tolist()) <= set(range(len(delta.classes)))
        assert len(delta.classes) == len(delta.documents) == len(delta.texts) == len(delta.surplus)
        with parsing("journal"):
            Model(ModelSpec("multinomial")).apply(delta)

    fuzz([piece.encode() for piece in classifier._ledger.model.snapshot()], use, StreamNBError, 3000)
