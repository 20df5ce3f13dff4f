"""The connection to Redis. Every failure is raised as `Unavailable`, so that callers wait and try again."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any, Self

import redis
from redis.crc import key_slot
from redis.sentinel import MasterNotFoundError

from stream_nb.errors import StreamNBError, Unavailable
from stream_nb.store.servers import Servers, address_of

REDIRECTIONS, REDIRECTION_PAUSE = 100, 0.05  # so a call waits about 5 s for a slot that is being moved


class WrongType(Unavailable):
    """A key is not of the type that the command needs."""


@cache
def _script(name: str) -> tuple[str, bytes]:
    source = (files(__package__) / "lua" / f"{name}.lua").read_bytes()
    return sha1(source, usedforsecurity=False).hexdigest(), source


class Database:
    """Sends commands to the primary of one hash slot. All keys of one call must share a hash tag."""

    def __init__(self, url: str) -> None:
        self._servers, self._slot = Servers(url), 0
        self.address = self._servers.address

    def shard_of(self, key: str) -> Self:
        """Return a view, on the same connections, for the keys with this one's hash tag."""
        return self._view(key_slot(key.encode()))

    def primaries(self) -> dict[str, Self]:
        """Return a view of each shard, by its primary's address. Outside a cluster there is one."""
        try:
            ranges = self._servers.ranges(again=True)
        except (redis.RedisError, OSError) as error:
            raise Unavailable(_diagnose(error, self.address)) from None
        return {primary: self._view(slots.start) for slots, primary in ranges}

    def _view(self, slot: int) -> Self:
        view = copy(self)
        view._slot = slot
        return view

    def call(self, *command: Any) -> Any:
        return self._reach(lambda client: client.execute_command(*command))

    def _reach(self, request: Callable[[Any], Any]) -> Any:
        servers, slot, address = self._servers, self._slot, self.address
        for attempt in range(REDIRECTIONS):
            try:
                return request(servers.client(address := servers.primary_of(slot)))
            except redis.exceptions.NoScriptError:
                raise
            # A cluster gives these three answers before it runs anything, so it is safe to send the request again.
            except redis.exceptions.MovedError as moved:
                slot = moved.slot_id
                servers.ask_first(address_of(moved.host, moved.port, address))
            except (redis.exceptions.AskError, redis.exceptions.TryAgainError):
                pass  # ASK is not followed: while a slot's keys are on two nodes, neither can run a commit
            except (redis.RedisError, OSError) as error:
                # After a failover, the same name may lead to the new primary.
                if isinstance(error, redis.ReadOnlyError):
                    servers.client(address).connection_pool.disconnect(inuse_connections=False)
                if servers.is_cluster:
                    servers.ask_last(address)
                failure = WrongType if "WRONGTYPE" in str(error) else Unavailable
                raise failure(_diagnose(error, address)) from None
            time.sleep(REDIRECTION_PAUSE if attempt else 0)
        raise Unavailable(
            f"hash slot {slot} is still being moved from Redis at {address}; "
            "wait, or finish an interrupted resharding with `redis-cli --cluster fix`"
        )

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Any:
        digest, source = _script(script)
        try:
            return self.call("EVALSHA", digest, len(keys), *keys, *arguments)
        except redis.exceptions.NoScriptError:
            return self.call("EVAL", source, len(keys), *keys, *arguments)

    def together(self, *commands: Sequence[Any]) -> Any:
        """Run the commands in one MULTI, and return their replies."""

        def request(client: Any) -> Any:
            pipeline = client.pipeline()
            for command in commands:
                pipeline.execute_command(*command)
            return pipeline.execute()

        return self._reach(request)

    def run_after(
        self, commands: Sequence[Sequence[Any]], script: str, keys: Sequence[str], arguments: Sequence[Any]
    ) -> Any:
        """Run the commands and then the script, in one MULTI. EVALSHA could fail after the commands had run."""
        return self.together(*commands, ("EVAL", _script(script)[1], len(keys), *keys, *arguments))[-1]

    def hash(self, key: str) -> dict[str, str]:
        return {field.decode(): value.decode() for field, value in self.call("HGETALL", key).items()}

    def scan_hash(self, key: str, count: int) -> Iterator[dict[bytes, bytes]]:
        """Yield a hash in parts of about `count` fields. A field may come more than once."""
        cursor = None
        while cursor != 0:
            cursor, part = self.call("HSCAN", key, cursor or 0, "COUNT", count)
            yield part

    def keys_from(self, prefix: str) -> set[str]:
        """Return the keys with this prefix, which must hold no wildcard. This walks the server's whole key space."""
        cursor, keys = None, set[str]()
        while cursor != 0:
            cursor, part = self.call("SCAN", cursor or 0, "MATCH", f"{prefix}*", "COUNT", 10_000)
            keys.update(map(bytes.decode, part))
        return keys

    def swap(self, key: str, expected: dict[str, str], new: dict[str, str | int]) -> bool:
        """Compare and set fields of a hash. Return whether they were as expected."""
        pairs = [part for pair in (*expected.items(), *new.items()) for part in pair]
        return bool(self.run("swap", [key], [len(expected), *pairs]))

    def clock(self) -> int:
        """Return Redis's time in microseconds, the unit of stamps and versions."""
        seconds, microseconds = self.call("TIME")
        return int(seconds * 1_000_000 + microseconds)

    def run_id(self) -> object:
        """Return a value that changes with every restart or failover, which reconnecting would otherwise hide."""
        return self.call("INFO", "server")["run_id"]

    def info(self) -> dict[str, Any]:
        """Return the fields of INFO. Hosted servers often disable CONFIG, but not this."""
        return dict(self.call("INFO"))

    def require_no_eviction(self) -> None:
        for address, primary in self.primaries().items():
            if (policy := primary.info().get("maxmemory_policy", "")).startswith("allkeys"):
                raise StreamNBError(
                    f"the maxmemory-policy of Redis at {address} is {policy}, which would silently drop counts; "
                    "set it to noeviction"
                )

    def cluster_info(self) -> dict[str, str]:
        """Return the fields of CLUSTER INFO."""
        return dict(line.split(":", 1) for line in self.call("CLUSTER", "INFO").decode().splitlines())

    def close(self) -> None:
        self._servers.close()


def _diagnose(error: Exception, address: str) -> str:
    # Cut off the command's arguments, which may be documents or passwords.
    cause = str(error).rpartition("of pipeline caused error: ")[2].partition(", with args")[0].rstrip(".")
    if isinstance(error, redis.AuthenticationError):
        return f"Redis at {address} refused the credentials; correct `redis_url`"
    if isinstance(error, redis.OutOfMemoryError):
        return f"Redis at {address} is full; raise its maxmemory"
    if isinstance(error, redis.exceptions.ClusterDownError):
        return f"the Redis Cluster of {address} is down ({cause}); wait for a failover, or start the missing shard"
    if untrusted := re.search(r"certificate verify failed: (.*?)\.? \(", cause):
        return (
            f"the certificate of Redis at {address} is not trusted ({untrusted[1]}); check ssl_ca_certs in `redis_url`"
        )
    if isinstance(error, MasterNotFoundError):  # its text goes on to list every option of every connection
        if "AuthenticationError" in cause:
            return f"Sentinel at {address} refused the credentials; correct sentinel_password in `redis_url`"
        cause = cause.partition(" : ")[0]
        return f"no Sentinel at {address} names a primary ({cause}); check that they run, and `redis_url`"
    if re.search("SSL|_ssl|reset by peer", cause):
        return f"cannot use Redis at {address} ({cause}); check that it runs, and the TLS options in `redis_url`"
    return f"cannot use Redis at {address} ({cause}); check that it runs (`stream-nb dev` starts one), and `redis_url`"
