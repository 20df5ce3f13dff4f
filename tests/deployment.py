"""One stream-nb deployment under test, driven as users drive it: by its commands, and by an independent client."""

import json
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, closing, suppress

import redis
from click.testing import CliRunner
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from stream_nb import Classifier
from stream_nb.cli.main import cli
from stream_nb.service.admin.queries import load_model
from stream_nb.service.admin.status import read_status
from stream_nb.service.deployment import Deployment
from stream_nb.settings import load_settings
from stream_nb.store.build import Superseded
from tests.forked_worker import ForkedWorker

MULTINOMIAL = '[models.default]\nmethod = "multinomial"\n'


def eventually(condition, seconds=60):
    """A costly condition is checked less often, which leaves the cores to the processes that it waits for."""
    deadline = time.monotonic() + seconds
    while True:
        cpu_before = time.process_time()
        if result := condition():
            return result
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(min(0.05 + 8 * (time.process_time() - cpu_before), 0.5))


def digest_of(messages, **settings):
    """Of the counts that one clean pass gives."""
    classifier = Classifier(**settings)
    classifier.learn(messages)
    return classifier._ledger.model.digest()


class Site:
    """`toml` may hold top-level settings, then tables. Use it as a context manager."""

    def __init__(self, brokers, redis_url, directory, toml="", partitions=3):
        self.brokers, self.redis_url, self.directory = brokers, redis_url, directory
        self.name = f"t{uuid.uuid4().hex[:8]}"
        self.config = directory / f"{self.name}.toml"
        self.workers = []
        self._partitions, self._stack = partitions, ExitStack()
        self.configure(toml)
        self.producer = self._stack.enter_context(closing(KafkaProducer(bootstrap_servers=brokers, linger_ms=5)))
        self.admin = self._stack.enter_context(closing(KafkaAdminClient(bootstrap_servers=brokers)))
        self.redis = self._stack.enter_context(redis.Redis.from_url(redis_url))
        self.deployment.cluster.ensure_topics()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            print(worker.log.read_text())  # shown if the test failed
        self._stack.close()

    def configure(self, toml):
        self.config.write_text(
            f'name = "{self.name}"\nbrokers = "{self.brokers}"\nredis_url = "{self.redis_url}"\n'
            f"session_timeout = 3\npartitions = {self._partitions}\n{toml}"
        )
        self.settings = load_settings(self.config, {})
        self.deployment = self._stack.enter_context(Deployment(self.settings))

    def topic(self, role):
        return f"{self.name}.{role}"

    def start_worker(self, role="all"):
        variables = {"STREAM_NB_CONFIG": str(self.config)}
        self.workers.append(ForkedWorker(self.directory / f"{self.name}-{len(self.workers)}", variables, role))
        return self.workers[-1].start()

    def worker_error(self):
        """Runs a worker that is expected to stop by itself, and returns its last line."""
        done = subprocess.run(self.command_line("worker"), capture_output=True, text=True, timeout=90)
        assert done.returncode == 1
        return done.stderr.splitlines()[-1]

    def command_line(self, *arguments):
        return [sys.executable, "-m", "stream_nb", *map(str, arguments), "--config", str(self.config)]

    def run(self, *arguments):
        """A command's output. Its error is raised."""
        arguments = [*map(str, arguments), "--config", str(self.config)]
        return CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def send(self, role, messages, **options):
        """Dictionaries, or raw values. `role` may be a topic's whole name."""
        topic = role if role.startswith(self.name) else self.topic(role)
        values = [json.dumps(m).encode() if isinstance(m, dict) else m for m in messages]
        keyed = (lambda: {"key": uuid.uuid4().bytes}) if role == "control" else dict  # that topic is compacted
        futures = [self.producer.send(topic, value, **keyed(), **options) for value in values]
        return [future.get(30) for future in futures]

    def learn(self, messages, **options):
        self.send("labeled", messages, **options)
        return self.settle()

    def settle(self):
        def settled():
            assert any(worker.running for worker in self.workers)
            status = read_status(self.deployment)
            idle = not status.lag.labeled and not status.lag.unlabeled
            return status if idle and all(model.settled for model in status.models.values()) else None

        return eventually(settled)

    def predict(self, documents, model="default"):
        """Through Kafka, in the documents' order."""
        documents = [{"id": uuid.uuid4().hex, **document} for document in documents]
        self.send("unlabeled", documents)
        self.settle()
        by_id = {found["id"]: found for found in self.predictions() if found["model"] == model}
        return [by_id[document["id"]] for document in documents]

    def predictions(self):
        return [json.loads(record.value) for record in self.records("predictions")]

    def records(self, role):
        topic = self.topic(role)
        with closing(KafkaConsumer(bootstrap_servers=self.brokers, fetch_max_wait_ms=20)) as consumer:
            partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            consumer.seek_to_beginning()
            ends, records = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                records += [record for found in consumer.poll(100, 10_000).values() for record in found]
            return records

    def documents(self, model="default"):
        return self.settle().models[model].documents

    def digest(self, model="default"):
        while True:
            with suppress(Superseded):  # a new build went live during the read
                return load_model(self.deployment, model).digest()

    def wipe_redis(self):
        """In one step, so that no key that a worker makes meanwhile is left."""
        wipe = "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end"
        self.redis.eval(wipe, 0, f"{{{self.name}*")
