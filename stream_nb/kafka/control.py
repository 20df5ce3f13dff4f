"""The control topic, which records every decision needed to rebuild a model after Redis is lost."""

import logging
import secrets
import threading
from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct

from stream_nb.errors import HistoryLost, StreamNBError, Unavailable
from stream_nb.kafka.client import Cluster, Outgoing, TopicInstance
from stream_nb.ledger.exclusions import Erasure, Removals, Rollback
from stream_nb.partitions import topic_of

log = logging.getLogger(__name__)

EVERY_MODEL = "*"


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


Refused = Mapping[tuple[str, int], str]  # reasons by partition key and offset
Record = Origin | Refusal | ShortLabel | Purge | InputCopies | Rollback | Erasure
_decode = msgspec.json.Decoder(Record).decode


class _Typed(Struct):
    type: str


class ControlLog:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._topic = cluster, topic
        self._reading = threading.Lock()
        self._log: TopicInstance | None = None
        self._position = self._first = self._accepted_first = 0
        self._removals = Removals()
        self.removed_below = 0  # one past the offset of the last removal
        self.origins: dict[str, tuple[int, Origin]] = {}  # by model, with the offset of the record that began it
        self.short_labels: list[ShortLabel] = []
        self.purged: dict[str, Span] = {}  # by partition key
        self.input_copies: InputCopies | None = None
        self._unpurged: list[tuple[int, int]] = []  # the time and offset of each erasure that awaits a purge
        self._refused: dict[tuple[str, str], dict[tuple[str, int], str]] = {}  # by model and label key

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
            for _, record in self._cluster.read([(key, self._position, end)]):
                self._apply(record.offset, record.value or b"")
                self._position = record.offset + 1
            self._position = max(self._position, end)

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
        return self._refused.get((model, label_key), {})

    def publish(self, records: Iterable[Record]) -> None:
        # Each has a key of its own, so that compaction, if someone turns it on, removes nothing.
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
            refused = self._refused.setdefault((record.model, record.entry), {})
            refused.update(((key, at), record.reason) for key, offsets in record.offsets.items() for at in offsets)
        elif isinstance(record, ShortLabel):
            self.short_labels.append(record)
        elif isinstance(record, Purge):
            self._apply_purge(record)
        elif isinstance(record, InputCopies):
            self.input_copies = record
        elif not isinstance(record, Origin):
            if isinstance(record, Erasure):
                self._unpurged.append((record.at, offset))
            self._removals.add(record)
            self.removed_below = offset + 1
        elif record.resets or record.model not in self.origins:
            for (model, label_key), refused in list(self._refused.items()):
                if model != EVERY_MODEL and record.model not in self.origins:
                    self._refused.setdefault((record.model, label_key), {}).update(refused)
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
