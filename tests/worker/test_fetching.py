"""When the broker is asked to hold a fetch back."""

from types import SimpleNamespace

import pytest

from stream_nb.kafka.records import PartitionFetch
from stream_nb.worker.transport import GATHERED, PROMPT, TICK


def fetch(records, size=100):
    return [PartitionFetch("topic", 0, 0, records, [SimpleNamespace(raw=bytes(records * size))])]


@pytest.mark.parametrize(
    ("fetching", "runs", "waited", "pace", "expected"),
    [
        (PROMPT, [], TICK, 0, (1, TICK)),
        (PROMPT, fetch(1), 0.02, 0.001, (1, TICK)),
        (PROMPT, fetch(30), 0.004, 0.001, (200_000, 0.003)),
        (PROMPT, fetch(300), 0.03, 0.03, (200_000, 0.03)),  # the agent is slow, and traffic is not sparse
        (PROMPT, fetch(5000), 0.4, 0.001, (200_000, 0.003)),  # a backlog after a lull
        (PROMPT, fetch(1), 0.03, 0.02, (1, TICK)),  # the agent is slow, but a wait would gather nothing
        (GATHERED, fetch(1), 0.02, 0.01, (200_000, 0.06)),
        (GATHERED, fetch(2), 0.1, 0.01, (200_000, 0.06)),
        (GATHERED, fetch(1), 0.1, 0.01, (1, TICK)),
        (GATHERED, fetch(20), 0.4, 0.01, (1, TICK)),
    ],
)
def test_only_steady_traffic_is_gathered(fetching, runs, waited, pace, expected):
    following = fetching.after(runs, waited, pace)
    assert (following.least_bytes, following.wait) == expected


def test_large_records_come_in_larger_fetches():
    assert PROMPT.after(fetch(100), 0, 0).most_bytes == 8_000_000
    assert PROMPT.after(fetch(100, size=3000), 0, 0).most_bytes == 16_000_000
