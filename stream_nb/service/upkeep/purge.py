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
from contextlib import closing

import msgspec
import numpy as np

from stream_nb.clock import now
from stream_nb.errors import InvalidInput, StreamNBError, Unavailable
from stream_nb.kafka.bulk import BatchPublisher, Entry
from stream_nb.kafka.client import Outgoing, Range, TooLarge, partition_of
from stream_nb.kafka.control import Purge
from stream_nb.service.deployment import Deployment
from stream_nb.service.erased_records import Identifier
from stream_nb.service.learning.copies import COPY_HEADER, ORIGINAL_HEADER, Copy
from stream_nb.service.learning.label_reader import LabelReader
from stream_nb.service.learning.slices import Slice
from stream_nb.service.learning.stored_labels import read_slices
from stream_nb.spec import milliseconds

log = logging.getLogger(__name__)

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
        for key, page in read_slices(deployment, unscanned, aborted=True):
            if (erased := identifier.erased(page)).any():
                cuts[key] = page.offsets[erased].item(-1) + 1
            origins = (copy.previous_offset(key) for copy in page.where(~erased).copies.values())
            moved[key].update(offset for offset in origins if offset >= first[key])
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


def _copy_survivors(
    deployment: Deployment, identifier: Identifier, ranges: list[Range], moved: dict[str, set[int]]
) -> Iterator[None]:
    cluster, topic = deployment.cluster, deployment.settings.topic("labeled")
    read_below = {partition: at.offset for partition, at in cluster.committed(deployment.group("learn")).items()}
    with closing(BatchPublisher(cluster, topic)) as publisher:
        for key, page in read_slices(deployment, ranges):
            deployment.control.refresh()  # so that no copy brings back what was erased since the scan
            has_copy = np.fromiter(map(moved[key].__contains__, page.offsets.tolist()), bool)
            survivors, partition = page.where(~has_copy & ~identifier.erased(page)), partition_of(key)
            copies = _copies_of(key, survivors, read_below.get(partition, 0))
            if unsent := publisher.send({partition.partition: copies}):
                rest = [Outgoing(topic, *copy, partition.partition) for copy in unsent]
                _publish_those_needed(deployment, survivors.rows(slice(-len(unsent), None)), rest)
            yield


def _copies_of(key: str, page: Slice, read_below: int) -> list[Entry]:
    originals, copies = page.original_headers(), list[Entry]()
    columns = page.records.keys(), page.records.values(), page.offsets.tolist(), page.arrivals()
    for row, (record_key, value, offset, at) in enumerate(zip(*columns, strict=True)):
        was_read = offset < read_below or (isinstance(at, Copy) and at.was_read)
        copy = Copy(at.log, at.partition, at.offset, at.timestamp, (key, offset), was_read)
        headers = [(ORIGINAL_HEADER, originals[row])] if row in originals else []
        headers.append((COPY_HEADER, msgspec.json.encode(copy)))
        copies.append((record_key if len(record_key or b"") <= LONGEST_KEY else None, value, headers))
    return copies


def _publish_those_needed(deployment: Deployment, page: Slice, copies: list[Outgoing]) -> None:
    """Publish the page's copies. If one is too large for the topic, raise, unless no model could learn it anyway."""
    try:
        deployment.cluster.publish(copies)
    except TooLarge as error:
        if len(copies) > 1:
            for row, copy in enumerate(copies):
                _publish_those_needed(deployment, page.rows(slice(row, row + 1)), [copy])
        elif not LabelReader(deployment).read(page)[1].errors:
            raise InvalidInput(f"cannot copy a label within {page.log.topic}: {error}") from None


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
