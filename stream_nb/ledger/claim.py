"""Claims on an id, and which of them counts."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace


class Claim(Struct, array_like=True, gc=False, omit_defaults=True):
    """One labeled message, as one model sees it. The field order is a stored format."""

    time: int
    log: str  # a topic's name and id, so that a topic made again is another log
    partition: int
    offset: int
    timestamp: int
    source: str | None
    label: str | None  # None withdraws
    text: str | None = None
    features: dict[str, Any] | None = None
    author: str | None = None
    labels: dict[str, str | None] | None = None  # the whole message's, kept while the claim waits

    @property
    def position(self) -> "Position":
        return self.log, self.partition, self.offset

    @property
    def has_document(self) -> bool:
        return self.text is not None or self.features is not None

    @property
    def waits(self) -> bool:
        return self.text is None and self.features is None and self.label is not None

    def completed_by(self, other: "Claim") -> "Claim":
        """This claim, on the other's document."""
        return replace(self, text=other.text, features=other.features, author=other.author or self.author, labels=None)


Position = tuple[str, int, int]
Entries = dict[str, list[Claim]]  # by id, each oldest first

recency = attrgetter("time", "log", "partition", "offset")
_encode = msgspec.msgpack.Encoder().encode


def merge(claims: Iterable[Claim]) -> list[Claim]:
    """The entry that holds these claims, whatever their order and however often each arrived."""
    distinct: dict[Position, Claim] = {}
    for claim in claims:
        twin = distinct.get(claim.position)
        if twin is None or _completeness(claim) > _completeness(twin):
            distinct[claim.position] = claim
    return sorted(distinct.values(), key=recency)


def _completeness(claim: Claim) -> tuple[bool, bytes]:
    return claim.has_document, _encode(claim)


def counted(entry: list[Claim], ranks: Mapping[str, int]) -> Claim | None:
    """The claim whose label is in the counts: the highest-ranked source's latest, unless it withdraws."""
    winner, best = None, 0
    for claim in entry:
        rank = ranks.get(claim.source, 0) if claim.source else 0
        if (winner is None or rank >= best) and not claim.waits:
            winner, best = claim, rank
    return winner if winner is not None and winner.label is not None else None


def with_document(entry: list[Claim]) -> Claim | None:
    """The latest claim that came with the document."""
    return next((claim for claim in reversed(entry) if claim.has_document), None)
