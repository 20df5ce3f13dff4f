"""Reading some ledger entries, and committing a revision of them in one Lua call."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from stream_nb.model.batch import Batch
from stream_nb.model.claims import Entries, decode_entry, encode_entry
from stream_nb.model.delta import Delta
from stream_nb.model.documents import class_key
from stream_nb.model.revision import Revision
from stream_nb.model.spec import ModelSpec
from stream_nb.model.tally import Tally
from stream_nb.store.build import Build, Progress, State, StoredEntries


def decode_page(stored: StoredEntries) -> Entries:
    return {id: decode_entry(entry) for id, entry in stored.items()}


class Transaction:
    """Optimistic: `commit` does nothing if anything that it was computed from has changed since `state`."""

    def __init__(self, build: Build, state: State, stored: StoredEntries | None = None) -> None:
        self._build, self._state, self._stored = build, state, stored or {}
        self.held = decode_page(self._stored)
        self.progress: dict[str, Progress] = {}
        self.tallies: dict[str, int] = {}  # increments to fields of `Meta`
        self.quality: dict[str, int] = {}
        self.delta: Delta | None = None
        self._entries: Entries = {}
        self._waiting: Sequence[str] = ()
        self._copies_read: dict[bytes, int] = {}
        self._copies: dict[bytes, int] = {}

    def size_of(self, id: str) -> int:
        return len(self._stored[id])

    def revise(self, revision: Revision, spec: ModelSpec, batch: Batch | None = None) -> None:
        """`batch` holds the revision's documents, where the caller has them tokenised already."""
        self._entries, self._waiting = revision.entries, revision.waiting
        if documents := revision.documents:
            tally = Tally(spec, batch or Batch(documents), revision.classes, revision.signs)
            keys = tally.fingerprints
            stored = self._build.database.call("HMGET", self._build.keys.copies, *keys) if keys else []
            before = [int(count or 0) for count in stored]
            self.delta, after = tally.delta(before)
            self._copies_read = {key: count for key, count in zip(keys, before, strict=True) if count}
            self._copies = dict(zip(keys, after, strict=True))

    def commit(self) -> bool:
        state, stored, entries, delta = self._state, self._stored, self._entries, self.delta
        changed = [id for id in stored if id in entries]
        classes = zip(map(class_key, delta.classes), delta.classes, delta.documents, strict=True) if delta else ()
        sections: list[Iterable[Any]] = [
            _flat((key, state.progress[key].encode()) for key in self.progress if key in state.progress),
            _flat((key, progress.encode()) for key, progress in self.progress.items()),
            _flat(stored.items()),
            _written(entries),
            _flat(self._copies_read.items()),
            _flat(self._copies.items()),
            [id for id in changed if not entries[id]],
            [key for key, count in self._copies.items() if not count],
            _flat((0, id) for id in self._waiting),
            set(changed).difference(self._waiting),
            _flat(change for change in classes if change[2]),
            _nonzero(self.tallies),
            _nonzero(self.quality),
        ]
        # What was read may be newer than the stamp, and a failover may then go back to exactly that stamp.
        stamp = "" if stored or self._copies_read else state.meta.stamp
        arguments: list[Any] = [stamp, state.meta.fence, delta.encode() if delta else b""]
        for section in sections:
            length_at = len(arguments)
            arguments.append(0)
            arguments += section
            arguments[length_at] = len(arguments) - length_at - 1
        return self._build.database.run("commit", self._build.keys[:-1], arguments) is not None


_flat = chain.from_iterable


def _written(entries: Entries) -> Iterable[Any]:
    return _flat(zip(entries, map(encode_entry, entries.values()), strict=True))


def _nonzero(counters: Mapping[str, int]) -> Iterable[Any]:
    return _flat(pair for pair in counters.items() if pair[1])
