"""Records per CPU-second in set-ups that teams really run: python -m benchmarks.setups --data DIR

Measured as in `benchmarks.speed`. Each row is compared with the peers that are fastest at the same work, or with
stream-nb's own rate on the same corpus in the plainest set-up.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import click
from confluent_kafka.admin import NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient

from benchmarks.forum_events import event_serializer
from benchmarks.peers.common import AUDIT, ENCODER, Job
from benchmarks.peers.process import PeerProcess
from benchmarks.rig import OurSite, Servers, Site, local_servers
from benchmarks.schema_registry import StandInRegistry
from benchmarks.setup_workloads import Events, Shortened, Table, Unrepeated, WithFeatures, WithVectors
from benchmarks.speed import SESSION_SECONDS, Effort, Entrant, measure_in_turns
from benchmarks.tables import print_hardware, print_table
from benchmarks.workload import Workload
from stream_nb.settings import Role

PEERS = {"scikit_learn": "scikit-learn", "scikit_learn_table": "scikit-learn", "vowpal_wabbit": "Vowpal Wabbit"}
PEERS |= {"scikit_learn_vectors": "scikit-learn", "transformer": "sentence-transformers"}
SCIKIT_LEARN, VOWPAL_WABBIT = ("scikit_learn",), ("vowpal_wabbit",)
HARMLESS = {"sms": "ham", "davidson": "neither"}
MAPPING = 'where = { type = "post" }, fields = { id = "post.id", text = "post.body" }'
POLICY = f"{{ block_precision = 0.9, review_recall = 0.9, audit = {AUDIT} }}"


class Setup(NamedTuple):
    title: str
    corpus: str
    peers: tuple[str, ...] = ()  # modules of benchmarks.peers
    plain: str = ""  # the set-up to compare with
    shape: Callable[[Path, str], Workload] = Workload
    method: str = "calibrated"
    format: str = "native"  # or an input of nested events: json, avro or protobuf
    policy: bool = False  # with targets, audits, and evidence for what it flags
    production: bool = False  # also events to skip, `pass_fields` and a shadow model
    encoder: bool = False

    def workload(self, data: Path, registry_url: str = "") -> Workload:
        if self.format == "native":
            return self.shape(data, self.corpus)
        client = SchemaRegistryClient({"url": registry_url}) if registry_url else None
        return Events(data, self.corpus, event_serializer(self.format, client), mixed=self.production)

    def predictions_for(self, workload: Workload, records: int) -> int:
        return len(self.models) * workload.documents_among(records)

    @property
    def models(self) -> tuple[str, ...]:
        return ("default", "shadow") if self.production else ("default",)


SETUPS = {
    "tweets": Setup("Tweets", "davidson", VOWPAL_WABBIT),
    "chinese": Setup("Chinese comments", "cold", VOWPAL_WABBIT),
    "classes": Setup("Questions of 77 classes", "banking77", SCIKIT_LEARN),
    "emails": Setup("E-mails of 1 KB", "spamassassin", VOWPAL_WABBIT, shape=Shortened),
    "emails-multinomial": Setup("... multinomial", "spamassassin", VOWPAL_WABBIT, "", Shortened, "multinomial"),
    "long-emails": Setup("E-mails of 3 KB", "spamassassin", VOWPAL_WABBIT),
    "table": Setup("A table of 22 categories", "davidson", ("scikit_learn_table",), shape=Table),
    "features": Setup("Tweets with three features", "davidson", plain="tweets", shape=WithFeatures),
    "vectors": Setup("Tweets with vectors", "davidson", ("scikit_learn_vectors",), shape=WithVectors),
    "encoder": Setup("Tweets with the encoder", "davidson", ("transformer",), shape=Unrepeated, encoder=True),
    "encoder-classes": Setup("... and 77 classes", "banking77", ("transformer",), shape=Unrepeated, encoder=True),
    "json": Setup("Tweets as nested JSON", "davidson", plain="tweets", format="json"),
    "avro": Setup("Tweets as Avro", "davidson", SCIKIT_LEARN, format="avro"),
    "protobuf": Setup("Tweets as Protobuf", "davidson", SCIKIT_LEARN, format="protobuf"),
    "tweets-policy": Setup("Tweets with a policy, most of them flagged", "davidson", plain="tweets", policy=True),
    "sms": Setup("Text messages", "sms"),
    "policy": Setup("Text messages with a policy, one in eight flagged", "sms", plain="sms", policy=True),
    "production": Setup(
        "Production", "sms", (*SCIKIT_LEARN, *VOWPAL_WABBIT), format="json", policy=True, production=True
    ),
}
QUICK = tuple(name for name, setup in SETUPS.items() if not setup.encoder and (setup.peers or setup.plain))


class SetupSite(OurSite):
    def __init__(self, servers: Servers, setup: Setup, registry_url: str = "", **settings: object) -> None:
        if setup.policy:
            for model in setup.models:
                settings |= {f"models__{model}__policy": POLICY, f"models__{model}__harmless": HARMLESS[setup.corpus]}
        if setup.production:
            settings |= {"models__shadow__shadow": "true", "models__shadow__learns": "default"}
            settings |= {"models__shadow__method": setup.method, "pass_fields": '["post.author", "at"]'}
        if setup.encoder:
            settings["models__default__encoder"] = ENCODER
        if registry_url:
            settings["schema_registry__url"] = registry_url
        super().__init__(servers, setup.method, session_timeout=SESSION_SECONDS, **settings)
        self._has_input = setup.format != "native"
        if self._has_input:
            topic, framing = json.dumps(self.topic("unlabeled")), "json" if setup.format == "json" else "registry"
            inputs = f'[{{ topic = {topic}, kind = "unlabeled", format = "{framing}", {MAPPING} }}]'
            self.variables["STREAM_NB_INPUTS"] = inputs

    def __enter__(self) -> Self:
        super().__enter__()
        if self._has_input:
            topic = NewTopic(self.topic("unlabeled"), self.deployment.settings.partitions)
            self.admin.create_topics([topic])[topic.topic].result()
        return self

    def topic(self, role: Role) -> str:
        return f"{self.name}.events" if role == "unlabeled" and self._has_input else super().topic(role)


@contextmanager
def entered(servers: Servers, data: Path, name: str, peer: str, registry_url: str) -> Iterator[Entrant]:
    """Yield the peer or, if none is named, stream-nb, trained in this set-up."""
    setup = SETUPS[name]
    workload = setup.workload(data, registry_url)
    with Site(servers) if peer else SetupSite(servers, setup, registry_url) as site:
        site.predictions_for = partial(setup.predictions_for, workload)
        if isinstance(site, OurSite):
            site.start_worker()
            site.train(workload.training())
        else:
            job = Job(
                site.name,
                servers.kafka.address,
                servers.redis.url,
                workload.training_texts,
                workload.training_labels,
                [content.get("features", {}) for content in workload.training_contents],
                setup.format,
                registry_url,
                HARMLESS[setup.corpus] if setup.production else "",
                [content["vector"] for content in workload.training_contents if "vector" in content],
            )
            site.start(PeerProcess(site.new_directory(), peer, job))
        yield Entrant(f"{name}-{peer or 'stream-nb'}", site, workload)


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds NAME.jsonl.gz.")
@click.option(
    "--setup", "names", multiple=True, default=QUICK, type=click.Choice(SETUPS), help="By default, all with no encoder."
)
@click.option("--peers/--no-peers", default=True)
@click.option("--seconds", default=0.7, type=click.FloatRange(0.1), help="Least CPU time of a run.")
@click.option("--repeats", default=3, type=click.IntRange(1), help="Runs to add up.")
@click.option("--profiler", help="Runs beside each run, such as 'py-spy record -p {pid} -o {name}.svg'.")
def main(data: Path, names: Sequence[str], peers: bool, seconds: float, repeats: int, profiler: str | None) -> None:
    effort, rows = Effort(seconds, None, repeats, profiler), []
    with local_servers() as servers, StandInRegistry() as registry:
        for name in names:
            setup = SETUPS[name]
            parts = [(name, peer) for peer in setup.peers if peers] + [(own, "") for own in (name, setup.plain) if own]
            with ExitStack() as stack:
                entrants = [stack.enter_context(entered(servers, data, *part, registry.url)) for part in parts]
                rates = dict(zip(parts, measure_in_turns(entrants, "predict", effort), strict=True))
            own = rates[name, ""]
            theirs, peer = max(((rate, peer) for (_, peer), rate in rates.items() if peer), default=(0, ""))
            compared = [f"{theirs:,.0f} ({PEERS[peer]})", f"{own / theirs:.2f}x"] if peer else ["", ""]
            of_plain = f"{own / rates[setup.plain, '']:.2f}" if setup.plain else ""
            rows.append([setup.title, setup.corpus, f"{own:,.0f}", *compared, of_plain])
    print_hardware()
    headings = ["Set-up", "Corpus", "stream-nb", "Fastest peer", "Ratio", "Of the plain rate"]
    print_table("Records per CPU-second, Redis's included", headings, rows)


if __name__ == "__main__":
    main()
