"""Fails when a new Faust or aiokafka moves a private name that streaming/hooks.py relies on."""

import inspect

import faust
import pytest
from aiokafka.record.memory_records import MemoryRecords
from faust.transport.drivers import aiokafka as driver

from stream_nb.streaming import hooks


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (faust.App, "_create_directories"),
        (driver.AIOKafkaConsumerThread, "_create_worker_consumer"),
        (driver.Consumer, "_new_consumer_thread"),
        (hooks._PartitionRecords.__base__, "_consumer_record"),
    ],
)
def test_overridden_methods_are_still_called(owner, name):
    sources = [inspect.getsource(base) for base in owner.__mro__ if base.__module__.startswith(("faust", "aiokafka"))]
    assert any(f"self.{name}(" in source for source in sources)


def test_a_filled_batch_reads_back_whole_from_the_middle():
    batch = hooks.filled_batch([b"a", None, b"c"], [b"1", b"2", b"3"], [[], [("h", b"v")], []], 1000)
    stored = MemoryRecords(bytes(batch._build()))
    fetched = hooks.fetcher.PartitionRecords(None, stored, [], 1, None, hooks.whole_batches, True, 1)
    found = [[(r.offset, r.key, r.value, r.headers) for r in records] for records in fetched]
    assert found == [[(1, None, b"2", [("h", b"v")]), (2, b"c", b"3", [])]]
    assert (batch.record_count(), fetched.next_fetch_offset) == (3, 3)
