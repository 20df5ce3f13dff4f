"""Faults of Redis. In a Redis Cluster, each meets the shard of one of the models."""

from collections import defaultdict

from benchmarks.faults.scene import WAY_ON, Scene
from benchmarks.faults.waiting import wait_until_none
from benchmarks.faults.worker_faults import worker_killed


def redis_restarted(scene: Scene) -> None:
    scene.workers.wait_until_ready()
    primary = scene.any_primary()
    scene.random.choice([primary.kill, primary.stop])()
    scene.linger(0.2, 1)
    scene.require_predictions()
    primary.start()


def redis_frozen_for_long(scene: Scene) -> None:
    """Pause Redis, so that it accepts connections and never answers, and replace a worker meanwhile."""
    if len(scene.workers.live) == 1:
        scene.workers.add()
    scene.workers.wait_until_ready()
    for node in scene.redis.nodes:
        node.pause()
    worker_killed(scene)
    scene.workers.wait_until_none_is_ready()
    scene.require_predictions()
    for node in scene.redis.nodes:
        node.resume()


def redis_restored(scene: Scene) -> None:
    snapshot = scene.snapshot or scene.take_snapshot()
    scene.check()  # what the restore takes back is relearned, which would hide a miscount
    scene.linger(0.3, 1)
    scene.restore(snapshot)


def redis_wiped(scene: Scene) -> None:
    scene.check()
    scene.linger(0.1, 0.5)
    primary = scene.any_primary()
    if scene.random.random() < 0.5:
        primary.call("FLUSHALL")
    else:
        scene.restore((primary, None))
    if scene.needs_import:
        scene.workers.require_all_to_refuse(*WAY_ON)
        scene.import_models()
        scene.workers.replenish()


def redis_key_lost(scene: Scene) -> None:
    """Delete one key, with the same chance for each kind of key. The workers must repair the model from Kafka."""
    scene.check()
    kinds = defaultdict(list)
    for primary in scene.redis.primaries:
        for key in sorted(primary.call("KEYS", f"*{scene.settings.name}[:}}]*")):
            kinds[key.rpartition(b":")[2].rstrip(b"0123456789")].append((primary, key))
    primary, key = scene.random.choice(kinds[scene.random.choice(sorted(kinds))])
    scene.note(key.decode())
    primary.call("DEL", key)


def redis_full(scene: Scene) -> None:
    scene.workers.wait_until_ready()
    (primary := scene.any_primary()).call("CONFIG", "SET", "maxmemory", 1)
    scene.linger(0.5, 2)
    scene.require_predictions()
    primary.call("CONFIG", "SET", "maxmemory", 0)


def redis_failed_over(scene: Scene) -> None:
    """Promote a replica that missed the last writes. Half the time, the old primary takes more for a while."""
    old = scene.any_primary()
    old.proxy.starving_replica = True
    scene.linger(0.3, 1)
    if scene.random.random() < 0.5:
        old.kill()
    scene.redis.fail_over(old, force=True)
    scene.linger(0, 1)
    old.kill()
    old.proxy.starving_replica = False
    old.start()


def redis_resharded(scene: Scene) -> None:
    """Move the slot of a model, or of the deployment's other keys, and leave it half moved for a moment."""
    scene.redis.wait_until_settled()
    scene.note(tag := scene.random.choice([*scene.model_tags, f"{{{scene.settings.name}}}"]))
    with scene.redis.moving_slot(tag):
        scene.linger(0.3, 1.5)
    scene.snapshot = None  # its keys may now belong to another shard


def redis_reply_lost(scene: Scene) -> None:
    proxy = scene.any_primary().proxy
    proxy.replies_to_lose = scene.random.randint(1, 4)
    wait_until_none(lambda: proxy.replies_to_lose > 0 and "no worker is learning")
