"""Taking erased records out of `<name>.labeled`, which otherwise keeps everything.

Kafka deletes only the start of a partition. So a purge goes in three steps, and is safe to stop or repeat at any point:

1. Append a copy of every other record up to the partition's last erased one.
2. Say so in the control topic, so that a learner takes the copies for those records.
3. Delete the start of the partition.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from stream_nb.clock import now
from stream_nb.errors import InvalidInput, StreamNBError, Unavailable
from stream_nb.kafka.client import Outgoing, TooLarge, partition_of
from stream_nb.kafka.control import Purge
from stream_nb.kafka.paging import in_pages
from stream_nb.service.deployment import Deployment
from stream_nb.service.erased_records import Identifier
from stream_nb.service.learning.copies import COPY_HEADER, ORIGINAL_HEADER, Copy, Original, parse_copy
from stream_nb.service.learning.label_reader import LabelReader
from stream_nb.spec import milliseconds

log = logging.getLogger(__name__)

PAGE = 2000
LONGEST_KEY = 8000  # bytes; a longer key is no id, and could keep its copy from fitting
IN_FLIGHT = 60_000  # milliseconds after an erasure in which a worker may still publish a copy that it had prepared
RETRY_SECONDS = 5.0, 3600.0  # after the first failure, and at most


class Purger:
    """Purges once an erasure is `purge_after` old, a page at each call of `run`. One purge serves all erasures."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._delay = deployment, milliseconds(deployment.settings.purge_after)
        self._steps: Iterator[None] | None = None
        self._retry_at, self._pause = 0.0, RETRY_SECONDS[0]

    def run(self) -> None:
        oldest = self._deployment.control.oldest_unpurged
        if self._steps is None and oldest and oldest + self._delay <= now() and time.monotonic() >= self._retry_at:
            self._steps = self._purge()
        try:
            next(self._steps or iter(()))
        except StopIteration:
            self._steps = None
        except StreamNBError as error:
            log.warning("could not purge erased records, and will try again in %d s: %s", self._pause, error)
            self._steps, self._retry_at = None, time.monotonic() + self._pause
            self._pause = min(2 * self._pause, RETRY_SECONDS[1])

    def _purge(self) -> Iterator[None]:
        control = self._deployment.control
        # The latest erasures are purged too, but stay listed, so that the next purge looks for them once more.
        done = Purge({}, control.removed_below, now() - min(self._delay, IN_FLIGHT))
        yield from purge_steps(self._deployment)
        control.publish([done])
        self._pause = RETRY_SECONDS[0]


def purge(deployment: Deployment) -> None:
    """Return once `<name>.labeled` holds no record that an erasure covers."""
    for _ in purge_steps(deployment):
        pass


def purge_steps(deployment: Deployment) -> Iterator[None]:
    """Purge, yielding after each page. Labels may arrive, and other purges may run, meanwhile."""
    cluster, control, identifier = deployment.cluster, deployment.control, Identifier(deployment)
    logs, scanned = cluster.logs([deployment.settings.topic("labeled")]), dict[str, int]()
    moved: dict[str, set[int]] = defaultdict(set)  # offsets that have a copy, as after a purge that was cut short
    while True:  # until what was appended meanwhile is clean too
        control.refresh()
        first, written = cluster.offsets(logs, "first"), cluster.offsets(logs, "written")
        cuts: dict[str, int] = {}  # by partition, one past its last erased record
        unscanned = [(key, max(first[key], scanned.get(key, 0)), end) for key, end in written.items()]
        for page in pages(cluster.read(unscanned, aborted=True)):
            for key, record in page:
                if record.value and identifier.of_label(key, record).is_erased(control.removals()):
                    cuts[key] = record.offset + 1
                elif copy := parse_copy(dict(record.headers).get(COPY_HEADER)):
                    moved[key].add(copy.previous_offset(key))
            yield
        if not cuts:
            return
        stable = cluster.offsets(logs, "end")
        if any(cut > stable[key] for key, cut in cuts.items()):
            raise Unavailable(f"a producer's transaction is open on {logs[0].topic}; try again once it has ended")
        # This deletes nothing, but fails before anything is copied if Kafka will not let these credentials delete.
        cluster.delete_records({key: first[key] for key in cuts})
        yield from _copy_survivors(deployment, identifier, [(key, first[key], cut) for key, cut in cuts.items()], moved)
        _record(deployment, cuts)
        cluster.delete_records(cuts)
        log.info("purged erased records from %d partitions of %s", len(cuts), logs[0].topic)
        scanned = written


def pages(records: Iterator[tuple[str, Any]]) -> Iterator[list[tuple[str, Any]]]:
    """Group what `Cluster.read` yields into pages of bounded size."""
    return in_pages(records, PAGE, lambda pair: pair[1])


def _copy_survivors(
    deployment: Deployment, identifier: Identifier, ranges: list[tuple[str, int, int]], moved: dict[str, set[int]]
) -> Iterator[None]:
    cluster, control = deployment.cluster, deployment.control
    read_below = {partition: at.offset for partition, at in cluster.committed(deployment.group("learn")).items()}
    for page in pages(cluster.read(ranges)):
        control.refresh()
        survivors = [
            (key, record, _copy_of(key, record, record.offset < read_below.get(partition_of(key), 0)))
            for key, record in page
            if record.value is not None
            and record.offset not in moved[key]
            and not identifier.of_label(key, record).is_erased(control.removals())
        ]
        try:
            cluster.publish(copy for _, _, copy in survivors)
        except TooLarge:
            for survivor in survivors:
                _publish_if_needed(deployment, *survivor)
        yield


def _copy_of(key: str, record: Any, was_read: bool) -> Outgoing:
    headers = dict(record.headers)
    earlier = parse_copy(headers.get(COPY_HEADER)) or Copy(*astuple(Original.place_of(key, record)))
    copy = replace(earlier, moved_from=(key, record.offset), was_read=earlier.was_read or was_read)
    kept = [(ORIGINAL_HEADER, headers[ORIGINAL_HEADER])] if ORIGINAL_HEADER in headers else []
    record_key = record.key if len(record.key or b"") <= LONGEST_KEY else None
    return Outgoing(
        record.topic, record_key, record.value, [*kept, (COPY_HEADER, msgspec.json.encode(copy))], record.partition
    )


def _publish_if_needed(deployment: Deployment, key: str, record: Any, copy: Outgoing) -> None:
    """Publish one copy. If it is too large for the topic, raise, unless no model could learn it anyway."""
    try:
        deployment.cluster.publish([copy])
    except TooLarge as error:
        if not LabelReader(deployment).read_parsed(key, [record]).errors:
            raise InvalidInput(f"cannot copy a label within {record.topic}: {error}") from None


def _record(deployment: Deployment, cuts: dict[str, int]) -> None:
    """Record which offsets have copies. Any that something other than a purge deleted are left out."""
    cluster, control = deployment.cluster, deployment.control
    first = cluster.offsets(cluster.logs([deployment.settings.topic("labeled")]), "first")
    control.refresh()
    copied = {}
    for key, cut in cuts.items():
        if key not in first:
            raise Unavailable(f"{deployment.settings.topic('labeled')} was deleted and made again during the purge")
        start, end = control.purged.get(key, (0, 0))
        copied[key] = start if first[key] <= end else first[key], max(cut, first[key])
    control.publish([Purge(copied)])
