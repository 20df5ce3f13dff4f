"""A Redis Cluster on loopback, and what an operator does to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import redis
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.retry import Retry

from benchmarks.faults.waiting import wait_until_none
from stream_nb.local.process import HOST, free_port
from stream_nb.local.servers import RedisServer

SHARDS = 3
NODE_TIMEOUT_MS = 2000  # a replica takes over once its primary has been silent for this long


class RedisNode(RedisServer):
    """A server that takes commands directly, with no redirection and no retry."""

    @property
    def public_port(self) -> int:
        """The port that clients and replicas are told to use."""
        return self.port

    def call(self, *command: object) -> Any:
        with redis.Redis(HOST, self.port, protocol=2, socket_timeout=30, retry=Retry(NoBackoff(), 0)) as client:
            return client.execute_command(*command)

    def call_until_accepted(self, *command: object) -> None:
        """Repeat a command that is refused for a moment, as when it names a node that gossip has yet to bring."""
        wait_until_none(lambda: self.call(*command) is None, despite=redis.ResponseError)

    @property
    def is_primary(self) -> bool:
        return self.running and self.call("INFO", "replication")["role"] == "master"

    def follows(self, primary: "RedisNode") -> bool:
        ours, theirs = (node.call("INFO", "replication") for node in (self, primary))
        return bool(ours.get("master_link_status") == "up" and ours["master_replid"] == theirs["master_replid"])


class RedisCluster:
    """Three shards, each a primary and a replica. `url` names one node. `arguments` go to every node."""

    def __init__(self, directory: Path, *arguments: object, make_node: Callable[[Path], RedisNode] = RedisNode) -> None:
        self.shards = [[make_node(directory / f"shard-{number}{side}") for side in "ab"] for number in range(SHARDS)]
        self.nodes = [node for shard in self.shards for node in shard]
        self.url = f"redis://{HOST}:{self.nodes[0].public_port}"
        self._bus_ports = {node: free_port() for node in self.nodes}
        self._ids: dict[RedisNode, str] = {}
        for node, bus_port in self._bus_ports.items():
            options = {
                "cluster-enabled": "yes",
                "cluster-port": bus_port,
                "cluster-announce-port": node.public_port,
                "cluster-announce-bus-port": bus_port,
                "cluster-node-timeout": NODE_TIMEOUT_MS,
                "cluster-replica-validity-factor": 0,  # however far behind, a replica may take over
                "cluster-allow-replica-migration": "no",
                "repl-diskless-sync-delay": 0,
            }
            node.arguments = [part for name, value in options.items() for part in (f"--{name}", str(value))]
            node.arguments += map(str, arguments)

    def __enter__(self) -> Self:
        try:
            self._form()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        for node in self.nodes:
            node.kill()

    def _form(self) -> None:
        for number, node in enumerate(self.nodes):
            self._ids[node] = node.start().call("CLUSTER", "MYID").decode()
            node.call("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, (primary, _) in enumerate(self.shards):
            first, end = (REDIS_CLUSTER_HASH_SLOTS * share // SHARDS for share in (number, number + 1))
            primary.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for number, node in enumerate(self.nodes):
            for other in self.nodes[:number]:
                node.call("CLUSTER", "MEET", HOST, other.public_port, self._bus_ports[other])
        for primary, replica in self.shards:
            replica.call_until_accepted("CLUSTER", "REPLICATE", self._ids[primary])
        self.wait_until_settled()

    def wait_until_settled(self) -> None:
        """Wait until the running nodes serve, agree on who has each slot, and follow their primaries."""

        def complaint() -> str | None:
            running = [node for node in self.nodes if node.running]
            if any(b"cluster_state:ok" not in node.call("CLUSTER", "INFO") for node in running):
                return "the Redis Cluster is down"
            if any(_slot_owners(node) != _slot_owners(running[0]) for node in running):
                return "the nodes of the Redis Cluster disagree"
            for one, other in self.shards:
                if one.running and other.running and not one.follows(other) and not other.follows(one):
                    return f"neither of {one.directory.name} and {other.directory.name} follows the other"
                if not one.is_primary and not other.is_primary:
                    return f"neither of {one.directory.name} and {other.directory.name} is a primary"
            return None

        wait_until_none(complaint, despite=redis.BusyLoadingError)

    @property
    def primaries(self) -> list[RedisNode]:
        return [node for node in self.nodes if node.is_primary]

    def primary_of(self, key: str) -> RedisNode:
        slot, asked = key_slot(key.encode()), self.primaries[0]
        port = next(port for first, last, port in _slot_owners(asked) if first <= slot <= last)
        return next(node for node in self.nodes if node.public_port == port)

    def partner_of(self, node: RedisNode) -> RedisNode:
        """Return the other node of the same shard."""
        return next(other for shard in self.shards if node in shard for other in shard if other is not node)

    def fail_over(self, primary: RedisNode, force: bool = False) -> None:
        """Promote a primary's replica.

        A running primary hands over its last writes, unless `force`. A dead one is replaced once it times out.
        """
        replica = self.partner_of(primary)

        def complaint() -> str | None:
            if replica.is_primary:
                return None
            if primary.running:
                with suppress(redis.ResponseError):  # it may have just been promoted
                    replica.call("CLUSTER", "FAILOVER", *(["FORCE"] if force else []))
            return "the replica has not taken over"

        wait_until_none(complaint)
        self.wait_until_settled()

    @contextmanager
    def moving_slot(self, key: str) -> Iterator[RedisNode]:
        """Move a key's slot to another shard, which is yielded while half of the slot's keys are on each side."""
        slot, source = key_slot(key.encode()), self.primary_of(key)
        primaries = self.primaries
        target = primaries[primaries.index(source) - 1]

        def migrate(count: int) -> bool:
            if keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, count):
                source.call("MIGRATE", HOST, target.port, "", 0, 30_000, "KEYS", *keys)
            return bool(keys)

        target.call_until_accepted("CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        source.call_until_accepted("CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[target])
        migrate(source.call("CLUSTER", "COUNTKEYSINSLOT", slot) // 2)
        yield target
        while migrate(100):
            pass
        for node in (target, source):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", self._ids[target])
        self.wait_until_settled()


def _slot_owners(node: RedisNode) -> list[tuple[int, int, int]]:
    """Return the first slot, last slot and primary's port of each range, as this node sees them."""
    return sorted((first, last, primary[1]) for first, last, primary, *_ in node.call("CLUSTER", "SLOTS"))
