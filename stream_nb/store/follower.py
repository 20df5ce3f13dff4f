"""The count tables in Redis, as a checkpoint and a journal of changes, and a copy in memory that follows them."""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress

from xxhash import xxh3_64

from stream_nb.errors import Unavailable
from stream_nb.model.model import Model
from stream_nb.spec import ModelSpec
from stream_nb.store import journal
from stream_nb.store.build import Build
from stream_nb.store.damage import parsing
from stream_nb.store.journal import Diverged as Diverged
from stream_nb.store.page_index import PageIndex
from stream_nb.store.state import State

SMALLEST_JOURNAL = 1_000_000  # bytes; a shorter journal is not worth a checkpoint
LONGEST_JOURNAL = 4  # times the checkpoint; up to here, a new one may wait for a backlog to end
KEPT_MICROSECONDS = 2_000_000  # of journal are kept past a checkpoint, so that followers need not reload
UNFINISHED_SECONDS = 300  # until a half-written checkpoint expires


class Follower:
    def __init__(self, build: Build, spec: ModelSpec) -> None:
        if not build.plan.recipe.is_known:
            raise Unavailable(
                "a newer release counted this model; upgrade, or start a worker of this one to recount it"
            )
        self.build, self._database = build, build.database
        self.model = Model(build.plan.recipe.applied_to(spec))
        self.pages = PageIndex(build)  # its index is loaded only when an id is first looked for
        self._advancing = threading.Lock()
        meta = build.state().meta
        for delta in journal.read_counts(build, meta):
            with parsing(build.keys.counts):
                self.model.apply(delta)
        self.model.version = meta.version

    def reach(self, state: State) -> Model:
        """Apply the journal until the model is at least as new as `state`, and return the model."""
        with self._advancing:
            while self.model.version < state.meta.version:
                self._apply(journal.entries_after(self.build, self.model.version))
        return self.model

    def wait(self, seconds: float) -> None:
        """Wait up to this long for new journal entries, and apply them."""
        arguments = ["COUNT", journal.READ_ENTRIES, "BLOCK", round(seconds * 1000), "STREAMS", self.build.keys.journal]
        for _, entries in self._database.call("XREAD", *arguments, f"{self.model.version}-0"):
            with self._advancing:
                self._apply(entries)

    def _apply(self, entries: list[journal.Entry]) -> None:
        for entry in entries:
            if (version := journal.version_of(entry)) <= self.model.version:
                continue  # another thread has applied it
            delta = journal.decode_entry(self.build, entry, self.model.version)
            self.model.counts.table.grow_ahead(len(delta.cells.ids), self.model.lock)
            with self.model.lock:
                self.model.apply(delta)
                self.model.version = version

    def compact(self, force: bool = False, may_wait: Callable[[State], bool] = lambda _: False) -> None:
        """Write a new checkpoint if the journal has grown larger than the old one, and trim the journal."""
        state, keys = self.build.state(), self.build.keys
        meta = state.meta
        growth = meta.journal_bytes / max(meta.counts_bytes, SMALLEST_JOURNAL)
        if meta.version > meta.checkpoint and (
            force or growth > LONGEST_JOURNAL or (growth > 1 and not may_wait(state))
        ):
            self._checkpoint(state)
        self._database.run("trim", [keys.meta, keys.journal], [0 if force else KEPT_MICROSECONDS])

    def _checkpoint(self, state: State) -> None:
        keys, model = self.build.keys, self.reach(state)
        written, pieces, size, digest = f"{keys.counts}:{secrets.token_hex(4)}", 0, 0, xxh3_64()
        # Hold back journal entries only. Scoring does not change the counts, so it can go on.
        with self._advancing:
            version = model.version
            for piece in model.snapshot():
                data = piece.encode()
                pieces, size = pieces + 1, size + len(data)
                digest.update(data)
                self._database.together(("RPUSH", written, data), ("EXPIRE", written, UNFINISHED_SECONDS))
        arguments = [version, pieces, size, state.meta.checkpoint, max(state.meta.journal_bytes, 1), digest.hexdigest()]
        self._database.run("checkpoint", [keys.meta, keys.journal, keys.counts, written], arguments)


def load(build: Build, spec: ModelSpec) -> Follower:
    """Load the counts, starting again if a new checkpoint replaces the one being read."""
    while True:
        with suppress(Diverged):
            return Follower(build, spec)
