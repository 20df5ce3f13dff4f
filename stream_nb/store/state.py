"""What Redis holds about a build: its keys, its plan, and how far it has come."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct

from stream_nb.ledger.exclusions import NO_HORIZON, Horizon
from stream_nb.spec import Recipe
from stream_nb.store.damage import with_checksum
from stream_nb.store.seal import Seal


class Keys(NamedTuple):
    """The Redis keys of a build. A stamp is a commit's time on Redis's clock, in microseconds, made unique."""

    meta: str  # hash: the fields of `Meta`, and the `Plan`
    offsets: str  # hash: a partition key to its `Progress`
    ledger: str  # hash: a page's name to its claims
    hashes: str  # hash: a page's name to the hashes of its ids
    pages: str  # sorted set: the pages' names, by the stamps that they were committed under
    commits: str  # stream: the stamps of the latest commits that changed pages
    copies: str  # hash: how many counted documents share a text and a class
    waiting: str  # sorted set: ids with a late label, by when the search for the document ended
    classes: str  # hash: class key to documents
    spellings: str  # hash: class key to the name shown
    quality: str  # hash: test-then-train sums
    history: str  # list: earlier values of those sums
    journal: str  # stream: every change to the count tables since about the checkpoint
    counts: str  # list: the count tables as of the checkpoint, in pieces


class Plan(Struct, frozen=True):
    """What is fixed when a build begins."""

    began: int
    recipe: Recipe
    control: str  # the name and id of the control topic
    origin: int  # the offset, in the control topic, of the record that says where the model starts
    targets: dict[str, int]  # by partition: the build is ready once it has read this far
    counts_only: bool = False


class Fence(Struct, frozen=True):
    """The removals and evictions in force. No commit adds a claim that they exclude, so one sweep applies them."""

    control: int  # removals below this offset of the control topic
    horizon: Horizon = NO_HORIZON

    def encode(self) -> str:
        return checked_json(self)


class Progress(NamedTuple):
    offset: int
    records: int = 0  # read so far; if a replay finds fewer, the topic was compacted
    start: int = 0  # the offset at which reading began; the build needs the copies of earlier records
    target: int = 0  # after a move, the offset at which it has read those copies
    moves: int = 0  # counted so that a commit prepared before a move always conflicts

    @classmethod
    def starting_at(cls, offset: int) -> "Progress":
        return cls(offset, start=offset)

    def moved_to(self, start: int, target: int) -> "Progress":
        """Return the progress after reading starts afresh at `start`, to take copies of deleted records."""
        return Progress(start, 0, start, target, self.moves + 1)

    def encode(self) -> str:
        return " ".join(map(str, self if any(self[2:]) else self[:2]))


class QualityTotals(NamedTuple):
    """Sums over the labeled documents that were scored before they were learned."""

    documents: int = 0
    correct: int = 0
    loss: int = 0  # log loss, in millionths


class Meta(Struct):
    stamp: int  # of the last commit
    version: int  # the stamp of the last commit that changed the counts
    checkpoint: int  # the version that `Keys.counts` holds
    fence: str
    swept: str  # the last fence that the whole ledger was checked against
    paged: int  # the last commit that changed pages; no page has a later stamp
    settled: int = 0  # the last version after which no upkeep was left to do
    ids: int = 0
    features: int = 0
    journal_bytes: int = 0
    counts_bytes: int = 0
    evicted: int = 0  # ids, past a budget
    expired: int = 0  # ids, past the window
    ignored: int = 0  # claims that arrived too old
    removed: int = 0  # ids that lost a claim to a removal
    removed_at_eviction: int = 0
    removed_at_refit: int = 0
    dead_letters: int = 0
    unmatched: int = 0
    unused: int = 0
    tombstones: int = 0
    skipped: int = 0  # records that match no input's `where`
    seal: str = ""
    counts_check: str = ""  # a checkpoint's version, and its checksum
    damaged: str = ""  # a key and the cause, once damage has been confirmed


class State(Struct):
    meta: Meta
    progress: dict[str, Progress]
    waiting: int
    unsearched: int

    @property
    def labels(self) -> int:
        """Return the number of ids that count against `max_labels`."""
        return self.meta.ids - self.waiting

    @property
    def seal(self) -> Seal | None:
        seal = msgspec.json.decode(self.meta.seal, type=Seal) if self.meta.seal else None
        return seal if seal and seal.stamp == self.meta.stamp else None

    @property
    def fence(self) -> Fence:
        return msgspec.json.decode(self.meta.fence, type=Fence)

    @property
    def swept(self) -> Fence:
        return msgspec.json.decode(self.meta.swept, type=Fence)

    @property
    def offsets(self) -> dict[str, int]:
        return {key: progress.offset for key, progress in self.progress.items()}

    def continues(self, earlier: "State") -> bool:
        """Return whether it has only read on since then. A move begins a partition again, so it counts as a break."""
        pairs = ((self.progress.get(key, Progress(0)), then) for key, then in earlier.progress.items())
        return all(now.moves == then.moves and now.offset >= then.offset for now, then in pairs)

    def has_read(self, offsets: Mapping[str, int]) -> bool:
        """Return whether it has reached these offsets, and the copies of any records that it had to pass over."""
        reached = all(self.progress.get(key, (0,))[0] >= offset for key, offset in offsets.items())
        return reached and all(at.offset >= at.target for at in self.progress.values())


def checked_json(struct: Struct) -> str:
    return with_checksum(msgspec.json.encode(struct).decode())
