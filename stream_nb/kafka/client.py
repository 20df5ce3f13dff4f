"""A thread-safe client for Kafka's topics, offsets and records, built on kafka-python."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from kafka import TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.protocol.consumer import IsolationLevel
from kafka.structs import OffsetAndMetadata

from stream_nb.errors import Unavailable
from stream_nb.kafka.connection import MAX_REQUEST_BYTES, TIMEOUT, Connection
from stream_nb.kafka.connection import TooLarge as TooLarge
from stream_nb.kafka.diagnosis import refusal
from stream_nb.partitions import PartitionKey, instance_name
from stream_nb.settings import Limits, Role

DEFAULT_TOPIC_BYTES = 1_048_588  # Kafka's max.message.bytes
ENVELOPE_BYTES = 48_000  # room for a key and headers beside the largest document
ROLES: tuple[Role, ...] = ("labeled", "unlabeled", "predictions", "dead-letters", "control")
# Compaction drops the refusals that were packed. It passes over the segment being written, so that rolls daily.
CONTROL_COMPACTION = {"cleanup.policy": "compact,delete", "segment.ms": "86400000", "min.compaction.lag.ms": "3600000"}

Headers = Sequence[tuple[str, bytes | None]]
Range = tuple[str, int, int]  # a partition's key, an offset, and one past the last offset


class MissingTopic(Unavailable):
    def __init__(self, topic: str) -> None:
        super().__init__(f"the topic {topic} does not exist; start `stream-nb worker`, or check its name")
        self.topic = topic


class TopicInstance(NamedTuple):
    """A topic with its id. If the topic is deleted and created again, `name` changes."""

    topic: str
    name: str
    partitions: int

    def key(self, partition: int) -> str:
        return str(PartitionKey(self.name, partition))

    @property
    def keys(self) -> list[str]:
        return [self.key(partition) for partition in range(self.partitions)]


def partition_of(key: str) -> TopicPartition:
    """Return kafka-python's name for the partition with this stored key."""
    parsed = PartitionKey.parse(key)
    return TopicPartition(parsed.topic, parsed.partition)


class Outgoing(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    partition: int | None = None

    @property
    def size(self) -> int:
        headers = sum(len(name) + len(value or b"") for name, value in self.headers) if self.headers else 0
        return len(self.key or b"") + len(self.value or b"") + headers


class Member(NamedTuple):
    """A consumer in a group."""

    id: str
    host: str
    partitions: frozenset[TopicPartition]


class Cluster(Connection):
    def count_brokers(self) -> int:
        with self.admin() as admin:
            return int(admin.count_brokers())

    def topic_names(self) -> set[str]:
        """Return the topics that these credentials may see."""
        with self.admin() as admin:
            return set(admin.list_topics())

    def ensure_topics(self) -> None:
        """Create those of the deployment's own topics that are missing."""
        settings, existing = self._settings, self.topic_names()
        missing = [role for role in ROLES if settings.topic(role) not in existing]
        if not missing:
            return
        replication, topics = min(3, self.count_brokers()), {}
        for role in missing:
            configs = {}
            if role in ("labeled", "control"):
                configs = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
                configs["message.timestamp.type"] = "LogAppendTime"
            if role == "control":
                configs |= CONTROL_COMPACTION
            if settings.limits.document_bytes > Limits().document_bytes:
                configs["max.message.bytes"] = str(settings.limits.document_bytes + ENVELOPE_BYTES)
            shape = {"num_partitions": 1 if role == "control" else settings.partitions, "configs": configs}
            topics[settings.topic(role)] = shape | {"replication_factor": replication}
        with self.admin() as admin:
            for topic in admin.create_topics(topics, raise_errors=False)["topics"]:
                if topic["error_code"] not in (0, errors.TopicAlreadyExistsError.errno):  # another process was first
                    error = errors.for_code(topic["error_code"])(topic["error_message"])
                    raise Unavailable(f"cannot create {topic['name']}: Kafka {refusal(error)}")
            admin.wait_for_topics(list(topics))

    def logs(self, topics: Sequence[str]) -> list[TopicInstance]:
        with self.admin() as admin:
            described = {topic["name"]: topic for topic in admin.describe_topics(list(topics))}
            logs = []
            for name in topics:
                topic = described[name]
                if topic["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                    raise MissingTopic(name)
                if topic["error_code"]:
                    raise errors.for_code(topic["error_code"])(name)
                logs.append(TopicInstance(name, instance_name(name, topic.get("topic_id")), len(topic["partitions"])))
            return logs

    def offsets(self, logs: Iterable[TopicInstance], which: Literal["first", "end", "written"]) -> dict[str, int]:
        """Return an offset by partition key. `end` stops before an open transaction; `written` does not."""
        keys = {partition_of(key): key for log in logs for key in log.keys}
        spec = OffsetSpec.EARLIEST if which == "first" else OffsetSpec.LATEST
        isolation = IsolationLevel.READ_COMMITTED if which == "end" else IsolationLevel.READ_UNCOMMITTED
        with self.admin() as admin:
            found = admin.list_partition_offsets(dict.fromkeys(keys, spec), isolation)
        return {key: found[partition].offset for partition, key in keys.items()}

    def committed(self, group: str) -> dict[TopicPartition, OffsetAndMetadata]:
        offsets = self.ask_coordinator(lambda admin: admin.list_group_offsets(group)[group])
        return {partition: found for partition, found in offsets.items() if found.offset >= 0}

    def commit(
        self, group: str, offsets: Mapping[TopicPartition, int], metadata: Callable[[Any], str] = lambda _: ""
    ) -> bool:
        """Set a group's offsets. Return False if it has members, since only they may commit then."""
        new = {partition: OffsetAndMetadata(offset, metadata(partition), -1) for partition, offset in offsets.items()}
        in_use = errors.UnknownMemberIdError, errors.IllegalGenerationError, errors.RebalanceInProgressError

        def alter(admin: Any) -> bool:
            failure = next((e for e in admin.alter_group_offsets(group, new).values() if e is not errors.NoError), None)
            if failure and failure not in in_use:
                raise failure(group)
            return failure is None

        return bool(self.ask_coordinator(alter))

    def delete_records(self, below: Mapping[str, int]) -> None:
        """Delete each partition's records below these offsets, by partition key."""
        with self.admin() as admin:
            admin.delete_records({partition_of(key): offset for key, offset in below.items()})

    def group_members(self, group: str) -> list[Member]:
        members = []
        for member in self.ask_coordinator(lambda admin: admin.describe_groups([group])[group])["members"]:
            assigned = (member["member_assignment"] or {}).get("assigned_partitions", ())
            partitions = frozenset(TopicPartition(own["topic"], p) for own in assigned for p in own["partitions"])
            members.append(Member(member["member_id"], member["client_host"].lstrip("/"), partitions))
        return members

    def ask_coordinator(self, question: Callable[[Any], Any]) -> Any:
        """Retry a request about a group, while its coordinator is being set up or moved."""
        deadline = time.monotonic() + TIMEOUT
        unready = errors.CoordinatorNotAvailableError, errors.CoordinatorLoadInProgressError, errors.NotCoordinatorError
        with self.admin() as admin:
            while time.monotonic() < deadline:
                with suppress(*unready):
                    return question(admin)
                time.sleep(0.1)
            return question(admin)

    def publish(self, records: Iterable[Outgoing]) -> list[Any]:
        """Send the records, wait until Kafka acknowledges them, and return each one's position and timestamp."""
        records = list(records)
        if not all(map(self._takes_large_records, {r.topic for r in records if r.size > MAX_REQUEST_BYTES})):
            raise TooLarge
        if not records:
            return []
        with self.producer() as producer:
            futures = [producer.send(r.topic, r.value, r.key, list(r.headers), r.partition) for r in records]
            return [future.get(timeout=2 * TIMEOUT) for future in futures]

    def _takes_large_records(self, topic: str) -> bool:
        """Return whether anything says that a record over `MAX_REQUEST_BYTES` is worth sending."""
        if self._settings.limits.document_bytes > Limits().document_bytes:
            return True
        with suppress(Unavailable):  # Event Hubs may not describe a topic
            return int(topic_configs(self, [topic])[topic].get("max.message.bytes", 0)) > DEFAULT_TOPIC_BYTES
        self.logs([topic])  # raises if Kafka is away, which says nothing about the size
        return False

    def read(self, ranges: Iterable[Range]) -> Iterator[tuple[str, Any]]:
        """Yield (partition key, record) for what Kafka still holds in these ranges."""
        for (key, _, end), records in self.poll(ranges):
            yield from ((key, record) for record in records if record.offset < end)

    def poll(
        self, ranges: Iterable[Range], aborted: bool = False, whole_batches: bool = False
    ) -> Iterator[tuple[Range, list[Any]]]:
        """Yield the part of a range that each poll covers, and the poll's records, which may reach outside it."""
        ranges = [(key, start, end) for key, start, end in ranges if start < end]
        if not ranges:
            return
        with self.consumer(aborted=aborted, whole_batches=whole_batches) as consumer:
            for key, position, end in ranges:
                partition = partition_of(key)
                if consumer.assignment() != {partition}:
                    consumer.assign([partition])
                consumer.seek(partition, position)
                deadline = time.monotonic() + TIMEOUT
                while position < end:
                    records = consumer.poll(200, max_records=min(end - position, 5000)).get(partition)
                    reached = consumer.position(partition, TIMEOUT * 1000) or position
                    if records:
                        yield (key, position, min(max(reached, records[-1].offset + 1), end)), records
                    if reached > position:
                        position, deadline = reached, time.monotonic() + TIMEOUT
                    elif time.monotonic() > deadline:
                        raise errors.KafkaTimeoutError

    def read_at(self, requested: Mapping[str, Iterable[int]]) -> Iterator[tuple[str, Any]]:
        """Yield (partition key, record) for these offsets. Offsets that lie close together are fetched together."""
        offsets = {key: set(found) for key, found in requested.items()}
        ranges: list[Range] = []
        for key, found in offsets.items():
            for offset in sorted(found):
                joins = ranges and ranges[-1][0] == key and offset - ranges[-1][2] < 500
                ranges.append((key, ranges.pop()[1] if joins else offset, offset + 1))
        return ((key, record) for key, record in self.read(ranges) if record.offset in offsets[key])

    def latest(self, topic: str, last: int | None) -> Iterator[tuple[str, Any]]:
        """Yield (partition key, record) for each partition's `last` records, or for all if that is None."""
        return self.read(self._ranges([topic], last))

    def follow(self, topics: Sequence[str], last: int | None) -> Iterator[Any]:
        """Yield the records that `latest` would, and then new ones as they arrive, without end."""
        with self.consumer(wait_ms=500) as consumer:
            starts = {partition_of(key): start for key, start, _ in self._ranges(topics, last)}
            while True:
                consumer.assign(list(starts))
                for partition, start in starts.items():
                    consumer.seek(partition, start)
                while (keys := [key for found in self.logs(topics) for key in found.keys]) and len(keys) <= len(starts):
                    until = time.monotonic() + 5
                    while time.monotonic() < until:
                        for partition, records in consumer.poll(500).items():
                            starts[partition] = records[-1].offset + 1
                            yield from records
                starts = dict.fromkeys(map(partition_of, keys), 0) | starts  # partitions were added

    def _ranges(self, topics: Sequence[str], last: int | None) -> list[Range]:
        logs = self.logs(topics)
        first, ends = self.offsets(logs, "first"), self.offsets(logs, "end")
        return [(key, first[key] if last is None else max(first[key], end - last), end) for key, end in ends.items()]


def topic_configs(cluster: Cluster, topics: Sequence[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    with cluster.admin() as admin:
        described = admin.describe_configs(resources, config_filter="all")["topic"]
    return {topic: {name: entry["value"] for name, entry in described.get(topic, {}).items()} for topic in topics}
