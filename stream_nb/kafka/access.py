"""What the brokers say these credentials may do. Asking needs no grant on the cluster (KIP-430)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kafka import errors

from stream_nb.kafka.client import Cluster

Operations = frozenset[str] | None  # in lower case, without underscores; None if the broker does not tell


class TopicAccess(NamedTuple):
    operations: Operations
    replicas: int  # of its least replicated partition; 0 if it cannot be seen


def topic_access(cluster: Cluster, topics: Sequence[str]) -> dict[str, TopicAccess]:
    with cluster.admin() as admin:
        described = admin.describe_topics(list(topics))
    found = {}
    for topic in described:
        denied = topic["error_code"] == errors.TopicAuthorizationFailedError.errno
        replicas = min((len(partition["replica_nodes"]) for partition in topic["partitions"]), default=0)
        found[topic["name"]] = TopicAccess(frozenset() if denied else _operations(topic), replicas)
    return found


def group_access(cluster: Cluster, group: str) -> Operations:
    def ask(admin: Any) -> Operations:
        try:
            return _operations(admin.describe_groups([group])[group])
        except errors.GroupAuthorizationFailedError:
            return frozenset()

    operations: Operations = cluster.ask_coordinator(ask)
    return operations


def _operations(described: Mapping[str, Any]) -> Operations:
    names = described.get("authorized_operations")
    return frozenset(name.replace("_", "").lower() for name in names) if names else None
