"""Checks of a deployment. They only read, and each fault comes with its remedy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

from msgspec import Struct

from stream_nb.clock import now
from stream_nb.documents import class_key
from stream_nb.errors import HistoryLost, StreamNBError
from stream_nb.kafka.client import ROLES, partition_of, topic_configs
from stream_nb.service.admin.removal import describe_retention
from stream_nb.service.admin.stalls import JOBS, find_stalls
from stream_nb.service.admin.status import model_status
from stream_nb.service.deployment import Deployment
from stream_nb.service.upkeep.readable import history_lost, starting_progress
from stream_nb.spec import milliseconds
from stream_nb.store.build import Superseded

OLDEST_REDIS = 7
NEARLY_FULL = 0.9
PURGE_GRACE = 12 * 3_600_000  # milliseconds

Level = Literal["ok", "warning", "problem", "skipped"]
Results = Iterator[tuple[Level, str]]


class Finding(Struct):
    check: str
    level: Level
    message: str  # unless all is well: the cause, then the remedy


def examine(deployment: Deployment) -> Iterator[Finding]:
    """Run every check. One that raises is reported as a problem, and the checks that depend on it are skipped."""
    checks: list[tuple[str, Callable[[Deployment], Results], tuple[str, ...]]] = [
        ("kafka", _kafka, ()),
        ("topics", _topics, ("kafka",)),
        ("retention", _retention, ("kafka",)),
        ("workers", _workers, ("topics",)),
        ("progress", _progress, ("topics",)),
        ("history", _history, ("topics",)),
        ("purge", _purge, ("topics",)),
        ("redis", _redis, ()),
        ("eviction", _eviction, ("redis",)),
        ("persistence", _persistence, ("redis",)),
        ("offsets", _offsets, ("topics", "redis")),
        *((f"model {name}", partial(_model, name=name), ("redis",)) for name in deployment.settings.models),
    ]
    failed: dict[str, str] = {}  # for each failed or skipped check, the check that caused it
    for name, check, needs in checks:
        if cause := next((failed[need] for need in needs if need in failed), None):
            failed[name] = cause
            yield Finding(name, "skipped", f"put `{cause}` right first")
            continue
        try:
            for level, message in check(deployment):
                yield Finding(name, level, message)
        except Superseded:
            yield Finding(name, "skipped", "a rebuild has just finished; run this again")
        except StreamNBError as error:
            failed[name] = name
            yield Finding(name, "problem", str(error))


def _kafka(deployment: Deployment) -> Results:
    settings = deployment.settings
    brokers = deployment.cluster.count_brokers()
    yield "ok", f"{settings.brokers} answers over {settings.kafka.protocol}; brokers: {brokers}"
    if settings.kafka.protocol == "SASL_PLAINTEXT":
        yield "warning", "credentials and documents travel unencrypted; use a SASL_SSL listener"


def _topics(deployment: Deployment) -> Results:
    settings, existing = deployment.settings, deployment.cluster.topic_names()
    own, inputs = [settings.topic(role) for role in ROLES], [source.topic for source in settings.inputs]
    remedies = (own, "start `stream-nb worker`, which creates its own"), (inputs, "correct [[inputs]]")
    faults = [
        f"missing, or hidden from these credentials: {', '.join(missing)}; {remedy}"
        for topics, remedy in remedies
        if (missing := [topic for topic in topics if topic not in existing])
    ]
    if faults:
        raise StreamNBError(". Also ".join(faults))
    yield "ok", f"all {len(own) + len(inputs)} exist"


def _retention(deployment: Deployment) -> Results:
    settings, existing = deployment.settings, deployment.cluster.topic_names()
    labeled, control = settings.topic("labeled"), settings.topic("control")
    topics = [topic for topic in (*settings.topics_of("labeled"), control) if topic in existing]
    for topic, configs in topic_configs(deployment.cluster, topics).items() if topics else ():
        if "cleanup.policy" not in configs:
            yield "warning", f"these credentials may not read the settings of {topic}; grant DescribeConfigs"
            continue
        faults: list[tuple[Level, str]] = []
        risk = "so the model could not be relearned if Redis lost it"
        if "delete" in configs["cleanup.policy"] and topic in (labeled, control):
            if int(configs["retention.ms"]) >= 0:
                faults.append(("problem", f"keeps records {describe_retention(configs)}, {risk}; set retention.ms=-1"))
            if (size := int(configs["retention.bytes"])) >= 0:
                faults.append(("problem", f"keeps {size:,} bytes a partition, {risk}; set retention.bytes=-1"))
        if "compact" in configs["cleanup.policy"]:
            remedy = "set cleanup.policy=delete, with retention.ms=-1"
            if topic == control:  # no two of its records share a key
                faults.append(("warning", f"is compacted, which gains nothing; {remedy}"))
            else:
                faults.append(("problem", f"is compacted, which drops earlier claims on a key, {risk}; {remedy}"))
        if topic == labeled and configs["message.timestamp.type"] != "LogAppendTime":
            faults.append(
                ("warning", "orders labels by their senders' clocks; set message.timestamp.type=LogAppendTime")
            )
        fine = "keeps every record" if topic in (labeled, control) else f"has its labels copied to {labeled}"
        for level, fault in faults or [("ok", fine)]:
            yield level, f"{topic} {fault}"


def _workers(deployment: Deployment) -> Results:
    for role, kind in JOBS.items():
        group = deployment.group(role)
        workers = len(deployment.cluster.group_members(group))
        partitions = sum(log.partitions for log in deployment.logs(kind))
        if not workers:
            yield "problem", f"no worker is in {group}, so {kind} records wait; start `stream-nb worker`"
        elif workers > partitions:
            remedy = f"add partitions to {deployment.settings.topic(kind)}, or run fewer workers"
            yield "warning", f"{group} has {workers} workers, {workers - partitions} more than its partitions; {remedy}"
        else:
            yield "ok", f"{group} has {workers} of at most {partitions} workers"


def _progress(deployment: Deployment) -> Results:
    stalls = list(find_stalls(deployment))
    yield from (("problem", stall) for stall in stalls)
    if not stalls:
        yield "ok", "no worker is stalled"


def _history(deployment: Deployment) -> Results:
    """Check that each model could be relearned from Kafka."""
    deployment.control.refresh()
    deployment.control.require_whole()
    for name in deployment.settings.models:
        if name not in deployment.control.origins:
            continue
        origin = deployment.control.origins[name][1]
        try:
            starting_progress(deployment, name, origin.offsets)
        except HistoryLost as error:
            yield "problem", f"to be relearned, {error}"
            continue
        if origin.needs:
            yield "warning", f"relearning model {name} needs {origin.needs}; keep that file"
        else:
            yield "ok", f"model {name} can be relearned from where it began"


def _purge(deployment: Deployment) -> Results:
    deployment.control.refresh()
    topic, oldest = deployment.settings.topic("labeled"), deployment.control.oldest_unpurged
    if oldest is None:
        yield "ok", f"no erasure awaits a purge of {topic}"
    elif now() > oldest + milliseconds(deployment.settings.purge_after) + PURGE_GRACE:
        yield "problem", f"the purge of erased text from {topic} is overdue; keep a worker running, and see its log"
    else:
        yield "ok", f"a worker purges {topic} once an erasure is {deployment.settings.purge_after} old"


def _offsets(deployment: Deployment) -> Results:
    """Check that Kafka holds what the workers will read next."""
    cluster, faults = deployment.cluster, []
    for name, catalog in deployment.catalogs.items():
        if build := catalog.learning():
            try:
                if build.plan.control != deployment.control.log.name:
                    raise history_lost(name, "the control topic was deleted and made again")
                starting_progress(deployment, name, build.state().offsets)
            except HistoryLost as error:
                faults.append(str(error))
    first = cluster.offsets(deployment.logs("unlabeled"), "first")
    committed = cluster.committed(deployment.group("predict"))
    lost = sum(
        max(0, start - done.offset) for key, start in first.items() if (done := committed.get(partition_of(key)))
    )
    if lost:
        faults.append(f"Kafka deleted {lost:,} documents before they were scored; add workers, or raise retention.ms")
    for fault in faults:
        yield "problem", fault
    if not faults:
        yield "ok", "Kafka holds everything that is still to be read"


def _redis(deployment: Deployment) -> Results:
    info, address = deployment.database.info(), deployment.database.address
    product = "Valkey" if "valkey_version" in info else "Redis"
    yield "ok", f"{address} answers; {product} {info[f'{product.lower()}_version']}"
    if int(str(info["redis_version"]).partition(".")[0]) < OLDEST_REDIS:
        yield "problem", f"this version is too old; upgrade to {OLDEST_REDIS} or later"
    if info.get("cluster_enabled"):
        yield "problem", "Redis Cluster is not supported; use one primary, with Sentinel for failover"
    if info.get("role") != "master":
        yield "problem", "this server is not a primary; name the primary in `redis_url`, or use redis+sentinel://"


def _eviction(deployment: Deployment) -> Results:
    deployment.database.require_no_eviction()
    memory = deployment.database.info()
    used, limit = memory["used_memory"], memory.get("maxmemory", 0)
    if limit and used > NEARLY_FULL * limit:
        level: Level = "problem" if used >= limit else "warning"
        yield level, f"Redis uses {used / limit:.0%} of its maxmemory, and learning waits once it is full; raise it"
    else:
        yield "ok", f"maxmemory-policy is {memory.get('maxmemory_policy')}; {used / 1e6:,.0f} MB in use"


def _persistence(deployment: Deployment) -> Results:
    info = deployment.database.info()
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        yield "problem", "Redis failed to write its files; check its disk and its log"
    elif info.get("aof_enabled"):
        yield "ok", "the append-only file is on"
    else:
        level: Level = "warning" if info.get("connected_slaves") else "problem"
        yield level, "Redis keeps no append-only file, so a restart means relearning from Kafka; set appendonly yes"


def _model(deployment: Deployment, name: str) -> Results:
    status, policy = model_status(deployment, name), deployment.settings.models[name].policy
    if not status.scoring:
        yield "warning", "it is not ready, so documents wait; keep a worker running, and watch `stream-nb status`"
    else:
        yield "ok", f"it scores with {sum(status.documents.values()):,} documents in {len(status.documents)} classes"
    if status.notice:
        yield "problem", status.notice
    learned = set(map(class_key, status.documents))
    for named in {**policy.block, **policy.review} if policy else ():
        if class_key(named) not in learned:
            # A model that is still waiting for its first labels is expected to lack it.
            level: Level = "problem" if status.ready and len(learned) > 1 else "warning"
            yield level, f"the policy names the class {named!r}, which is not learned; correct it, or send such labels"
