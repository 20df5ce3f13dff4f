"""A Redis primary, its replica and a Sentinel. Everyone reaches the two servers through proxies."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import redis

from benchmarks.faults.proxy import Proxy
from benchmarks.faults.waiting import wait_until_none
from stream_nb.local.process import HOST
from stream_nb.local.servers import RedisServer

SERVICE = "model"


class Node(RedisServer):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.proxy = Proxy(self.port)

    def call(self, *command: object) -> Any:
        with redis.Redis(HOST, self.port, protocol=2, socket_timeout=30) as client:
            return client.execute_command(*command)

    def follow(self, primary: "Node | None") -> None:
        """Replicate `primary`, or nobody, from this server's next start."""
        self.arguments = ["--replica-announce-port", str(self.proxy.port), "--repl-diskless-sync-delay", "0"]
        if primary:
            self.arguments += ["--replicaof", HOST, str(primary.proxy.port)]

    def snapshot(self) -> bytes:
        def complaint() -> redis.ResponseError | None:
            try:
                self.call("SAVE")
            except redis.ResponseError as error:  # it is saving for its replica
                return error
            return None

        wait_until_none(complaint)
        return (self.directory / "dump.rdb").read_bytes()

    def replace_data(self, snapshot: bytes | None) -> None:
        """Replace the stopped server's data with a snapshot, or with nothing."""
        shutil.rmtree(self.directory / "appendonlydir")
        if snapshot:
            (self.directory / "appendonly.aof").write_bytes(snapshot)  # an append-only file may begin with one


class Sentinel(RedisServer):
    def __init__(self, directory: Path, primary: Node, replica: Node) -> None:
        super().__init__(directory)
        self._lines = [
            f"bind {HOST}",
            f"port {self.port}",
            f"sentinel monitor {SERVICE} {HOST} {primary.proxy.port} 1",
            f"sentinel known-replica {SERVICE} {HOST} {replica.proxy.port}",
            f"sentinel down-after-milliseconds {SERVICE} 600000",  # it fails over when the run says so
        ]

    def _prepare(self) -> list[str]:
        command = super()._prepare()
        (self.directory / "redis.conf").write_text("\n".join(self._lines) + "\n")
        return [*command, "--sentinel"]


class RedisGroup:
    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.primary, self.replica = Node(directory / "redis-a"), Node(directory / "redis-b")
        self._assign_roles()
        for node in (self.primary, self.replica):
            stack.callback(node.proxy.close)
            stack.callback(node.start().kill)
        sentinel = Sentinel(directory / "sentinel", self.primary, self.replica).start()
        stack.callback(sentinel.kill)
        self._sentinel = stack.enter_context(redis.Redis(HOST, sentinel.port, protocol=2))
        self.url = f"redis+sentinel://{HOST}:{sentinel.port}/{SERVICE}"

    def wait_for_replica(self) -> None:
        def complaint() -> str | None:
            ours, theirs = (node.call("INFO", "replication") for node in (self.replica, self.primary))
            following = ours.get("master_link_status") == "up" and ours["master_replid"] == theirs["master_replid"]
            return None if following else "the Redis replica has not caught up"

        wait_until_none(complaint)

    def promote_replica(self) -> None:
        """Have Sentinel fail over. The old primary is left as it is, for the caller to restart."""

        def complaint() -> object:
            if self._sentinel.sentinel_master(SERVICE)["port"] == self.replica.proxy.port:
                return None
            try:
                self._sentinel.execute_command("SENTINEL", "FAILOVER", SERVICE)
            except redis.ResponseError as error:
                return f"Sentinel says {error}"
            return "Sentinel has not failed over"

        wait_until_none(complaint)
        self.primary, self.replica = self.replica, self.primary
        self._assign_roles()

    def _assign_roles(self) -> None:
        self.primary.follow(None)
        self.replica.follow(self.primary)
