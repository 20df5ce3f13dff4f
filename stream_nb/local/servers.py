"""Real Kafka and real Redis on loopback, with no Docker."""

import base64
import subprocess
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
JAVA_OPTIONS = ("-Xms128m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Djava.awt.headless=true")


class KafkaServer(ChildServer):
    """One KRaft node. `properties` override its own; the controller's listener is added to any `listeners`."""

    title = "Kafka"
    ready_line = "Kafka Server started"
    failure_line = r"^(Exception in thread|[\w.]+(Exception|Error): )"

    def __init__(
        self, directory: Path | str, port: int | None = None, properties: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(directory, port)
        self.properties = dict(properties or {})
        self._controller_port = free_port()

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def _prepare(self) -> list[str]:
        if not port_is_free(self._controller_port):
            self._controller_port = free_port()
        controller = f"{HOST}:{self._controller_port}"
        properties = {
            **SINGLE_NODE,
            "listeners": f"PLAINTEXT://{self.address}",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": "data",
            **self.properties,
        }
        properties["listeners"] = f"{properties['listeners']},CONTROLLER://{controller}"
        lines = (f"{name}={value}\n" for name, value in properties.items())
        (self.directory / "server.properties").write_text("".join(lines))
        java = [str(programs.java()), *JAVA_OPTIONS, "-cp", programs.kafka_classpath()]
        if not (self.directory / "data" / "meta.properties").exists():
            self._format(java)
        return [*java, "kafka.Kafka", "server.properties"]

    def _format(self, java: list[str]) -> None:
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        command = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "--config=server.properties"]
        with self.log.open("wb") as log:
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
