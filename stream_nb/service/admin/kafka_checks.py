"""The checks that `doctor` makes of Kafka's grants, of how safely it keeps records, and of what it has cut off."""

from collections.abc import Iterator
from typing import NamedTuple

from stream_nb.errors import HistoryLost
from stream_nb.kafka.access import group_access, topic_access
from stream_nb.kafka.client import ROLES, partition_of, topic_configs
from stream_nb.kafka.truncation import truncated_under
from stream_nb.service.admin.findings import Results
from stream_nb.service.deployment import Deployment, Kind
from stream_nb.service.learning.committed_offsets import CommittedOffsets


class Grant(NamedTuple):
    kind: str  # "topic" or "group"
    name: str
    operations: tuple[str, ...]  # as Kafka's ACL tool spells them


def needed_grants(deployment: Deployment) -> Iterator[Grant]:
    """Yield what workers and commands need once the topics exist. Read and Write each imply Describe."""
    settings = deployment.settings
    for role in ROLES:
        purged = ("Delete",) if role == "labeled" else ()
        yield Grant("topic", settings.topic(role), ("Read", "Write", "DescribeConfigs", *purged))
    for topic in dict.fromkeys(source.topic for source in settings.inputs):
        yield Grant("topic", topic, ("Read", "DescribeConfigs"))
    yield Grant("group", deployment.group("learn"), ("Read",))
    yield Grant("group", deployment.group("predict"), ("Read",))
    if len(settings.topics_of("labeled")) > 1:
        yield Grant("group", deployment.group("copy"), ("Read",))


def grants(deployment: Deployment) -> Results:
    needed = list(needed_grants(deployment))
    topics = topic_access(deployment.cluster, [grant.name for grant in needed if grant.kind == "topic"])
    unknown = faults = 0
    for kind, name, operations in needed:
        allowed = topics[name].operations if kind == "topic" else group_access(deployment.cluster, name)
        if allowed is None:
            unknown += 1
        elif missing := [operation for operation in operations if operation.lower() not in allowed]:
            faults += 1
            # Without the other two, only checks of retention and purges fail.
            stops_work = not {"Read", "Write"}.isdisjoint(missing)
            lack = f"these credentials lack {' and '.join(missing)} on the {kind} {name}; grant it in the brokers' ACLs"
            yield "problem" if stops_work else "warning", lack
    if not faults:
        untold = f"; Kafka does not tell for the other {unknown}" if unknown else ""
        yield "ok", f"nothing is missing on {len(needed) - unknown} topics and groups{untold}"


def replication(deployment: Deployment) -> Results:
    settings, cluster = deployment.settings, deployment.cluster
    topics = list(dict.fromkeys([*map(settings.topic, ROLES), *(source.topic for source in settings.inputs)]))
    replicas = {topic: found.replicas for topic, found in topic_access(cluster, topics).items()}
    configs = topic_configs(cluster, topics)
    single = [topic for topic in topics if replicas[topic] == 1] if cluster.count_brokers() > 1 else []
    # With one replica there is no other to elect.
    unclean = [t for t in topics if replicas[t] > 1 and configs[t].get("unclean.leader.election.enable") == "true"]
    if single:
        risk = "so losing one broker loses records"
        yield "warning", f"replication is 1 for {', '.join(single)}, {risk}; raise it with kafka-reassign-partitions"
    if unclean:
        risk = "which can lose acknowledged records; set unclean.leader.election.enable=false"
        yield "warning", f"unclean elections are on for {', '.join(unclean)}, {risk}"
    if not (single or unclean):
        yield "ok", f"the least replication is {min(replicas.values())}"


def truncation(deployment: Deployment) -> Results:
    """Check that no unclean election has cut off records that the workers had read."""

    def cuts(group: str, kind: Kind) -> dict[str, int]:
        return truncated_under(deployment.cluster, group, [key for log in deployment.logs(kind) for key in log.keys])

    labels, documents = cuts(deployment.group("learn"), "labeled"), cuts(deployment.group("predict"), "unlabeled")
    committed, lost = CommittedOffsets(), []
    committed.load(deployment, {log.topic: log for log in deployment.logs("labeled")})
    for name, catalog in deployment.catalogs.items() if labels else ():
        if build := catalog.learning():
            try:
                committed.require_untruncated(name, build.plan.origin, labels)
            except HistoryLost as error:
                lost.append(str(error))
    yield from (("problem", fault) for fault in lost)
    for key, end in documents.items():
        cut = "{} partition {} was truncated to {}, as in an unclean leader election".format(*partition_of(key), end)
        yield "warning", f"{cut}; keep a worker running, which reads again from there"
    if not (lost or documents):
        yield "ok", "no partition has lost records that were read"
