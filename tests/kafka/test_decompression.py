"""Compressed batches are read in bounded pieces, which hold the same records."""

import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatch

from stream_nb.kafka import decompression, records
from stream_nb.kafka.decompression import OMITTED_VALUE, decompressed
from stream_nb.kafka.record_kernels import OFFSET
from stream_nb.kafka.records import PartitionFetch, decompressed_parts, read_runs, small_parts
from tests.worker.test_compat import fetched, stored_batch
from tests.worker.test_compat import records as record_lists

GZIP, SNAPPY, LZ4, ZSTD = 1, 2, 3, 4


@settings(max_examples=50)
@given(st.lists(st.tuples(record_lists, st.integers(0, 4)), min_size=1, max_size=3), st.data())
def test_the_parts_hold_each_record_once_and_leave_no_gap(batches, data):
    stored, expected = b"", []
    for own, codec in batches:
        stored += stored_batch(own, codec, len(expected))
        expected += own
    start = data.draw(st.integers(0, len(expected) - 1))
    limits = {"PIECE_BYTES": data.draw(st.integers(1, 20_000)), "PIECE_RECORDS": data.draw(st.integers(1, 80))}
    fetch = PartitionFetch("topic", 0, start, len(expected) + 1, fetched(stored, start))  # a marker follows
    position, found, most = start, [], data.draw(st.none() | st.integers(1, 40))
    with patch.multiple(decompression, **limits), patch.multiple(records, **limits):
        for (part,) in small_parts([fetch], most) if most else decompressed_parts([fetch]):
            assert part.start == position
            position = part.end
            if part.batches:
                read, _ = read_runs([part])
                assert read.table[:, OFFSET].tolist() == list(range(part.start, min(part.end, len(expected))))
                assert not most or read.size < 2 * most
                found += read.keys()
    assert (position, found) == (fetch.end, [key for _, key, _, _ in expected[start:]])


@pytest.mark.parametrize("codec", [GZIP, LZ4, ZSTD])
def test_a_batch_that_inflates_hugely_is_never_held_whole(codec, monkeypatch):
    monkeypatch.setattr(decompression, "PIECE_BYTES", 200_000)
    monkeypatch.setattr(decompression, "MAX_RECORD_BYTES", 400_000)
    usual, huge = (1, b"k", bytes(100_000), [("h", b"v")]), (2, b"key", bytes(10_000_000), [("h", b"v")])
    batch = memoryview(stored_batch([*[usual] * 100, huge, usual], codec, 7))
    tracemalloc.start()
    try:
        found = []
        for piece in map(DefaultRecordBatch, decompressed(batch)):
            assert piece.validate_crc()
            found += [(record.offset, record.key, len(record.value)) for record in piece]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    omitted = 107, b"key", len(OMITTED_VALUE)
    assert found == [*((offset, b"k", 100_000) for offset in range(7, 107)), omitted, (108, b"k", 100_000)]
    assert peak < 3_000_000
