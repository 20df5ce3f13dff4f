"""What stalled workers say about themselves, for `doctor` to read."""

import msgspec

from stream_nb.store.connection import Database
from stream_nb.store.damage import parsing

VALID_SECONDS = 10  # a worker that stays stalled repeats its report more often than this


class StallReports:
    def __init__(self, database: Database, deployment: str) -> None:
        self._key = f"{{{deployment}}}:stalled"
        self._database = database.shard_of(self._key)

    def report(self, worker: str, stalls: list[str]) -> None:
        """Replace the worker's report. An empty list says that it works again."""
        report = msgspec.json.encode((self._database.clock(), stalls))
        self._database.together(("HSET", self._key, worker, report), ("EXPIRE", self._key, VALID_SECONDS))

    def read(self) -> dict[str, list[str]]:
        """Return the stalls by worker."""
        oldest = self._database.clock() - VALID_SECONDS * 1_000_000
        with parsing(self._key):
            stored = self._database.hash(self._key).items()
            reports = [(worker, *msgspec.json.decode(report, type=tuple[int, list[str]])) for worker, report in stored]
        return {worker: stalls for worker, time, stalls in reports if stalls and time > oldest}
