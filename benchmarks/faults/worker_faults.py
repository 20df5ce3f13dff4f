"""Faults of the workers themselves."""

import time

from benchmarks.faults.scene import PARTITIONS, SESSION_SECONDS, Scene


def worker_killed(scene: Scene) -> None:
    scene.workers.kill(scene.any_worker())
    scene.workers.replenish()


def worker_terminated(scene: Scene) -> None:
    scene.workers.terminate(scene.any_worker())
    scene.workers.replenish()


def worker_paused(scene: Scene) -> None:
    worker = scene.random.choice([worker for worker in scene.workers.live if worker.ready] or scene.workers.live)
    worker.pause()
    scene.linger(SESSION_SECONDS + 0.5, SESSION_SECONDS + 2)
    worker.resume()


def worker_paused_for_long(scene: Scene) -> None:
    """Pause a worker for longer than it may be stalled. It must not take that for being stuck."""
    scene.workers.wait_until_ready()
    (worker := scene.any_worker()).pause()
    time.sleep(scene.settings.stall_timeout + 2)
    worker.resume()


def worker_joins(scene: Scene) -> None:
    if len(scene.workers.live) == PARTITIONS:
        worker_leaves(scene)
    scene.workers.add()


def worker_leaves(scene: Scene) -> None:
    if len(scene.workers.live) == 1:
        scene.workers.add()
    scene.workers.terminate(scene.workers.live[0])


def worker_stuck(scene: Scene) -> None:
    """Start a worker whose session time-out the broker refuses. It must exit, where Faust would idle for ever."""
    scene.workers.start_outsider(STREAM_NB_SESSION_TIMEOUT="1").require_refusal("session_timeout")
