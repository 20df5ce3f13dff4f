"""Finding a ledger's histories in Redis, through an index in memory from ids to the pages that hold them."""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Ids, Ints
from stream_nb.ledger.claim import Histories
from stream_nb.ledger.claim_batch import NO_CLAIMS, Claims, hash_ids
from stream_nb.native.hash_map import Lookup, contains
from stream_nb.store.build import Build, Superseded
from stream_nb.store.damage import parsing
from stream_nb.store.page_checks import checked_claims, require_hashes
from stream_nb.store.state import State

READ_BYTES, READ_IDS = 2_000_000, 4000
SCAN_BYTES = 500_000  # decoding a reply holds the GIL, and so keeps predictions waiting
FEW_IDS = 500  # a smaller commit adds its claims to the unfilled page
PAGES_AT_ONCE = 1000  # listed or read
# Deleted ids stay in the index, so it is reloaded once it holds this multiple of the ledger's ids, plus this many.
STALEST, STALE_IDS = 1.4, 10_000


class Reading(NamedTuple):
    """Some ids' histories, and what a commit needs to know that they have not changed."""

    hashes: Ids  # of the first ids, as many as fitted in one reply
    names: Ints  # the page that the index named for each; 0 for none
    indexed: int  # the last commit that the index knew then
    pages: dict[int, bytes]  # empty for one that is gone
    stored: Claims  # every claim in those pages
    histories: Histories


NOTHING_READ = Reading(np.empty(0, np.uint64), np.empty(0, np.int64), 0, {}, NO_CLAIMS, {})


def read_pages(build: Build, names: list[int], most_bytes: int) -> list[bytes]:
    """Return as many of the first pages as fit in one reply, and two at least. One that is gone is empty."""
    database, key = build.database, build.keys.ledger
    if len(names) > 2:
        names = names[: database.run("fit", [key], [most_bytes, *names])]
    return [page or b"" for page in database.call("HMGET", key, *names)]


class PageIndex:
    """Maps ids to pages. A page never changes, so catching up means reading only the pages written since."""

    def __init__(self, build: Build) -> None:
        self.build = build
        self.unfilled = 0  # a small page that this process wrote, for its next commit to fill
        self._lock = threading.Lock()
        self._index, self._listed, self._stamp = Lookup(), 0, 0

    def locate(self, hashes: Ids) -> tuple[Ints, int]:
        """Return the page of each id, and the last commit that this is true for."""
        with self._lock:
            self._catch_up()
            return self._index.get(hashes), self._stamp

    def confirm(self, reading: Reading) -> int | None:
        """Return the last commit, or None if one has moved or added any of the ids since they were read."""
        with self._lock:
            self._catch_up()
            same = self._stamp == reading.indexed or np.array_equal(self._index.get(reading.hashes), reading.names)
            return self._stamp if same else None

    def _catch_up(self) -> None:
        keys = self.build.keys
        while True:
            arguments = [self._stamp, self._listed, PAGES_AT_ONCE]
            reply = self.build.database.run("pages", [keys.meta, keys.pages, keys.hashes, keys.commits], arguments)
            if reply is None or (self._listed == self._stamp and len(self._index) > STALEST * reply[1] + STALE_IDS):
                self._index, self._listed, self._stamp = Lookup(), 0, 0
                continue
            stamp, _, reached, names, listed = reply
            with parsing(keys.pages):
                names = list(map(int, names))
            for name, hashes in zip(names, listed, strict=True):
                require_hashes(keys.hashes, name, hashes)
            if len(names) == PAGES_AT_ONCE:
                self.build.state()  # raises if `pages` is damaged, in which case the listing might never end
            self._stamp, self._listed = stamp, reached
            if names:
                owners = np.repeat(names, np.fromiter(map(len, listed), np.int64) // 8)
                self._index.put(np.frombuffer(b"".join(listed), "<u8").astype(np.uint64), owners)
            if self._listed == self._stamp:
                return

    def read(self, ids: Sequence[str], hashes: Ids | None = None, to_write: bool = False) -> Reading:
        """Read as many of the ids as fit in one reply. A small reading `to_write` also fetches the unfilled page."""
        hashes = hash_ids(ids) if hashes is None else hashes
        unfilled = [self.unfilled] if to_write and self.unfilled and len(ids) < FEW_IDS else []
        names, indexed, pages = self._fetch(hashes, unfilled, READ_BYTES)
        stored = checked_claims(self.build.keys.ledger, pages)
        histories = stored.where(stored.among({ids[row] for row in np.flatnonzero(names).tolist()})).by_id()
        return Reading(hashes[: len(names)], names, indexed, pages, stored, histories)

    def _fetch(self, hashes: Ids, also: list[int], most_bytes: int) -> tuple[Ints, int, dict[int, bytes]]:
        """Return what `locate` does for as many ids as fit in one reply, and their pages."""
        while True:
            names, indexed = self.locate(hashes)
            needed = list(dict.fromkeys(also + names[names != 0].tolist()))
            if not needed:
                return names, indexed, {}
            found = read_pages(self.build, needed[:PAGES_AT_ONCE], most_bytes)
            if len(found) < len(needed):
                names = names[: (names == needed[len(found)]).argmax()]
            if all(found) or np.array_equal(self.locate(hashes[: len(names)])[0], names):  # else some have moved
                return names, indexed, dict(zip(needed, found, strict=False))

    def read_all(self, ids: Sequence[str]) -> Iterator[Histories]:
        """Yield the ids' histories in the order of their pages, so that each page is fetched once."""
        ids, start = [ids[row] for row in self.locate(hash_ids(ids))[0].argsort().tolist()], 0
        while start < len(ids):
            reading = self.read(ids[start : start + READ_IDS])
            start += len(reading.names)
            yield reading.histories

    def scan(self, since: State | None = None) -> Iterator[Histories]:
        return map(Claims.by_id, self.scan_claims(since))

    def scan_claims(self, since: State | None = None, among: Ids | None = None) -> Iterator[Claims]:
        """Yield each current id's claims once, or only those of the ids with the hashes `among`.

        Raise `Superseded` if Redis has lost any that `since` had read.
        """
        server = self.build.database.run_id()
        self._require(since)
        with self._lock:
            self._catch_up()
            left, places = self._index.items() if among is None else (among, self._index.get(among))
        order = places.argsort()
        left, places = left[order], places[order]
        while len(left):
            end = places.searchsorted(places[:READ_IDS][-1], "right")  # of whole pages
            names, _, pages = self._fetch(left[:end], [], SCAN_BYTES)
            stored = checked_claims(self.build.keys.ledger, pages)
            yield stored.where(contains(left[: len(names)], stored.hashes))
            left, places = left[len(names) :], places[len(names) :]
        self._require(since)
        if self.build.database.run_id() != server:  # a failover may have undone removals in pages already scanned
            raise Superseded

    def _require(self, since: State | None) -> None:
        state = self.build.state()
        if since and not state.continues(since):
            raise Superseded
