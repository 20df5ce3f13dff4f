import os
from contextlib import ExitStack
from pathlib import Path

import hypothesis
import pytest

from benchmarks.faults.kafka_cluster import KafkaCluster
from benchmarks.faults.redis_cluster import RedisCluster
from stream_nb.local import process
from stream_nb.local.programs import KAFKA_RELEASES
from stream_nb.local.servers import KafkaServer
from stream_nb.store.connection import Database
from tests.deployment import Site
from tests.servers import container_servers, docker_answers, native_servers

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

SERVER_KIND = pytest.StashKey[str]()
# Fixtures that start brokers. The tests of each run in one process, so that it starts once.
OWN_BROKERS = {"kafka_cluster", "broker", "brokers"}


def pytest_addoption(parser):
    parser.addoption(
        "--servers",
        choices=("containers", "native"),
        help="How to run Kafka and Redis [default: containers where a Docker engine answers].",
    )
    parser.addoption(
        "--kafka",
        choices=list(KAFKA_RELEASES),
        help=f"The Kafka version to test against, as child processes [default: {KafkaServer.version}].",
    )
    # Written --data=DIR: after a space, pytest takes the directory for a test path before it has read this file.
    parser.addoption("--data", type=Path, metavar="DIR", help="Directory of corpora, for the tests that need them.")


def pytest_configure(config):
    config.addinivalue_line("markers", "kafka: starts or uses a broker; set for most tests from their fixtures")
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):  # so that two processes never pick the same free port
        process.PORTS = process.PORTS[int(worker.removeprefix("gw")) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])]
    asked = config.getoption("--servers")
    version = config.getoption("--kafka")
    if version and asked == "containers":
        raise pytest.UsageError("--kafka picks a version for child processes; leave out --servers=containers")
    KafkaServer.version = version or KafkaServer.version
    docker = asked != "native" and not version and docker_answers()
    if asked == "containers" and not docker:
        raise pytest.UsageError("--servers=containers needs a Docker engine, and none answers")
    config.stash[SERVER_KIND] = "containers" if docker else "native"


@pytest.hookimpl(tryfirst=True)  # before xdist and -m read the marks
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = set(item.fixturenames)
        for name in (own := fixtures & OWN_BROKERS):
            item.add_marker(pytest.mark.xdist_group(name))
        if own or fixtures & {"servers", "live"}:
            item.add_marker(pytest.mark.kafka)
    # Those mostly wait, and the others mostly compute. With the short ones last, all processes end together.
    items.sort(key=lambda item: not item.get_closest_marker("kafka"))


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(f"Kafka {KafkaServer.version} and Redis: {config.stash[SERVER_KIND]}")


@pytest.fixture(scope="session")
def servers(pytestconfig, tmp_path_factory):
    in_containers = pytestconfig.stash[SERVER_KIND] == "containers"
    with container_servers() if in_containers else native_servers(tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture(scope="session")
def _kafka_cluster(tmp_path_factory):
    with KafkaCluster(tmp_path_factory.mktemp("kafka-cluster"), authorizer=True) as cluster:
        yield cluster


@pytest.fixture
def kafka_cluster(_kafka_cluster):
    """Three shared brokers with an authorizer. Those that an earlier test left down are started again."""
    return _kafka_cluster.start()


@pytest.fixture
def redis_cluster(tmp_path):
    with RedisCluster(tmp_path / "redis-cluster") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def corpora(pytestconfig):
    directory = pytestconfig.getoption("--data")
    if directory is None:
        pytest.skip("needs corpora: pass --data=DIR")
    return directory.resolve()


@pytest.fixture
def site(servers, tmp_path):
    """Makes deployments of their own on the shared servers: site(toml, partitions)."""
    with ExitStack() as stack:
        yield lambda *toml, **more: stack.enter_context(
            Site(servers.brokers, servers.redis_url, tmp_path, *toml, **more)
        )


@pytest.fixture(scope="module")
def database(servers):
    database = Database(servers.redis_url)
    yield database
    database.close()
