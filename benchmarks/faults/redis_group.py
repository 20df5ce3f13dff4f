"""A Redis primary, its replica and a Sentinel, with the controls of a RedisCluster that has one shard."""

import shutil
from pathlib import Path
from typing import Self

import redis

from benchmarks.faults.proxy import Proxy
from benchmarks.faults.redis_cluster import RedisNode
from benchmarks.faults.waiting import wait_until_none
from stream_nb.local.process import HOST
from stream_nb.local.servers import RedisServer

SERVICE = "model"


class Node(RedisNode):
    """A server that clients and replicas reach through a proxy."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.proxy = Proxy(self.port)

    @property
    def public_port(self) -> int:
        return self.proxy.port

    def snapshot(self) -> bytes:
        self.call_until_accepted("SAVE")  # refused while it is saving for its replica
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
    def __init__(self, directory: Path) -> None:
        self.nodes = [Node(directory / "redis-a"), Node(directory / "redis-b")]  # the primary is the first
        self._sentinel = Sentinel(directory / "sentinel", *self.nodes)
        self.url = f"redis+sentinel://{HOST}:{self._sentinel.port}/{SERVICE}"
        self._assign_roles()

    def __enter__(self) -> Self:
        for server in (*self.nodes, self._sentinel):
            server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        for server in (*self.nodes, self._sentinel):
            server.kill()

    @property
    def primaries(self) -> list[Node]:
        return self.nodes[:1]

    def primary_of(self, key: str) -> Node:
        return self.nodes[0]

    def partner_of(self, node: Node) -> Node:
        return next(other for other in self.nodes if other is not node)

    def wait_until_settled(self) -> None:
        primary, replica = self.nodes
        wait_until_none(lambda: not replica.follows(primary) and "the Redis replica has not caught up")

    def fail_over(self, primary: Node, force: bool) -> None:
        """Have Sentinel promote the replica, which is always by force. The caller restarts the old primary."""

        def complaint() -> str | None:
            if sentinel.sentinel_master(SERVICE)["port"] == self.partner_of(primary).public_port:
                return None
            sentinel.execute_command("SENTINEL", "FAILOVER", SERVICE)
            return "Sentinel has not failed over"

        with redis.Redis(HOST, self._sentinel.port, protocol=2) as sentinel:
            wait_until_none(complaint, despite=redis.ResponseError)
        self.nodes.reverse()
        self._assign_roles()

    def _assign_roles(self) -> None:
        """Set the arguments of each server's next start."""
        for node in self.nodes:
            node.arguments = ["--replica-announce-port", str(node.public_port), "--repl-diskless-sync-delay", "0"]
        self.nodes[1].arguments += ["--replicaof", HOST, str(self.nodes[0].public_port)]
