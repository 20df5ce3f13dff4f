"""The checks that every read of a build's state makes. They take constant time; `audit` has the slower ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from stream_nb.store.damage import Damaged, checksum_holds, require, sum_of_counters

if TYPE_CHECKING:
    from stream_nb.store.state import Keys, Progress, State

# The counters of `Meta` that only commits change.
SEALED_TALLIES = (
    *("ids", "evicted", "expired", "ignored", "removed"),
    *("dead_letters", "unmatched", "unused", "tombstones", "skipped"),
)
LARGEST_STAMP = 2**53  # Lua's numbers are exact up to here


class Seal(NamedTuple):
    """Sizes and checksums of a build's keys. Each commit adds its own changes, so damage stays visible.

    It holds only while `stamp` is the build's. Release 0.1 keeps no seal, and its commits leave one behind.
    """

    stamp: int = 0
    copies_size: int = 0
    waiting_size: int = 0
    tallies: int = 0
    offsets: int = 0
    classes: int = 0
    quality: int = 0
    copies: int = 0

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def sum_of_tallies(tallies: Mapping[str, int]) -> int:
    return sum_of_counters((name, tallies.get(name, 0)) for name in SEALED_TALLIES)


def sum_of_offsets(progress: Mapping[str, Progress]) -> int:
    return sum_of_counters((f"{key} {reached.encode()}", 1) for key, reached in progress.items())


def check_position(keys: Keys, state: State) -> None:
    """Check `meta` and `offsets`, which say what the ledger should hold."""
    meta, seal = state.meta, state.seal
    require(state.fence and state.swept and checksum_holds(meta.fence) and checksum_holds(meta.swept), keys.meta)
    in_order = 0 < meta.checkpoint <= meta.version <= meta.stamp < LARGEST_STAMP and 0 <= meta.paged <= meta.stamp
    require(in_order, keys.meta, "its stamps are out of order")
    if seal:
        require(seal.tallies == sum_of_tallies(msgspec.structs.asdict(meta)), keys.meta)
        require(seal.offsets == sum_of_offsets(state.progress), keys.offsets)


def check_sizes(keys: Keys, state: State, sizes: Mapping[str, int], listed_pages: int, last_commit: int) -> None:
    """Check each key's number of items, which is negative for a key of the wrong type, against the others'."""
    meta, seal = state.meta, state.seal
    for key, size in sizes.items():
        require(size >= 0, key, "it has the wrong type")
    pages = sorted(sizes[key] for key in (keys.ledger, keys.hashes, keys.pages))[1]  # as two of the three say
    expected = {keys.ledger: pages, keys.hashes: pages, keys.pages: pages}
    expected[keys.classes] = expected[keys.spellings] = max(sizes[keys.classes], sizes[keys.spellings])
    if seal:
        expected |= {keys.copies: seal.copies_size, keys.waiting: seal.waiting_size}
    for key, size in expected.items():
        if sizes[key] != size:
            raise Damaged(key, f"it holds {sizes[key]:,} items instead of {size:,}")
    require(bool(pages) == bool(meta.ids), keys.ledger, "it does not match the number of ids")
    require(listed_pages == pages, keys.pages, "it lists a page under a stamp of no commit")
    require(last_commit == meta.paged, keys.commits, "it does not end with the last commit")
    require(bool(sizes[keys.counts]) == bool(meta.counts_bytes), keys.counts, "it is not the last checkpoint")
    require(sizes[keys.journal] or meta.version == meta.checkpoint, keys.journal, "it is empty")
