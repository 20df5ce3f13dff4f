"""Several Kafka brokers on loopback, and what an operator does to them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType
from kafka.errors import KafkaError

from benchmarks.faults.waiting import wait_until_none
from stream_nb.local.process import HOST, free_port
from stream_nb.local.servers import KafkaServer, ZooKeeper

OFFSETS_TOPIC = "__consumer_offsets"
USER, PASSWORD = "stream-nb", "local-test-password"
LOGIN = f'[kafka]\nsecurity_protocol = "SASL_PLAINTEXT"\nusername = "{USER}"\npassword = "{PASSWORD}"\n'


def acl(operation: str, resource: str, name: str, permission: str = "ALLOW") -> Any:
    """Return a rule for USER, such as acl("WRITE", "TOPIC", "news"). A name that ends in * is a prefix."""
    is_prefix = name.endswith("*") and name != "*"
    matching = ACLResourcePatternType.PREFIXED if is_prefix else ACLResourcePatternType.LITERAL
    pattern = ResourcePattern(ResourceType[resource], name[:-1] if is_prefix else name, matching)
    return ACL(f"User:{USER}", "*", ACLOperation[operation], ACLPermissionType[permission], pattern)


class KafkaCluster:
    """Brokers that are also the controllers, so three of them keep their quorum while one is down.

    Clients of `address` may do anything. With `authorizer`, clients of `sasl_address` log in as USER (LOGIN has the
    settings), and may do only what they are granted. `brokers` are KafkaServers, by their ids, which start at 1.
    """

    def __init__(
        self, directory: Path, size: int = 3, authorizer: bool = False, properties: Mapping[str, object] | None = None
    ) -> None:
        self.brokers = {number: KafkaServer(directory / f"broker-{number}") for number in range(1, size + 1)}
        self._zookeeper = ZooKeeper(directory / "zookeeper") if KafkaServer.version == "2.8" else None
        sasl_addresses = {number: f"{HOST}:{free_port()}" for number in self.brokers}
        self.address = ",".join(broker.address for broker in self.brokers.values())
        self.sasl_address = ",".join(sasl_addresses.values())
        voters = (f"{number}@{HOST}:{broker.controller_port}" for number, broker in self.brokers.items())
        shared: dict[str, object] = {
            "controller.quorum.voters": ",".join(voters),
            "offsets.topic.replication.factor": size,
            "transaction.state.log.replication.factor": size,
            "default.replication.factor": size,
            "min.insync.replicas": size // 2 + 1,
            # Long enough that a busy machine causes no elections by itself.
            "broker.session.timeout.ms": 6000,
            "controller.quorum.fetch.timeout.ms": 4000,
            "replica.lag.time.max.ms": 10_000,
            "replica.fetch.backoff.ms": 200,
        }
        if self._zookeeper:
            shared["zookeeper.connect"] = f"{HOST}:{self._zookeeper.port}"
        for number, broker in self.brokers.items():
            broker.heap, broker.cluster_id = "384m", self.brokers[1].cluster_id
            security = self._security(broker, sasl_addresses[number]) if authorizer else {}
            broker.properties = {**shared, "node.id": number, **security, **(properties or {})}

    def _security(self, broker: KafkaServer, sasl_address: str) -> dict[str, str]:
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        return {
            "listeners": f"PLAINTEXT://{broker.address},SASL_PLAINTEXT://{sasl_address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
            "super.users": "User:ANONYMOUS",
            "authorizer.class.name": (
                "kafka.security.authorizer.AclAuthorizer"
                if self._zookeeper
                else "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
            ),
        }

    def start(self) -> Self:
        """Start the brokers that are down, together since each waits for a quorum, and wait until they are in sync."""
        if self._zookeeper:
            self._zookeeper.start()
        with ThreadPoolExecutor() as threads:
            list(threads.map(KafkaServer.start, self.brokers.values()))
        # Asking about a group creates the offsets topic, which succeeds only once all the brokers have joined.
        self.until_done(lambda admin: admin.list_group_offsets("nobody")["nobody"])
        self.wait_until_in_sync()
        return self

    def kill(self) -> None:
        """Kill every broker. A ZooKeeper goes on running."""
        for broker in self.brokers.values():
            broker.kill()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        self.kill()
        if self._zookeeper:
            self._zookeeper.kill()

    @property
    def running(self) -> list[int]:
        return [number for number, broker in self.brokers.items() if broker.running]

    @contextmanager
    def admin(self) -> Iterator[Any]:
        """Yield a new client, which remembers no earlier leader or coordinator."""
        addresses = [self.brokers[number].address for number in self.running]
        with closing(KafkaAdminClient(bootstrap_servers=addresses, request_timeout_ms=10_000)) as admin:
            yield admin

    def until_done(self, step: Callable[[Any], object]) -> None:
        """Repeat `step`, which takes an admin client, until it returns nothing and Kafka reports no error."""

        def complaint() -> object:
            with self.admin() as admin:
                return step(admin)

        wait_until_none(complaint, despite=KafkaError)

    def partitions(self, *topics: str) -> dict[Any, dict[str, Any]]:
        """Return the `leader_id`, `replica_nodes` and `isr_nodes` of these topics' partitions, or of all."""
        found: dict[Any, dict[str, Any]] = {}
        self.until_done(lambda admin: found.update(_partitions(admin, topics)))
        return found

    def coordinator(self) -> KafkaServer:
        """Return the coordinator of all groups. The offsets topic has one partition."""
        return self.brokers[self.partitions(OFFSETS_TOPIC)[TopicPartition(OFFSETS_TOPIC, 0)]["leader_id"]]

    def wait_until_in_sync(self, *topics: str) -> None:
        """Wait until each partition of these topics, or of all, has a leader and its running replicas are in sync."""

        def complaint(admin: Any) -> str | None:
            running = set(self.running)
            for partition, state in _partitions(admin, topics).items():
                replicas = running.intersection(state["replica_nodes"])
                if replicas and (state["leader_id"] not in replicas or replicas != set(state["isr_nodes"])):
                    return f"{partition} is not in sync: {state}"
            return None

        self.until_done(complaint)

    def reassign(self, replicas: Mapping[Any, Sequence[int]]) -> None:
        """Give each TopicPartition these replicas, and wait until the first of them leads it."""
        topics = list({partition.topic for partition in replicas})

        def complaint(admin: Any) -> str | None:
            now = _partitions(admin, topics)
            if unmoved := {p: brokers for p, brokers in replicas.items() if now[p]["replica_nodes"] != list(brokers)}:
                admin.alter_partition_reassignments(unmoved)
            elif unmoved := {p: brokers for p, brokers in replicas.items() if now[p]["leader_id"] != brokers[0]}:
                admin.elect_leaders(0, topics, raise_errors=False)  # 0 elects the first replica
            return f"these have not moved: {unmoved}" if unmoved else None

        self.until_done(complaint)

    def move_leaders(self, *topics: str) -> None:
        """Give every partition of these topics another leader. For OFFSETS_TOPIC, that moves the coordinator."""
        self.wait_until_in_sync()
        replicas = {}
        for partition, state in self.partitions(*topics).items():
            followers = [number for number in state["replica_nodes"] if number != state["leader_id"]]
            followers.sort(key=lambda number: not self.brokers[number].running)
            replicas[partition] = [*followers, state["leader_id"]]
        self.reassign(replicas)

    def add_acls(self, *rules: Any) -> None:
        """Add rules made by `acl`. Brokers learn of them within moments, not at once."""
        self.until_done(lambda admin: admin.create_acls(list(rules))["failed"])

    def remove_acls(self, *rules: Any) -> None:
        def complaint(admin: Any) -> object:
            admin.delete_acls(list(rules))
            return [found for rule in rules for found in admin.describe_acls(rule)[0]]

        self.until_done(complaint)

    @contextmanager
    def acls(self, *rules: Any) -> Iterator[None]:
        """Apply these rules for a while. A DENY rule takes away what any other rule grants."""
        self.add_acls(*rules)
        try:
            yield
        finally:
            self.remove_acls(*rules)


def _partitions(admin: Any, topics: Sequence[str]) -> dict[Any, dict[str, Any]]:
    return {
        TopicPartition(topic["name"], state["partition_index"]): state
        for topic in admin.describe_topics(list(topics) or None)
        for state in topic["partitions"]
    }
