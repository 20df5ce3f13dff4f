"""The faults of a run, and their order. Most return before the service recovers, so the next meets it recovering."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator

from benchmarks.faults import history_faults as history
from benchmarks.faults import kafka_faults as kafka
from benchmarks.faults import purge_faults as purge
from benchmarks.faults import redis_faults as redis
from benchmarks.faults import worker_faults as worker
from benchmarks.faults.scene import Scene

Fault = Callable[[Scene], None]

# A round has each of COMMON the given number of times, one of HISTORY_LOSSES and one of SLOW.
COMMON: dict[Fault, int] = {
    worker.worker_killed: 2,
    worker.worker_terminated: 1,
    worker.worker_paused: 1,
    worker.worker_joins: 1,
    worker.worker_leaves: 1,
    kafka.coordinator_moved: 2,
    kafka.partitions_reassigned: 1,
    kafka.broker_restarted: 1,
    kafka.broker_stays_down: 1,
    kafka.partitions_added: 1,
    kafka.output_refused: 1,
    kafka.grant_taken: 2,
    redis.redis_restarted: 1,
    redis.redis_restored: 1,
    redis.redis_wiped: 1,
    redis.redis_key_lost: 3,
    redis.redis_full: 1,
    redis.redis_failed_over: 1,
    redis.redis_resharded: 2,  # a failover instead, without a Redis Cluster
    redis.redis_reply_lost: 1,
    purge.purged: 1,
    purge.purge_killed: 1,
}
HISTORY_LOSSES: list[Fault] = [
    history.trimmed_then_imported,
    history.deleted_then_skipped,
    history.trimmed_then_skipped,
    history.deleted_then_imported,
]
SLOW: list[Fault] = [
    *(kafka.broker_frozen, kafka.grant_taken_for_long, kafka.kafka_killed, worker.worker_stuck),
    *(kafka.broker_frozen, kafka.kafka_away_for_long, kafka.kafka_killed, redis.redis_frozen_for_long),
    *(kafka.broker_frozen, worker.worker_paused_for_long),
]
ROUND = sum(COMMON.values()) + 2
BY_NAME = {fault.__name__: fault for fault in (*COMMON, *HISTORY_LOSSES, *SLOW)}


def schedule(seed: int, redis_cluster: bool) -> Iterator[Fault]:
    rng = random.Random(seed)
    for loss, slow in zip(itertools.cycle(HISTORY_LOSSES), itertools.cycle(SLOW)):
        faults = [*Counter(COMMON).elements(), slow]
        if not redis_cluster:
            faults = [redis.redis_failed_over if fault is redis.redis_resharded else fault for fault in faults]
        rng.shuffle(faults)
        # Late, because from then on a wiped Redis is met by an import, and Kafka cannot replace a lost key.
        last_key_lost = max(place for place, fault in enumerate(faults) if fault is redis.redis_key_lost)
        faults.insert(rng.randrange(max(2 * ROUND // 3, last_key_lost + 1), ROUND), loss)
        yield from faults
