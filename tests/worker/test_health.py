"""A worker that makes no progress says so, and exits if a restart would help."""

import gc
import queue
import re
import socket
import threading
import weakref

import httpx
import numpy as np
import pytest

from stream_nb.local.process import free_port
from stream_nb.local.servers import RedisServer
from stream_nb.service.background import Background
from stream_nb.service.progress import Task
from stream_nb.settings import Settings
from stream_nb.store.journal import Diverged
from stream_nb.store.replica import Replica
from stream_nb.worker import partition_progress
from stream_nb.worker.health import serve_health
from stream_nb.worker.watchdog import Watchdog
from tests.deployment import MULTINOMIAL, Site, eventually
from tests.worker.probes import LABELS, ProbedWorker, stalls_named_by_doctor

HANG = """
import os, threading
from {module} import {owner} as owner
work = owner.{method}
owner.{method} = lambda *given: threading.Event().wait() if os.path.exists("hang") else work(*given)

from stream_nb.worker import watchdog, worker
check, worker.STOP_SECONDS = watchdog.Watchdog.check, 1
watchdog.Watchdog.check = lambda self: (stuck := check(self)) and os.path.exists("examined") and stuck
"""


def test_a_hung_thread_makes_the_worker_unready_and_then_ends_it(site):
    hangs = {
        "keep default": HANG.format(module="stream_nb.service.upkeep.housekeeping", owner="Housekeeper", method="run"),
        "predict": HANG.format(module="stream_nb.worker.predictor", owner="Predictor", method="predict"),  # the loop
    }
    sites = {task: site(f"stall_timeout = 2\n{MULTINOMIAL}") for task in hangs}  # side by side, to wait only once
    workers = {task: ProbedWorker(sites[task], prelude=prelude) for task, prelude in hangs.items()}
    for task, worker in workers.items():
        worker.wait_until_ready()
        (worker.directory / "hang").touch()
        worker.wait_until_unready(f"`{task}` has made no progress")
        assert (worker.metric("task_stalled", task=task), worker.metric("worker_ready")) == (1, 0)
        eventually(lambda: f"`{task}`" in stalls_named_by_doctor(sites[task]))  # noqa: B023
        (worker.directory / "examined").touch()
    eventually(lambda: not any(worker.running for worker in workers.values()))
    assert all("is stuck" in worker.log.read_text().splitlines()[-1] for worker in workers.values())


def test_without_redis_a_worker_is_unready_but_stays_and_shows_no_stale_figure(servers, tmp_path):
    with (
        RedisServer(tmp_path / "redis") as redis,
        Site(servers.brokers, redis.url, tmp_path, f"stall_timeout = 2\n{MULTINOMIAL}") as site,
    ):
        worker = ProbedWorker(site)
        site.learn(LABELS)
        eventually(lambda: worker.metric("lag_records", kind="labeled") == 0)
        redis.kill()
        site.send("labeled", [{"text": "more pills", "label": "spam"}])
        worker.wait_until_unready("cannot use Redis")
        eventually(lambda: worker.metric("lag_records", kind="labeled") is None)
        eventually(lambda: worker.metric("lag_records", kind="unlabeled") == 0)
        assert f"did not learn for 1 s, although records wait in {site.topic('labeled')}" in stalls_named_by_doctor(
            site
        )
        stalled = lambda: re.findall(r"`learn` has made no progress for (\d+) s", worker.get("/readyz").text)  # noqa: E731
        eventually(lambda: any(int(seconds) >= 13 for seconds in stalled()))  # past the time to exit
        redis.start()
        worker.wait_until_ready()
        assert site.documents() == {"spam": 2, "ham": 1}


def test_one_partition_that_is_never_served_holds_progress_back(monkeypatch):
    monkeypatch.setattr(partition_progress, "MISSED_SECONDS", 0)
    progress = partition_progress.PartitionProgress(Task("predict"))
    busy, lost = ("chat", 0), ("chat", 1)
    progress.assign([busy, lost])
    progress.note_fetch([busy])
    first = progress.task.progressed_at
    for _ in range(2 * partition_progress.MISSED_FETCHES):
        progress.note_fetch([busy])
    assert progress.task.progressed_at <= first
    assert progress.task.cause == "Kafka does not answer for chat partition 1"
    progress.note_fetch([lost])
    assert (progress.task.progressed_at > first, progress.task.cause) == (True, None)


def test_a_learner_in_one_long_call_is_ended_only_if_that_call_stands_still():
    task, steps, stepped = Task("learn"), queue.Queue(), queue.Queue()
    watchdog = Watchdog(Settings(stall_timeout=2, session_timeout=3), {"learn": task})

    def load():
        stepped.put(None)
        while steps.get():
            stepped.put(None)

    def step():
        steps.put(True)
        stepped.get()

    threading.Thread(target=Background(print).retry, args=(load,), kwargs={"task": task}, daemon=True).start()
    stepped.get()
    for _ in range(50):  # the worker would exit after 20 checks
        step()
        assert watchdog.check() is None
    eventually(lambda: [watchdog.check() for _ in range(25)][-1] == "learn")
    steps.put(False)


def test_a_model_that_never_loads_whole_is_no_progress(site, monkeypatch):
    def diverge(_):
        raise Diverged

    monkeypatch.setattr("stream_nb.service.background.QUIET_RELOADS", 2)
    monkeypatch.setattr(Replica, "refresh", diverge)
    background = Background(print)
    try:
        background.follow_models(site().deployment)
        task = background.tasks["follow default"]
        began = task.progressed_at
        assert "cannot be loaded whole" in eventually(lambda: task.cause)
        assert task.progressed_at == began
    finally:
        background.stopping.set()


def test_the_watchdog_keeps_no_buffers_alive_through_the_frames_that_it_samples():
    watchdog = Watchdog(Settings(), {"idle": Task("idle", threading.Thread())})

    def work():
        buffer = np.empty(1)
        watchdog.check()
        return weakref.ref(buffer)

    gc.disable()  # a worker collects very rarely
    try:
        assert work()() is None
    finally:
        gc.enable()


def test_the_health_server_listens_on_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    serve_health("::1", port := free_port(), lambda: ["a reason"], lambda: None)
    answer = httpx.get(f"http://[::1]:{port}/readyz", trust_env=False)
    assert (answer.status_code, answer.text) == (503, "not ready\na reason\n")
