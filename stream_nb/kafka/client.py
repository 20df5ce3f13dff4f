"""A thread-safe client for Kafka's topics, offsets and records, built on kafka-python."""

import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, Literal, NamedTuple

from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.protocol.consumer import IsolationLevel
from kafka.structs import OffsetAndMetadata

from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.kafka.compat import AdminClient, tolerate_any_header_name
from stream_nb.kafka.diagnosis import diagnose
from stream_nb.partitions import PartitionKey, instance_name
from stream_nb.partitions import topic_of as topic_of
from stream_nb.settings import Limits, Role, Settings

TIMEOUT = 10  # seconds
ENVELOPE_BYTES = 48_000  # room for a key and headers beside the largest document
ROLES: tuple[Role, ...] = ("labeled", "unlabeled", "predictions", "dead-letters", "control")

tolerate_any_header_name()

Headers = Sequence[tuple[str, bytes | None]]


class TooLarge(InvalidInput):
    pass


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


def connection_options(settings: Settings) -> dict[str, Any]:
    """Return the connection options, which kafka-python and aiokafka both accept."""
    security = settings.kafka
    options: dict[str, Any] = {
        "bootstrap_servers": [address.strip() for address in settings.brokers.split(",")],
        "client_id": settings.name,
        "security_protocol": security.protocol,
    }
    if security.protocol.endswith("SSL"):
        try:
            options["ssl_context"] = context = ssl.create_default_context(cafile=security.ca_file)
            if security.cert_file:
                context.load_cert_chain(security.cert_file, security.key_file, password="")  # never prompt
        except OSError as error:
            raise InvalidInput(
                f"cannot load the certificates in [kafka] ({error}); name readable PEM files, with no passphrase"
            ) from None
    if security.protocol.startswith("SASL"):
        options["sasl_mechanism"] = security.sasl_mechanism
        options["sasl_plain_username"], options["sasl_plain_password"] = security.username, security.password
    return options


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._options = connection_options(settings) | {
            "request_timeout_ms": TIMEOUT * 1000,
            "bootstrap_timeout_ms": 4000,
            "reconnect_backoff_max_ms": 1000,
        }
        self._connecting = threading.Lock()
        self._admin: Any = None
        self._producer: Any = None

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Translate kafka-python's errors into `TooLarge` or `Unavailable`."""
        try:
            yield
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
            raise TooLarge("a message is larger than its topic takes; raise the topic's max.message.bytes") from None
        except (errors.KafkaError, OSError) as error:
            raise Unavailable(diagnose(error, self._options)) from None

    @contextmanager
    def admin(self) -> Iterator[Any]:
        with self.reaching():
            with self._connecting:
                self._admin = self._admin or AdminClient(**self._options)
            yield self._admin

    def count_brokers(self) -> int:
        with self.admin() as admin:
            return len(admin.describe_cluster()["brokers"])

    def topic_names(self) -> set[str]:
        """Return the topics that these credentials may see."""
        with self.admin() as admin:
            return set(admin.list_topics())

    def ensure_topics(self) -> None:
        """Create those of the deployment's own topics that are missing."""
        settings, existing = self._settings, self.topic_names()
        with self.admin() as admin:
            missing = [role for role in ROLES if settings.topic(role) not in existing]
            if not missing:
                return
            replication = min(3, self.count_brokers())
            for role in missing:
                configs = {}
                if role in ("labeled", "control"):
                    configs = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
                    configs["message.timestamp.type"] = "LogAppendTime"
                if settings.limits.document_bytes > Limits().document_bytes:
                    configs["max.message.bytes"] = str(settings.limits.document_bytes + ENVELOPE_BYTES)
                partitions = 1 if role == "control" else settings.partitions
                topic = {"num_partitions": partitions, "replication_factor": replication, "configs": configs}
                with suppress(errors.TopicAlreadyExistsError):  # another process was first
                    admin.create_topics({settings.topic(role): topic})
            admin.wait_for_topics([settings.topic(role) for role in missing])

    def logs(self, topics: Sequence[str]) -> list[TopicInstance]:
        with self.admin() as admin:
            described = {topic["name"]: topic for topic in admin.describe_topics(list(topics))}
            logs = []
            for name in topics:
                topic = described[name]
                if topic["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                    raise MissingTopic(name)
                if topic["error_code"]:
                    raise errors.for_code(topic["error_code"])
                logs.append(TopicInstance(name, instance_name(name, topic["topic_id"]), len(topic["partitions"])))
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
        offsets = self._ask_coordinator(lambda admin: admin.list_group_offsets(group)[group])
        return {partition: found for partition, found in offsets.items() if found.offset >= 0}

    def commit(self, group: str, offsets: Mapping[TopicPartition, int]) -> None:
        with self.admin() as admin:
            admin.alter_group_offsets(group, {p: OffsetAndMetadata(offset, "", -1) for p, offset in offsets.items()})

    def members(self, group: str) -> int:
        return len(self._ask_coordinator(lambda admin: admin.describe_groups([group])[group])["members"])

    def _ask_coordinator(self, question: Callable[[Any], Any]) -> Any:
        """Retry a request about a group, since a new cluster sets up its coordinators on first use."""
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
        with self.reaching():
            with self._connecting:
                self._producer = self._producer or KafkaProducer(
                    **self._options,
                    acks="all",
                    batch_size=65_536,
                    linger_ms=5,
                    max_request_size=2**30,  # the topic's own limit decides
                    max_block_ms=TIMEOUT * 1000,
                    delivery_timeout_ms=TIMEOUT * 1500,
                    allow_auto_create_topics=False,
                    metadata_max_age_ms=30_000,
                    metrics_enabled=False,
                )
            send = self._producer.send
            futures = [send(r.topic, r.value, r.key, list(r.headers), r.partition) for r in records]
            return [future.get(timeout=2 * TIMEOUT) for future in futures]

    @contextmanager
    def consumer(self, wait_ms: int = 20) -> Iterator[Any]:
        """Open a consumer outside any group. The caller assigns partitions and seeks."""
        options = {"enable_auto_commit": False, "allow_auto_create_topics": False, "metrics_enabled": False}
        reading = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "fetch_max_wait_ms": wait_ms}
        with self.reaching(), closing(KafkaConsumer(**self._options, **options, **reading)) as consumer:
            yield consumer

    def read(self, ranges: Iterable[tuple[str, int, int]]) -> Iterator[tuple[str, Any]]:
        """Yield (partition key, record) for what Kafka still holds in these (partition key, start, end) ranges."""
        ranges = [(key, start, end) for key, start, end in ranges if start < end]
        if not ranges:
            return
        with self.consumer() as consumer:
            for key, position, end in ranges:
                partition = partition_of(key)
                if consumer.assignment() != {partition}:
                    consumer.assign([partition])
                consumer.seek(partition, position)
                deadline = time.monotonic() + TIMEOUT
                while position < end:
                    records = consumer.poll(200, max_records=min(end - position, 5000)).get(partition, ())
                    yield from ((key, record) for record in records if record.offset < end)
                    reached = consumer.position(partition, TIMEOUT * 1000) or position
                    if reached > position:
                        position, deadline = reached, time.monotonic() + TIMEOUT
                    elif time.monotonic() > deadline:
                        raise errors.KafkaTimeoutError

    def read_at(self, requested: Mapping[str, Iterable[int]]) -> Iterator[tuple[str, Any]]:
        """Yield (partition key, record) for these offsets. Offsets that lie close together are fetched together."""
        offsets = {key: set(found) for key, found in requested.items()}
        ranges: list[tuple[str, int, int]] = []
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

    def _ranges(self, topics: Sequence[str], last: int | None) -> list[tuple[str, int, int]]:
        logs = self.logs(topics)
        first, ends = self.offsets(logs, "first"), self.offsets(logs, "end")
        return [(key, first[key] if last is None else max(first[key], end - last), end) for key, end in ends.items()]

    def close(self) -> None:
        if self._producer:
            self._producer.close(timeout=1)
        if self._admin:
            self._admin.close()


def topic_configs(cluster: Cluster, topics: Sequence[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    with cluster.admin() as admin:
        described = admin.describe_configs(resources, config_filter="all")["topic"]
    return {topic: {name: entry["value"] for name, entry in described.get(topic, {}).items()} for topic in topics}
