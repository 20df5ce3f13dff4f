"""One deployment under load: what a fault acts on."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from click.testing import CliRunner
from kafka.admin import OffsetSpec

from benchmarks.faults.checker import MODELS, Checker
from benchmarks.faults.expectation import RANKS
from benchmarks.faults.kafka_cluster import LOGIN, KafkaCluster, acl
from benchmarks.faults.load import Load
from benchmarks.faults.redis_cluster import RedisCluster
from benchmarks.faults.redis_group import Node, RedisGroup
from benchmarks.faults.stalls import StallWatcher
from benchmarks.faults.waiting import Violation, wait_until_none
from benchmarks.faults.workers import Worker, Workers
from stream_nb.cli.main import cli
from stream_nb.errors import Unavailable
from stream_nb.kafka.client import ROLES
from stream_nb.service.deployment import Deployment
from stream_nb.settings import Role, load_settings
from stream_nb.warm_up import warm_up

SESSION_SECONDS = 3
PARTITIONS = 4
WAY_ON = "stream-nb import", "rebuild --skip-missing"  # what a worker that cannot relearn must advise

Snapshot = tuple[Node, bytes | None]  # a node of the shard that it is from, and the data


class Servers(NamedTuple):
    kafka: KafkaCluster  # with an authorizer
    redis: Any  # from `proxied_redis`


@contextmanager
def proxied_redis(directory: Path, cluster: bool) -> Iterator[Any]:
    """Yield a RedisCluster or a RedisGroup, whose servers are reached through proxies."""
    redis: Any = RedisCluster(directory, make_node=Node) if cluster else RedisGroup(directory)
    with ExitStack() as stack:
        for node in redis.nodes:
            stack.callback(node.proxy.close)
        yield stack.enter_context(redis)


class Scene:
    def __init__(
        self,
        directory: Path,
        servers: Servers,
        package: Path,
        seed: float,
        say: Callable[[str], object],
        stack: ExitStack,
    ) -> None:
        self.kafka, self.redis = servers
        self.random, self._say, name = random.Random(seed), say, directory.name
        self.directory, self.config = directory, directory / "stream-nb.toml"
        directory.mkdir()
        self.config.write_text(_settings(name, self.kafka.sasl_address, self.redis.url))
        self.settings = load_settings(self.config, {})
        self.model_tags = [f"{{{name}:{model}}}" for model in MODELS]
        self.kafka.start().add_acls(*(acl("ALL", resource, f"{name}.*") for resource in ("TOPIC", "GROUP")))
        self.deployment = stack.enter_context(Deployment(self.settings))
        wait_until_none(self.deployment.cluster.ensure_topics, despite=Unavailable)
        warm_up(self.settings.models.values(), refits=True)  # or each worker would compile any changed kernel
        self.workers = stack.enter_context(closing(Workers(directory, self.config, package)))
        self.workers.replenish()
        self.workers.wait_until_ready()
        self.load = stack.enter_context(closing(Load(self.kafka.address, name, PARTITIONS, seed)))
        self.checker = Checker(self.kafka.address, self.deployment, self.load, self.workers.require_alive)
        stack.callback(self.checker.close)
        self.stalls = stack.enter_context(closing(StallWatcher(self.workers, self.load)))
        self.checks = 0
        self.snapshot: Snapshot | None = None  # since Kafka last lost labels
        self.needs_import = False  # Kafka alone can no longer rebuild the models

    def delete_data(self) -> None:
        """Delete the stopped deployment's topics and keys, which would slow the servers down."""
        topics = list(map(self.settings.topic, ROLES))
        with self.kafka.start().admin() as admin:
            admin.delete_topics(topics)
        self.redis.wait_until_settled()
        for primary in self.redis.primaries:
            primary.call("FLUSHALL")

    def note(self, detail: str) -> None:
        """Print what the present fault chose."""
        self._say(f"{'':24}{detail}")

    def linger(self, shortest: float, longest: float) -> None:
        time.sleep(self.random.uniform(shortest, longest))

    def any_worker(self) -> Worker:
        return self.random.choice(self.workers.live)

    def any_primary(self) -> Node:
        """Return the Redis primary of a random model, once its replica is following it."""
        self.redis.wait_until_settled()
        primary: Node = self.redis.primary_of(self.random.choice(self.model_tags))
        return primary

    def take_snapshot(self) -> Snapshot:
        primary = self.any_primary()
        return primary, primary.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        """Restart a primary and its replica with the snapshot's data, or with none."""
        node, data = snapshot
        self.redis.wait_until_settled()
        shard = sorted([node, self.redis.partner_of(node)], key=lambda one: not one.is_primary)
        for node in shard:
            node.kill()
            node.replace_data(data)
        for node in shard:
            node.start()
        if data and b"appendonly.aof" not in shard[0].log.read_bytes():
            raise RuntimeError("Redis did not load the snapshot")

    def ends(self, role: Role) -> dict[Any, int]:
        """Return the end offset of each TopicPartition of one of the deployment's topics."""
        partitions, ends = self.kafka.partitions(self.settings.topic(role)), {}
        latest = dict.fromkeys(partitions, OffsetSpec.LATEST)
        self.kafka.until_done(lambda admin: ends.update(admin.list_partition_offsets(latest)))
        return {partition: found.offset for partition, found in ends.items()}

    def check(self) -> None:
        self.checker.check_everything()
        self.workers.require_tidy_logs()
        self.checks += 1

    def require_predictions(self) -> None:
        self.checker.wait_for_predictions(self.load.probe())

    def command(self, *arguments: object) -> None:
        """Run a stream-nb command, retrying while it reports that Kafka or Redis is unavailable."""

        def complaint() -> Unavailable | None:
            self.workers.require_alive()
            result = CliRunner().invoke(cli, [*map(str, arguments), "--config", str(self.config)])
            if isinstance(result.exception, Unavailable):
                return result.exception
            if result.exit_code:
                raise Violation(f"{arguments} failed: {result.exception!r} {result.output}") from result.exception
            return None

        wait_until_none(complaint)

    def export_models(self) -> None:
        for name in MODELS:
            self.command("export", self.directory / f"{name}.snb", "--model", name)

    def import_models(self) -> None:
        for name in MODELS:
            self.command("import", self.directory / f"{name}.snb", "--model", name, "--replace")

    def remove_some_claims(self) -> None:
        """Roll back a source or erase an author, with the load paused so that the affected claims are known."""
        with self.load.held():
            if self.random.random() < 0.5:
                self.command("rollback", "--source", source := self.random.choice(list(RANKS)), "--yes")
                self.load.forget_source(source)
                self.load.sent["rollback"] += 1
            else:
                self.command("erase", "--author", author := self.random.choice(self.load.authors), "--yes")
                self.load.forget_author(author)
                self.load.sent["erasure"] += 1


def _settings(name: str, brokers: str, redis_url: str) -> str:
    lines = [
        f'name = "{name}"\nbrokers = "{brokers}"\nredis_url = "{redis_url}"',
        f"session_timeout = {SESSION_SECONDS}\npartitions = {PARTITIONS}\n[sources]",
        *(f"{source} = {rank}" for source, rank in RANKS.items()),
        *(f'[models.{method}]\nmethod = "{method}"\nlearns = "default"' for method in MODELS),
    ]
    return "\n".join([*lines, LOGIN])
