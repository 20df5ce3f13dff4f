"""The index from a recent document's id to its place in Kafka: 12 bytes a document, and no text."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from stream_nb.arrays import Ids
from stream_nb.ledger.claim_batch import hash_ids
from stream_nb.partitions import PartitionKey
from stream_nb.store.connection import Database
from stream_nb.store.damage import MODULUS, parsing, require

BUCKETS = 128
GENERATIONS = 8  # kept besides the one being filled; the oldest is deleted when that one is full
LARGEST_ADDITION = 200_000
OFFSET_BITS = 48
# `check` is the top half of the id's hash; `place` is a partition's 16-bit tag, then the offset.
ENTRY = np.dtype([("check", "<u4"), ("place", "<u8")])


class Documents(NamedTuple):
    hashes: Ids
    places: Ids


class Reach(NamedTuple):
    """How far back the index goes."""

    documents: int
    since: int | None  # the timestamp of the oldest


@lru_cache(maxsize=4096)
def _tag(key: str) -> int:
    """Return a 16-bit hash of a partition key. A collision only costs a wasted read from Kafka."""
    instance, partition = PartitionKey.parse(key)
    return (crc32(instance.encode()) + partition) & 0xFFFF


def places_in(key: str, offsets: ArrayLike) -> Ids:
    return np.asarray(offsets, np.uint64) | np.uint64(_tag(key) << OFFSET_BITS)


class DocumentIndex:
    def __init__(self, database: Database, deployment: str, capacity: int) -> None:
        self._prefix = f"{{{deployment}}}:recent:"
        self._database, self.capacity = database.shard_of(self._prefix), capacity
        self._meta, self._offsets = f"{self._prefix}meta", f"{self._prefix}offsets"
        self._generation_size = math.ceil(capacity / GENERATIONS)

    def offsets(self) -> dict[str, int]:
        with parsing(self._offsets):
            return {key: int(offset) for key, offset in self._database.hash(self._offsets).items()}

    def add(self, documents: Documents, since: int, moves: Mapping[str, tuple[int | None, int]]) -> bool:
        """Add documents, and move each partition's offset from old to new. Return False if an old one has changed."""
        hashes, places = documents.hashes[-self.capacity :], documents.places[-self.capacity :]
        step = min(math.ceil(self._generation_size / 4), LARGEST_ADDITION)
        while len(hashes) > step:
            self._add(Documents(hashes[:step], places[:step]), since, {})
            hashes, places = hashes[step:], places[step:]
        return self._add(Documents(hashes, places), since, moves)

    def rewind(self, key: str, offset: int) -> None:
        """Have a partition indexed again from this offset, since other documents have taken those places."""
        while (stored := self.offsets().get(key, 0)) > offset:
            self._database.swap(self._offsets, {key: str(stored)}, {key: offset})

    def _add(self, documents: Documents, since: int, moves: Mapping[str, tuple[int | None, int]]) -> bool:
        buckets = (documents.hashes % BUCKETS).astype(np.uint8)
        order = buckets.argsort(kind="stable")
        entries = np.empty(len(order), ENTRY)
        entries["check"], entries["place"] = (documents.hashes >> 32)[order], documents.places[order]
        used, starts = np.unique(buckets[order], return_index=True)
        packed = [part.tobytes() for part in np.split(entries, starts)[1:]]
        moved = [part for key, (old, new) in moves.items() for part in (key, "" if old is None else old, new)]
        while True:
            sizes = self._generations("documents")
            if packed and not sizes:
                self._require_no_buckets()
            current = max(sizes, default=0)
            filled = current + bool(packed and sizes.get(current, 0) >= self._generation_size)
            dropped = filled - GENERATIONS - 1
            keys = [self._meta, self._offsets, *self._buckets(filled, used.tolist())]
            keys += self._buckets(dropped) if filled > current else ()
            arguments = [
                current,
                filled,
                dropped,
                len(order),
                since,
                _checksum(entries.tobytes()),
                len(moves),
                *moved,
                *packed,
            ]
            if (outcome := self._database.run("index", keys, arguments)) >= 0:
                return bool(outcome)

    def _buckets(self, generation: int, buckets: Iterable[int] = range(BUCKETS)) -> list[str]:
        return [f"{self._prefix}{generation}:{bucket}" for bucket in buckets]

    def find(self, ids: Sequence[str], keys: Iterable[str]) -> dict[str, set[int]]:
        """Return the offsets, in each of these partitions, where documents with these ids may be."""
        hashes, by_tag = hash_ids(ids), dict[int, list[str]]()
        for key in keys:
            by_tag.setdefault(_tag(key), []).append(key)
        generations = list(self._generations("documents"))
        found: dict[str, set[int]] = {}
        for bucket in np.unique(hashes % BUCKETS).tolist() if generations else ():
            stored = self._database.call("MGET", *(f"{self._prefix}{number}:{bucket}" for number in generations))
            with parsing(f"{self._prefix}*:{bucket}"):
                entries = np.frombuffer(b"".join(filter(None, stored)), ENTRY)
            checks = (hashes[hashes % BUCKETS == bucket] >> 32).astype(np.uint32)
            for place in entries["place"][np.isin(entries["check"], checks)].tolist():
                for key in by_tag.get(place >> OFFSET_BITS, ()):
                    found.setdefault(key, set()).add(place & (2**OFFSET_BITS - 1))
        return found

    def reach(self) -> Reach:
        return Reach(
            sum(self._generations("documents").values()), min(self._generations("since").values(), default=None)
        )

    def audit(self, ends: Callable[[], Mapping[str, int]]) -> None:
        """Read the whole index, and raise `Damaged` if any key is. `ends` returns the partitions' end offsets."""
        offsets, generations = self.offsets(), self._generations("documents")
        if offsets and not generations:
            self._require_no_buckets()
        written = ends()
        sound = all(0 <= offset <= written.get(key, offset) for key, offset in offsets.items())
        require(sound, self._offsets, "an offset is outside its partition")
        for generation in generations:
            name, keys = f"{self._prefix}{generation}:*", self._buckets(generation)
            with parsing(name):
                stored, *sizes = self._database.together(("HGETALL", self._meta), *(("STRLEN", key) for key in keys))
                # A bucket only grows, so its first bytes are still those that `stored` describes.
                parts = (
                    self._database.call("GETRANGE", key, 0, size - 1)[:size]
                    for key, size in zip(keys, sizes, strict=True)
                )
                checksum = sum(map(_checksum, parts))
            if generation in self._generations("documents"):  # or else it has just been dropped
                documents, summed, expected = (
                    int(stored.get(f"{field}:{generation}".encode(), 0)) for field in ("documents", "summed", "sum")
                )
                require(sum(sizes) == documents * ENTRY.itemsize, name, "documents are missing")
                require(summed != documents or (checksum - expected) % MODULUS == 0, name)  # release 0.1 sums none

    def clear(self) -> None:
        keys = {self._meta, self._offsets, *self._buckets(0), *self._database.keys_from(self._prefix)}
        self._database.call("UNLINK", *keys)

    def _require_no_buckets(self) -> None:
        buckets = self._database.keys_from(self._prefix) - {self._meta, self._offsets}
        require(not buckets or self._generations("documents"), self._meta, "it is missing")

    def _generations(self, field: str) -> dict[int, int]:
        """Return one of the numbers that `meta` has for each generation."""
        fields: dict[str, dict[int, int]] = defaultdict(dict)
        with parsing(self._meta):
            stored = self._database.hash(self._meta)
            newest = int(stored.pop("generation", -1))
            for name, value in stored.items():
                kind, number = name.split(":")
                fields[kind][int(number)] = int(value)
        kept = set(range(max(newest - GENERATIONS, 0), newest + 1))
        require(kept == fields["documents"].keys() == fields["since"].keys(), self._meta, "a field is missing")
        return fields[field]


def _checksum(entries: bytes) -> int:
    """Return a checksum that adds up over parts, in any order."""
    return int(np.frombuffer(entries, "<u4").sum(dtype=np.uint64)) % MODULUS
