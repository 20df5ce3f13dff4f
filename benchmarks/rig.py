"""Local servers, and a contender's topics and processes on them."""

import itertools
import operator
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

import click
import psutil
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from redis import Redis

from benchmarks.workload import Record
from stream_nb.kafka.client import partition_of
from stream_nb.local.own_process import WorkerProcess
from stream_nb.local.process import ChildServer
from stream_nb.local.servers import KafkaServer, RedisServer
from stream_nb.service.admin.status import ModelStatus, model_status
from stream_nb.service.deployment import Deployment
from stream_nb.settings import Role, load_settings

PATIENCE = 600
POLL_INTERVAL = 0.02
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # idle BLAS threads spin, and would be counted
PROMPT = {"fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 1, "socket.nagle.disable": True}
SLOW_LOG = "--slowlog-log-slower-than 1000 --slowlog-max-len 1000000"

Task = Literal["predict", "learn"]
Process = TypeVar("Process", bound=ChildServer)

_site_numbers = itertools.count()


class Servers(NamedTuple):
    directory: Path
    kafka: KafkaServer
    redis: RedisServer


@contextmanager
def local_servers() -> Iterator[Servers]:
    with (
        tempfile.TemporaryDirectory(prefix="stream-nb-bench-") as directory,
        KafkaServer(Path(directory, "kafka"), properties={"log.segment.delete.delay.ms": 0}) as kafka,
        RedisServer(Path(directory, "redis"), arguments=SLOW_LOG.split()) as redis,
    ):
        yield Servers(Path(directory), kafka, redis)


def cpu_seconds(pid: int) -> float:
    """Return a process's CPU time, its finished children's included, since Redis forks to rewrite its log."""
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system + times.children_user + times.children_system)


class Cost(NamedTuple):
    documents: int = 0
    process_seconds: float = 0.0
    redis_seconds: float = 0.0
    wall_seconds: float = 0.0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[arg-type]

    @property
    def cpu_seconds(self) -> float:
        return max(self.process_seconds + self.redis_seconds, 0.01)  # the clock's resolution

    @property
    def per_cpu_second(self) -> float:
        return self.documents / self.cpu_seconds

    @property
    def per_second(self) -> float:
        return self.documents / self.wall_seconds

    @property
    def microseconds_each(self) -> float:
        return 1e6 / self.per_cpu_second


class Site:
    """One contender's topics, keys and processes, all removed on exit. `settings` are STREAM_NB_* variables."""

    def __init__(self, servers: Servers, **settings: object) -> None:
        self.servers, self.name = servers, f"bench{next(_site_numbers)}"
        settings = {"name": self.name, "brokers": servers.kafka.address, "redis_url": servers.redis.url, **settings}
        config = servers.directory / "empty.toml"  # so that no file of the user's applies
        config.touch()
        self.variables = _variables({"config": config, **settings})
        self.processes: list[ChildServer] = []
        self.sent = {"labeled": 0, "unlabeled": 0}
        self.predictions_for: Callable[[int], int] = lambda records: records  # the first so many that are sent
        self._stack, self._directories = ExitStack(), itertools.count()

    def __enter__(self) -> Self:
        self.deployment = self._stack.enter_context(Deployment(load_settings(None, self.variables)))
        self.redis = self._stack.enter_context(Redis.from_url(self.servers.redis.url))
        self.deployment.cluster.ensure_topics()
        self._client: dict[str, Any] = {"bootstrap.servers": self.servers.kafka.address, "log_level": 3}
        self.admin = AdminClient(self._client)
        self._filler = self.producer(linger_ms=100)
        self._predictions = self.deployment.cluster.logs([self.topic("predictions")])
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
        with self._stack:
            topics = [topic for topic in self.admin.list_topics(timeout=30).topics if topic.startswith(f"{self.name}.")]
            for deletion in self.admin.delete_topics(topics).values():
                deletion.result()
            self.redis.flushall()
        del self.admin, self._filler  # or they would complain when the broker stops

    def topic(self, role: Role) -> str:
        return self.deployment.settings.topic(role)

    def new_directory(self) -> Path:
        directory = self.servers.directory / f"{self.name}-{next(self._directories)}"
        directory.mkdir()
        return directory

    def start(self, process: Process) -> Process:
        self.processes.append(process)
        return process.start()

    def stop(self, process: ChildServer) -> None:
        self.processes.remove(process)
        process.stop()

    def producer(self, linger_ms: int) -> Producer:
        def fail(error: KafkaError, _: object) -> None:
            raise KafkaException(error)

        reports = {"delivery.report.only.error": True, "on_delivery": fail}
        room = {"queue.buffering.max.messages": 0, "message.max.bytes": 1 << 20}
        # Each partition's batch is a request of its own. Unless few are in flight, tiny ones swamp a busy broker.
        pace = {"linger.ms": linger_ms, "max.in.flight": 4, "socket.nagle.disable": True}
        return Producer({**self._client, **reports, **room, **pace})

    @contextmanager
    def reader(self, role: Role = "predictions") -> Iterator[Consumer]:
        """Yield a consumer of the records that are written from now on."""
        cluster, topic = self.deployment.cluster, self.topic(role)
        ends = cluster.offsets(cluster.logs([topic]), "end")
        consumer = Consumer({**self._client, "group.id": "reader", "enable.auto.commit": False, **PROMPT})
        try:
            consumer.assign([TopicPartition(topic, partition_of(key).partition, end) for key, end in ends.items()])
            yield consumer
        finally:
            consumer.close()

    def send(
        self, role: Literal["labeled", "unlabeled"], records: Iterable[Record], producer: Producer | None = None
    ) -> None:
        """Send the records. Wait for the broker's acknowledgement, unless the caller gives its own producer."""
        topic, produce = self.topic(role), (self._filler if producer is None else producer).produce
        count = 0
        for key, value in records:
            produce(topic, value, key)
            count += 1
        self.sent[role] += count
        if producer is None:
            self._filler.flush()

    def wait(self, done: Callable[[], object], interval: float = POLL_INTERVAL) -> None:
        deadline = time.monotonic() + PATIENCE
        while not done():
            for process in self.processes:
                if not process.running or time.monotonic() > deadline:
                    problem = "is stuck" if process.running else "stopped"
                    raise click.ClickException(f"the {process.title} {problem}:\n{process.log.read_text()[-3000:]}")
            time.sleep(interval)

    def all_predicted(self) -> bool:
        written = sum(self.deployment.cluster.offsets(self._predictions, "end").values())
        return _reached(written, self.predictions_for(self.sent["unlabeled"]))

    def all_learned(self) -> bool:
        return _reached(sum(map(int, self.redis.hvals(f"{self.name}:documents"))), self.sent["labeled"])

    def finish(self, task: Task) -> None:
        """Wait for any work that the contender does after its last output."""

    def work_off(
        self, task: Task, records: list[Record], meanwhile: Callable[[], object] = lambda: None, at_once: int = 0
    ) -> Cost:
        """Return the cost of a backlog, written while the contender is paused so that all of it is there at once.

        With `at_once`, only that many of its processes run at a time.
        """
        for process in self.processes:
            process.pause()
        self.send("unlabeled" if task == "predict" else "labeled", records)
        before, began = self._clocks(), time.monotonic()
        for turn in range(at_once, len(self.processes), at_once) if at_once else ():
            self._take_turn(self.processes[turn - at_once : turn], turn / len(self.processes))
        for process in self.processes:
            process.resume()

        def done() -> bool:
            meanwhile()
            return self.all_predicted() if task == "predict" else self.all_learned()

        self.wait(done)
        wall = time.monotonic() - began
        self.finish(task)
        after = self._clocks()
        return Cost(len(records), after[0] - before[0], after[1] - before[1], wall)

    def _take_turn(self, processes: list[ChildServer], until_share: float) -> None:
        cluster = self.deployment.cluster
        documents = list(cluster.offsets(self.deployment.logs("unlabeled"), "end").values())

        def finished() -> float:
            return statistics.mean(map(operator.eq, cluster.offsets(self._predictions, "end").values(), documents))

        for process in processes:
            process.resume()
        self.wait(lambda: finished() >= until_share)
        for process in processes:
            process.pause()

    def _clocks(self) -> tuple[float, float]:
        return sum(cpu_seconds(process.pid) for process in self.processes), cpu_seconds(self.servers.redis.pid)


class OurSite(Site):
    def __init__(self, servers: Servers, method: str, **settings: object) -> None:
        super().__init__(servers, models__default__method=method, **settings)
        self.corrections = 0  # labels sent for ids that were labeled already

    def start_worker(self, role: str = "all", **settings: object) -> WorkerProcess:
        variables = {**ONE_THREAD, **self.variables, **_variables(settings)}
        return self.start(WorkerProcess(self.new_directory(), variables, role))

    def status(self) -> ModelStatus:
        return model_status(self.deployment, "default")

    def train(self, records: Iterable[Record]) -> None:
        self.send("labeled", records)
        self.wait(self.all_learned)
        self.finish("learn")

    def all_learned(self) -> bool:
        """Return whether every label has been learned. Redis's CPU time is measured, so ask as little as of a peer."""
        build = self.deployment.catalogs["default"].learning()
        offsets = self.redis.hvals(build.keys.offsets) if build else []
        return build is not None and sum(int(at.split()[0]) for at in offsets) >= self.sent["labeled"]

    def has_read_labels(self) -> bool:
        """Return whether the model has read the whole labeled topic, whoever wrote to it."""
        ends = self.deployment.cluster.offsets(self.deployment.logs("labeled"), "end")
        return self.deployment.catalogs["default"].require().state().has_read(ends)

    def is_settled(self, model: str) -> bool:
        settled, version = self.redis.hmget(self.deployment.catalogs[model].require().keys.meta, "settled", "version")
        return int(settled or 0) >= int(version or 0) and model_status(self.deployment, model).settled

    def finish(self, task: Task) -> None:
        recent = self.deployment.recent
        if task == "learn":
            self.wait(lambda: all(map(self.is_settled, self.deployment.settings.models)))
            status = self.status()
            counted = sum(status.documents.values()) + status.evicted + status.ignored + self.corrections
            if counted != self.sent["labeled"]:
                raise click.ClickException(f"{self.sent['labeled']} labels were sent, but {counted} were counted")
        elif recent.capacity:
            self.wait(lambda: sum(recent.offsets().values()) >= self.sent["unlabeled"])


def _reached(outputs: int, inputs: int) -> bool:
    if outputs > inputs:
        raise click.ClickException(f"{inputs} outputs were due, but {outputs} came; run again on a quieter machine")
    return outputs == inputs


def _variables(settings: Mapping[str, object]) -> dict[str, str]:
    return {f"STREAM_NB_{name.upper()}": str(value) for name, value in settings.items()}
