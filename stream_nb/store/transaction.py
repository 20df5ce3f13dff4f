"""Committing a revision of some ledger histories in one Redis transaction."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from stream_nb.counts.counting import Tally
from stream_nb.counts.delta import Delta
from stream_nb.documents import class_key
from stream_nb.ledger.claim_batch import NO_CLAIMS, Claims, hash_ids
from stream_nb.ledger.revision import Revision
from stream_nb.spec import ModelSpec
from stream_nb.store.build import Build
from stream_nb.store.damage import MODULUS, sum_of_copies, sum_of_counters
from stream_nb.store.page_checks import name_pages
from stream_nb.store.page_format import PAGE_SIZE, Page, decode_pages, encode_pages
from stream_nb.store.page_index import NOTHING_READ, PageIndex, Reading
from stream_nb.store.seal import sum_of_offsets, sum_of_tallies
from stream_nb.store.state import Progress, State

_flat = chain.from_iterable


class Transaction:
    """Optimistic: `commit` does nothing if anything that it was computed from has changed since `state`."""

    def __init__(self, build: Build, state: State) -> None:
        self._build, self._state = build, state
        self.progress: dict[str, Progress] = {}
        self.tallies: dict[str, int] = {}  # increments to fields of `Meta`
        self.quality: dict[str, int] = {}
        self.delta: Delta | None = None
        self._pages: PageIndex | None = None
        self._reading = NOTHING_READ
        self._replaced: set[int] = set()
        self._written: list[Page] = []
        self._waiting: list[str] = []
        self._no_longer_waiting: set[str] = set()
        self._copies_stamp = b""
        self._copies_read: dict[bytes, int] = {}
        self._copies: dict[bytes, int] = {}
        self._copies_checksum_change = 0

    def revise(self, pages: PageIndex, reading: Reading, revision: Revision, spec: ModelSpec) -> None:
        self._pages, self._reading = pages, reading
        if not len(revision):
            return
        held, histories = reading.histories, revision.histories
        self._waiting, self._no_longer_waiting = (
            revision.waiting,
            (histories.keys() & held).difference(revision.waiting),
        )
        self.tallies["ids"] = len(revision.added) + sum(bool(histories[id]) - (id in held) for id in histories)
        self._repack(revision, pages.unfilled)
        if len(revision.batch):
            tally = Tally(spec, revision.batch, revision.classes, revision.signs)
            keys = tally.fingerprints
            self._copies_stamp, before = self._build.stamped_copies(keys)
            self.delta, after = tally.delta(before)
            self._copies_read = {key: count for key, count in zip(keys, before, strict=True) if count}
            self._copies = dict(zip(keys, after, strict=True))
            self._copies_checksum_change = sum_of_copies(keys, np.subtract(after, before))

    def _repack(self, revision: Revision, unfilled: int) -> None:
        """Pack the changed histories, with the rest of the pages that held them, into new pages."""
        reading, histories, kept = self._reading, revision.histories, NO_CLAIMS
        if reading.pages:
            changed = np.isin(reading.hashes, np.concatenate([revision.added.hashes, hash_ids(list(histories))]))
            touched = {unfilled, *reading.names[changed].tolist()}
            found = [name for name, page in reading.pages.items() if page]
            self._replaced = touched.intersection(found)
            all_replaced = len(self._replaced) == len(found)
            kept = reading.stored if all_replaced else decode_pages(map(reading.pages.__getitem__, self._replaced))
        parts = [kept.where(~kept.among(histories)), Claims.of_histories(histories), revision.added]
        self._written = list(encode_pages(Claims.joining(parts)))

    def commit(self) -> bool:
        state, reading, delta = self._state, self._reading, self.delta
        indexed: int | None = 0
        # Catch the index up first: the script must search every page that the index lacks, and Lua is slow at that.
        if self._pages and len(reading.names) and (indexed := self._pages.confirm(reading)) is None:
            return False
        names, keys = name_pages(self._written, reading.pages), self._build.keys
        classes = list(zip(map(class_key, delta.classes), delta.classes, delta.documents, strict=True)) if delta else []
        sections: list[Iterable[Any]] = [
            _flat((key, state.progress[key].encode()) for key in self.progress if key in state.progress),
            _flat((key, progress.encode()) for key, progress in self.progress.items()),
            _flat(self._copies_read.items()),
            _flat(self._copies.items()),
            [key for key, count in self._copies.items() if not count],
            _flat((name, int(bool(page))) for name, page in reading.pages.items()),
            names,
            self._replaced,
            _flat((0, id) for id in self._waiting),
            self._no_longer_waiting,
            _flat(change for change in classes if change[2]),
            _nonzero(self.tallies),
            _nonzero(self.quality),
            self._checksum_changes(classes),
        ]
        hashes = reading.hashes.astype("<u8").tobytes()
        encoded = delta.encode() if delta else b""
        arguments: list[Any] = [state.meta.fence, encoded, xxh3_64_hexdigest(encoded), indexed, hashes]
        arguments.append(self._copies_stamp)
        for section in sections:
            length_at = len(arguments)
            arguments.append(0)
            arguments += section
            arguments[length_at] = len(arguments) - length_at - 1
        touched = [*keys[:-1], self._build.recent_key]
        if not (self._pages and self._written):
            return bool(self._build.database.run("commit", touched, arguments))
        ids, pages = zip(*self._written, strict=True)
        writes = [
            ("HSET", key, *_flat(zip(names, values, strict=True)))
            for key, values in ((keys.ledger, pages), (keys.hashes, ids))
        ]
        if landed := bool(self._build.database.run_after(writes, "commit", touched, arguments)):
            self._pages.unfilled = names[-1] if len(pages[-1]) < PAGE_SIZE // 2 else 0
        return landed

    def _checksum_changes(self, classes: list[tuple[str, str, int]]) -> list[int]:
        """Return what this commit adds to each checksum of the `Seal`, in its order."""
        replaced = {key: at for key, at in self._state.progress.items() if key in self.progress}
        return [
            sum_of_tallies(self.tallies),
            (sum_of_offsets(self.progress) - sum_of_offsets(replaced)) % MODULUS,
            sum_of_counters((key, change) for key, _, change in classes),
            sum_of_counters(self.quality.items()),
            self._copies_checksum_change,
        ]


def _nonzero(counters: Mapping[str, int]) -> Iterable[Any]:
    return _flat(pair for pair in counters.items() if pair[1])
