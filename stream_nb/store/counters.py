"""Counters of the unlabeled records that get no prediction, summed over all workers."""

from stream_nb.store.connection import Database


class Counters:
    def __init__(self, database: Database, deployment: str) -> None:
        self._key = f"{{{deployment}}}:unlabeled"
        self._database = database.shard_of(self._key)

    def add(self, name: str, number: int) -> None:
        self._database.call("HINCRBY", self._key, name, number)

    def get(self, name: str) -> int:
        return int(self._database.call("HGET", self._key, name) or 0)
