"""One deployment under load: what a fault acts on."""

import random
import time
from contextlib import ExitStack, closing
from pathlib import Path

from click.testing import CliRunner

from benchmarks.faults.checker import MODELS, Checker
from benchmarks.faults.expectation import RANKS
from benchmarks.faults.load import AUTHORS, Load
from benchmarks.faults.redis_group import RedisGroup
from benchmarks.faults.waiting import Violation, wait_until_none
from benchmarks.faults.workers import Worker, Workers
from stream_nb.cli.main import cli
from stream_nb.errors import Unavailable
from stream_nb.local.servers import KafkaServer
from stream_nb.service.deployment import Deployment
from stream_nb.settings import load_settings

SESSION_SECONDS = 3
PARTITIONS = 4


class Scene:
    def __init__(
        self, directory: Path, kafka: KafkaServer, redis: RedisGroup, package: Path, seed: float, stack: ExitStack
    ) -> None:
        self.kafka, self.redis, self.random = kafka, redis, random.Random(seed)
        self._directory, self._config = directory, directory / "stream-nb.toml"
        directory.mkdir()
        self._config.write_text(_settings(directory.name, kafka.address, redis.url))
        self.settings = load_settings(self._config, {})
        self.deployment = stack.enter_context(Deployment(self.settings))
        self.deployment.cluster.ensure_topics()
        self.workers = stack.enter_context(closing(Workers(directory, self._config, package)))
        self.workers.replenish()
        self.load = stack.enter_context(closing(Load(kafka.address, directory.name, PARTITIONS, seed)))
        self.checker = stack.enter_context(closing(Checker(self.deployment, self.load, self.workers.require_alive)))
        self.checks = 0
        self.snapshot: bytes | None = None  # of Redis, since Kafka last lost labels
        self.needs_import = False  # Kafka alone can no longer rebuild the models
        self.workers.wait_until_ready()

    def linger(self, shortest: float, longest: float) -> None:
        time.sleep(self.random.uniform(shortest, longest))

    def any_worker(self) -> Worker:
        return self.random.choice(self.workers.live)

    def check(self) -> None:
        self.checker.check_everything()
        self.workers.require_tidy_logs()
        self.checks += 1

    def require_predictions(self) -> None:
        self.checker.wait_for_predictions(self.load.probe())

    def start_kafka(self) -> None:
        def complaint() -> Unavailable | None:
            try:
                self.deployment.cluster.offsets(self.deployment.logs("labeled"), "end")
            except Unavailable as error:
                return error
            return None

        self.kafka.start()
        wait_until_none(complaint)

    def command(self, *arguments: object) -> None:
        """Run a stream-nb command, retrying while it reports that Kafka or Redis is unavailable."""

        def complaint() -> Unavailable | None:
            self.workers.require_alive()
            result = CliRunner().invoke(cli, [*map(str, arguments), "--config", str(self._config)])
            if isinstance(result.exception, Unavailable):
                return result.exception
            if result.exit_code:
                raise Violation(f"{arguments} failed: {result.exception!r} {result.output}") from result.exception
            return None

        wait_until_none(complaint)

    def export_models(self) -> None:
        for name in MODELS:
            self.command("export", self._directory / f"{name}.snb", "--model", name)

    def import_models(self) -> None:
        for name in MODELS:
            self.command("import", self._directory / f"{name}.snb", "--model", name, "--replace")

    def remove_some_claims(self) -> None:
        """Roll back a source or erase an author, with the load paused so that the affected claims are known."""
        with self.load.held():
            if self.random.random() < 0.5:
                self.command("rollback", "--source", source := self.random.choice(list(RANKS)), "--yes")
                self.load.forget_source(source)
                self.load.sent["rollback"] += 1
            else:
                self.command("erase", "--author", author := self.random.choice(AUTHORS), "--yes")
                self.load.forget_author(author)
                self.load.sent["erasure"] += 1


def _settings(name: str, brokers: str, redis_url: str) -> str:
    lines = [
        f'name = "{name}"\nbrokers = "{brokers}"\nredis_url = "{redis_url}"',
        f"session_timeout = {SESSION_SECONDS}\npartitions = {PARTITIONS}\n[sources]",
        *(f"{source} = {rank}" for source, rank in RANKS.items()),
        *(f'[models.{method}]\nmethod = "{method}"\nlearns = "default"' for method in MODELS),
    ]
    return "\n".join(lines) + "\n"
