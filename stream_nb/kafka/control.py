"""The control topic, which records every decision needed to rebuild a model after Redis is lost."""

import logging
import secrets
import threading
import time
from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct

from stream_nb.errors import HistoryLost, StreamNBError, Unavailable
from stream_nb.kafka.client import Cluster, Outgoing, TopicInstance
from stream_nb.kafka.refusal_index import Refused
from stream_nb.kafka.truncation import LastRead, find_truncation
from stream_nb.ledger.exclusions import Erasure, Removals, Rollback
from stream_nb.partitions import topic_of

log = logging.getLogger(__name__)

EVERY_MODEL = "*"
KEPT_REFUSALS = 100_000  # at 16 bytes each; older ones are read again when a replay needs them
REPLAY_SECONDS = 60  # for which those are then held


class Origin(Struct, tag_field="type", tag="origin"):
    """The offsets at which a model starts reading. Unless it `resets`, a later origin only adds new topics."""

    model: str
    offsets: dict[str, int]
    resets: bool = False
    needs: str | None = None  # describes, for the user, the file that must be imported first
    digest: str | None = None  # of the imported file
    control_start: int = 0  # control records below this were lost, and the user accepted that


class Refusal(Struct, tag_field="type", tag="refusal"):
    """Labels refused because of the model's state at the time. A replay, in any order, must refuse the same."""

    model: str
    offsets: dict[str, list[int]]
    reason: str
    entry: str = ""  # the label key that the model learns; a model added later for this key inherits the refusal


class ShortLabel(Struct, tag_field="type", tag="short-label"):
    """From these offsets on, a message's `label` field stands for this label key. Earlier records keep theirs."""

    entry: str  # the label key
    starts: dict[str, int]
    inherits: bool = True  # no model had learned this key, as after a renaming, so earlier records count for it too


Span = tuple[int, int]  # a first offset, and one past the last


class Purge(Struct, tag_field="type", tag="purge"):
    """Progress in taking erased records out of `<name>.labeled`."""

    copied: dict[str, Span]  # by partition key: each record here is erased or has a later copy, so Kafka may delete it
    # The topic no longer holds anything covered by an erasure below this control offset and made by this time.
    finished_below: int = 0
    finished_until: int = 0


class InputCopies(Struct, tag_field="type", tag="input-copies"):
    """Which records of the labeled inputs have a copy in `<name>.labeled`. It replaces any earlier such record."""

    copied: dict[str, Span]
    into: dict[str, int]  # the copies are at or past these offsets of `<name>.labeled`


Record = Origin | Refusal | ShortLabel | Purge | InputCopies | Rollback | Erasure
_decode = msgspec.json.Decoder(Record).decode


class _Typed(Struct):
    type: str


class ControlLog:
    def __init__(
        self, cluster: Cluster, topic: str, id_prefixes: Mapping[str, str] = {}, keep_all_refusals: bool = False
    ) -> None:
        self._cluster, self._topic = cluster, topic
        self._reading = threading.Lock()
        self._log: TopicInstance | None = None
        self._position = self._first = self._accepted_first = 0
        self._removals = Removals(id_prefixes=id_prefixes)
        self.removed_below = 0  # one past the offset of the last removal
        self.only_undos_from = 0  # any removal from this offset on takes back a single label
        self.rolled_back_below = 0  # one past the offset of the last rollback that was not such an undo
        self.origins: dict[str, tuple[int, Origin]] = {}  # by model, with the offset of the record that began it
        self.short_labels: list[ShortLabel] = []
        self.purged: dict[str, Span] = {}  # by partition key
        self.input_copies: InputCopies | None = None
        self._unpurged: list[tuple[int, int]] = []  # the time and offset of each erasure that awaits a purge
        self._refused: dict[tuple[str, str], Refused] = {}  # by model and label key
        self._keep_all_refusals, self._new_refusals = keep_all_refusals, 0
        self._unabridged: tuple[ControlLog, float] | None = None  # with the time of its last use
        self._last_read: LastRead | None = None

    @property
    def log(self) -> TopicInstance:
        self._log = self._log or self._cluster.logs([self._topic])[0]
        return self._log

    @property
    def first(self) -> int:
        return self._first

    @property
    def oldest_unpurged(self) -> int | None:
        """The time of the oldest erasure that no purge has finished with."""
        return min(self._unpurged)[0] if self._unpurged else None

    def refresh(self) -> None:
        """Read and apply the topic's new records."""
        with self._reading:
            key = self.log.key(0)
            end = self._cluster.offsets([self.log], "end")[key]
            if not self._position and end:
                self._position = self._first = self._cluster.offsets([self.log], "first")[key]
            if end < self._position:
                self._require_untruncated()
            for _, record in self._cluster.read([(key, self._position, end)]):
                if self._last_read and record.leader_epoch > self._last_read.epoch:
                    self._require_untruncated()
                if record.value is not None:  # else the tombstone of a refusal that was packed
                    self._apply(record.offset, record.value)
                self._position = record.offset + 1
                self._last_read = LastRead(record.leader_epoch, self._position) if record.leader_epoch >= 0 else None
            self._position = max(self._position, end)
            if (unabridged := self._unabridged) and time.monotonic() > unabridged[1] + REPLAY_SECONDS:
                self._unabridged = None

    def _require_untruncated(self) -> None:
        if self._last_read and find_truncation(self._cluster, {(self._topic, 0): self._last_read}):
            if self._cluster.logs([self._topic])[0].name != self.log.name:
                raise HistoryLost(f"{self._topic} was deleted and made again; start again to see what is lost")
            raise HistoryLost(
                f"{self._topic} lost its last records, as in an unclean leader election; "
                "start this process again, and repeat the latest rollbacks and erasures"
            )

    def require_whole(self) -> None:
        if self._first > self._accepted_first:
            raise HistoryLost(
                f"{self._topic} has been trimmed, so rollbacks and erasures may be missing; "
                "run `stream-nb rebuild --skip-missing` to go on without them"
            )

    def removals(self, below: int = 0) -> Removals:
        if self._position < below:
            self.refresh()
        if self._position < below:
            raise Unavailable(f"{self._topic} ends before what Redis has seen; run `stream-nb rebuild --skip-missing`")
        return self._removals

    def refusals_for(self, model: str, label_key: str = "") -> Refused:
        scope = model, label_key
        if scope not in self._refused:
            self._refused.setdefault(scope, Refused(lambda: self._with_all_refusals().refusals_for(*scope)))
        return self._refused[scope]

    def _with_all_refusals(self) -> "ControlLog":
        held = self._unabridged
        unabridged = held[0] if held else ControlLog(self._cluster, self._topic, keep_all_refusals=True)
        if unabridged._position < self._position:
            unabridged.refresh()
        self._unabridged = unabridged, time.monotonic()
        return unabridged

    def publish(self, records: Iterable[Record]) -> None:
        # Each has a key of its own, so that compaction removes only what `RefusalPacker` has stated again.
        encoded = [(secrets.token_hex(8).encode(), msgspec.json.encode(record)) for record in records]
        if encoded:
            self._cluster.publish(Outgoing(self._topic, key, value, partition=0) for key, value in encoded)
            self.refresh()

    def _apply(self, offset: int, value: bytes) -> None:
        try:
            msgspec.json.decode(value, type=_Typed)
        except ValueError:
            log.warning("skipped a foreign record in %s at offset %d", self._topic, offset)
            return
        try:
            record = _decode(value)
        except ValueError:  # skipping it might bring erased labels back
            raise StreamNBError(f"cannot read {self._topic} at offset {offset}; upgrade stream-nb") from None
        if isinstance(record, Refusal):
            self._apply_refusal(record)
        elif isinstance(record, ShortLabel):
            self.short_labels.append(record)
        elif isinstance(record, Purge):
            self._apply_purge(record)
        elif isinstance(record, InputCopies):
            self.input_copies = record
        elif not isinstance(record, Origin):
            if isinstance(record, Erasure):
                self._unpurged.append((record.at, offset))
                self.only_undos_from = offset + 1
            elif not record.is_undo:
                self.only_undos_from = self.rolled_back_below = offset + 1
            self._removals.add(record)
            self.removed_below = offset + 1
        elif record.resets or record.model not in self.origins:
            for (model, label_key), refused in list(self._refused.items()):
                if model not in (EVERY_MODEL, record.model) and record.model not in self.origins:
                    self.refusals_for(record.model, label_key).inherit(refused)
            self.origins[record.model] = offset, record
            self._accepted_first = max(self._accepted_first, record.control_start)
        else:
            origin = self.origins[record.model][1]
            known = set(map(topic_of, origin.offsets))
            origin.offsets = origin.offsets | {k: at for k, at in record.offsets.items() if topic_of(k) not in known}

    def _apply_purge(self, purge: Purge) -> None:
        for key, span in purge.copied.items():
            if span[1] >= self.purged.get(key, (0, 0))[1]:  # two purges may finish in either order
                self.purged = self.purged | {key: span}
        self._unpurged = [
            (at, offset) for at, offset in self._unpurged if offset >= purge.finished_below or at > purge.finished_until
        ]

    def _apply_refusal(self, refusal: Refusal) -> None:
        for key, offsets in refusal.offsets.items():
            self.refusals_for(refusal.model, refusal.entry).add(key, offsets, refusal.reason)
            self._new_refusals += len(offsets)
        if self._new_refusals > KEPT_REFUSALS // 2 and not self._keep_all_refusals:
            self._new_refusals = 0
            for refused in list(self._refused.values()):
                refused.forget_older_half()
