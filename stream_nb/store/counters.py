"""Counters of the unlabeled records that get no prediction, summed over all workers."""

from stream_nb.store.connection import Database
from stream_nb.store.damage import parsing


class Counters:
    def __init__(self, database: Database, deployment: str) -> None:
        self._key = f"{{{deployment}}}:unlabeled"
        self._database = database.shard_of(self._key)

    def add(self, name: str, number: int) -> None:
        self._database.call("HINCRBY", self._key, name, number)

    def read(self) -> dict[str, int]:
        with parsing(self._key):
            return {name: int(count) for name, count in self._database.hash(self._key).items()}

    def clear(self) -> None:
        self._database.call("UNLINK", self._key)
