"""Times are epoch milliseconds throughout, as Kafka's are."""

import time


def now() -> int:
    return time.time_ns() // 1_000_000
