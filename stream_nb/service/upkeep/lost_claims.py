"""Finding the claims of a ledger that Kafka has lost. Offsets show neither compaction nor an overwritten truncation."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from stream_nb.ledger.claim_batch import PARTITION, Claims
from stream_nb.partitions import topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.copies import COPY_HEADER, Original, first_arrival, parse_copy
from stream_nb.store.audit import salvage
from stream_nb.store.build import Build
from stream_nb.store.state import Progress


def lost_claims(deployment: Deployment, old: Build, progress: Mapping[str, Progress]) -> Iterator[Claims]:
    """Yield the claims in `old`'s sound pages that a build with this `progress` cannot get from Kafka."""
    arrivals = _Arrivals(deployment, progress)
    for claims in salvage(old, None):
        lost = claims.where(arrivals.lack(claims))
        if len(lost):
            arrivals.catch_up()
            lost = lost.where(arrivals.lack(lost))
            deployment.control.refresh()  # afterwards, since a purge deletes what has been erased
            cover = deployment.control.removals().cover
            lost = lost.where(~np.fromiter(map(cover, lost.ids, lost), bool))
        if len(lost):
            yield lost


class _Arrivals:
    """Where and when each record that the build would read first arrived, as hashes."""

    def __init__(self, deployment: Deployment, progress: Mapping[str, Progress]) -> None:
        self._deployment, self._progress = deployment, progress
        self._starts: dict[str, int] = {}
        self._reached: dict[str, int] = {}
        self._hashes = np.empty(0, np.int64)  # sorted

    def lack(self, claims: Claims) -> NDArray[np.bool_]:
        places = zip(claims.logs, *claims.numbers[:, PARTITION:].T.tolist(), strict=True)
        hashes = np.fromiter(map(hash, places), np.int64)
        return np.equal(self._hashes.searchsorted(hashes), self._hashes.searchsorted(hashes, "right"))

    def catch_up(self) -> None:
        """Read to the topics' ends. Begin again if records are deleted meanwhile, as their copies then count."""
        cluster, logs, ends = self._deployment.cluster, self._deployment.logs("labeled"), None
        while True:
            first = cluster.offsets(logs, "first")
            starts = {key: max(at, self._progress.get(key, Progress(0)).start) for key, at in first.items()}
            if starts != self._starts:
                self._starts, self._reached, self._hashes = starts, starts, self._hashes[:0]
            elif ends is not None:
                return
            ends = cluster.offsets(logs, "end")
            if len(found := np.fromiter(self._read(ends), np.int64)):
                self._hashes = np.sort(np.append(self._hashes, found))
            self._reached = ends

    def _read(self, ends: Mapping[str, int]) -> Iterator[int]:
        own_topic = self._deployment.settings.topic("labeled")
        for key, record in self._deployment.cluster.read((key, self._reached[key], end) for key, end in ends.items()):
            headers = dict(record.headers) if record.headers and topic_of(key) == own_topic else {}
            copy = parse_copy(headers.get(COPY_HEADER))
            # A build passes over the copy of a record that it expects to read itself.
            if record.value is not None and not (copy and copy.offset >= self._starts.get(copy.key, np.inf)):
                place = first_arrival(headers, Original.place_of(key, record))
                yield hash((place.log, place.partition, place.offset, place.timestamp))
