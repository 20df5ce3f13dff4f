"""The faults. Most return before the service has recovered, so that the next one meets it recovering."""

import time
from collections.abc import Callable

from kafka.admin import ConfigResource, ConfigResourceType

from benchmarks.faults.scene import SESSION_SECONDS, Scene
from benchmarks.faults.waiting import Violation, wait_until_none
from stream_nb.kafka.client import partition_of

Fault = Callable[[Scene], None]

LONG_OUTAGE = 70  # seconds
PAST_WATCHDOG = 2 * SESSION_SECONDS + 24  # longer than a worker may be stuck before it exits
WAY_ON = "stream-nb import", "rebuild --skip-missing"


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
    scene.workers.wait_until_ready()
    (worker := scene.any_worker()).pause()
    time.sleep(PAST_WATCHDOG)
    worker.resume()


def worker_joins(scene: Scene) -> None:
    scene.workers.add()


def worker_leaves(scene: Scene) -> None:
    if len(scene.workers.live) == 1:
        scene.workers.add()
    scene.workers.terminate(scene.workers.live[0])


def worker_stuck(scene: Scene) -> None:
    """Start a worker whose session time-out the broker refuses. It must exit, where Faust would idle for ever."""
    scene.workers.start_outsider(STREAM_NB_SESSION_TIMEOUT="1").require_refusal("session_timeout")


def kafka_restarted(scene: Scene) -> None:
    scene.kafka.stop()
    scene.start_kafka()


def kafka_killed(scene: Scene) -> None:
    scene.kafka.kill()
    scene.start_kafka()


def kafka_away_for_long(scene: Scene) -> None:
    """Keep Kafka down for over a minute, during which one worker is stopped and another starts."""
    scene.workers.wait_until_ready()
    scene.kafka.kill()
    back_at = time.monotonic() + LONG_OUTAGE
    scene.workers.terminate(scene.any_worker())
    scene.workers.add()
    before = [len(worker.lines()) for worker in scene.workers.live]
    time.sleep(back_at - time.monotonic())
    for worker, earlier in zip(scene.workers.live, before, strict=True):
        lines = worker.lines()[earlier:]
        if len(lines) > 12 or not any("Kafka" in line for line in lines):
            raise Violation(f"{worker.name} should name the outage now and then, but logged {lines}")
    scene.start_kafka()


def partitions_added(scene: Scene) -> None:
    total = scene.load.partitions + 1
    with scene.deployment.cluster.admin() as admin:
        admin.create_partitions({scene.settings.topic(role): total for role in ("labeled", "unlabeled")})
    scene.load.reconnect(total)


def output_refused(scene: Scene) -> None:
    """Refuse all predictions, and kill a worker meanwhile: an offset committed too early would lose some."""

    def limit_records_to(size: int) -> None:
        topic = scene.settings.topic("predictions")
        with scene.deployment.cluster.admin() as admin:
            admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {"max.message.bytes": str(size)})])

    limit_records_to(1)
    scene.linger(1.5, 2.5)
    worker_killed(scene)
    limit_records_to(1_048_588)


def redis_restarted(scene: Scene) -> None:
    scene.workers.wait_until_ready()
    scene.random.choice([scene.redis.primary.kill, scene.redis.primary.stop])()
    scene.linger(0.2, 1)
    scene.require_predictions()
    scene.redis.primary.start()


def redis_frozen_for_long(scene: Scene) -> None:
    """Pause Redis, so that it accepts connections and never answers, and replace a worker meanwhile."""
    if len(scene.workers.live) == 1:
        scene.workers.add()
    scene.workers.wait_until_ready()
    scene.redis.primary.pause()
    worker_killed(scene)
    time.sleep(PAST_WATCHDOG)
    scene.require_predictions()
    scene.redis.primary.resume()


def redis_restored(scene: Scene) -> None:
    primary = scene.redis.primary
    snapshot = scene.snapshot or primary.snapshot()
    scene.check()  # what the restore takes back is relearned, which would hide a miscount
    scene.linger(0.3, 1)
    primary.kill()
    primary.replace_data(snapshot)
    primary.start()
    if not primary.call("DBSIZE"):
        raise RuntimeError("Redis did not load the snapshot")


def redis_wiped(scene: Scene) -> None:
    scene.check()
    scene.linger(0.1, 0.5)
    primary = scene.redis.primary
    if scene.random.random() < 0.5:
        primary.call("FLUSHALL")
    else:
        primary.kill()
        primary.replace_data(None)
        primary.start()
    if scene.needs_import:
        scene.workers.require_all_to_refuse(*WAY_ON)
        scene.import_models()
        scene.workers.replenish()


def redis_full(scene: Scene) -> None:
    scene.workers.wait_until_ready()
    scene.redis.primary.call("CONFIG", "SET", "maxmemory", 1)
    scene.linger(0.5, 2)
    scene.require_predictions()
    scene.redis.primary.call("CONFIG", "SET", "maxmemory", 0)


def redis_failed_over(scene: Scene) -> None:
    """Promote a replica that missed the last writes. Half the time, the old primary takes more for a while."""
    old = scene.redis.primary
    scene.redis.wait_for_replica()
    old.proxy.starving_replica = True
    scene.linger(0.3, 1)
    if scene.random.random() < 0.5:
        old.kill()
    scene.redis.promote_replica()
    scene.linger(0, 1)
    old.kill()
    old.proxy.starving_replica = False
    old.start()


def redis_reply_lost(scene: Scene) -> None:
    proxy = scene.redis.primary.proxy
    proxy.replies_to_lose = scene.random.randint(1, 4)
    wait_until_none(lambda: proxy.replies_to_lose > 0 and "no worker is learning")


def trimmed_then_imported(scene: Scene) -> None:
    """Trim the labeled topic, restore Redis to before the trim, and recover by importing an export."""
    primary = scene.redis.primary
    scene.check()
    snapshot = primary.snapshot()
    scene.linger(1, 2)
    with scene.load.held():
        ends = _labeled_ends(scene)
        _wait_until_learned(scene, ends)
    scene.linger(0.1, 0.5)
    scene.export_models()
    _trim(scene, ends)
    primary.kill()
    primary.replace_data(snapshot)
    primary.start()
    scene.workers.require_all_to_refuse("trimmed", *WAY_ON)
    scene.import_models()
    _go_on(scene)


def trimmed_then_skipped(scene: Scene) -> None:
    """Trim labels that no worker has seen, so that what remains is known exactly, and rebuild without them."""
    with scene.load.held():
        scene.check()
        _wait_until_learned(scene, _labeled_ends(scene))
        for worker in scene.workers.live:
            worker.pause()
        time.sleep(1)  # until the broker has answered their last fetches
        scene.load.send_doomed_labels()
        _trim(scene, _labeled_ends(scene))
    for worker in scene.workers.live:
        worker.resume()
    scene.workers.require_all_to_refuse("trimmed", *WAY_ON)
    scene.command("rebuild", "--skip-missing")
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
        with scene.deployment.cluster.admin() as admin:
            admin.delete_topics([topic])
            scene.linger(0.2, 1.5)
            shape = {"num_partitions": scene.load.partitions, "replication_factor": 1}
            admin.create_topics({topic: shape | {"configs": {"message.timestamp.type": "LogAppendTime"}}})
            admin.wait_for_topics([topic])
        scene.load.reconnect(scene.load.partitions)
    scene.workers.require_all_to_refuse(topic, "deleted")
    scene.workers.start_outsider().require_refusal("deleted and made again", *WAY_ON)


def _labeled_ends(scene: Scene) -> dict[str, int]:
    return scene.deployment.cluster.offsets(scene.deployment.logs("labeled"), "end")


def _wait_until_learned(scene: Scene, ends: dict[str, int]) -> None:
    builds = [catalog.require() for catalog in scene.deployment.catalogs.values()]
    wait_until_none(lambda: not all(build.state().has_read(ends) for build in builds) and "labels are still unread")


def _trim(scene: Scene, offsets: dict[str, int]) -> None:
    with scene.deployment.cluster.admin() as admin:
        admin.delete_records({partition_of(key): offset for key, offset in offsets.items()})


def _go_on(scene: Scene) -> None:
    scene.needs_import, scene.snapshot = True, None
    scene.workers.replenish()


# A round has each of COMMON the given number of times, one of HISTORY_LOSSES and one of SLOW.
COMMON: dict[Fault, int] = {
    worker_killed: 3,
    worker_terminated: 2,
    worker_paused: 2,
    worker_joins: 1,
    worker_leaves: 1,
    kafka_killed: 1,
    partitions_added: 1,
    output_refused: 1,
    redis_restarted: 2,
    redis_restored: 2,
    redis_wiped: 2,
    redis_full: 1,
    redis_failed_over: 2,
    redis_reply_lost: 2,
}
HISTORY_LOSSES: list[Fault] = [trimmed_then_imported, deleted_then_skipped, trimmed_then_skipped, deleted_then_imported]
SLOW: list[Fault] = [
    *(kafka_restarted, worker_stuck),
    *(kafka_restarted, kafka_away_for_long),
    *(kafka_restarted, worker_paused_for_long),
    *(kafka_restarted, redis_frozen_for_long),
]
BY_NAME = {fault.__name__: fault for fault in (*COMMON, *HISTORY_LOSSES, *SLOW)}
