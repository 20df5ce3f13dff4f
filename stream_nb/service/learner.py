"""Learning: each model takes each labeled record exactly once."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from stream_nb.cluster.client import Log
from stream_nb.cluster.dead_letters import send_dead_letters
from stream_nb.cluster.records import Partition, Run
from stream_nb.errors import HistoryLost, Unavailable
from stream_nb.labeling import Labeling
from stream_nb.logs import warn_now_and_then
from stream_nb.model.batch import Batch
from stream_nb.model.claim_columns import NO_CLAIMS, TIME
from stream_nb.model.exclusions import Exclusions
from stream_nb.model.metrics import Quality
from stream_nb.model.model import Model
from stream_nb.model.revision import Revision
from stream_nb.model.upkeep import window_start
from stream_nb.service import builds, metrics
from stream_nb.service.deployment import Deployment
from stream_nb.service.labeled_records import LabelReader
from stream_nb.service.marks import Mark, Marks
from stream_nb.service.refusals import Candidates, refusals
from stream_nb.service.slices import Behind, Place, Slice
from stream_nb.store.build import Build, Progress, State
from stream_nb.store.journal import Follower
from stream_nb.store.pages import NOTHING_READ
from stream_nb.store.replica import Replica
from stream_nb.store.transaction import Transaction

SMALLEST_SLICE, LARGEST_SLICE = 20, 40_000  # records
SLICE_BYTES = 4_000_000
CALIBRATED_SLICE = 4000, 600_000  # records and bytes: its documents have several times the features
SLICE_CELLS = 200_000  # that a slice changes; each takes about 250 bytes on its way into the tables
TESTED_BYTES, SAMPLED = 250_000, 32  # in a larger slice, which only a backlog gives, one label in so many is tested
TRIES = 3  # before a slice is made smaller
OVERDRAFT = 1.25  # past this multiple of a budget, learning waits for eviction


class _Oversized(Exception):
    """The slice's ids hold more in the ledger than one call should carry, or others keep changing some of it."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting  # records


class Learner:
    """Any call may fail with `Unavailable` and be made again."""

    def __init__(self, deployment: Deployment, replicas: Mapping[str, Replica], logs: Mapping[str, Log]) -> None:
        self._deployment, self._replicas, self._logs = deployment, replicas, logs
        self._models = deployment.settings.models
        self._reader, self._marks = LabelReader(deployment), Marks()
        self._working = threading.Lock()
        self._read: tuple[Slice, Labeling] | None = None
        self._shared: Revision | None = None
        self._fitting = LARGEST_SLICE  # records whose entries one call is likely to carry
        self._fitting_bytes: dict[str, int] = {}  # by model, of records that are likely to change `SLICE_CELLS`
        self._reported: set[Place] = set()
        self._reached: dict[str, tuple[int, dict[str, Progress]]] = {}

    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Where to read from: the lowest of the models' offsets."""
        with self._working:
            deployment, keys = self._deployment, {self._logs[t].key(p): (t, p) for t, p in partitions}
            self._marks.load(deployment, self._logs)
            lowest: dict[Partition, int] = {}
            for name in self._models:
                with self._giving_up_rebuild(name):
                    builds.origin_of(deployment, name)
                    build = builds.learning_build(deployment, name)
                    if build.plan.control != deployment.control.log.name:
                        raise builds.history_lost(name, "the control topic was deleted and made again")
                    stored = self._stored(name, build.state(), keys)
                    own = {key: at.offset for key, at in stored.items() if key in keys or not self._is_current(key)}
                    builds.require_readable(deployment, name, own)
                for key, partition in keys.items():
                    lowest[partition] = min(lowest.get(partition, stored[key].offset), stored[key].offset)
            return lowest

    def learn(self, runs: Sequence[Run], wanted: Callable[[], bool]) -> dict[Partition, Mark]:
        """Raises `Behind` if reading must start again from `positions`. Returns the marks to commit."""
        with self._working:
            for topic in dict.fromkeys(run.topic for run in runs):
                self._learn(Slice.merging(self._logs[topic], [run for run in runs if run.topic == topic]), wanted)
            self._read = self._shared = None
            self._reported.clear()
            keyed = {self._logs[run.topic].key(run.partition): run for run in runs}
            for key, run in keyed.items():
                level = {name: (origin, at[key]) for name, (origin, at) in self._reached.items()}
                records = {name: (origin, at.records) for name, (origin, at) in level.items() if at.offset == run.end}
                self._marks.advance(key, Mark(run.end, records))
            return {(run.topic, run.partition): self._marks[key] for key, run in keyed.items()}

    def _learn(self, whole: Slice, wanted: Callable[[], bool]) -> None:
        left: Slice | None = whole
        while left is not None:
            if not wanted():
                raise Behind
            part, rest = left.split(*self._slice_limits())
            try:
                for name in self._models:
                    with self._giving_up_rebuild(name):
                        self._take(name, part)
            except _Oversized as error:
                self._fitting = max(1, error.fitting * 2 // 3)
            else:
                left, self._fitting = rest, max(self._fitting, part.size * 9 // 8 + 1)
        metrics.records.labels("labeled").inc(whole.size)

    def _slice_limits(self) -> tuple[int, int]:
        """Records and bytes. Few while a model is young, since a slice is tested before any of it is learned."""
        read = [sum(at.records for at in reached.values()) for _, reached in self._reached.values()]
        specs = self._models.values()
        most = CALIBRATED_SLICE if any(spec.method == "calibrated" for spec in specs) else (LARGEST_SLICE, SLICE_BYTES)
        records = max(SMALLEST_SLICE, min(min(read, default=0), *(spec.max_labels for spec in specs)) // 5)
        return min(records, most[0], self._fitting), min([most[1], *self._fitting_bytes.values()])

    def _is_current(self, key: str) -> bool:
        return any(key.startswith(f"{found.name}:") for found in self._logs.values())

    def _stored(self, name: str, state: State, keys: Iterable[str]) -> dict[str, Progress]:
        starts = self._deployment.control.origins[name][1].offsets
        return {key: Progress(starts.get(key, 0)) for key in keys} | state.progress

    @contextmanager
    def _giving_up_rebuild(self, name: str) -> Iterator[None]:
        """A rebuild that cannot finish is no reason to stop the model that it was to replace."""
        try:
            yield
        except HistoryLost as error:
            catalog = self._deployment.catalogs[name]
            head = catalog.head()
            if not (head.live and head.next):
                raise
            catalog.abandon_next(head, str(error))
            raise Unavailable(f"gave up a rebuild: {error}") from None

    def _take(self, name: str, part: Slice) -> None:
        for _ in range(TRIES):
            if self._commit(name, part):
                return
        raise _Oversized(part.size)

    def _commit(self, name: str, part: Slice) -> bool:
        build = builds.learning_build(self._deployment, name)
        state, plan = build.state(), build.plan
        stored = self._stored(name, state, map(part.log.key, part.spans))
        unread, progress = part.unread(stored)
        if progress:
            self._marks.require_same_records(name, plan.origin, stored, progress, unread)
            transaction = Transaction(build, state)
            transaction.progress = progress
            if unread.size:
                self._prepare(transaction, name, build, state, unread)
            if not transaction.commit():
                return False
        earlier = self._reached.get(name, (plan.origin, {}))
        self._reached[name] = plan.origin, (earlier[1] if earlier[0] == plan.origin else {}) | stored | progress
        return True

    def _prepare(self, transaction: Transaction, name: str, build: Build, state: State, unread: Slice) -> None:
        follower, recipe = self._replicas[name].follower(build), build.plan.recipe
        model, part = follower.model, unread.where(unread.has_value)
        if not build.plan.counts_only:
            _wait_for_eviction(name, follower, state)
        if self._read is None or self._read[0] is not unread:  # else another model has read them
            self._read, self._shared = (unread, self._reader.read(part)), None
        labeling = self._read[1]
        rows, claims = labeling.claims(recipe.learns)
        if build.plan.counts_only:
            rows, claims = rows[:0], NO_CLAIMS
        reading = follower.pages.read(claims.ids, claims.hashes, to_write=True) if len(claims) else NOTHING_READ
        if len(reading.hashes) < len(claims):
            raise _Oversized(rows.item(len(reading.hashes)))
        refused = refusals(self._deployment, name, model, recipe, self._marks, reading, Candidates(claims, rows, part))
        dead = labeling.errors | {rows.item(index): reason for index, reason in refused.items()}
        abandoned = {claims[index].position for index in refused}
        if refused:
            claims = claims.where(~np.isin(np.arange(len(claims)), list(refused)))

        horizon = max(state.fence.horizon, window_start(model.spec.window))
        exclusions = Exclusions(horizon, self._deployment.control.removals(state.fence.control), abandoned)
        revision = Revision(reading.entries, claims, recipe.ranks, exclusions)
        self._share_batch(revision)
        stride = min(SAMPLED, revision.unseen // SAMPLED + 1) if part.value_bytes.sum() > TESTED_BYTES else 1
        transaction.quality = _tested(model, revision, stride)
        transaction.revise(follower.pages, reading, revision, model.spec)
        if transaction.delta and (cells := len(transaction.delta.cells.ids)):
            self._fitting_bytes[name] = int(part.value_bytes.sum()) * SLICE_CELLS // cells

        self._report(part, dead)
        if ignored := sum(map(exclusions.too_old, claims.where(claims.numbers[:, TIME] <= horizon[0]))):
            warn_now_and_then(f"old {name}", f"model {name}: ignored {ignored} claims, as older than it keeps")
        transaction.tallies |= {
            "ignored": ignored,
            "dead_letters": len(dead),
            "tombstones": unread.size - part.size,
            "unused": self._unused(labeling, np.delete(np.arange(part.size), rows).tolist()),
        }

    def _share_batch(self, revision: Revision) -> None:
        """Models that learn the same records tokenise them once."""
        shared, added = self._shared, revision.added
        if revision.entries:
            return
        if shared is not None and shared.added.ids == added.ids and np.array_equal(shared.added.numbers, added.numbers):
            revision.batch = shared.batch
        self._shared = revision

    def _report(self, part: Slice, dead: Mapping[int, str]) -> None:
        """Before the commit that moves past them, so that none is lost."""
        places = {row: part.place(row) for row in sorted(dead)}
        new = [row for row, place in places.items() if not self._marks.replayed(place) and place not in self._reported]
        topic = self._deployment.settings.topic("dead-letters")
        send_dead_letters(self._deployment.cluster, topic, [part.dead_letter(row, dead[row]) for row in new])
        self._reported.update(places.values())
        metrics.dead_letters.labels("labeled").inc(len(new))

    def _unused(self, labeling: Labeling, rows: Sequence[int]) -> int:
        if not rows:
            return 0
        plans = [builds.learning_build(self._deployment, name).plan for name in self._models]
        learned = {plan.recipe.learns for plan in plans if not plan.counts_only}
        unused = sum(row not in labeling.errors and learned.isdisjoint(labeling.entries(row)) for row in rows)
        if unused:
            warn_now_and_then("unused", f"no model learns {unused} labeled messages; they learn only {sorted(learned)}")
        return unused


def _tested(model: Model, revision: Revision, stride: int) -> dict[str, int]:
    """How the model does on documents that it is about to meet for the first time. Each stands for `stride`."""
    rows, batch = slice(stride - 1, revision.unseen, stride), revision.batch
    if not (truths := revision.classes[rows]):
        return {}
    with model.lock:
        scores = model.score(batch if stride == 1 else Batch(batch.documents[rows]))
    counters = Quality.of(scores.classes, scores.probabilities[: len(truths)], truths).as_counters()
    return {name: stride * count for name, count in counters.items()}


def _wait_for_eviction(name: str, follower: Follower, state: State) -> None:
    model, spec = follower.model, follower.model.spec
    for _ in range(200):
        if state.labels <= OVERDRAFT * spec.max_labels and model.features <= OVERDRAFT * spec.max_features:
            return
        time.sleep(0.02)
        follower.reach(state := follower.build.state())
    raise Unavailable(f"model {name} is over its budget; learning waits until old labels have been evicted")
