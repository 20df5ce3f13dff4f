"""Erasures that also purge Kafka, while labels keep coming."""

from contextlib import closing

from kafka import KafkaConsumer

from benchmarks.faults.scene import Scene
from benchmarks.faults.waiting import Violation, wait_until_none
from stream_nb.local.own_process import OwnProcess


class _Command(OwnProcess):
    title = "command"
    ready_line = ""


def purged(scene: Scene) -> None:
    """Erase an author at once. Kafka must then hold none of their records, nor any that a killed purge left."""
    author = scene.load.retire_author()
    scene.command("erase", "--author", author, "--yes", "--now")
    scene.load.forget_author(author)
    _require_purged(scene)
    if not scene.needs_import and scene.random.random() < 0.5:
        scene.check()
        scene.command("rebuild", "--wait")


def purge_killed(scene: Scene) -> None:
    """Kill `erase --now` soon after it has recorded the erasure, and leave its work unfinished."""
    author, recorded = scene.load.retire_author(), _control_end(scene)
    arguments = "erase", "--author", author, "--yes", "--now", "--config", str(scene.config)
    command = _Command(scene.directory / f"erase-{author}", arguments, {}).start()
    try:
        wait_until_none(lambda: command.running and _control_end(scene) == recorded and "the erasure is not recorded")
        scene.linger(0, 1)
        scene.note("killed midway" if command.running else "it had ended")
    finally:
        command.kill()
    scene.command("erase", "--author", author, "--yes")  # in case the new control record was not the erasure
    scene.load.forget_author(author)


def _control_end(scene: Scene) -> int:
    return sum(scene.ends("control").values())


def _require_purged(scene: Scene) -> None:
    ends, names = scene.ends("labeled"), [f'"{author}"'.encode() for author in scene.load.retired]
    with closing(KafkaConsumer(bootstrap_servers=scene.kafka.address, fetch_max_wait_ms=20)) as consumer:

        def complaint() -> str | None:
            for records in consumer.poll(100, max_records=100_000).values():
                if kept := [r for r in records if b'"text"' in r.value and any(name in r.value for name in names)]:
                    raise Violation(f"Kafka still holds erased text after a purge: {kept[0]}")
            return "labels are unread" if any(consumer.position(p) < end for p, end in ends.items()) else None

        consumer.assign(list(ends))
        consumer.seek_to_beginning()
        wait_until_none(complaint)
