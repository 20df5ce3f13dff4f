"""A Faust transport that hands an agent one whole fetch as one event, and commits only what the agent finished."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    KafkaError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)
from faust import Service
from faust.types import TP
from faust.types.tuples import ConsumerMessage

from stream_nb.errors import Unavailable
from stream_nb.kafka.diagnosis import failure_reason
from stream_nb.kafka.records import Partition, PartitionFetch, decompressed_parts
from stream_nb.kafka.tokens import for_aiokafka
from stream_nb.service.background import Background, Stopped
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.slices import Behind
from stream_nb.service.progress import Task
from stream_nb.worker.compat import OwnClientConsumer, whole_batches
from stream_nb.worker.partition_progress import PartitionProgress

TICK = 0.5  # seconds between events that include every partition, even those with no new records
SLOWEST_PACE = 0.03  # seconds that the fetch after a small one may be held back for the agent
BRIEF_WAIT = 0.03  # seconds for which the broker holds an empty fetch while other partitions have a backlog
SMALL_FETCH_BYTES = 200_000  # handling a smaller one is mostly overhead
LARGE_RECORD_BYTES = 2000  # fetches of such records may be twice as large, since they hold few
MOST_MERGED = 16  # fetches; even a small one may keep large aborted batches in memory
HANDOVER_SECONDS = 3  # to finish and commit, when partitions move or the worker stops

Commit = tuple[int, str]  # an offset and its metadata
StillAssigned = Callable[[], bool]  # false once the partitions have moved
Handler = Callable[[list[PartitionFetch], StillAssigned], Awaitable[Mapping[Partition, Commit]]]


class NextFetches(NamedTuple):
    most_bytes: int
    partition_bytes: int
    pause: float  # seconds before each
    wait: float  # seconds for which the broker holds one that finds no records


class Fetching(NamedTuple):
    """Sizes for fetch requests, and a pause between small ones, so that steady traffic gathers.

    Asking the broker to wait for more bytes would make it check every partition at every write.
    """

    most_bytes: int
    partition_bytes: int
    least_pause: float

    def after(self, runs: list[PartitionFetch], pace: float) -> NextFetches:
        """Return what to use after these records. Fetches faster than the agent's `pace` would only take its CPU."""
        size = _size_of(runs)
        scale = 2 if size > LARGE_RECORD_BYTES * sum(run.end - run.start for run in runs) else 1
        sizes = scale * self.most_bytes, scale * self.partition_bytes
        if size >= SMALL_FETCH_BYTES:
            # A broker gets one request at a time, so one for idle partitions must not hold up a backlog in the others.
            return NextFetches(*sizes, pause=0, wait=BRIEF_WAIT)
        return NextFetches(*sizes, pause=max(self.least_pause, pace) if size else 0, wait=TICK)


PROMPT = Fetching(8_000_000, 4_000_000, 0.003)
GATHERED = Fetching(4_000_000, 1_048_576, 0.06)  # for work that costs as much for one record as for hundreds


class Fetch(NamedTuple):
    epoch: tuple[int, int]
    runs: list[PartitionFetch]
    served: list[Partition]  # those for which a broker had records, or showed that it has none

    def extend(self, later: "Fetch") -> None:
        runs = {run[:2]: run for run in self.runs}
        for run in later.runs:
            first = runs.get(run[:2])
            runs[run[:2]] = first._replace(end=run.end, batches=[*first.batches, *run.batches]) if first else run
        self.runs[:], self.served[:] = runs.values(), {*self.served, *later.served}


def _size_of(runs: list[PartitionFetch]) -> int:
    return sum(len(stored.raw) for run in runs for stored in run.batches)


class Agent(NamedTuple):
    """What one consumer group reads, and what is done with it. `positions` and `starts` may block."""

    group: str
    topics: list[str]
    fetching: Fetching
    positions: Callable[[Collection[Partition]], Mapping[Partition, int]]
    handle: Handler
    background: Background
    progress: PartitionProgress
    committing: Task
    starts: Callable[[], Mapping[Partition, int]] = dict  # to commit before reading, whoever owns the partitions
    # Splits a fetch into the parts that are each handled, and then committed.
    parts: Callable[[list[PartitionFetch]], Iterator[list[PartitionFetch]]] = decompressed_parts


class FetchConsumer(OwnClientConsumer):
    deployment: Deployment
    agent: Agent
    fail: Callable[[Exception], None]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.idle_seconds = 0.0  # the worker's watchdog adds to it, and any progress clears it
        self.has_joined = False
        self._handling = self._positioning = False
        self._assigned: list[Partition] = []
        self._fetched: dict[Partition, int] = {}
        self._answered_at: dict[Partition, int | None] = {}
        self._handled: dict[Partition, int] = {}
        self._finished: dict[Partition, Commit] = {}
        self._committed: dict[Partition, Commit] = {}
        self._rewinds, self._next_tick, self._events = 0, 0.0, itertools.count(1)
        self._positioned_for: tuple[int, int] | None = None
        self._queued: Fetch | None = None  # the last that was handed to Faust, until the agent takes it
        self._merged = 0  # later fetches that were added to it
        self._pace = 0.0  # a moving average of the seconds that handling a fetch takes

    def make_client(self) -> AIOKafkaConsumer:
        session_ms = round(self.deployment.settings.session_timeout * 1000)
        return AIOKafkaConsumer(
            **for_aiokafka(self.deployment.cluster.options),
            group_id=self.app.conf.id,
            enable_auto_commit=False,
            auto_offset_reset="none",  # "earliest" would skip deleted records in silence
            isolation_level="read_committed",
            value_deserializer=whole_batches,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            fetch_max_bytes=self.agent.fetching.most_bytes,
            max_partition_fetch_bytes=self.agent.fetching.partition_bytes,
            fetch_max_wait_ms=round(TICK * 1000),
            metadata_max_age_ms=5000,  # how soon added partitions are noticed
            max_poll_interval_ms=2**31 - 1,  # an agent may wait out an outage of any length
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=session_ms + HANDOVER_SECONDS * 1000,
            request_timeout_ms=session_ms + 10_000,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            retry_backoff_ms=250,
        )

    @property
    def epoch(self) -> tuple[int, int]:
        """Return a value that changes whenever reading must restart from the stored offsets."""
        return self.app.rebalancing_count, self._rewinds

    @property
    def busy(self) -> bool:
        """Return whether the agent is handling a fetch or looking up its offsets."""
        return self._handling or self._positioning

    def owns(self, topic: str, partition: int) -> bool:
        """Return whether the partition is assigned to this worker, even if its offset cannot be looked up yet."""
        return not self.app.rebalancing and (topic, partition) in self._assigned

    async def perform_seek(self) -> None:
        """Do nothing. `getmany` seeks instead, so that a seek never races a fetch."""

    def on_buffer_full(self, tp: TP) -> None:
        """Do nothing, and so wait on the full queue. Faust's own pause would sleep for a second."""

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Any]]:
        if self.app.rebalancing or not self.flow_active:
            await asyncio.sleep(0.02)
            return
        epoch = self.epoch
        try:
            if self._positioned_for != epoch:
                await self._reposition(epoch)
            tick = time.monotonic() >= self._next_tick
            runs, served = await self.in_client_thread(asyncio.wait_for(self._fetch(dict(self._fetched), tick), 5))
        except (Stopped, TimeoutError, IllegalStateError, OffsetOutOfRangeError, NoOffsetForPartitionError):
            self._rewinds += 1  # the assignment or the log moved under us; `positions` decides what that means
            await asyncio.sleep(0.1)
            return
        except KafkaError as error:
            self._report(error)
            self._rewinds += 1
            await asyncio.sleep(1)
            return
        except Exception as error:
            self.fail(error)
            await asyncio.sleep(1)
            return
        self.idle_seconds = 0.0
        if tick:
            self._next_tick = time.monotonic() + TICK
        if not self._fetched:
            self.agent.progress.note_fetch(())  # other workers have all the partitions
        if runs and epoch == self.epoch:
            self._fetched.update({(run.topic, run.partition): run.end for run in runs})
            event, queued = Fetch(epoch, runs, served), self._queued
            # Small fetches that queue up are handled as one, so that the agent catches up at once after a delay.
            has_room = queued and _size_of(queued.runs) < SMALL_FETCH_BYTES and self._merged < MOST_MERGED
            if self._handling and queued and has_room and queued.epoch == epoch:
                queued.extend(event)
                self._merged += 1
                return
            # Any of its partitions routes the event. Faust drops events whose offsets do not grow.
            tp, self._queued, self._merged = TP(runs[0].topic, runs[0].partition), event, 0
            fields: Any = (*tp, next(self._events), 0, 0, (), None, event, None, 0, 0, tp)
            yield tp, ConsumerMessage(*fields, generation_id=self.app.consumer_generation_id)  # type: ignore[misc]

    @Service.task
    async def _watch_group(self) -> None:
        while not self.should_stop:
            try:
                await self.in_client_thread(self.thread.raise_group_error())
            except KafkaError as error:
                self._report(error)
            await self.sleep(TICK)

    def _report(self, error: KafkaError) -> None:
        self.agent.progress.task.fail(Unavailable(f"{self.agent.group} cannot read: {failure_reason(error)}"))
        if "Authorization" in type(error).__name__:
            self.idle_seconds = 0.0  # a restart would not grant it

    async def _reposition(self, epoch: tuple[int, int]) -> None:
        mine = self._assigned = [(tp.topic, tp.partition) for tp in self.assignment()]
        agent, self._positioning = self.agent, True
        agent.progress.assign(mine)

        async def retry(work: Callable[[], Mapping[Partition, int]]) -> dict[Partition, int]:
            task = agent.progress.task
            return dict(await asyncio.to_thread(agent.background.retry, work, lambda: epoch == self.epoch, task))

        try:
            if mine and (starts := await retry(agent.starts)):
                await self.in_client_thread(asyncio.wait_for(self.thread.commit_unassigned(starts), HANDOVER_SECONDS))
            positions = await retry(lambda: agent.positions(mine)) if mine else {}
        finally:
            self._positioning = False
        await self.in_client_thread(self._seek_all(positions))
        self._fetched, self._handled, self._committed = positions, dict(positions), {}
        self._finished = {}
        self._positioned_for, self.has_joined = epoch, True

    async def _seek_all(self, positions: Mapping[Partition, int]) -> None:
        for partition, offset in positions.items():
            self.thread.client.seek(TopicPartition(*partition), offset)

    async def _fetch(self, starts: Mapping[Partition, int], tick: bool) -> tuple[list[PartitionFetch], list[Partition]]:
        client, runs, served = self.thread.client, [], []
        fetched = await client.getmany(timeout_ms=0 if tick else TICK * 1000)
        for partition, start in starts.items():
            end = await client.position(TopicPartition(*partition))
            if tick or end != start:
                runs.append(PartitionFetch(*partition, start, end, fetched.get(partition, ())))
            if end != start or self._was_answered(TopicPartition(*partition), end, crowded=bool(fetched), tick=tick):
                served.append(partition)
        if fetched or not tick:
            self.thread.set_fetching(*self.agent.fetching.after(runs, self._pace))
        return runs, served

    def _was_answered(self, partition: TopicPartition, position: int, crowded: bool, tick: bool) -> bool:
        """Return whether the partition's broker has answered since the last tick, and kept no records back.

        In a `crowded` fetch, other partitions may have taken all the room.
        """
        client = self.thread.client
        answered_at, before = client.last_poll_timestamp(partition), self._answered_at.get(partition)
        if tick:
            self._answered_at[partition] = answered_at
        up_to_date = position >= (client.last_stable_offset(partition) or 0)
        return answered_at not in (None, before) and (crowded or up_to_date)

    async def handle(self, fetch: Fetch) -> None:
        """Run the handler. Its offsets become committable only if it returns and no earlier fetch was skipped."""
        if fetch is self._queued:
            self._queued = None
        if fetch.epoch != self.epoch:
            return
        self._handling, began = True, time.monotonic()
        try:
            if any(self._handled[run.topic, run.partition] != run.start for run in fetch.runs):
                raise Behind  # Faust dropped an event
            for runs in self.agent.parts(fetch.runs):
                commits = await self.agent.handle(runs, lambda: fetch.epoch == self.epoch)
                if self._positioned_for == fetch.epoch:
                    self._handled.update({(run.topic, run.partition): run.end for run in runs})
                    self._finished.update(commits)
                if fetch.epoch != self.epoch:
                    return
                if any(run.end > run.start for run in runs):
                    self.agent.progress.advance()
            self.agent.progress.note_fetch(fetch.served)
        except Behind:
            self._rewinds += 1
        except Stopped:
            pass
        except Exception as error:
            self._rewinds += 1
            self.fail(error)
        finally:
            self._handling = False
            self._pace += (min(time.monotonic() - began, SLOWEST_PACE) - self._pace) / 8

    async def force_commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        new = {p: commit for p, commit in self._finished.items() if self._committed.get(p) != commit}
        try:
            if new:
                commit = self.thread.client.commit({TopicPartition(*p): offset for p, offset in new.items()})
                await self.in_client_thread(asyncio.wait_for(commit, HANDOVER_SECONDS))
                self._committed.update(new)
            self.agent.committing.advance()
        # A failed commit loses nothing: the next one covers it, or the records are read again.
        except (CommitFailedError, IllegalStateError, TimeoutError):
            pass  # usual in a rebalance, or while the coordinator moves
        except KafkaError as error:
            self.agent.committing.fail(Unavailable(f"{self.agent.group} cannot commit: {failure_reason(error)}"))
        return bool(new)

    async def wait_empty(self) -> None:
        """Finish the current fetch and commit. Faust calls this when partitions are revoked, and on stopping."""
        if not self.crashed:
            with suppress(TimeoutError):
                async with asyncio.timeout(HANDOVER_SECONDS):
                    while self._handling:
                        await asyncio.sleep(0.01)
                    await self.force_commit()
        self._finished, self._positioned_for, self._assigned = {}, None, []
