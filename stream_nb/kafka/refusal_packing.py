"""Merges the control topic's many small refusals into few records, and has Kafka's compaction drop the small ones.

Only the keys of refusals get a tombstone, so no rollback or erasure can be lost, and no record changes its offset.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from stream_nb.kafka.client import Cluster, Outgoing, topic_configs
from stream_nb.kafka.control import ControlLog, Refusal

PACK_AFTER = 1000  # new records in the topic
PACKED_AT_ONCE = 50_000  # records
FULL_BYTES = 8000  # a record of this size is left as it is
OFFSETS_PER_RECORD = 10_000

_decode = msgspec.json.Decoder(Refusal).decode


class RefusalPacker:
    """A crash, or two at once, can only state a refusal twice."""

    def __init__(self, cluster: Cluster, control: ControlLog) -> None:
        self._cluster, self._control = cluster, control
        self._packed_below = 0

    def run(self) -> None:
        """Pack the refusals since the last call, if enough records have come and the topic is compacted."""
        cluster, log = self._cluster, self._control.log
        # A new model inherits the refusals before its origin, so none may move past one.
        origin, end = self._last_origin(), cluster.offsets([log], "end")[log.key(0)]
        start = max(self._packed_below, origin)
        if end - start < PACK_AFTER:
            return
        if "compact" not in topic_configs(cluster, [log.topic])[log.topic].get("cleanup.policy", ""):
            return
        small, reached = self._small_refusals(start, end)
        if 2 * len(packed := list(_merged(small.values()))) <= len(small):  # else their reasons differ too much
            self._control.publish(packed)
            if self._last_origin() == origin:
                cluster.publish(Outgoing(log.topic, key, None, partition=0) for key in small)
        self._packed_below = reached

    def _last_origin(self) -> int:
        self._control.refresh()
        return max((offset for offset, _ in list(self._control.origins.values())), default=0)

    def _small_refusals(self, start: int, end: int) -> tuple[dict[bytes, Refusal], int]:
        """Return, by key, those that have no tombstone yet, and the offset from which some were left for later."""
        small, reached = dict[bytes, Refusal](), end
        for _, record in self._cluster.read([(self._control.log.key(0), start, end)]):
            if record.value is None:
                small.pop(record.key, None)
            elif len(small) == PACKED_AT_ONCE:
                reached = min(reached, record.offset)
            elif record.key and len(record.value) < FULL_BYTES:
                with suppress(ValueError):  # another kind of record
                    small[record.key] = _decode(record.value)
        return small, reached


def _merged(refusals: Iterable[Refusal]) -> Iterator[Refusal]:
    groups: dict[tuple[str, str, str, str], set[int]] = defaultdict(set)
    for refusal in refusals:
        for key, offsets in refusal.offsets.items():
            groups[refusal.model, refusal.entry, refusal.reason, key].update(offsets)
    for (model, label_key, reason, key), group in groups.items():
        offsets = sorted(group)
        for start in range(0, len(offsets), OFFSETS_PER_RECORD):
            yield Refusal(model, {key: offsets[start : start + OFFSETS_PER_RECORD]}, reason, label_key)
