"""What a deployment knows and how far behind it is. Loads no model."""

import time
from contextlib import suppress
from itertools import chain

from msgspec import Struct

from stream_nb.kafka.client import ROLES, MissingTopic, partition_of
from stream_nb.model.quality import MICRO, Estimate
from stream_nb.partitions import topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.upkeep.readable import uncopied_records
from stream_nb.store.build import Build, Superseded
from stream_nb.store.damage import Damaged
from stream_nb.store.policy_state import PolicyState
from stream_nb.store.state import QualityTotals, State
from stream_nb.thresholds.in_force import is_watched
from stream_nb.thresholds.report import PolicyStatus, report_policy

QUALITY_CAVEAT = "estimated by scoring labels as if they were not learned; labels are not a random sample of traffic"
SETTLING_SECONDS = 5.0


class HistoryPoint(Struct):
    """The estimated accuracy and log loss of the labels since the point before, as scored when they arrived."""

    time: int
    documents: int
    accuracy: float
    log_loss: float


class ModelStatus(Struct):
    version: int = 0
    ready: bool = False  # it has read what the labeled topics held when its build began
    scoring: bool = False  # true during a rebuild too: the old build scores
    settled: bool = False  # no removal, eviction, refit or measurement is pending
    documents: dict[str, int] = {}
    features: int = 0
    method: str = ""
    shadow: bool = False
    counts_only: bool = False
    waiting: int = 0  # ids whose label waits for its document
    unmatched: int = 0
    evicted: int = 0
    expired: int = 0
    ignored: int = 0  # claims that arrived too old
    evicted_before: int | None = None  # claims older than this time are ignored
    max_labels: int = 0
    max_features: int = 0
    window: str | None = None
    dead_letters: int = 0
    unused: int = 0  # messages that no model learns
    tombstones: int = 0
    skipped: int = 0  # records that match no input's `where`
    notice: str | None = None
    flagged_sources: list[str] = []  # at a worker's latest check
    quality: Estimate | None = None
    quality_note: str = QUALITY_CAVEAT
    history: list[HistoryPoint] = []
    policy: PolicyStatus | None = None


class Lag(Struct):
    labeled: int = 0
    unlabeled: int = 0


class Records(Struct):
    """The number of records ever written to each kind of topic."""

    labeled: int = 0
    unlabeled: int = 0
    predictions: int = 0
    dead_letters: int = 0


class LateIndex(Struct):
    documents: int
    since: int | None  # the timestamp of its oldest document
    capacity: int


class Status(Struct):
    models: dict[str, ModelStatus]
    lag: Lag
    records: Records
    late_index: LateIndex
    unlabeled_tombstones: int
    unlabeled_skipped: int = 0


def read_status(deployment: Deployment) -> Status:
    lag, records = Lag(), Records()
    try:
        lag, records = read_lag(deployment), _records(deployment)  # first, so that the counts include what was read
    except MissingTopic as error:
        if error.topic not in map(deployment.settings.topic, ROLES):  # a worker creates these at its first start
            raise
    late_index, counts = LateIndex(0, None, deployment.recent.capacity), {}
    with suppress(Damaged):  # a worker is about to clear them
        late_index.documents, late_index.since = deployment.recent.reach()
    with suppress(Damaged):
        counts = deployment.counters.read()
    return Status(
        {name: model_status(deployment, name) for name in deployment.settings.models},
        lag,
        records,
        late_index,
        counts.get("tombstones", 0),
        counts.get("skipped", 0),
    )


def settled_status(deployment: Deployment) -> Status:
    """Return the status, after waiting briefly for any pending eviction or refit, so that the figures agree."""
    deadline, first = time.monotonic() + SETTLING_SECONDS, read_status(deployment)
    status = first
    while time.monotonic() < deadline and status.records.labeled == first.records.labeled and not status.lag.labeled:
        if all(model.settled or not model.version for model in status.models.values()):
            break
        time.sleep(0.1)
        status = read_status(deployment)
    return status


def read_lag(deployment: Deployment) -> Lag:
    return Lag(labeled_lag(deployment), unlabeled_lag(deployment))


def labeled_lag(deployment: Deployment) -> int:
    # The copier comes first: what it has copied by then is among what the learners have yet to read.
    cluster, lag = deployment.cluster, uncopied_records(deployment)
    logs = deployment.logs("labeled")
    first, ends = cluster.offsets(logs, "first"), cluster.offsets(logs, "end")
    for catalog in deployment.catalogs.values():
        reached, unsearched = {}, 0
        with suppress(Superseded, Damaged):
            if build := catalog.learning():
                state = build.state()
                reached, unsearched = state.offsets, state.unsearched
        unread = sum(max(0, end - reached.get(key, first[key])) for key, end in ends.items())
        lag = max(lag, unread + unsearched)
    return lag


def unlabeled_lag(deployment: Deployment) -> int:
    cluster, logs, lag = deployment.cluster, deployment.logs("unlabeled"), 0
    committed = cluster.committed(deployment.group("predict"))
    first, ends = cluster.offsets(logs, "first"), cluster.offsets(logs, "end")
    started = {partition.topic for partition in committed}
    for key, end in ends.items():
        if (partition := partition_of(key)).topic in started or deployment.settings.start == "earliest":
            done = committed.get(partition)
            lag += max(0, end - max(first[key], done.offset if done else 0))
    return lag


def _records(deployment: Deployment) -> Records:
    cluster, settings = deployment.cluster, deployment.settings
    topics = settings.topics_of("labeled"), settings.topics_of("unlabeled")
    groups = (*topics, [settings.topic("predictions")], [settings.topic("dead-letters")])
    ends = cluster.offsets(cluster.logs(sorted(set(chain(*groups)))), "end")
    return Records(*(sum(end for key, end in ends.items() if topic_of(key) in group) for group in groups))


def model_status(deployment: Deployment, name: str) -> ModelStatus:
    while True:
        try:
            return _model_status(deployment, name)
        except Superseded:
            time.sleep(0.05)
        except Damaged as damage:
            return ModelStatus(method=deployment.settings.models[name].method, notice=str(damage))


def _model_status(deployment: Deployment, name: str) -> ModelStatus:
    catalog, spec = deployment.catalogs[name], deployment.settings.models[name]
    head = catalog.head()
    status = ModelStatus(method=spec.method, shadow=spec.shadow, notice=head.notice or None)
    status.max_labels, status.max_features, status.window = spec.max_labels, spec.max_features, spec.window
    if not head.learning:
        return status
    build = catalog.build(head.live or head.next)
    state = build.state()
    meta = state.meta
    status.scoring, status.ready = bool(head.live), bool(head.live) and not (head.next or head.wanted)
    status.settled = status.ready and meta.settled >= meta.version and state.swept == state.fence
    status.method, status.counts_only = build.plan.recipe.method, build.plan.counts_only
    status.documents, status.waiting = build.documents(), state.waiting
    for field in set(meta.__struct_fields__).intersection(status.__struct_fields__) - {"settled"}:
        setattr(status, field, getattr(meta, field))
    status.evicted_before = state.fence.horizon[0] if state.fence.horizon[0] >= 0 else None
    status.quality = _estimate(build, state, status.documents)
    status.history = _history(build)
    status.flagged_sources = check.flagged if (check := build.source_check()) else []
    status.policy = policy_status(deployment, name)
    return status


def policy_status(deployment: Deployment, name: str) -> PolicyStatus | None:
    """Return the thresholds in force and what they rest on, or None if the policy has no targets or audits."""
    catalog, spec = deployment.catalogs[name], deployment.settings.models[name]
    if not is_watched(spec):
        return None
    shared, live = PolicyState(catalog, spec), catalog.head().live
    classes, grounds = list(catalog.build(live).documents()) if live else [], shared.grounds(live)
    return report_policy(spec, classes, grounds, shared.traffic(), shared.audit())


def serving_quality(deployment: Deployment, name: str) -> Estimate | None:
    """Return the quality of the build that scores, as `model_status` shows it."""
    catalog = deployment.catalogs[name]
    if not (live := catalog.head().live):
        return None
    build = catalog.build(live)
    return _estimate(build, build.state(), build.documents())


def _estimate(build: Build, state: State, documents: dict[str, int]) -> Estimate | None:
    last = build.measurement()
    return last.estimate(documents) if last and last.describes(sum(documents.values()), state.meta.removed) else None


def _history(build: Build) -> list[HistoryPoint]:
    points, before = [], QualityTotals()
    for seconds, totals in build.quality_history():
        if new := totals.documents - before.documents:
            accuracy, log_loss = (totals.correct - before.correct) / new, (totals.loss - before.loss) / MICRO / new
            points.append(HistoryPoint(seconds * 1000, totals.documents, accuracy, log_loss))
        before = totals
    return points
