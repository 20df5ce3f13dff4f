"""When a fetch is held back, and how large it may be."""

from types import SimpleNamespace

import pytest

from stream_nb.kafka.records import PartitionFetch
from stream_nb.worker.transport import GATHERED, PROMPT


def fetch(records, size=100):
    return [PartitionFetch("topic", 0, 0, records, [SimpleNamespace(raw=bytes(records * size))])]


@pytest.mark.parametrize(
    ("fetching", "runs", "pace", "pause"),
    [
        (PROMPT, [], 0.02, 0),
        (GATHERED, fetch(0), 0.02, 0),  # a lull
        (PROMPT, fetch(20), 0.001, 0.003),
        (PROMPT, fetch(200), 0.02, 0.02),  # the agent is slow
        (PROMPT, fetch(5000), 0.02, 0),  # a backlog
        (GATHERED, fetch(1000), 0.01, 0.06),
    ],
)
def test_only_a_small_fetch_is_followed_by_a_pause(fetching, runs, pace, pause):
    assert fetching.after(runs, pace).pause == pytest.approx(pause)


def test_idle_partitions_are_polled_briefly_beside_a_backlog():
    assert [PROMPT.after(runs, 0.02).wait for runs in ([], fetch(20), fetch(5000))] == [0.5, 0.5, 0.03]


def test_large_records_come_in_larger_fetches():
    assert PROMPT.after(fetch(100), 0).most_bytes == 8_000_000
    assert PROMPT.after(fetch(100, size=3000), 0).most_bytes == 16_000_000
