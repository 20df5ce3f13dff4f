"""Faults of the brokers, and changes that their operator makes. None loses a record."""

import time

from kafka.admin import ConfigResource, ConfigResourceType

from benchmarks.faults.kafka_cluster import OFFSETS_TOPIC, acl
from benchmarks.faults.scene import Scene
from benchmarks.faults.waiting import Violation
from benchmarks.faults.worker_faults import worker_joins, worker_killed
from stream_nb.kafka.client import ROLES
from stream_nb.local.servers import KafkaServer

LONG_OUTAGE = 70  # seconds
GRANTS = [
    *(("WRITE", "TOPIC", role) for role in ("predictions", "dead-letters", "labeled")),
    *(("READ", "TOPIC", role) for role in ("labeled", "unlabeled", "control")),
    *(("READ", "GROUP", role) for role in ("learn", "predict")),
    ("ALL", "TOPIC", "*"),
]
GRANTS_THAT_ALL_NEED = [("WRITE", "TOPIC", "predictions"), ("READ", "TOPIC", "labeled"), ("READ", "TOPIC", "unlabeled")]


def coordinator_moved(scene: Scene) -> None:
    """Move the groups' coordinator. Half the time a worker then joins, so that the others must find the new one."""
    scene.kafka.move_leaders(OFFSETS_TOPIC)
    if scene.random.random() < 0.5:
        worker_joins(scene)


def partitions_reassigned(scene: Scene) -> None:
    """Take each of the deployment's partitions off one broker and then copy it back, with new leaders each time."""
    scene.kafka.start()
    partitions, brokers = scene.kafka.partitions(*map(scene.settings.topic, ROLES)), list(scene.kafka.brokers)
    for replicas in (len(brokers) - 1, len(brokers)):
        scene.kafka.reassign({partition: scene.random.sample(brokers, replicas) for partition in partitions})


def broker_restarted(scene: Scene) -> None:
    broker = _any_broker(scene)
    scene.random.choice([broker.stop, broker.kill])()
    broker.start()


def broker_stays_down(scene: Scene) -> None:
    """Kill a broker and add a worker. The broker stays down until a later fault needs all three."""
    _any_broker(scene).kill()
    scene.kafka.wait_until_in_sync()
    worker_joins(scene)
    scene.check()


def broker_frozen(scene: Scene) -> None:
    """Pause a broker until the others have taken over. Its connections stay open, and never answer."""
    (broker := _any_broker(scene)).pause()
    scene.linger(7, 9)
    broker.resume()


def _any_broker(scene: Scene) -> KafkaServer:
    """Start any broker that is down, and return the coordinator or a random one."""
    scene.kafka.start()
    broker = scene.random.choice([scene.kafka.coordinator(), scene.random.choice(list(scene.kafka.brokers.values()))])
    scene.note(broker.directory.name)
    return broker


def kafka_killed(scene: Scene) -> None:
    scene.kafka.kill()
    scene.kafka.start()


def kafka_away_for_long(scene: Scene) -> None:
    """Keep every broker down for over a minute, during which one worker is stopped and another starts."""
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
    scene.kafka.start()


def partitions_added(scene: Scene) -> None:
    total, topics = scene.load.partitions + 1, [scene.settings.topic(role) for role in ("labeled", "unlabeled")]
    with scene.kafka.start().admin() as admin:
        admin.create_partitions(dict.fromkeys(topics, total))
    scene.load.reconnect(total)


def output_refused(scene: Scene) -> None:
    """Refuse all predictions, and kill a worker meanwhile: an offset committed too early would lose some."""

    def limit_records_to(size: int) -> None:
        topic = scene.settings.topic("predictions")
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {"max.message.bytes": str(size)})
        scene.kafka.until_done(lambda admin: admin.alter_configs([resource])["topic"][topic] != "OK")

    limit_records_to(1)
    scene.linger(1.5, 2.5)
    worker_killed(scene)
    limit_records_to(1_048_588)


def grant_taken(scene: Scene) -> None:
    """Take one grant away for a few seconds. The workers must go on by themselves once it is back."""
    with scene.kafka.acls(_denial(scene, GRANTS)):
        scene.linger(1.5, 3)


def grant_taken_for_long(scene: Scene) -> None:
    """Take away a grant that every worker needs, until each of them says that it is not ready."""
    scene.workers.wait_until_ready()
    with scene.kafka.acls(_denial(scene, GRANTS_THAT_ALL_NEED)):
        scene.workers.wait_until_none_is_ready()


def _denial(scene: Scene, grants: list[tuple[str, str, str]]) -> object:
    operation, resource, role = scene.random.choice(grants)
    scene.note(f"{operation} on {resource} {role}")
    return acl(operation, resource, f"{scene.settings.name}.{role}", "DENY")
