"""Erasures that also purge Kafka, while labels keep coming."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaConsumer

from benchmarks.faults.scene import Scene
from benchmarks.faults.waiting import Violation, wait_until_none
from stream_nb.local.own_process import OwnProcess
from stream_nb.service.learning.copies import COPY_HEADER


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
    """Kill `erase --now` once it has copied a record, or recorded that it has copied all, and leave it unfinished."""
    author, while_copying = scene.load.retire_author(), scene.random.random() < 0.7
    arguments = "erase", "--author", author, "--yes", "--now", "--config", str(scene.config)
    command, seen = _Command(scene.directory / f"erase-{author}", arguments, {}), []

    def complaint() -> str | None:
        seen.extend(record for records in consumer.poll(50).values() for record in records)
        # The first control record is the erasure.
        reached = any(COPY_HEADER in dict(record.headers) for record in seen) if while_copying else len(seen) > 1
        return "the purge has not got far enough" if command.running and not reached else None

    with _consumer(scene, ends := scene.ends("labeled" if while_copying else "control")) as consumer:
        for partition, end in ends.items():
            consumer.seek(partition, end)
        try:
            command.start()
            wait_until_none(complaint)
            killed = command.running
        finally:
            command.kill()
    scene.note(("killed while copying" if while_copying else "killed after copying") if killed else "it had ended")
    if not killed:  # perhaps by an outage, before it recorded the erasure
        scene.command("erase", "--author", author, "--yes")
    scene.load.forget_author(author)


@contextmanager
def _consumer(scene: Scene, partitions: Iterable[Any]) -> Iterator[Any]:
    with closing(KafkaConsumer(bootstrap_servers=scene.kafka.address, fetch_max_wait_ms=20)) as consumer:
        consumer.assign(list(partitions))
        yield consumer


def _require_purged(scene: Scene) -> None:
    ends, names = scene.ends("labeled"), [f'"{author}"'.encode() for author in scene.load.retired]
    with _consumer(scene, ends) as consumer:

        def complaint() -> str | None:
            for records in consumer.poll(100, max_records=100_000).values():
                if kept := [r for r in records if b'"text"' in r.value and any(name in r.value for name in names)]:
                    raise Violation(f"Kafka still holds erased text after a purge: {kept[0]}")
            return "labels are unread" if any(consumer.position(p) < end for p, end in ends.items()) else None

        consumer.seek_to_beginning()
        wait_until_none(complaint)
