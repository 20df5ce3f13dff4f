"""Real Kafka and real Redis on loopback, with no Docker."""

import base64
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from stream_nb.local import programs
from stream_nb.local.process import HOST, ChildServer, free_port, port_is_free

__all__ = ["SINGLE_NODE", "KafkaServer", "RedisServer", "free_port"]

SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # After a crash the broker cannot register again until its old session has run out.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "log.cleaner.backoff.ms": 1000,
}
# The optimising compiler would take a whole core from the workers for the broker's first minutes.
JAVA_OPTIONS = ("-Xms128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Djava.awt.headless=true")
JAVA_FAILURE = r"^(Exception in thread|[\w.]+(Exception|Error): )"
ZOOKEEPER_SESSION_SECONDS = 6


def java_command(version: str, heap: str) -> list[str]:
    """Return the command that runs a class of this Kafka version, up to the class's name."""
    return [str(programs.java()), *JAVA_OPTIONS, f"-Xmx{heap}", "-cp", programs.kafka_classpath(version)]


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def _write_properties(path: Path, properties: Mapping[str, object]) -> None:
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))


class ZooKeeper(ChildServer):
    """Holds the metadata of Kafka 2.8, in which KRaft was only a preview."""

    title = "ZooKeeper"
    ready_line = "Using checkIntervalMs"
    failure_line = JAVA_FAILURE

    def _prepare(self) -> list[str]:
        address = {"clientPortAddress": HOST, "clientPort": self.port, "admin.enableServer": "false"}
        _write_properties(self.directory / "zoo.cfg", {**address, "dataDir": "./data", "tickTime": 500})
        return [*java_command("2.8", "128m"), "org.apache.zookeeper.server.ZooKeeperServerMain", "./zoo.cfg"]


class KafkaServer(ChildServer):
    """One broker: a KRaft node, or in version 2.8 a client of ZooKeeper, which it starts unless it is given one.

    `properties` override its own; the controller's listener is added to any `listeners`.
    """

    title = "Kafka"
    ready_line = r"Kafka Server started|\[KafkaServer id=\d+\] started"
    failure_line = JAVA_FAILURE
    version = "4.4"  # the tests' and the fault run's --kafka option sets it for the whole process
    heap = "1g"

    def __init__(
        self, directory: Path | str, port: int | None = None, properties: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(directory, port)
        self.properties = dict(properties or {})
        self.controller_port = free_port()
        self.cluster_id = new_cluster_id()

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def _prepare(self) -> list[str]:
        properties = {**SINGLE_NODE, "listeners": f"PLAINTEXT://{self.address}", "log.dirs": "data", **self.properties}
        java, with_zookeeper = java_command(self.version, self.heap), self.version == "2.8"
        properties = self._for_zookeeper(properties) if with_zookeeper else self._for_kraft(properties)
        _write_properties(self.directory / "server.properties", properties)
        if not with_zookeeper and not (self.directory / "data" / "meta.properties").exists():
            self._format(java)
        return [*java, "kafka.Kafka", "server.properties"]

    def _for_kraft(self, properties: dict[str, object]) -> dict[str, object]:
        if "controller.quorum.voters" not in properties and not port_is_free(self.controller_port):
            self.controller_port = free_port()
        controller = f"{HOST}:{self.controller_port}"
        listeners = f"{properties['listeners']},CONTROLLER://{controller}"
        return {"controller.quorum.voters": f"1@{controller}", **properties, "listeners": listeners}

    def _for_zookeeper(self, properties: dict[str, object]) -> dict[str, object]:
        if "zookeeper.connect" not in properties:
            zookeeper = ZooKeeper(self.directory / "zookeeper").start()
            self._cleanup.callback(zookeeper.kill)
            properties["zookeeper.connect"] = f"{HOST}:{zookeeper.port}"
        if self.log.exists() and not (self.directory / "data" / ".kafka_cleanshutdown").exists():
            time.sleep(ZOOKEEPER_SESSION_SECONDS + 1)  # the broker would exit on finding its old session
        for kraft_only in ("process.roles", "controller.listener.names", "controller.quorum.voters"):
            properties.pop(kraft_only, None)
        session = {"zookeeper.session.timeout.ms": ZOOKEEPER_SESSION_SECONDS * 1000}
        return {
            "broker.id": properties.pop("node.id"),
            **session,
            "zookeeper.connection.timeout.ms": 60_000,
            **properties,
        }

    def _format(self, java: list[str]) -> None:
        arguments = "format", f"--cluster-id={self.cluster_id}", "--config=server.properties"
        with self.log.open("wb") as log:
            command = [*java, "kafka.tools.StorageTool", *arguments]
            if subprocess.run(command, cwd=self.directory, stdout=log, stderr=log).returncode:
                raise self._failure()


class RedisServer(ChildServer):
    """Append-only and never evicting, unless `arguments` say otherwise. `executable` may be Valkey's."""

    title = "Redis"
    ready_line = "Ready to accept connections|Sentinel ID is"
    failure_line = r"^>>> |Could not|Failed|Fatal|Bad file format"

    def __init__(
        self,
        directory: Path | str,
        port: int | None = None,
        arguments: Sequence[object] = (),
        executable: Path | str | None = None,
    ) -> None:
        super().__init__(directory, port)
        self.arguments = [str(argument) for argument in arguments]
        self.executable = executable

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}/0"

    def _prepare(self) -> list[str]:
        storage = "appendonly yes", 'save ""', "rdbcompression no", "maxmemory-policy noeviction"
        lines = (f"bind {HOST}", f"port {self.port}", *storage)
        (self.directory / "redis.conf").write_text("\n".join(lines) + "\n")
        return [str(self.executable or programs.redis_server()), "./redis.conf", *self.arguments]
