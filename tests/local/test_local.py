"""The local servers: restarts, refusals, the fetch cache, and what happens when their parent goes."""

import os
import signal
import socket
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import redis
from kafka import KafkaAdminClient
from redis.backoff import NoBackoff
from redis.retry import Retry

from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.local import programs
from stream_nb.local.process import HOST, free_port, port_is_free
from stream_nb.local.rounds import checked_messages
from stream_nb.local.servers import KafkaServer, RedisServer
from stream_nb.service.deployment import Deployment
from stream_nb.settings import Settings
from stream_nb.spec import ModelSpec
from tests.deployment import eventually


def connect(url, **options):
    return redis.Redis.from_url(url, decode_responses=True, retry=Retry(NoBackoff(), 0), **options)


def test_kafka_keeps_its_topics_and_address_across_a_restart(servers):
    with closing(KafkaAdminClient(bootstrap_servers=servers.brokers)) as admin:
        admin.create_topics({"outlasts-restart": {"num_partitions": 1, "replication_factor": 1}})
    servers.kafka.stop()
    servers.kafka.start()
    with closing(KafkaAdminClient(bootstrap_servers=servers.brokers)) as admin:
        assert eventually(lambda: "outlasts-restart" in admin.list_topics())  # ZooKeeper's controller says so later


def test_a_paused_redis_answers_only_once_resumed(servers):
    client = connect(servers.redis_url, socket_timeout=0.2)
    servers.redis.pause()
    try:
        with pytest.raises(redis.TimeoutError):
            client.ping()
    finally:
        servers.redis.resume()
    assert connect(servers.redis_url).ping()


def test_redis_keeps_its_data_when_killed_and_keeps_it_private(tmp_path):
    with RedisServer(tmp_path / "données locales") as server:
        connect(server.url).set("kept", "yes")
        server.kill()
        server.start()
        assert connect(server.url).get("kept") == "yes"
        assert connect(server.url).config_get("bind", "maxmemory-policy") == {
            "bind": HOST,
            "maxmemory-policy": "noeviction",
        }
        server.pause()
    assert port_is_free(server.port)
    assert stat.S_IMODE(server.directory.stat().st_mode) == 0o700


def test_arguments_override_the_defaults(tmp_path):
    with RedisServer(tmp_path, arguments=["--appendonly", "no", "--requirepass", "secret"]) as server:
        assert connect(server.url, password="secret").config_get("appendonly") == {"appendonly": "no"}


@pytest.mark.parametrize("server_class", [KafkaServer, RedisServer])
def test_a_busy_port_is_named(server_class, tmp_path):
    port = free_port()
    with socket.create_server((HOST, port)), pytest.raises(Unavailable, match=f"port {port} is busy"):
        server_class(tmp_path, port).start()


def test_two_servers_cannot_share_a_directory(tmp_path):
    with RedisServer(tmp_path), pytest.raises(Unavailable, match="another Redis is using"):
        RedisServer(tmp_path).start()


@pytest.mark.kafka
def test_a_failed_start_gives_the_cause_in_one_line(tmp_path):
    with pytest.raises(Unavailable, match=r"\ARedis did not start: .*maxmemory.*redis\.log\)\Z"):
        RedisServer(tmp_path, arguments=["--maxmemory", "plenty"]).start()
    with pytest.raises(Unavailable, match=r"\AKafka did not start: .*num\.io\.threads.*kafka\.log\)\Z"):
        KafkaServer(tmp_path, properties={"num.io.threads": "many"}).start()


PARENT = """
import signal, sys, time
from stream_nb.local.servers import RedisServer
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with RedisServer(sys.argv[1]) as server:
    print(server.port, flush=True)
    time.sleep(120)
"""


@contextmanager
def parent_of_redis(directory):
    command = [sys.executable, "-c", PARENT, directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as parent:
        try:
            yield parent, int(parent.stdout.readline())
        finally:
            parent.kill()


def test_a_server_ignores_ctrl_c_but_does_not_outlive_a_killed_parent(tmp_path):
    with parent_of_redis(tmp_path) as (parent, port):
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "interrupted\n"
        assert connect(f"redis://{HOST}:{port}").ping()
        assert "SIGINT" not in (tmp_path / "redis.log").read_text()
    deadline = time.monotonic() + 30
    while not port_is_free(port):
        assert time.monotonic() < deadline, "Redis outlived its parent"
        time.sleep(0.02)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_cache", lambda: tmp_path)


@pytest.mark.usefixtures("empty_cache")
def test_concurrent_fetches_run_once():
    fetches = []

    def fetch(target):
        fetches.append(target)
        time.sleep(0.1)
        (target / "program").write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda _: (programs.fetched_once("tool", fetch) / "program").read_text(), range(4))
    assert list(found) == ["whole"] * 4
    assert len(fetches) == 1


@pytest.mark.usefixtures("empty_cache")
def test_an_interrupted_fetch_starts_afresh():
    def interrupted(target):
        (target / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        programs.fetched_once("tool", interrupted)
    target = programs.fetched_once("tool", lambda target: (target / "whole").touch())
    assert (target / "whole").exists()
    assert not (target / "half").exists()


@pytest.mark.parametrize(("banner", "used"), [("1.8.0_402", False), ("11.0.2", False), ("17.0.15", True), ("25", True)])
def test_a_java_that_is_too_old_is_passed_over(banner, used, tmp_path, monkeypatch):
    installed = tmp_path / "java"
    installed.write_text(f"#!/bin/sh\necho 'openjdk version \"{banner}\"' >&2\n")
    installed.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "from_conda_forge", lambda *_: tmp_path / "fetched")
    assert (programs.java.__wrapped__() == installed) == used


@pytest.mark.parametrize("labels", [{"label": "spam"}, {"labels": {"spam": "yes"}}])
def test_a_demo_refuses_labels_that_no_model_learns(labels):
    deployment = Deployment(Settings(models={"hate": ModelSpec(), "scam": ModelSpec()}))
    rows = [(line, {"text": "a", **labels}) for line in (1, 2)]
    with pytest.raises(InvalidInput, match="no model learns"):
        checked_messages(deployment, rows, "the file")
    assert len(checked_messages(deployment, [*rows, (3, {"text": "a", "labels": {"hate": "no"}})], "the file")) == 3
