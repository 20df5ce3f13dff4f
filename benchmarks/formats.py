"""Predictions per CPU-second from inputs of each format: python -m benchmarks.formats --data DIR

As in `benchmarks.speed`, but each document is a forum's nested event, which stream-nb filters and maps.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import click
from confluent_kafka.admin import NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient

from benchmarks.forum_events import Serializer, event, event_serializer, value_context
from benchmarks.peers.common import Job
from benchmarks.peers.process import PeerProcess
from benchmarks.rig import OurSite, Servers, Site, local_servers
from benchmarks.schema_registry import StandInRegistry
from benchmarks.speed import Effort, measure
from benchmarks.tables import print_hardware, print_table
from benchmarks.workload import Record, Workload, record_of
from stream_nb.settings import Role

FORMATS = {"native": "stream-nb's own JSON", "json": "Mapped JSON", "avro": "Avro", "protobuf": "Protobuf"}
CONTENDERS = {
    "multinomial": "stream-nb, multinomial",
    "calibrated": "stream-nb, default model",
    "peer": "confluent-kafka, scikit-learn",
}
PATIENT = {"session_timeout": 120}  # a worker is paused while a backlog is written
MAPPING = 'where = { type = "post" }, fields = { id = "post.id", text = "post.body" }'


class EventWorkload(Workload):
    def __init__(self, data: Path, name: str, serialize: Serializer) -> None:
        super().__init__(data, name)
        # All ids have one length, so each text is serialized once, and its id is replaced in the bytes.
        self._first_id, context = record_of(0)[0], value_context("events")
        self._values = [serialize(event("post", self._first_id.decode(), text), context) for text in self._texts]

    def unlabeled(self, first: int, count: int) -> list[Record]:
        ids = ((number, record_of(number)[0]) for number in range(first, first + count))
        return [(id, self._values[n % len(self._values)].replace(self._first_id, id, 1)) for n, id in ids]


class InputSite(OurSite):
    """Gets its documents through an input."""

    def __init__(self, servers: Servers, method: str, format: str, registry_url: str) -> None:
        super().__init__(servers, method, schema_registry__url=registry_url, **PATIENT)
        topic, framing = json.dumps(self.topic("unlabeled")), "json" if format == "json" else "registry"
        inputs = f'[{{ topic = {topic}, kind = "unlabeled", format = "{framing}", {MAPPING} }}]'
        self.variables["STREAM_NB_INPUTS"] = inputs

    def __enter__(self) -> Self:
        super().__enter__()
        topic = NewTopic(self.topic("unlabeled"), self.deployment.settings.partitions)
        self.admin.create_topics([topic])[topic.topic].result()
        return self

    def topic(self, role: Role) -> str:
        return f"{self.name}.events" if role == "unlabeled" else super().topic(role)


@contextmanager
def trained(servers: Servers, contender: str, format: str, url: str, workload: Workload) -> Iterator[Site]:
    if contender == "peer":
        with Site(servers) as site:
            training = workload.training_texts, workload.training_labels
            job = Job(site.name, servers.kafka.address, servers.redis.url, *training, format, url)
            site.start(PeerProcess(site.new_directory(), "scikit_learn", job))
            yield site
        return
    with (
        OurSite(servers, contender, **PATIENT)
        if format == "native"
        else InputSite(servers, contender, format, url) as ours
    ):
        ours.start_worker()
        ours.train(workload.training())
        yield ours


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds NAME.jsonl.gz.")
@click.option("--corpus", default="davidson")
@click.option("--format", "formats", multiple=True, default=tuple(FORMATS), type=click.Choice(FORMATS))
@click.option("--contender", "contenders", multiple=True, default=tuple(CONTENDERS), type=click.Choice(CONTENDERS))
@click.option("--seconds", default=1.0, type=click.FloatRange(0.1), help="Least CPU time of a run.")
@click.option("--backlog", type=click.IntRange(1), help="Records in a backlog, instead of a size that suits.")
@click.option("--repeats", default=1, type=click.IntRange(1), help="Runs to add up.")
def main(
    data: Path,
    corpus: str,
    formats: Sequence[str],
    contenders: Sequence[str],
    seconds: float,
    backlog: int | None,
    repeats: int,
) -> None:
    rows, effort = [], Effort(seconds, backlog, repeats, None)
    with local_servers() as servers, StandInRegistry() as registry:
        client = SchemaRegistryClient({"url": registry.url})
        for format in formats:
            native, rates = format == "native", {}
            workload = (
                Workload(data, corpus) if native else EventWorkload(data, corpus, event_serializer(format, client))
            )
            for name in contenders:
                with trained(servers, name, format, registry.url, workload) as site:
                    rates[name] = measure(site, workload, "predict", effort, f"{format}-{name}")
            peer = rates.get("peer")
            rows.append(
                [FORMATS[format], *(f"{r:,.0f}" + (f" ({r / peer:.3g}x)" if peer else "") for r in rates.values())]
            )
    print_hardware()
    print_table(f"Predictions per CPU-second, {corpus}", ["Input", *map(CONTENDERS.__getitem__, contenders)], rows)


if __name__ == "__main__":
    main()
