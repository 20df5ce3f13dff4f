"""The suite's Kafka and Redis: in containers where a Docker engine answers, as child processes otherwise."""

import re
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from docker.errors import DockerException
from requests import RequestException
from testcontainers.community.redis import RedisContainer
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient

from stream_nb.local import programs
from stream_nb.local.process import HOST, START_SECONDS, STOP_SECONDS, free_port
from stream_nb.local.servers import SINGLE_NODE, KafkaServer, RedisServer

KAFKA_IMAGE = "apache/kafka:4.4.0"
REDIS_IMAGE = "redis:7.4.6-alpine"
KAFKA_INNER_PORT = 9092
REDIS_COMMAND = "redis-server --appendonly yes --maxmemory-policy noeviction"


@dataclass(frozen=True)
class Servers:
    """`kafka` and `redis` each have start, stop, kill, pause and resume; the addresses outlast restarts."""

    kafka: object
    redis: object
    brokers: str
    redis_url: str


def docker_answers():
    try:
        with closing(DockerClient(timeout=5).client) as client:
            return client.ping()
    except (DockerException, RequestException):
        return False


def valkey_server():
    installed = programs.on_path("valkey-server", "--version", r"v=(\d+)", oldest=7)
    return installed or programs.from_conda_forge("valkey", "Valkey", "valkey-server >=8,<10") / "bin/valkey-server"


@contextmanager
def native_servers(directory):
    with RedisServer(directory / "redis") as redis, KafkaServer(directory / "kafka") as kafka:
        yield Servers(kafka, redis, kafka.address, redis.url)


@contextmanager
def container_servers():
    kafka_port, redis_port = free_port(), free_port()
    with ExitStack() as stack:
        redis = ContainerServer(stack.enter_context(redis_container(redis_port)), RedisServer.ready_line)
        kafka = ContainerServer(stack.enter_context(kafka_container(kafka_port)), KafkaServer.ready_line)
        yield Servers(kafka.start(), redis.start(), f"{HOST}:{kafka_port}", f"redis://{HOST}:{redis_port}/0")


def redis_container(port):
    return published(RedisContainer(REDIS_IMAGE).with_command(REDIS_COMMAND), 6379, port)


def kafka_container(port):
    """The library's KafkaContainer runs Confluent's scripts; Apache's image is set up by variables alone."""
    return published(DockerContainer(KAFKA_IMAGE, env=kafka_variables(port)), KAFKA_INNER_PORT, port)


def kafka_variables(port):
    properties = {
        **SINGLE_NODE,
        "listeners": f"CLIENT://:{KAFKA_INNER_PORT},BROKER://localhost:9093,CONTROLLER://localhost:9094",
        "advertised.listeners": f"CLIENT://{HOST}:{port},BROKER://localhost:9093",
        "listener.security.protocol.map": "CLIENT:PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "BROKER",
        "controller.quorum.voters": "1@localhost:9094",
    }
    return {f"KAFKA_{name.upper().replace('.', '_')}": str(value) for name, value in properties.items()}


def published(container, inner_port, port):
    # A fixed port, since Docker picks a new one at each restart. with_bind_ports cannot ask for loopback only.
    container.ports = {str(inner_port): (HOST, port)}
    return container


class ContainerServer:
    """A started container, with the controls of a native server. The library's own stop() would remove it."""

    def __init__(self, container, ready_line):
        self._container = container.get_wrapped_container()
        self._ready = re.compile(ready_line.encode())
        self._earlier_starts = 0

    def start(self):
        if self._status() == "exited":
            self._earlier_starts = self._starts()
            self._container.start()
        deadline = time.monotonic() + START_SECONDS
        while self._starts() == self._earlier_starts:
            if self._status() == "exited" or time.monotonic() > deadline:
                raise RuntimeError(f"the container did not start:\n{self._container.logs(tail=30).decode()}")
            time.sleep(0.1)
        return self

    def stop(self):
        self.resume()
        self._container.stop(timeout=STOP_SECONDS)

    def kill(self):
        self._container.kill()
        self._container.wait()

    def pause(self):
        self._container.pause()

    def resume(self):
        if self._status() == "paused":
            self._container.unpause()

    def _status(self):
        self._container.reload()
        return self._container.status

    def _starts(self):
        return len(self._ready.findall(self._container.logs()))
