"""The connection to Redis. Every failure is raised as `Unavailable`, so that callers wait and try again."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from stream_nb.errors import InvalidInput, StreamNBError, Unavailable

SENTINEL_PORT = 26379


@cache
def _script(name: str) -> tuple[str, bytes]:
    source = (files(__package__) / "lua" / f"{name}.lua").read_bytes()
    return sha1(source, usedforsecurity=False).hexdigest(), source


class Database:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
                raise ValueError  # an unescaped `/`, `?` or `#` in the password would make its start the host
            self._client = _connect(url)
            pool = self._client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # opens nothing, but rejects unknown options now
        except (ValueError, TypeError):  # their text may quote the password
            raise InvalidInput(
                "`redis_url` is not valid; write redis://[:PASSWORD@]HOST:PORT/DB or "
                "redis+sentinel://[:PASSWORD@]HOST:PORT/SERVICE, with special characters %-escaped"
            ) from None
        self.address = parts.netloc.rpartition("@")[2] or parts.path

    def call(self, *command: Any) -> Any:
        return self._reach(self._client.execute_command, *command)

    def _reach(self, request: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return request(*arguments)
        except redis.exceptions.NoScriptError:
            raise
        except (redis.RedisError, OSError) as error:
            if isinstance(error, redis.ReadOnlyError):  # after a failover, the same name may lead to the new primary
                self._client.connection_pool.disconnect(inuse_connections=False)
            raise Unavailable(_diagnose(error, self.address)) from None

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Any:
        digest, source = _script(script)
        try:
            return self.call("EVALSHA", digest, len(keys), *keys, *arguments)
        except redis.exceptions.NoScriptError:
            return self.call("EVAL", source, len(keys), *keys, *arguments)

    def together(self, *commands: Sequence[Any]) -> Any:
        """Run the commands in one MULTI, and return the last reply."""
        pipeline = self._client.pipeline()
        for command in commands:
            pipeline.execute_command(*command)
        return self._reach(pipeline.execute)[-1]

    def run_after(
        self, commands: Sequence[Sequence[Any]], script: str, keys: Sequence[str], arguments: Sequence[Any]
    ) -> Any:
        """Run the commands and then the script, in one MULTI. EVALSHA could fail after the commands had run."""
        return self.together(*commands, ("EVAL", _script(script)[1], len(keys), *keys, *arguments))

    def hash(self, key: str) -> dict[str, str]:
        return {field.decode(): value.decode() for field, value in self.call("HGETALL", key).items()}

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
        policy = self.info().get("maxmemory_policy", "")
        if policy.startswith("allkeys"):
            raise StreamNBError(
                f"Redis's maxmemory-policy is {policy}, which would silently drop counts; set it to noeviction"
            )

    def close(self) -> None:
        self._client.close()


def _diagnose(error: Exception, address: str) -> str:
    # Cut off the command's arguments, which may be documents or passwords.
    cause = str(error).rpartition("of pipeline caused error: ")[2].partition(", with args")[0].rstrip(".")
    if isinstance(error, redis.AuthenticationError):
        return f"Redis at {address} refused the credentials; correct `redis_url`"
    if isinstance(error, redis.OutOfMemoryError):
        return f"Redis at {address} is full; raise its maxmemory"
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
