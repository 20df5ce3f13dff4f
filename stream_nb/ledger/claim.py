"""Claims on an id, and which of them counts."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace


class Claim(Struct, array_like=True, gc=False, omit_defaults=True):
    """One labeled message, reduced to the label that one model learns. The field order is a stored format."""

    time: int  # the message's `time`, or else the record's timestamp; it orders the claims on an id
    log: str  # the topic's name and id; the id tells a recreated topic from its predecessor
    partition: int
    offset: int
    timestamp: int  # the Kafka record's
    source: str | None
    label: str | None  # None withdraws the id's earlier label
    text: str | None = None
    features: dict[str, Any] | None = None
    author: str | None = None
    labels: dict[str, str | None] | None = None  # all of the message's labels, kept until its document is found
    vector: bytes | None = None  # packed
    embedding: bytes | None = None  # of the text; kept, so that undoing subtracts exactly what learning added

    @property
    def position(self) -> "Position":
        return self.log, self.partition, self.offset

    @property
    def has_document(self) -> bool:
        return self.text is not None or self.features is not None or self.vector is not None

    @property
    def waits(self) -> bool:
        """True for a late label whose document has not been found yet."""
        return self.text is None and self.features is None and self.vector is None and self.label is not None

    def completed_by(self, other: "Claim") -> "Claim":
        """Return this claim with the other claim's document."""
        document = {name: getattr(other, name) for name in ("text", "features", "vector", "embedding")}
        return replace(self, **document, author=other.author or self.author, labels=None)


Position = tuple[str, int, int]
Histories = dict[str, list[Claim]]  # by id, its history: the claims on it, oldest first

recency = attrgetter("time", "log", "partition", "offset")
_encode = msgspec.msgpack.Encoder().encode


def merge(claims: Iterable[Claim]) -> list[Claim]:
    """Return these claims as a history. Their order and any duplicates make no difference."""
    distinct: dict[Position, Claim] = {}
    for claim in claims:
        twin = distinct.get(claim.position)
        if twin is None or _completeness(claim) > _completeness(twin):
            distinct[claim.position] = claim
    return sorted(distinct.values(), key=recency)


def _completeness(claim: Claim) -> tuple[bool, bool, bytes]:
    return claim.has_document, claim.author is not None, _encode(claim)


def rank_of(source: str | None, ranks: Mapping[str, int]) -> int:
    """Return a source's rank: its own, else that of its group, else 0.

    >>> [rank_of(source, {"console:*": 10, "console:bo": 2}) for source in ("console:ada", "console:bo", "console")]
    [10, 2, 0]
    """
    if not source:
        return 0
    group, colon, _ = source.partition(":")
    return ranks.get(source, ranks.get(f"{group}:*", 0) if colon else 0)


def deciding(history: list[Claim], ranks: Mapping[str, int]) -> Claim | None:
    """Return the highest-ranked source's latest claim, which may be a withdrawal."""
    if len(history) == 1:  # nearly every id
        return None if history[0].waits else history[0]
    candidates = (claim for claim in reversed(history) if not claim.waits)
    return max(candidates, key=lambda claim: rank_of(claim.source, ranks), default=None)


def counted(history: list[Claim], ranks: Mapping[str, int]) -> Claim | None:
    """Return the claim that counts: the deciding one, unless that withdraws the label."""
    winner = deciding(history, ranks)
    return winner if winner is not None and winner.label is not None else None
