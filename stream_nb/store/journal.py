"""Reading the counts from Redis, as the pieces of a checkpoint and the journal's entries, and checking them."""

import itertools
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_64, xxh3_64_hexdigest

from stream_nb.counts.delta import Delta
from stream_nb.errors import Unavailable
from stream_nb.store.build import Build
from stream_nb.store.damage import Damaged, parsing, require
from stream_nb.store.state import Meta

READ_ENTRIES = 8

Entry = tuple[bytes, dict[bytes, Any]]  # as redis-py gives a stream's


class Diverged(Unavailable):
    """The journal no longer continues from this copy: Redis went back in time, or the copy fell too far behind."""

    def __init__(self) -> None:
        super().__init__("the model changed in Redis while it was being read; try again")


def read_counts(build: Build, meta: Meta) -> Iterator[Delta]:
    """Yield deltas that add up to the counts at `meta.version`. Use none of them if this raises."""
    key, size, digest = build.keys.counts, 0, xxh3_64()
    try:
        with parsing(key):
            for index in itertools.count():
                if (piece := build.database.call("LINDEX", key, index)) is None:
                    break
                size += len(piece)
                digest.update(piece)
                yield Delta.decode(piece)
        _require_checkpoint(build, meta)
        require(size == meta.counts_bytes, key, f"it holds {size:,} bytes instead of {meta.counts_bytes:,}")
        checkpoint, _, checksum = meta.counts_check.partition(" ")
        require(checkpoint != str(meta.checkpoint) or checksum == digest.hexdigest(), key)
        version = meta.checkpoint
        while version < meta.version:
            for entry in entries_after(build, version, meta.version):
                yield decode_entry(build, entry, version)
                version = version_of(entry)
    except Diverged:
        _require_checkpoint(build, meta)  # only entries that a checkpoint covers are ever deleted
        raise Damaged(build.keys.journal, "an entry is missing") from None


def entries_after(build: Build, version: int, last: int | str = "+") -> list[Entry]:
    """Return the next few entries, of which there must be at least one."""
    with parsing(build.keys.journal):
        entries: list[Entry] = build.database.call(
            "XRANGE", build.keys.journal, f"({version}-0", last, "COUNT", READ_ENTRIES
        )
    if not entries:
        raise Diverged
    return entries


def version_of(entry: Entry) -> int:
    return int(entry[0].partition(b"-")[0])


def decode_entry(build: Build, entry: Entry, after: int) -> Delta:
    """Return the delta of the entry that should follow this version."""
    key, fields = build.keys.journal, entry[1]
    with parsing(key):
        if int(fields[b"after"]) != after:
            raise Diverged
        require(b"check" not in fields or fields[b"check"].decode() == xxh3_64_hexdigest(fields[b"delta"]), key)
        return Delta.decode(fields[b"delta"])


def _require_checkpoint(build: Build, meta: Meta) -> None:
    now = build.state().meta
    if now.checkpoint != meta.checkpoint or now.version < meta.version:
        raise Diverged
