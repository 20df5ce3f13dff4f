"""The checks that `doctor` makes of Redis. In a cluster, each covers the primary of every shard."""

from collections.abc import Iterator
from typing import Any

from stream_nb.errors import Unavailable
from stream_nb.service.admin.findings import Level, Results
from stream_nb.service.deployment import Deployment

OLDEST_REDIS = 7
NEARLY_FULL = 0.9


def servers(deployment: Deployment) -> Results:
    for address, primary in deployment.database.primaries().items():
        info = primary.info()
        product = "Valkey" if "valkey_version" in info else "Redis"
        yield "ok", f"{address} answers; {product} {info[f'{product.lower()}_version']}"
        if int(str(info["redis_version"]).partition(".")[0]) < OLDEST_REDIS:
            yield "problem", f"{address} is too old; upgrade to {OLDEST_REDIS} or later"
        if not info.get("cluster_enabled"):
            if info.get("role") != "master":
                yield (
                    "problem",
                    f"{address} is not a primary; name the primary in `redis_url`, or use redis+sentinel://",
                )
        elif primary.cluster_info()["cluster_state"] != "ok":
            raise Unavailable(f"{address} says that the cluster is down; see `redis-cli --cluster check`")
        elif not info.get("connected_slaves"):
            yield "warning", f"{address} has no replica, so its shard cannot fail over; add one"


def eviction(deployment: Deployment) -> Results:
    deployment.database.require_no_eviction()
    for name, info in _primaries(deployment):
        used, limit = info["used_memory"], info.get("maxmemory", 0)
        if limit and used > NEARLY_FULL * limit:
            level: Level = "problem" if used >= limit else "warning"
            yield (
                level,
                f"{name} uses {used / limit:.0%} of its maxmemory, and learning waits once it is full; raise it",
            )
        else:
            yield "ok", f"{name} uses {used / 1e6:,.0f} MB; maxmemory-policy is {info.get('maxmemory_policy')}"


def persistence(deployment: Deployment) -> Results:
    for name, info in _primaries(deployment):
        if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
            yield "problem", f"{name} failed to write its files; check its disk and its log"
        elif info.get("aof_enabled"):
            yield "ok", f"{name} keeps an append-only file"
        else:
            level: Level = "warning" if info.get("connected_slaves") else "problem"
            risk = "so a restart means relearning from Kafka"
            yield level, f"{name} keeps no append-only file, {risk}; set appendonly yes"


def _primaries(deployment: Deployment) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield what to call each primary, and its INFO."""
    primaries = deployment.database.primaries()
    for address, primary in primaries.items():
        yield f"Redis at {address}" if len(primaries) > 1 else "Redis", primary.info()
