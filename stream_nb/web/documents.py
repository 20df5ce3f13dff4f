"""Finds the version of a document that a prediction was made for."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stream_nb.clock import now
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.late_labels import version_at
from stream_nb.service.deployment import Deployment
from stream_nb.service.late_labels.lookup import scored_documents
from stream_nb.web.ledgers import fingerprint
from stream_nb.web.marking import SEARCHED_CHARACTERS, Excerpt, excerpt_of

REMEMBERED_CHARACTERS, OVERHEAD = 8_000_000, 2000  # each document counts as this many more than its text has
INDEXING_SECONDS = 1.0  # to wait for the index by id to catch up
RECENT = 10_000  # ms; until the index has caught up, it may know only an earlier version of so recent a document

Key = tuple[str, int]  # a prediction's id and timestamp


class Scored(NamedTuple):
    origin: Claim  # without its text or features: its place in Kafka, and what an erasure goes by
    fingerprint: str
    excerpt: Excerpt


class Documents:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._lock = deployment, threading.Lock()
        self._found: dict[Key, Scored] = {}  # the latest used is last
        self._size = 0

    def find(self, keys: Sequence[Key]) -> list[Scored | None]:
        """Return each prediction's document, or None if the index by id lacks it. Erased ones are returned too."""
        with self._lock:
            known = {key: self._found[key] for key in keys if key in self._found}
        if self._deployment.recent.capacity and (missing := [key for key in keys if key not in known]):
            known |= self._look_up(missing)
        with self._lock:
            for key, scored in known.items():
                self._size += 0 if self._found.pop(key, None) else _size_of(scored)
                self._found[key] = scored
            while self._size > REMEMBERED_CHARACTERS:
                self._size -= _size_of(self._found.pop(next(iter(self._found))))
        return list(map(known.get, keys))

    def _look_up(self, keys: list[Key]) -> dict[Key, Scored]:
        deployment, recent = self._deployment, now() - RECENT
        ends = deployment.cluster.offsets(deployment.logs("unlabeled"), "end")
        if any(timestamp > recent for _, timestamp in keys) and not self._index_reaches(ends):
            keys = [key for key in keys if key[1] <= recent]
        timestamps: dict[str, list[int]] = {}
        for id, timestamp in keys:
            timestamps.setdefault(id, []).append(timestamp)
        found: dict[Key, Scored] = {}
        for id, version in scored_documents(deployment, list(timestamps), list(ends)):
            origin = replace(version, text=None, features=None, vector=None)
            scored = Scored(origin, fingerprint(version), excerpt_of(version, SEARCHED_CHARACTERS))
            for timestamp in timestamps[id]:
                rival = found.get((id, timestamp))
                if rival is None or version_at(timestamp, [rival.origin, origin]) is origin:
                    found[id, timestamp] = scored
        return found

    def _index_reaches(self, ends: dict[str, int]) -> bool:
        deadline = time.monotonic() + INDEXING_SECONDS
        while True:
            indexed = self._deployment.recent.offsets()
            if (reached := all(indexed.get(key, 0) >= end for key, end in ends.items())) or time.monotonic() > deadline:
                return reached
            time.sleep(0.05)


def _size_of(scored: Scored) -> int:
    return (
        OVERHEAD
        + len(scored.excerpt.text or "")
        + len(str(scored.excerpt.features))
        + 8 * len(scored.excerpt.vector or ())
    )
