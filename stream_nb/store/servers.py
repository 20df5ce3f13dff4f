"""The servers that `redis_url` leads to: one primary, named directly or by Sentinel, or the shards of a cluster."""

from typing import Any, NamedTuple
from urllib.parse import urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.retry import Retry

from stream_nb.errors import InvalidInput

SENTINEL_PORT = 26379


class SlotRange(NamedTuple):
    slots: range
    primary: str  # an address


class Servers:
    """Knows which server has which hash slots. Outside a cluster, one has them all. Methods raise redis-py's errors.

    redis-py's own cluster client is not used, because it sends a command again when the reply was lost.
    """

    def __init__(self, url: str) -> None:
        try:
            self._url = parts = urlsplit(url)
            if parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
                raise ValueError  # an unescaped `/`, `?` or `#` in the password would make its start the host
            self.address = parts.netloc.rpartition("@")[2] or parts.path
            self._clients: dict[str, redis.Redis] = {}
            self._seeds = self.address.split(",") if parts.scheme in ("redis", "rediss") else [self.address]
            for pool in (self.client(seed).connection_pool for seed in self._seeds):
                pool.connection_class(**pool.connection_kwargs)  # opens nothing, but rejects unknown options now
        except (ValueError, TypeError):  # their text may quote the password
            raise InvalidInput(
                "`redis_url` is not valid; write redis://[:PASSWORD@]HOST:PORT/DB or "
                "redis+sentinel://[:PASSWORD@]HOST:PORT/SERVICE, with special characters %-escaped"
            ) from None
        self.is_cluster = False  # as far as is known
        self._to_ask = self._seeds  # in this order
        self._ranges: list[SlotRange] | None = None

    def client(self, address: str) -> redis.Redis:
        if address not in self._clients:
            credentials, at, _ = self._url.netloc.rpartition("@")
            scheme, _, path, query, _ = self._url
            host = "" if address == path else address  # a Unix socket has only a path
            self._clients.setdefault(address, _connect(f"{scheme}://{credentials}{at}{host}{path}?{query}"))
        return self._clients[address]

    def ranges(self, again: bool = False) -> list[SlotRange]:
        """Return who has which slots, as last seen unless asked `again`."""
        if (ranges := self._ranges) is not None and not again:
            return ranges
        failures: list[Exception] = []
        for address in self._to_ask:
            try:
                self._ranges = ranges = self._ask(address)
                return ranges
            except (redis.ConnectionError, redis.TimeoutError) as error:
                failures.append(error)
                self.ask_last(address)
        raise failures[0]

    def primary_of(self, slot: int) -> str:
        """Return the slot's primary, or if it has none, any node, which will say so."""
        ranges = self.ranges()
        return next((primary for slots, primary in ranges if slot in slots), ranges[0].primary)

    def ask_first(self, address: str) -> None:
        """Forget who has which slots, and ask this node next time."""
        self._to_ask, self._ranges = list(dict.fromkeys([address, *self._to_ask])), None

    def ask_last(self, address: str) -> None:
        """Forget who has which slots, and ask the other nodes next time, since this one has failed."""
        self._to_ask, self._ranges = sorted(self._to_ask, key=address.__eq__), None

    def _ask(self, address: str) -> list[SlotRange]:
        client: Any = self.client(address)
        self.is_cluster = bool(client.execute_command("INFO", "cluster").get("cluster_enabled"))
        ranges, nodes = [], [address]
        for first, last, *shard in client.execute_command("CLUSTER", "SLOTS") if self.is_cluster else ():
            addresses = [address_of((host or b"").decode(), port, address) for host, port, *_ in shard]
            ranges.append(SlotRange(range(first, last + 1), addresses[0]))
            nodes += addresses
        self._to_ask = list(dict.fromkeys(nodes + self._seeds))
        return ranges or [SlotRange(range(REDIS_CLUSTER_HASH_SLOTS), address)]

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()


def address_of(host: str, port: int, named_by: str) -> str:
    """Return a node's address. A node that gives no host means its own."""
    host = host or urlsplit(f"//{named_by}").hostname or ""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _Packer:
    """Encodes commands with hiredis alone. redis-py's packer first inspects every argument in Python, which is slow."""

    def pack(self, name: str, *arguments: Any) -> list[bytes]:
        command: Any = (*name.split(), *arguments)
        return [hiredis.pack_command(command)]


def _connect(url: str) -> redis.Redis:
    # No retries: the library would repeat a write whose reply was lost. Callers read again instead.
    options: dict[str, Any] = {
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": 5,
        "socket_connect_timeout": 3,
    }
    parts = urlsplit(url)
    if not parts.scheme.endswith("+sentinel"):
        return redis.Redis.from_url(url, command_packer=_Packer(), **options)

    # redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/SERVICE[/DB][?sentinel_password=...]
    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, number = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError
    scheme = parts.scheme.removesuffix("+sentinel")
    given = parse_url(f"{scheme}://{credentials}{at}sentinel/{number}?{parts.query}")
    for unused in ("host", "connection_class"):
        given.pop(unused, None)
    own = {name.removeprefix("sentinel_"): given.pop(name) for name in list(given) if name.startswith("sentinel_")}
    tls = {"ssl": True} | {name: given[name] for name in given if name.startswith("ssl_")} if scheme == "rediss" else {}
    addresses = [
        (host.hostname or "", host.port or SENTINEL_PORT) for host in (urlsplit(f"//{h}") for h in hosts.split(","))
    ]
    sentinel = redis.Sentinel(addresses, sentinel_kwargs=options | tls | own)
    client: redis.Redis = sentinel.master_for(service, command_packer=_Packer(), **options | tls | given)
    return client
