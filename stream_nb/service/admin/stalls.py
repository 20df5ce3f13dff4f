"""Which workers have work and make no progress."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from stream_nb.errors import Unavailable
from stream_nb.kafka.client import Member, partition_of
from stream_nb.service.deployment import Deployment, Kind
from stream_nb.store.build import Superseded
from stream_nb.store.stall_reports import StallReports

Job = Literal["learn", "predict"]
JOBS: dict[Job, Kind] = {"learn": "labeled", "predict": "unlabeled"}


def find_stalls(deployment: Deployment) -> Iterator[str]:
    """Describe each stalled worker. While records wait, this may watch for half of `stall_timeout`."""
    reports = {}
    with suppress(Unavailable):  # `doctor` has checks of its own for Redis
        reports = StallReports(deployment.database, deployment.settings.name).read()
    for worker, stalls in sorted(reports.items()):
        yield from (f"worker {worker} is not ready: {stall}" for stall in stalls)
    if not reports:
        yield from _watch_offsets(deployment)


def _watch_offsets(deployment: Deployment) -> Iterator[str]:
    """Find the workers that cannot report, as when Redis is away, by offsets that stand still."""
    seconds = deployment.settings.stall_timeout / 2
    deadline, waiting = time.monotonic() + seconds, _waiting(deployment)
    while waiting and time.monotonic() < deadline:
        time.sleep(0.25)
        waiting = {
            member: offsets
            for member, offsets in _waiting(deployment).items()
            if member in waiting and waiting[member].items() <= offsets.items()
        }
    for (job, member), offsets in waiting.items():
        partitions = ", ".join("{}:{}".format(*partition_of(key)) for key in offsets)
        yield (
            f"the worker at {member.host} ({member.id}) did not {job} for {seconds:.0f} s, although records wait in "
            f"{partitions}; read its log or its /readyz"
        )


def _waiting(deployment: Deployment) -> dict[tuple[Job, Member], dict[str, tuple[int, ...]]]:
    """Return how far each worker has come in those of its partitions where records wait."""
    cluster, waiting = deployment.cluster, {}
    for job, kind in JOBS.items():
        logs, group = deployment.logs(kind), deployment.group(job)
        first, ends, committed = cluster.offsets(logs, "first"), cluster.offsets(logs, "end"), cluster.committed(group)
        done = {key: found.offset for key in ends if (found := committed.get(partition_of(key)))}
        # While a model is relearned, only its offsets in Redis move.
        readers = [done, *_learned_offsets(deployment)] if job == "learn" else [done]
        reached = {key: tuple(offsets.get(key, first[key]) for offsets in readers) for key in ends}
        for member in cluster.group_members(group):
            own = (key for key in ends if partition_of(key) in member.partitions)
            if behind := {key: reached[key] for key in own if min(reached[key]) < ends[key]}:
                waiting[job, member] = behind
    return waiting


def _learned_offsets(deployment: Deployment) -> list[dict[str, int]]:
    with suppress(Unavailable, Superseded):
        return [build.state().offsets for catalog in deployment.catalogs.values() if (build := catalog.learning())]
    return []
