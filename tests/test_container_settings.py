"""The containers' own variables and commands, run as child processes so that no Docker engine is needed.

Apache's image passes its variables to KafkaDockerWrapper, and so do these tests. They change only what a container's
network and volumes would: hosts become the loopback address, ports become free ones, and data goes to tmp_path.
"""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

from stream_nb.local.own_process import WorkerProcess
from stream_nb.local.process import HOST, ChildServer, free_port
from stream_nb.local.servers import KafkaServer, RedisServer, java_command, new_cluster_id
from tests.deployment import MULTINOMIAL, Site, eventually
from tests.servers import KAFKA_IMAGE, KAFKA_INNER_PORT, REDIS_COMMAND, kafka_variables

SERVICES = yaml.safe_load((Path(__file__).parents[1] / "docker-compose.yml").read_text())["services"]
IMAGE_VERSION = re.fullmatch(r".*:(\d+\.\d+)\.\d+", KAFKA_IMAGE)[1]
LABELS = [{"id": 1, "text": "free prize", "label": "spam"}, {"id": 2, "text": "see you", "label": "ham"}]


class ImageKafka(ChildServer):
    """Kafka as the image's launch script starts it. That script, too, provides a cluster id."""

    title, ready_line, failure_line = KafkaServer.title, KafkaServer.ready_line, KafkaServer.failure_line

    def __init__(self, directory, port, variables):
        super().__init__(directory, port)
        self._variables = {"CLUSTER_ID": new_cluster_id(), **variables, "KAFKA_LOG_DIRS": "data"}

    def _prepare(self):
        java = java_command(IMAGE_VERSION, "384m")
        places = "--default-configs-dir", "none", "--mounted-configs-dir", "none", "--final-configs-dir", "."
        command = [*java, "kafka.docker.KafkaDockerWrapper", "setup", *places]
        setup = subprocess.run(command, cwd=self.directory, env=self._variables, capture_output=True, text=True)
        assert setup.returncode == 0 or "already formatted" in setup.stdout + setup.stderr, setup.stderr
        return [*java, "kafka.Kafka", "server.properties"]


def on_loopback(text, ports):
    """Replace every HOST:PORT in a variable's value or a command's argument."""
    return re.sub(r"(?<![\w.])[\w.]*:(\d{4,5})\b", lambda found: f"{HOST}:{ports[int(found[1])]}", str(text))


def listener_named(address, listeners):
    return next(name for name, _, found in (one.partition("://") for one in listeners.split(",")) if found == address)


def reaches_itself(variables, outer_address, inner_port):
    """Whether a client that arrives on this port, from another network, is told the address that it used."""
    bound = listener_named(f":{inner_port}", variables["KAFKA_LISTENERS"])
    return bound == listener_named(outer_address, variables["KAFKA_ADVERTISED_LISTENERS"])


def test_kafka_advertises_the_addresses_that_its_clients_use():
    kafka, brokers = SERVICES["kafka"], SERVICES["worker"]["environment"]["STREAM_NB_BROKERS"]
    outer_address, _, inner_port = kafka["ports"][0].rpartition(":")
    assert reaches_itself(kafka["environment"], outer_address, inner_port)
    assert reaches_itself(kafka["environment"], brokers, brokers.removeprefix("kafka:"))
    assert brokers in kafka["healthcheck"]["test"]
    assert reaches_itself(kafka_variables(12345), f"{HOST}:12345", KAFKA_INNER_PORT)
    assert kafka["volumes"] == [f"kafka:{kafka['environment']['KAFKA_LOG_DIRS']}"]


@pytest.mark.kafka
def test_the_services_of_the_compose_file_work_together(tmp_path):
    ports = defaultdict(free_port)

    def variables(service):
        return {name: on_loopback(value, ports) for name, value in SERVICES[service]["environment"].items()}

    def healthy():
        _, *command = SERVICES["worker"]["healthcheck"]["test"]
        return subprocess.run([on_loopback(part, ports) for part in command], capture_output=True).returncode == 0

    with (
        ImageKafka(tmp_path / "kafka", ports[9092], variables("kafka")) as kafka,
        RedisServer(tmp_path / "redis", ports[6379], SERVICES["redis"]["command"][1:]) as redis,
        Site(f"{HOST}:{kafka.port}", redis.url, tmp_path) as site,
    ):
        given = variables("worker") | {"STREAM_NB_NAME": site.name}
        given["STREAM_NB_METRICS_HOST"] = HOST
        given["STREAM_NB_METRICS_PORT"] = str(ports[int(given["STREAM_NB_METRICS_PORT"])])
        assert SERVICES["worker"]["command"] == ["worker"]
        site.workers.append(WorkerProcess(tmp_path / "worker", given).start())
        eventually(healthy)
        site.learn(LABELS)
        assert site.predict([{"text": "free prize"}])[0]["label"] == "spam"
        site.workers[0].stop()
        kafka.stop()
        kafka.start()  # as after `restart: unless-stopped`
        assert len(site.records("labeled")) == len(LABELS)


@pytest.mark.kafka
def test_the_suites_containers_serve_a_worker(tmp_path):
    port = free_port()
    ports = defaultdict(free_port, {KAFKA_INNER_PORT: port, port: port})
    variables = {name: on_loopback(value, ports) for name, value in kafka_variables(port).items()}
    with (
        ImageKafka(tmp_path / "kafka", port, variables),
        RedisServer(tmp_path / "redis", arguments=REDIS_COMMAND.split()[1:]) as redis,
        Site(f"{HOST}:{port}", redis.url, tmp_path, MULTINOMIAL) as site,
    ):
        site.start_worker()
        site.learn(LABELS)
        assert site.predict([{"text": "free prize"}])[0]["label"] == "spam"
