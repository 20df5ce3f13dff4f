"""Where the predict agent reads from, and what it commits."""

import logging
from collections.abc import Collection, Iterable

from stream_nb.errors import Unavailable
from stream_nb.kafka.client import partition_of
from stream_nb.kafka.records import Partition, PartitionFetch
from stream_nb.kafka.truncation import ReadEpochs
from stream_nb.service.deployment import Deployment
from stream_nb.worker.transport import Commit

log = logging.getLogger(__name__)


class PredictOffsets:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._cluster, self._group = deployment, deployment.cluster, deployment.group("predict")
        self._starts: dict[Partition, int] = {}
        self.epochs = ReadEpochs(deployment.cluster)

    def mark_start(self) -> None:
        """With `start = "latest"`, commit the end offsets of topics that the group has never read."""
        if self._deployment.settings.start == "latest":
            ends = self._cluster.offsets(self._deployment.logs("unlabeled"), "end")
            self._starts = {partition_of(key): end for key, end in ends.items()}
            if starts := self.uncommitted_starts():
                self._cluster.commit(self._group, starts)

    def uncommitted_starts(self) -> dict[Partition, int]:
        """Return what `mark_start` has yet to commit. While other workers run, only a member of the group can."""
        if self._starts:
            read = {topic for topic, _ in self._cluster.committed(self._group)}
            self._starts = {partition: end for partition, end in self._starts.items() if partition[0] not in read}
        return self._starts

    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        logs, committed = self._deployment.logs("unlabeled"), self._cluster.committed(self._group)
        first, written = self._cluster.offsets(logs, "first"), self._cluster.offsets(logs, "written")
        keys = {partition: key for key in first if (partition := partition_of(key)) in partitions}
        if len(keys) < len(partitions):
            raise Unavailable("Kafka has yet to report a new partition")
        self.epochs.load(self._group)
        truncated, positions = self.epochs.truncated(partitions), {}
        for partition, key in keys.items():
            offset = stored = committed[partition].offset if partition in committed else first[key]
            if partition in truncated:
                offset = min(offset, truncated[partition])
                self._deployment.recent.rewind(key, truncated[partition])
                self.epochs.forget(partition)
            if not first[key] <= offset <= written[key]:
                offset = first[key]
            if offset != stored:
                log.warning("%s partition %d no longer has offset %d; going on from %d", *partition, stored, offset)
            positions[tuple(partition)] = offset
        return positions

    def commits(self, fetches: Iterable[PartitionFetch]) -> dict[Partition, Commit]:
        ends = {(fetch.topic, fetch.partition): fetch.end for fetch in fetches}
        return {p: (end, self.epochs.metadata_json(p)) for p, end in ends.items()}
