"""A worker's peak memory on input that costs far more than its size in Kafka: python -m benchmarks.costly_input"""

import json
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

import click
from kafka import KafkaProducer

from benchmarks.tables import print_hardware, print_table
from stream_nb.local.own_process import WorkerProcess
from stream_nb.local.servers import KafkaServer, RedisServer
from stream_nb.service.admin.status import read_status
from stream_nb.service.deployment import Deployment
from stream_nb.settings import Settings

FIRST_LABELS = [{"text": "cheap pills", "label": "spam"}, {"text": "see you", "label": "ham"}]
Send = Callable[..., None]


def repetitive(count: int) -> Iterable[dict[str, object]]:
    return ({"id": str(n), "text": "buy cheap pills " * 56_000, "label": "spam"} for n in range(count))


def too_large_for_a_dead_letter(send: Send, _: int) -> None:
    send("unlabeled", [b"x" * 1_048_461, {"text": "pills"}])


def compressed_documents(send: Send, count: int) -> None:
    send("unlabeled", repetitive(count), compression_type="zstd")


def compressed_labels(send: Send, count: int) -> None:
    send("labeled", repetitive(count), compression_type="zstd")


def one_batch_and_one_record(send: Send, count: int) -> None:
    values = [*repetitive(count // 4), bytes(500_000_000), {"text": "pills"}]
    send("unlabeled", values, compression_type="zstd", batch_size=2**30, linger_ms=60_000, key=b"one partition")


def wide_label_among_many_classes(send: Send, _: int) -> None:
    send("labeled", ({"text": f"word{n} common", "label": f"class {n}"} for n in range(1990)))
    wide = [{f"f{n}": n * factor for n in range(10_000)} for factor in (0.5, 0.7, 0.9)]
    send("labeled", ({"features": features, "label": "spam"} for features in wide))
    send("unlabeled", [{"features": wide[0]}])


CASES = {
    case.__name__: case
    for case in (
        too_large_for_a_dead_letter,
        compressed_documents,
        compressed_labels,
        one_batch_and_one_record,
        wide_label_among_many_classes,
    )
}


def measure(name: str, count: int, brokers: str, redis_url: str, directory: Path) -> list[str]:
    """Return the case's row. The worker is paused during each `send`, so it finds a backlog."""
    settings = Settings(name=name.replace("_", "-"), brokers=brokers, redis_url=redis_url)
    variables = {f"STREAM_NB_{key.upper()}": getattr(settings, key) for key in ("name", "brokers", "redis_url")}
    with Deployment(settings) as deployment, WorkerProcess(directory / name, variables) as worker:

        def send(role: str, messages: Iterable[object], key: bytes | None = None, **options: object) -> None:
            worker.pause()
            with closing(KafkaProducer(bootstrap_servers=brokers, max_request_size=2**30, **options)) as producer:
                for message in messages:
                    value = message if isinstance(message, bytes) else json.dumps(message).encode()
                    producer.send(settings.topic(role), value, key)
            worker.resume()
            while not settled():
                if not worker.running:
                    raise click.ClickException(worker.log.read_text())
                time.sleep(1)

        def settled() -> bool:
            status = read_status(deployment)
            return not status.lag.labeled and not status.lag.unlabeled and status.models["default"].settled

        send("labeled", FIRST_LABELS)
        CASES[name](send, count)
        status, memory = read_status(deployment), Path(f"/proc/{worker.pid}/status").read_text()
    peak, records = int(memory.partition("VmHWM:")[2].split()[0]) * 1024, status.records
    learned = sum(status.models["default"].documents.values())
    counts = records.labeled, learned, records.unlabeled, records.predictions, records.dead_letters
    return [name.replace("_", " "), *(f"{number:,}" for number in counts), f"{peak / 1e6:,.0f}"]


@click.command()
@click.option("--documents", default=2000, show_default=True, help="Of 900 KB each.")
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
def main(documents: int, cases: tuple[str, ...]) -> None:
    """Needs Linux, for the peak of a process's resident memory."""
    print_hardware()
    with tempfile.TemporaryDirectory() as folder:
        directory = Path(folder)
        with KafkaServer(directory / "kafka") as kafka, RedisServer(directory / "redis") as redis:
            rows = [measure(name, documents, kafka.address, redis.url, directory) for name in cases or CASES]
    headings = ["Case", "Labels", "Learned", "Documents", "Predictions", "Dead letters", "Peak MB"]
    print_table("Costly input", headings, rows)


if __name__ == "__main__":
    main()
