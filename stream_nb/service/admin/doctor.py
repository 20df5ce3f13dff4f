"""Checks of a deployment. They only read, and each fault comes with its remedy."""

from collections.abc import Callable, Iterator
from functools import partial

from stream_nb.clock import now
from stream_nb.documents import class_key
from stream_nb.errors import HistoryLost, StreamNBError
from stream_nb.kafka.client import CONTROL_COMPACTION, ROLES, partition_of, topic_configs
from stream_nb.service.admin import kafka_checks, redis_checks
from stream_nb.service.admin.findings import Finding, Level, Results
from stream_nb.service.admin.preview import preview
from stream_nb.service.admin.removal import describe_retention
from stream_nb.service.admin.stalls import JOBS, find_stalls
from stream_nb.service.admin.status import model_status
from stream_nb.service.deployment import Deployment
from stream_nb.service.upkeep.readable import history_lost, starting_progress
from stream_nb.service.upkeep.repair import audit_index, audit_model
from stream_nb.spec import milliseconds
from stream_nb.store.build import Superseded

PURGE_GRACE = 12 * 3_600_000  # milliseconds


def examine(deployment: Deployment) -> Iterator[Finding]:
    """Run every check. One that raises is reported as a problem, and the checks that depend on it are skipped."""
    checks: list[tuple[str, Callable[[Deployment], Results], tuple[str, ...]]] = [
        ("kafka", _kafka, ()),
        ("grants", kafka_checks.grants, ("kafka",)),
        ("topics", _topics, ("kafka",)),
        ("replication", kafka_checks.replication, ("topics",)),
        ("retention", _retention, ("kafka",)),
        ("workers", _workers, ("topics",)),
        ("progress", _progress, ("topics",)),
        ("history", _history, ("topics",)),
        ("purge", _purge, ("topics",)),
        *([("registry", _registry, ())] if deployment.settings.uses_registry else []),
        *([("inputs", _inputs, ("topics", "registry"))] if deployment.settings.inputs else []),
        ("redis", redis_checks.servers, ()),
        ("eviction", redis_checks.eviction, ("redis",)),
        ("persistence", redis_checks.persistence, ("redis",)),
        ("offsets", _offsets, ("topics", "redis")),
        ("truncation", kafka_checks.truncation, ("topics", "redis")),
        ("late labels", _late_index, ("topics", "redis")),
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
    own, inputs = [settings.topic(role) for role in ROLES], [*dict.fromkeys(one.topic for one in settings.inputs)]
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
        compacted = "compact" in configs["cleanup.policy"]
        if compacted and topic != control:
            remedy = "set cleanup.policy=delete, with retention.ms=-1"
            faults.append(("problem", f"is compacted, which drops earlier claims on a key, {risk}; {remedy}"))
        if topic == control and not compacted:
            remedy = " ".join(f"{name}={value}" for name, value in CONTROL_COMPACTION.items())
            faults.append(("warning", f"is not compacted, so refusals pile up in it and slow each start; set {remedy}"))
        if topic == labeled and configs["message.timestamp.type"] != "LogAppendTime":
            faults.append(
                ("warning", "orders labels by their senders' clocks; set message.timestamp.type=LogAppendTime")
            )
        fine = "keeps every record" if topic in (labeled, control) else f"has its labels copied to {labeled}"
        for level, fault in faults or [("ok", fine)]:
            yield level, f"{topic} {fault}"


def _registry(deployment: Deployment) -> Results:
    if registry := deployment.registry:
        subjects = registry.count_subjects()
        yield "ok" if subjects else "warning", f"{registry.name} answers, and lists {subjects:,} subjects"


def _inputs(deployment: Deployment) -> Results:
    for found in preview(deployment):
        counts = found.counts
        summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "none"
        useless = counts.get("invalid") and not counts.get("read")
        advice = "; see `stream-nb preview`" if useless else ""
        yield "warning" if useless else "ok", f"the latest records of {found.topic}, as {found.kind}: {summary}{advice}"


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


def _late_index(deployment: Deployment) -> Results:
    audit_index(deployment)
    deployment.counters.read()
    yield "ok", f"the index of {deployment.recent.reach().documents:,} recent documents is whole"


def _model(deployment: Deployment, name: str) -> Results:
    audit_model(deployment, name)
    status, spec = model_status(deployment, name), deployment.settings.models[name]
    if not status.scoring:
        yield "warning", "it is not ready, so documents wait; keep a worker running, and watch `stream-nb status`"
    else:
        yield "ok", f"it scores with {sum(status.documents.values()):,} documents in {len(status.documents)} classes"
    if deployment.catalogs[name].head().kept:
        yield "warning", "its damaged ledger is kept until the labels are relearned; leave Redis room for both"
    if status.notice:
        yield "problem", status.notice
    learned = set(map(class_key, status.documents))
    names = dict.fromkeys([*spec.policy.block, *spec.policy.review] if spec.policy else (), "the policy")
    for named, setting in (names | dict.fromkeys(spec.harmless_keys, "`harmless`")).items():
        if class_key(named) not in learned:
            # A model that is still waiting for its first labels is expected to lack it.
            level: Level = "problem" if status.ready and len(learned) > 1 else "warning"
            yield level, f"{setting} names the class {named!r}, which is not learned; correct it, or send such labels"
    if spec.policy and spec.targets and not spec.policy.audit:
        yield "warning", "nothing checks the policy's targets; set `audit`, and label the documents that it marks"
