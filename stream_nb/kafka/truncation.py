"""Notices records that Kafka lost after they were read, as in an unclean leader election (KIP-320).

Once such a log has grown again, offsets show nothing. But each batch carries its leader's epoch, and the new leader
knows where the old epoch ended.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from kafka import TopicPartition, errors

from stream_nb.kafka.client import Cluster, partition_of
from stream_nb.kafka.decompression import HEADER, MAGIC

if TYPE_CHECKING:  # it loads numba, which `status` does without
    from stream_nb.kafka.records import Partition, PartitionFetch

METADATA_KEY = "leader epoch"  # in the JSON of a committed offset's metadata, beside the names of models


class LastRead(NamedTuple):
    epoch: int  # of the last batch that was read
    end: int  # the offset after it


def find_truncation(cluster: Cluster, read: Mapping[Partition, LastRead]) -> dict[Partition, int]:
    """Return, for each partition that no longer holds what was read, the offset from which it differs."""
    ends: dict[Partition, int] = {}
    if read:
        with cluster.admin() as admin, suppress(errors.IncompatibleBrokerVersion):  # not all services keep epochs
            ends = admin.epoch_ends({TopicPartition(*partition): last.epoch for partition, last in read.items()})
    return {partition: end for partition, end in ends.items() if 0 <= end < read[partition].end}


def truncated_under(cluster: Cluster, group: str, keys: Iterable[str]) -> dict[str, int]:
    """Return, by partition key, the offset from which a partition no longer holds what the group has read."""
    epochs, partitions = ReadEpochs(cluster), {partition_of(key): key for key in keys}
    epochs.load(group)
    return {partitions[partition]: end for partition, end in epochs.truncated(partitions).items()}


class ReadEpochs:
    """The last batch that a group has read in each partition. It is kept in the group's committed metadata."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._read: dict[Partition, LastRead] = {}

    def load(self, group: str) -> None:
        for partition, found in self._cluster.committed(group).items():
            with suppress(ValueError):  # another tool may have moved the offset
                self._raise_to(partition, msgspec.json.decode(found.metadata or "{}", type=_Metadata).last_read)

    def note(self, fetches: Iterable[PartitionFetch]) -> None:
        for partition, last in _last_batches(fetches).items():
            self._raise_to(partition, last)

    def note_records(self, records: Iterable[Any]) -> None:
        """Note kafka-python's records, which are in the order of their offsets."""
        for partition, last in {(record.topic, record.partition): record for record in records}.items():
            if last.leader_epoch >= 0:
                self._raise_to(partition, LastRead(last.leader_epoch, last.offset + 1))

    def metadata(self, partition: Partition) -> dict[str, tuple[int, int]]:
        return {METADATA_KEY: self._read[partition]} if partition in self._read else {}

    def metadata_json(self, partition: Partition) -> str:
        return msgspec.json.encode(self.metadata(partition)).decode()

    def with_new_leader(self, fetches: Iterable[PartitionFetch]) -> list[Partition]:
        """Return the partitions that must be checked before these fetches are used."""
        return [p for p, last in _last_batches(fetches).items() if last.epoch > self._read.get(p, last).epoch]

    def truncated(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return find_truncation(self._cluster, {p: self._read[p] for p in partitions if p in self._read})

    def forget(self, partition: Partition) -> None:
        del self._read[partition]

    def _raise_to(self, partition: Partition, last: LastRead) -> None:
        self._read[partition] = max(last, self._read.get(partition, last))


class _Metadata(msgspec.Struct):
    last_read: LastRead = msgspec.field(name=METADATA_KEY)


def _last_batches(fetches: Iterable[PartitionFetch]) -> dict[Partition, LastRead]:
    found = {}
    for fetch in fetches:
        if fetch.batches and (raw := fetch.batches[-1].raw)[16] == MAGIC:
            base_offset, _, epoch, _, _, _, last_delta, *_ = HEADER.unpack_from(raw)
            if epoch >= 0:
                found[fetch.topic, fetch.partition] = LastRead(epoch, base_offset + last_delta + 1)
    return found
