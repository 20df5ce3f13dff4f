"""Learning: each model takes each labeled record exactly once."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from stream_nb.errors import HistoryLost, Unavailable
from stream_nb.kafka.client import TopicInstance
from stream_nb.kafka.records import Partition, PartitionFetch
from stream_nb.kafka.truncation import ReadEpochs
from stream_nb.partitions import PartitionKey
from stream_nb.service import metrics
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.committed_offsets import CommittedOffset, CommittedOffsets
from stream_nb.service.learning.prepare_commit import Preparation
from stream_nb.service.learning.slice_sizes import Oversized, SliceSizes
from stream_nb.service.learning.slices import Behind, Slice
from stream_nb.service.upkeep import builds
from stream_nb.service.upkeep.readable import history_lost, moves_past_deleted, require_same_topics
from stream_nb.store.build import Build
from stream_nb.store.contention import commit_fairly
from stream_nb.store.replica import Replica
from stream_nb.store.state import Progress, State
from stream_nb.store.transaction import Transaction


class Learner:
    """Any call may fail with `Unavailable` and be made again."""

    def __init__(
        self,
        deployment: Deployment,
        replicas: Mapping[str, Replica],
        logs: Mapping[str, TopicInstance],
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self._deployment, self._logs = deployment, logs
        self._models = deployment.settings.models
        self._committed, self._sizes = CommittedOffsets(), SliceSizes(self._models.values())
        self._preparation = Preparation(deployment, replicas, self._committed)
        self._epochs, self._on_progress = ReadEpochs(deployment.cluster), on_progress
        self._working = threading.Lock()
        self._reached: dict[str, tuple[int, dict[str, Progress]]] = {}

    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Return where to read each partition from: the lowest of the models' offsets."""
        with self._working:
            deployment, keys = self._deployment, {self._logs[t].key(p): (t, p) for t, p in partitions}
            self._committed.load(deployment, self._logs)
            self._epochs.load(deployment.group("learn"))
            truncated = {self._logs[t].key(p): end for (t, p), end in self._epochs.truncated(partitions).items()}
            lowest: dict[Partition, int] = {}
            for name in self._models:
                with self._giving_up_rebuild(name):
                    builds.origin_of(deployment, name)
                    build = builds.learning_build(deployment, name)
                    if build.plan.control != deployment.control.log.name:
                        raise history_lost(name, "the control topic was deleted and made again")
                    if truncated:  # which is also how a topic that was made again looks to its old reader
                        present = [key for found in deployment.logs("labeled") for key in found.keys]
                        require_same_topics(name, build.state().progress, present)
                        self._committed.require_untruncated(name, build.plan.origin, truncated)
                    stored = self._readable(name, build, keys)
                for key, partition in keys.items():
                    lowest[partition] = min(lowest.get(partition, stored[key].offset), stored[key].offset)
            for key in truncated:  # the user has accepted the loss
                self._epochs.forget(keys[key])
                self._committed.forget(key)
            return lowest

    def learn(
        self, fetches: Sequence[PartitionFetch], still_assigned: Callable[[], bool]
    ) -> dict[Partition, CommittedOffset]:
        """Learn these fetches and return the offsets to commit. Raise `Behind` to read again from `positions`."""
        with self._working:
            if self._epochs.truncated(self._epochs.with_new_leader(fetches)):
                raise Behind
            own_topic = self._deployment.settings.topic("labeled")
            for topic in dict.fromkeys(fetch.topic for fetch in fetches):
                of_topic = [fetch for fetch in fetches if fetch.topic == topic]
                self._learn(Slice.merging(self._logs[topic], of_topic, own_topic), still_assigned)
            self._preparation.forget()
            keyed = {self._logs[fetch.topic].key(fetch.partition): fetch for fetch in fetches}
            for key, fetch in keyed.items():
                level = {name: (origin, at[key]) for name, (origin, at) in self._reached.items()}
                records = {
                    name: (origin, at.records, at.start)
                    for name, (origin, at) in level.items()
                    if at.offset == fetch.end
                }
                self._committed.advance(key, CommittedOffset(fetch.end, records))
            self._epochs.note(fetches)
            commits = {(fetch.topic, fetch.partition): self._committed[key] for key, fetch in keyed.items()}
            return {p: at._replace(records={**at.records, **self._epochs.metadata(p)}) for p, at in commits.items()}

    def _learn(self, whole: Slice, still_assigned: Callable[[], bool]) -> None:
        left: Slice | None = whole
        while left is not None:
            if not still_assigned():
                raise Behind
            learned = (sum(at.records for at in reached.values()) for _, reached in self._reached.values())
            part, rest = left.split(*self._sizes.limits(min(learned, default=0)))
            try:
                for name in self._models:
                    with self._giving_up_rebuild(name):
                        self._commit_retrying(name, part)
            except Oversized as error:
                self._sizes.shrink(error)
            else:
                self._sizes.grow_past(part.size)
                left = rest
                if part.size:
                    self._on_progress()
        metrics.records.labels("labeled").inc(whole.size)

    def _readable(self, name: str, build: Build, keys: Collection[str]) -> dict[str, Progress]:
        """Return the build's progress, after moving it past any records in these partitions that Kafka has deleted."""
        while True:
            stored = self._stored(name, state := build.state(), keys)
            own = {key for key in stored if key in keys or not self._is_current(key)}
            transaction = Transaction(build, state)
            transaction.progress = moves_past_deleted(self._deployment, name, stored, among=own)
            if not transaction.progress or transaction.commit():
                return stored | transaction.progress

    def _start_of(self, name: str, state: State, log: str, partition: int) -> int | None:
        key = str(PartitionKey(log, partition))
        return self._stored(name, state, [key])[key].start if self._is_current(key) else None

    def _is_current(self, key: str) -> bool:
        return PartitionKey.parse(key).instance in (found.name for found in self._logs.values())

    def _stored(self, name: str, state: State, keys: Iterable[str]) -> dict[str, Progress]:
        starts = self._deployment.control.origins[name][1].offsets
        return {key: Progress.starting_at(starts.get(key, 0)) for key in keys} | state.progress

    @contextmanager
    def _giving_up_rebuild(self, name: str) -> Iterator[None]:
        """Abandon a rebuild that finds labels missing, so that the live model can go on learning."""
        try:
            yield
        except HistoryLost as error:
            catalog = self._deployment.catalogs[name]
            head = catalog.head()
            if not (head.live and head.next):
                raise
            catalog.abandon_next(head, str(error))
            raise Unavailable(f"gave up a rebuild: {error}") from None

    def _commit_retrying(self, name: str, part: Slice) -> None:
        build = builds.learning_build(self._deployment, name)
        attempt = partial(self._commit, name, build, part)
        if part.size:  # before any lease, since eviction would wait for it
            self._preparation.wait_for_eviction(name, build)
        elif attempt():  # with no records there is seldom anything to commit, or to wait for
            return
        if not commit_fairly(build, attempt):
            raise Oversized(part.size)

    def _commit(self, name: str, build: Build, part: Slice) -> bool:
        state, plan = build.state(), build.plan
        stored = self._stored(name, state, map(part.log.key, part.spans))
        unread, progress = part.unread(stored)
        if progress:
            self._committed.require_same_records(name, plan.origin, stored, progress, unread)
            transaction = Transaction(build, state)
            transaction.progress = progress
            unread = unread.without_needless_copies(partial(self._start_of, name, state))
            if unread.size:
                self._preparation.fill(transaction, name, build, state, unread)
                cells = len(transaction.delta.cells.ids) if transaction.delta else 0
                self._sizes.note_cells(name, int(unread.value_bytes.sum()), cells)
            if not transaction.commit():
                return False
        earlier = self._reached.get(name, (plan.origin, {}))
        self._reached[name] = plan.origin, (earlier[1] if earlier[0] == plan.origin else {}) | stored | progress
        return True
