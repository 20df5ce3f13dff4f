"""Learning: each model takes each labeled record exactly once."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from stream_nb.cluster.client import Log
from stream_nb.cluster.dead_letters import send_dead_letters
from stream_nb.cluster.records import Partition, Run
from stream_nb.errors import HistoryLost, Unavailable
from stream_nb.logs import warn_now_and_then
from stream_nb.model.batch import Batch
from stream_nb.model.exclusions import NO_HORIZON, Exclusions
from stream_nb.model.metrics import Quality
from stream_nb.model.model import Model
from stream_nb.model.revision import Revision
from stream_nb.model.upkeep import window_start
from stream_nb.service import builds, metrics
from stream_nb.service.deployment import Deployment
from stream_nb.service.labeled_records import Row, RowReader
from stream_nb.service.marks import Mark, Marks
from stream_nb.service.refusals import refusals
from stream_nb.service.slices import Behind, Slice
from stream_nb.store.build import Build, Progress, State
from stream_nb.store.replica import Replica
from stream_nb.store.transaction import Transaction

SMALLEST_SLICE, LARGEST_SLICE = 20, 4000
OVERDRAFT = 1.25  # past this multiple of a budget, learning waits for eviction


class _Oversized(Exception):
    """The slice's ids hold more in the ledger than one call should carry."""


class Learner:
    """Any call may fail with `Unavailable` and be made again."""

    def __init__(self, deployment: Deployment, replicas: Mapping[str, Replica], logs: Mapping[str, Log]) -> None:
        self._deployment, self._replicas, self._logs = deployment, replicas, logs
        self._models = deployment.settings.models
        self._reader, self._marks = RowReader(deployment), Marks()
        self._working = threading.Lock()
        self._batch: Batch | None = None
        self._reported: set[tuple[str, int]] = set()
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
            keyed = {self._logs[run.topic].key(run.partition): run for run in runs}
            rows = [row for key, run in keyed.items() if run.batches for row in self._reader.rows(key, run.records())]
            left: Slice | None = Slice.merging(rows, {key: (run.start, run.end) for key, run in keyed.items()})
            most_rows = LARGEST_SLICE
            while left is not None:
                if not wanted():
                    raise Behind
                part, rest = left.split(min(most_rows, self._slice_rows()))
                try:
                    for name in self._models:
                        with self._giving_up_rebuild(name):
                            while not self._commit(name, part):
                                pass
                except _Oversized:
                    most_rows = len(part.rows) // 2
                else:
                    left, most_rows = rest, 2 * most_rows
            self._batch = None
            self._reported.clear()
            metrics.records.labels("labeled").inc(len(rows))
            for key, run in keyed.items():
                level = {name: (origin, at[key]) for name, (origin, at) in self._reached.items()}
                records = {name: (origin, at.records) for name, (origin, at) in level.items() if at.offset == run.end}
                self._marks.advance(key, Mark(run.end, records))
            return {(run.topic, run.partition): self._marks[key] for key, run in keyed.items()}

    def _slice_rows(self) -> int:
        """Small while a model is young, since a slice is tested before any of it is learned."""
        read = [sum(at.records for at in reached.values()) for _, reached in self._reached.values()]
        budget = min(spec.max_labels for spec in self._models.values())
        return max(SMALLEST_SLICE, min(LARGEST_SLICE, min(read, default=0) // 5, budget // 5))

    def _is_current(self, key: str) -> bool:
        return any(key.startswith(f"{found.name}:") for found in self._logs.values())

    def _stored(self, name: str, state: State, keys: Collection[str]) -> dict[str, Progress]:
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

    def _commit(self, name: str, part: Slice) -> bool:
        build = builds.learning_build(self._deployment, name)
        state, plan = build.state(), build.plan
        stored = self._stored(name, state, part.spans)
        rows, progress = part.unread(stored)
        if progress:
            self._marks.require_same_records(name, plan.origin, stored, progress, rows)
            transaction = self._prepare(name, build, state, rows)
            if transaction is None:
                return False
            transaction.progress = progress
            if not transaction.commit():
                return False
        self._reached[name] = plan.origin, stored | progress
        return True

    def _prepare(self, name: str, build: Build, state: State, rows: list[Row]) -> Transaction | None:
        if not rows:
            return Transaction(build, state)
        model, recipe = self._replicas[name].follower(build).model, build.plan.recipe
        if _overdrawn(model, state) and not build.plan.counts_only:
            _wait_for_eviction(name, build, state)
            return None
        entry = recipe.learns
        mine = [] if build.plan.counts_only else [row for row in rows if entry in row.claims]
        others = [row for row in rows if entry not in row.claims] if len(mine) < len(rows) else []
        ids = [row.id for row in mine]
        covered, entries = build.read(ids) if ids else (0, {})
        if covered < len(ids):
            raise _Oversized
        transaction = Transaction(build, state, entries)
        refused = refusals(self._deployment, name, model, recipe, self._marks, transaction, mine)
        abandoned = {mine[index].claims[entry].position for index in refused}
        dead = [(row, row.error) for row in others if row.error] + [(mine[i], why) for i, why in refused.items()]
        if refused:
            mine = [row for index, row in enumerate(mine) if index not in refused]
            ids = [row.id for row in mine]

        horizon = max(state.fence.horizon, window_start(model.spec.window))
        exclusions = Exclusions(horizon, self._deployment.control.removals(state.fence.control), abandoned)
        claims = [row.claims[entry] for row in mine]
        revision = Revision(transaction.held, ids, claims, recipe.ranks, exclusions)
        if documents := revision.documents:
            if self._batch is None or self._batch.documents != documents:  # else another model has tokenised them
                self._batch = Batch(documents)
            transaction.quality = _tested(model, revision, self._batch).as_counters()
            transaction.revise(revision, model.spec, self._batch)
        else:
            transaction.revise(revision, model.spec)

        self._report(dead)
        if ignored := sum(map(exclusions.too_old, claims)) if horizon != NO_HORIZON else 0:
            warn_now_and_then(f"old {name}", f"model {name}: ignored {ignored} claims, as older than it keeps")
        transaction.tallies = {
            "ignored": ignored,
            "dead_letters": len(dead),
            "tombstones": sum(row.size < 0 for row in others),
            "unused": self._unused(rows if build.plan.counts_only else others),
        }
        return transaction

    def _report(self, dead: Sequence[tuple[Row, str]]) -> None:
        """Before the commit that moves past them, so that none is lost."""
        new = [
            (row, reason)
            for row, reason in dead
            if not self._marks.replayed(row) and (row.key, row.offset) not in self._reported
        ]
        topic = self._deployment.settings.topic("dead-letters")
        send_dead_letters(self._deployment.cluster, topic, [row.dead_letter(reason) for row, reason in new])
        self._reported.update((row.key, row.offset) for row, _ in new)
        metrics.dead_letters.labels("labeled").inc(len(new))

    def _unused(self, rows: Sequence[Row]) -> int:
        if not rows:
            return 0
        plans = [builds.learning_build(self._deployment, name).plan for name in self._models]
        learned = {plan.recipe.learns for plan in plans if not plan.counts_only}
        unused = sum(row.size >= 0 and not row.error and learned.isdisjoint(row.claims) for row in rows)
        if unused:
            warn_now_and_then("unused", f"no model learns {unused} labeled messages; they learn only {sorted(learned)}")
        return unused


def _tested(model: Model, revision: Revision, batch: Batch) -> Quality:
    """How the model does on the documents that it is about to meet for the first time."""
    rows = np.delete(np.arange(len(revision.learned)), revision.relearned_rows)
    if not len(rows):
        return Quality()
    with model.lock:
        scores = model.score(batch)
    classes = revision.classes
    truths = classes if len(rows) == len(classes) else [classes[row] for row in rows]
    return Quality.of(scores.classes, scores.probabilities[rows], truths)


def _overdrawn(model: Model, state: State) -> bool:
    spec = model.spec
    return state.ids - state.waiting > OVERDRAFT * spec.max_labels or model.features > OVERDRAFT * spec.max_features


def _wait_for_eviction(name: str, build: Build, state: State) -> None:
    for _ in range(200):
        time.sleep(0.02)
        if build.state().meta.stamp != state.meta.stamp:
            return
    raise Unavailable(f"model {name} is over its budget; learning waits until old labels have been evicted")
