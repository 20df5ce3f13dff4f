"""The private names of Faust and aiokafka that the worker relies on, and the record format."""

import asyncio
import inspect

import faust
import numpy as np
import pytest
import uvloop
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from faust.transport.drivers import aiokafka as driver
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from stream_nb.kafka.record_kernels import OFFSET, TIMESTAMP, VALUE
from stream_nb.kafka.records import BatchWriter, PartitionFetch, Records, Replies, decompressed_parts, read_runs
from stream_nb.messages.decoding import JsonDecoder
from stream_nb.messages.inputs import Unlabeled
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.worker import compat


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (faust.App, "_create_directories"),
        (driver.AIOKafkaConsumerThread, "_create_worker_consumer"),
        (driver.Consumer, "_new_consumer_thread"),
        (compat._PartitionRecords.__base__, "_consumer_record"),
        (compat.fetcher.Fetcher, "_proc_fetch_request"),
    ],
)
def test_overridden_methods_are_still_called(owner, name):
    sources = [inspect.getsource(base) for base in owner.__mro__ if base.__module__.startswith(("faust", "aiokafka"))]
    assert any(f"self.{name}(" in source for source in sources)


@pytest.mark.parametrize("name", ["_fetch_max_wait_ms", "_fetch_max_bytes", "_max_partition_fetch_bytes"])
def test_each_fetch_request_reads_its_sizes_and_how_long_to_wait(name):
    assert f"self.{name}" in inspect.getsource(compat.fetcher.Fetcher._get_actions_per_node)


def test_a_consumer_holds_back_its_fetch_for_the_pause(site):
    site = site(partitions=1)
    site.send("unlabeled", [b"waiting"])

    async def fetch(pause, seconds):
        async with compat.AIOKafkaConsumer(bootstrap_servers=site.brokers, auto_offset_reset="earliest") as consumer:
            consumer._fetcher.pause = pause
            consumer.subscribe([site.topic("unlabeled")])
            fetched = await consumer.getmany(timeout_ms=1000 * seconds)
            return [record.value for records in fetched.values() for record in records]

    assert uvloop.run(fetch(pause=0.01, seconds=30)) == [b"waiting"]
    assert uvloop.run(fetch(pause=60, seconds=1)) == []


@pytest.mark.parametrize("method", ["send", "_send_sasl_token"])
def test_writing_to_a_connection_that_has_just_broken_is_an_error_that_aiokafka_retries(servers, method):
    host, port = servers.brokers.rsplit(":", 1)

    async def write():
        connection = await compat.conn.create_conn(host, int(port))
        connection._writer.transport.abort()
        await asyncio.sleep(0)  # the socket is gone, but aiokafka has yet to close the connection
        with pytest.raises(KafkaConnectionError):
            getattr(connection, method)(MetadataRequest([]) if method == "send" else b"token")

    uvloop.run(write())


def fetched(data, position):
    """As the worker's consumer gets it."""
    stored = compat.fetcher.MemoryRecords(data)
    return list(compat.fetcher.PartitionRecords(None, stored, [], position, None, compat.whole_batches, True, 1))


@pytest.mark.parametrize("request_type", FetchRequest._CLASSES)
def test_a_fetch_responses_records_are_a_view_of_it(request_type):
    response_type = request_type.RESPONSE_TYPE
    partition = response_type.SCHEMA.fields[-1].array_of.fields[-1].array_of
    assert partition.names[-1] == "message_set"
    numbers = [[] if name == "aborted_transactions" else 7 for name in partition.names[:-1]]
    topics = [("topic", [(*numbers, records) for records in (b"first", None, b"last")])]
    data = response_type(*[0] * (len(response_type.SCHEMA.names) - 1), topics).encode()
    views = [own[-1] for own in response_type.decode(data).topics[0][1]]
    assert views == [b"first", b"", b"last"]
    assert all(view.obj is data for view in views)


def stored_batch(records, compression, base_offset):
    builder = DefaultRecordBatchBuilder(2, compression, False, -1, -1, -1, 2**30)
    for offset, record in enumerate(records):
        builder.append(offset, *record)
    return base_offset.to_bytes(8) + bytes(builder.build()[8:])


blobs = st.none() | st.binary(max_size=5) | st.sampled_from([63, 64, 9000]).map(bytes)
headers = st.lists(st.tuples(st.sampled_from(["trace", "traces", "", "é"]), blobs), max_size=3)
records = st.lists(st.tuples(st.integers(0, 2**45), blobs, blobs, headers), min_size=1, max_size=70)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(records, st.integers(0, 4)), min_size=1, max_size=3), st.integers(0, 3), st.integers(0, 30_000)
)
def test_records_are_read_and_answered_as_another_client_does_it(batches, skipped, limit):
    data, expected = b"", []
    for own, compression in batches:
        data += stored_batch(own, compression, 2**40 + len(expected))
        expected += own
    skipped = min(skipped, len(expected) - 1)
    run = PartitionFetch("topic", 0, 2**40 + skipped, 2**40 + len(expected), fetched(data, 2**40 + skipped))
    (part,) = decompressed_parts([run])
    found, ends = read_runs(part)
    expected = expected[skipped:]
    assert ends == [len(expected)]
    assert found.table[:, OFFSET].tolist() == list(range(run.start, run.start + len(expected)))
    named = [dict(row[3]).get("trace") for row in expected]
    assert found.headers_named("trace") == {row: value for row, value in enumerate(named) if value is not None}
    assert list(zip(found.table[:, TIMESTAMP].tolist(), found.keys(), strict=True)) == [row[:2] for row in expected]
    assert [row[2] for row in expected if row[2] is not None] == Records(
        found.data, found.table[found.table[:, VALUE] >= 0]
    ).values()

    lines = [b"x" * (row * 7) + b"\n" for row in range(len(expected))]
    replies, answers = Replies(found, b"".join(lines), np.cumsum([0, *map(len, lines)])), []
    while len(answers) < len(expected):
        middle = (len(answers) + len(expected) + 1) // 2
        halves = [replies.part(len(answers), middle), replies.part(middle, len(expected))]
        written, count = BatchWriter(["trace", "é"], 100_000).write(halves, limit)
        assert len(written) <= limit or count == 1
        batch = DefaultRecordBatch(compat.built_batch(written, count)._build())
        assert batch.validate_crc()
        records = list(batch)
        assert [record.offset for record in records] == list(range(count))
        answers += [(record.key, record.value + b"\n", record.headers) for record in records]
    passed = [[header for header in row[3] if header[0] in ("trace", "é")] for row in expected]
    assert answers == list(zip(found.keys(), lines, passed, strict=True))


fragments = st.sampled_from([b"{", b"}", b'{"id":"a"}', b'"x":', b"[", b"]", b'"', b"\n", b" ", b",", b'{"id":1.5}'])
halves = st.sampled_from(
    [b'{"x":{}', b"{}}", b'{"x":[{}', b"{}]}", b'{"x":"}', b'{"}', b"{} {}", b'{"id":"a"}', b"{}\n"]
)


@given(st.lists(halves | st.lists(fragments, max_size=4).map(b"".join), min_size=1, max_size=4))
@example([b'{"x":{}', b"{}}", b"{} {}"])
@example([b'{"x":%b%b}' % (b"[" * 300, b"]" * 300)])
def test_records_decoded_together_are_read_as_each_would_be_alone(values):
    stored = stored_batch([(1, None, value, []) for value in values], 0, 0)
    found, _ = read_runs([PartitionFetch("topic", 0, 0, len(values), fetched(stored, 0))])
    decoder = JsonDecoder(Unlabeled, 1000)
    assert found.decode(decoder) == decoder.decode_all(ListedRecords(values))
