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

    @property
    def position(self) -> "Position":
        return self.log, self.partition, self.offset

    @property
    def has_document(self) -> bool:
        return self.text is not None or self.features is not None

    @property
    def waits(self) -> bool:
        """True for a late label whose document has not been found yet."""
        return self.text is None and self.features is None and self.label is not None

    def completed_by(self, other: "Claim") -> "Claim":
        """Return this claim with the other claim's document."""
        return replace(self, text=other.text, features=other.features, author=other.author or self.author, labels=None)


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


def counted(history: list[Claim], ranks: Mapping[str, int]) -> Claim | None:
    """Return the claim that counts: the highest-ranked source's latest, unless that withdraws the label."""
    winner, best = None, 0
    for claim in history:
        rank = ranks.get(claim.source, 0) if claim.source else 0
        if (winner is None or rank >= best) and not claim.waits:
            winner, best = claim, rank
    return winner if winner is not None and winner.label is not None else None
