"""Finding a ledger's entries in Redis, through an index in memory from ids to the pages that hold them."""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.model.claim_columns import NO_CLAIMS, Claims, hash_ids
from stream_nb.model.claims import Entries
from stream_nb.model.delta import Ids, Ints
from stream_nb.model.slots import Lookup
from stream_nb.store.build import Build, State, Superseded
from stream_nb.store.page_format import decode_pages

READ_BYTES, READ_IDS = 2_000_000, 4000
SCAN_BYTES = 400_000
LISTED_PAGES = 1000  # in one call
# The index keeps deleted ids, until it is loaded again at this multiple of the ids that there are.
STALEST, STALE_IDS = 1.4, 10_000


class Reading(NamedTuple):
    """Some ids' entries, and what a commit needs to know that they have not changed."""

    hashes: Ids  # of the ids that fitted in one reply, from the first on
    names: Ints  # the page that the index named for each; 0 for none
    pages: dict[int, bytes]  # empty for one that is gone
    stored: Claims  # all that they hold
    entries: Entries


NOTHING_READ = Reading(np.empty(0, np.uint64), np.empty(0, np.int64), {}, NO_CLAIMS, {})


class Pages:
    """A page never changes. A commit replaces the ones that it touches with new ones."""

    def __init__(self, build: Build) -> None:
        self.build = build
        self.unfilled = 0  # a small page that this process wrote, for its next commit to fill
        self._lock = threading.Lock()
        self._index, self._listed, self._stamp = Lookup(), 0, 0

    def locate(self, hashes: Ids) -> tuple[Ints, int]:
        """The page of each id, and the last commit that this is true for."""
        keys = self.build.keys
        with self._lock:
            while True:
                arguments = [self._stamp, self._listed, LISTED_PAGES]
                reply = self.build.database.run("pages", [keys.meta, keys.pages, keys.hashes, keys.commits], arguments)
                if reply is None or (self._listed == self._stamp and len(self._index) > STALEST * reply[1] + STALE_IDS):
                    self._index, self._listed, self._stamp = Lookup(), 0, 0
                    continue
                self._stamp, _, self._listed, names, listed = reply
                if names:
                    owners = np.repeat(list(map(int, names)), np.fromiter(map(len, listed), np.int64) // 8)
                    self._index.put(np.frombuffer(b"".join(listed), "<u8").astype(np.uint64), owners)
                if self._listed == self._stamp:
                    return self._index.get(hashes), self._stamp

    def read(self, ids: Sequence[str], hashes: Ids | None = None, to_write: bool = False) -> Reading:
        """Of as many of the ids as fit in one reply. A reading `to_write` also holds the unfilled page."""
        hashes = hash_ids(ids) if hashes is None else hashes
        while True:
            names, _ = self.locate(hashes)
            known = np.flatnonzero(names)
            wanted = list(dict.fromkeys([self.unfilled] * (to_write and self.unfilled > 0) + names[known].tolist()))
            found, looked_up = self._fetch(wanted)
            covered = int((names == wanted[looked_up]).argmax()) if looked_up < len(wanted) else len(ids)
            hashes, names, known = hashes[:covered], names[:covered], known[known < covered]
            if len(found) == looked_up or np.array_equal(self.locate(hashes)[0], names):  # else some have moved
                break
            ids = ids[:covered]
        stored = decode_pages(found.values())
        entries = stored.where(stored.among({ids[row] for row in known.tolist()})).by_id()
        return Reading(hashes, names, dict.fromkeys(wanted[:looked_up], b"") | found, stored, entries)

    def _fetch(self, names: list[int]) -> tuple[dict[int, bytes], int]:
        if not names:
            return {}, 0
        looked_up, found = self.build.database.run("read", [self.build.keys.ledger], [READ_BYTES, *names[:READ_IDS]])
        return dict(zip(map(int, found[::2]), found[1::2], strict=True)), looked_up

    def read_all(self, ids: Sequence[str]) -> Iterator[Entries]:
        start = 0
        while start < len(ids):
            reading = self.read(ids[start : start + READ_IDS])
            start += len(reading.hashes)
            yield reading.entries


def scan(build: Build, since: State | None = None) -> Iterator[Entries]:
    return map(Claims.by_id, scan_claims(build, since))


def scan_claims(build: Build, since: State | None = None) -> Iterator[Claims]:
    """Every entry; one that changes meanwhile may come twice. With `since`, every claim that had been read by then."""
    # On a restarted or promoted server, pages that had been replaced may be back, behind the cursor.
    server, state, keys = build.database.run_id(), build.state(), build.keys
    if since and not state.has_read(since.offsets):
        raise Superseded
    cursor, end = 0, state.meta.paged
    while cursor < end:
        reached, found, moved = build.database.run("scan", [keys.meta, keys.pages, keys.ledger], [cursor, SCAN_BYTES])
        if moved is None:
            raise Superseded
        cursor, end = reached, max(end, int(moved)) if found else 0
        yield decode_pages(found)
    if build.database.run_id() != server:
        raise Superseded
