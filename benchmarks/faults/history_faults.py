"""Kafka loses labels, so the workers must stop, and the operator recovers as the manual says."""

import time
from typing import Any

from benchmarks.faults.scene import WAY_ON, Scene
from benchmarks.faults.waiting import wait_until_none
from stream_nb.errors import Unavailable


def trimmed_then_imported(scene: Scene) -> None:
    """Trim the labeled topic, restore Redis to before the trim, and recover by importing an export."""
    scene.check()
    snapshot = scene.take_snapshot()
    scene.linger(1, 2)
    with scene.load.held():
        ends = scene.ends("labeled")
        _wait_until_learned(scene)
    scene.linger(0.1, 0.5)
    scene.export_models()
    _trim(scene, ends)
    scene.restore(snapshot)
    scene.workers.require_all_to_refuse("trimmed", *WAY_ON)
    scene.import_models()
    _go_on(scene)


def trimmed_then_skipped(scene: Scene) -> None:
    """Trim labels that no worker has seen, so that what remains is known exactly, and rebuild without them."""
    with scene.load.held():
        scene.check()
        _wait_until_learned(scene)
        for worker in scene.workers.live:
            worker.pause()
        time.sleep(1)  # until the broker has answered their last fetches
        scene.load.send_doomed_labels()
        _trim(scene, scene.ends("labeled"))
    for worker in scene.workers.live:
        worker.resume()
    scene.workers.require_all_to_refuse("trimmed", *WAY_ON)
    scene.command("rebuild", "--skip-missing")
    scene.workers.replenish()
    scene.export_models()
    _go_on(scene)


def deleted_then_imported(scene: Scene) -> None:
    _make_labeled_topic_again(scene)
    scene.import_models()
    _go_on(scene)


def deleted_then_skipped(scene: Scene) -> None:
    _make_labeled_topic_again(scene)
    scene.command("rebuild", "--skip-missing")
    _go_on(scene)


def _make_labeled_topic_again(scene: Scene) -> None:
    topic = scene.settings.topic("labeled")
    with scene.load.held():
        scene.workers.wait_until_ready()
        scene.check()
        scene.export_models()
        with scene.kafka.start().admin() as admin:
            admin.delete_topics([topic])
            scene.linger(0.2, 1.5)
            shape = {"num_partitions": scene.load.partitions, "replication_factor": len(scene.kafka.brokers)}
            admin.create_topics({topic: shape | {"configs": {"message.timestamp.type": "LogAppendTime"}}})
            admin.wait_for_topics([topic])
        scene.load.reconnect(scene.load.partitions)
    scene.workers.require_all_to_refuse(topic, "deleted")
    scene.workers.start_outsider().require_refusal("deleted and made again", *WAY_ON)


def _wait_until_learned(scene: Scene) -> None:
    """Wait until Redis has the offsets of every label. Call it with the load held."""

    def complaint() -> str | None:
        ends = scene.deployment.cluster.offsets(scene.deployment.logs("labeled"), "end")
        builds = [catalog.require() for catalog in scene.deployment.catalogs.values()]
        return None if all(build.state().has_read(ends) for build in builds) else "labels are still unread"

    wait_until_none(complaint, despite=Unavailable)


def _trim(scene: Scene, offsets: dict[Any, int]) -> None:
    scene.kafka.until_done(lambda admin: not admin.delete_records(offsets))


def _go_on(scene: Scene) -> None:
    scene.needs_import, scene.snapshot = True, None
    scene.workers.replenish()
