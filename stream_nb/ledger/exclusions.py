"""Which claims a ledger must not hold: those rolled back, erased or evicted."""

from collections.abc import Collection, Iterable, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_nb.ledger.claim import Claim, Position
from stream_nb.ledger.claim_batch import OFFSET, PARTITION, TIME, TIMESTAMP, Claims
from stream_nb.partitions import topic_of

Horizon = tuple[int, int, int]  # claims whose (time, offset, partition) is below it are evicted
NO_HORIZON: Horizon = (-1, 0, 0)


def pseudonym(name: str) -> str:
    """Return the hash that stands for an id or an author in removals, which are kept for ever."""
    return xxh3_128_hexdigest(name.encode())


class Removal(Struct, frozen=True, tag_field="type"):
    """Applies to what the topics held when it was made, and to nothing that arrived later."""

    at: int
    ends: dict[str, list[int]]  # by log, each partition's end offset

    def precedes(self, claim: Claim) -> bool:
        """Return whether the claim arrived after this removal, and so is out of its reach."""
        ends = self.ends.get(claim.log)
        if ends is None:  # imported, or from a topic that has been recreated
            return claim.timestamp > self.at
        return claim.partition >= len(ends) or claim.offset >= ends[claim.partition]


class Rollback(Removal, frozen=True, tag="rollback"):
    source: str
    since: int | None = None
    until: int | None = None
    ids: tuple[str, ...] = ()  # pseudonyms; with none, it applies to every id

    @property
    def is_undo(self) -> bool:
        """True if it takes back a single label."""
        return len(self.ids) == 1 and self.since is not None and self.since == self.until

    def spans(self, timestamp: int) -> bool:
        return (self.since is None or timestamp >= self.since) and (self.until is None or timestamp <= self.until)


class Erasure(Removal, frozen=True, tag="erasure"):
    ids: tuple[str, ...] = ()
    authors: tuple[str, ...] = ()
    id_prefixes: dict[str, str] = {}  # by topic, as the inputs had them then


class Removals:
    """Rollbacks and erasures, indexed so that checking a claim takes the same time however many there are."""

    def __init__(self, removals: Iterable[Rollback | Erasure] = (), id_prefixes: Mapping[str, str] = {}) -> None:
        self._prefixes = id_prefixes  # by topic, as the inputs have them now
        self._former_prefixes: dict[str, set[str]] = {}  # by topic, any others that erasures were made under
        self._by_source: dict[str | None, list[Rollback]] = {}
        self._by_source_and_id: dict[str | None, dict[str, list[Rollback]]] = {}
        self._by_id: dict[str, list[Erasure]] = {}
        self._by_author: dict[str, list[Erasure]] = {}
        self._latest = -1
        self._ends: dict[str, list[int]] = {}  # the highest end offsets of any removal but an undo
        self._undone: set[Any] = set()  # the timestamps of the labels that were undone
        for removal in removals:
            self.add(removal)

    def add(self, removal: Rollback | Erasure) -> None:
        if isinstance(removal, Rollback) and removal.is_undo:
            self._undone.add(removal.since)
        else:
            self._latest = max(self._latest, removal.at)
            for log, ends in removal.ends.items():
                self._ends[log] = list(map(max, zip_longest(self._ends.get(log, ()), ends, fillvalue=0)))
        if isinstance(removal, Rollback):
            for name in removal.ids:
                self._by_source_and_id.setdefault(removal.source, {}).setdefault(name, []).append(removal)
            if not removal.ids:
                self._by_source.setdefault(removal.source, []).append(removal)
            return
        for topic in self._prefixes.keys() | removal.id_prefixes.keys():
            if (prefix := removal.id_prefixes.get(topic, "")) != self._prefixes.get(topic, ""):
                self._former_prefixes.setdefault(topic, set()).add(prefix)
        for index, names in ((self._by_id, removal.ids), (self._by_author, removal.authors)):
            for name in names:
                index.setdefault(name, []).append(removal)

    def __bool__(self) -> bool:
        return bool(self._by_source or self._by_source_and_id or self._by_id or self._by_author)

    def may_cover(self, claims: Claims) -> NDArray[np.bool_]:
        """Return a quick mask that is false only for claims that no removal reaches."""
        log, numbers = claims.logs[0], claims.numbers
        if claims.logs.count(log) < len(claims) or numbers.min() < 0:
            return np.ones(len(claims), bool)
        ends = np.array([*self._ends.get(log, ()), 0])
        before_end = numbers[:, OFFSET] < ends[numbers[:, PARTITION].clip(max=len(ends) - 1)]
        reached = np.asarray(np.logical_or(before_end, numbers[:, TIMESTAMP] <= self._latest))
        if self._undone and (undone := self._undone.intersection(numbers[:, TIMESTAMP].tolist())):
            reached |= np.isin(numbers[:, TIMESTAMP], list(undone))
        return reached & self._names_any(claims) if reached.any() and not self._former_prefixes else reached

    def _names_any(self, claims: Claims) -> NDArray[np.bool_]:
        """Return which claims have a source, an author or an id that some removal names."""
        sources = {name for name in set(claims.sources) if name in self._by_source or name in self._by_source_and_id}
        named = np.fromiter(map(sources.__contains__, claims.sources), bool, len(claims))
        for index, column in ((self._by_author, claims.authors), (self._by_id, claims.ids)):
            if index:
                named |= np.fromiter((name is not None and pseudonym(name) in index for name in column), bool)
        return named

    def cover(self, id: str, claim: Claim) -> bool:
        rollbacks = self._by_source.get(claim.source, [])
        if by_id := self._by_source_and_id.get(claim.source):
            rollbacks = rollbacks + by_id.get(pseudonym(id), [])
        for rollback in rollbacks:
            if rollback.spans(claim.timestamp) and not rollback.precedes(claim):
                return True
        return self.erase_any((id,), () if claim.author is None else (claim.author,), claim)

    def erase_any(self, ids: Collection[str], authors: Iterable[str], claim: Claim) -> bool:
        """Return whether one of these ids or authors was erased after the claim arrived."""
        for index, names in ((self._by_id, ids), (self._by_author, authors)):
            for name in names if index else ():
                for erasure in index.get(pseudonym(name), ()):
                    if not erasure.precedes(claim):
                        return True
        return bool(self._former_prefixes) and any(self._erased_under_former_prefix(id, claim) for id in ids)

    def _erased_under_former_prefix(self, id: str, claim: Claim) -> bool:
        """A changed `id_prefix` gives an input's old records new ids, which must not bring erased ones back."""
        topic = topic_of(claim.log)
        bare = id.removeprefix(self._prefixes.get(topic, ""))
        return any(
            erasure.id_prefixes.get(topic, "") == prefix and not erasure.precedes(claim)
            for prefix in self._former_prefixes.get(topic, ())
            for erasure in self._by_id.get(pseudonym(prefix + bare), ())
        )


class Exclusions(Struct, frozen=True):
    horizon: Horizon = NO_HORIZON
    removals: Removals | None = None
    abandoned: Collection[Position] = ()  # waiting claims that will never get a document

    def __bool__(self) -> bool:
        return bool(self.horizon != NO_HORIZON or self.removals or self.abandoned)

    def too_old(self, claim: Claim) -> bool:
        return claim.time <= self.horizon[0] and (claim.time, claim.offset, claim.partition) < self.horizon

    def may_cover(self, claims: Claims) -> NDArray[np.bool_]:
        """Return a quick mask that is true for every claim with a document that `cover` might exclude."""
        old = np.less_equal(claims.numbers[:, TIME], self.horizon[0])
        return np.asarray(old | self.removals.may_cover(claims) if self.removals and len(claims) else old)

    def cover(self, id: str, claim: Claim) -> bool:
        if self.too_old(claim):
            return True
        if self.abandoned and claim.waits and claim.position in self.abandoned:
            return True
        return self.removals.cover(id, claim) if self.removals else False
