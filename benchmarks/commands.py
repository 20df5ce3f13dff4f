"""Commands and routes on a large ledger, and how long they hold predictions up: python -m benchmarks.commands

While each runs, single documents are scored over HTTP and through Kafka, and the longest waits are kept. A wait through
Kafka includes the broker's own pauses, so the worker's part is estimated too: from when another consumer got the
document, which may itself be late, until the prediction was ready to send. The first row shows the waits that busy
cores cause alone.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

import click
import msgspec
from confluent_kafka import Consumer, Message

from benchmarks.rig import PATIENCE, OurSite, Servers, cpu_seconds, local_servers
from benchmarks.scale import Writer, peak_memory
from benchmarks.tables import print_hardware, print_table, progress
from benchmarks.workload import new_record
from stream_nb.local.own_process import ConsoleProcess
from stream_nb.local.process import HOST, free_port
from stream_nb.service.background import SWITCH_INTERVAL

WORDS = 6  # so that 2 million labels have about 5 million features
SOURCES, AUTHORS, AT_ONCE = 100, 10_000, 100_000
PROBE_PAUSE = 0.02
BUSY_SECONDS = 30
NO_WAITS = "", "", ""
DOCUMENT = b'{"text": "is this held up"}'

ROUTES = (
    "status",
    "top",
    "work",
    "history?id={id}",
    "rollback/preview?source=source-1",
    "sources",
    "suspects",
)
COMMANDS = (
    "send few.jsonl",
    "status",
    "doctor",
    "top",
    "history {id}",
    "sources",
    "suspects",
    "export model.snb",
    "rebuild --wait",
    "import model.snb --replace",
    "rollback --source source-1 --yes",
    "erase --author author-1 --now --yes",
)

Row = list[str]


class Probe(threading.Thread):
    """Asks for one prediction after another, and keeps the longest of each wait that `predict` returns."""

    def __init__(self, predict: Callable[[], list[float]]) -> None:
        super().__init__(daemon=True)
        self._predict, self.stopping = predict, threading.Event()
        self._waits: list[list[float]] = []

    def run(self) -> None:
        while not self.stopping.wait(PROBE_PAUSE):
            waits = self._predict()  # first, since `longest` may replace the list meanwhile
            self._waits.append(waits)

    def longest(self) -> Row:
        """Return the longest waits since the last call, once the prediction that is under way has come."""
        known = len(self._waits)
        while len(self._waits) == known:
            if not self.is_alive():
                raise click.ClickException("a prediction failed")
            time.sleep(PROBE_PAUSE)
        waits, self._waits = self._waits, []
        return [f"{1000 * max(column):.0f} ms" for column in zip(*waits, strict=True)]


def request(connection: HTTPConnection, route: str, body: bytes | None = None) -> None:
    connection.request("POST" if body else "GET", f"/v1/{route}", body, {"Content-Type": "application/json"})
    answer = (response := connection.getresponse()).read()
    if response.status != HTTPStatus.OK:
        raise click.ClickException(f"/v1/{route} answered {answer[:300]!r}")


def next_record(reader: Consumer) -> Message:
    if (record := reader.poll(PATIENCE)) is None:
        raise TimeoutError
    return record


@contextmanager
def probing(site: OurSite, console: ConsoleProcess) -> Iterator[list[Probe]]:
    producer, connection = site.producer(linger_ms=0), HTTPConnection(HOST, console.port)
    with site.reader("unlabeled") as documents, site.reader() as predictions, closing(connection):

        def over_http() -> list[float]:
            began = time.monotonic()
            request(connection, "predict", DOCUMENT)
            return [time.monotonic() - began]

        def through_kafka() -> list[float]:
            began = time.time()
            site.send("unlabeled", [new_record(text="is this held up")], producer)
            next_record(documents)
            delivered = time.time()
            ready = next_record(predictions).timestamp()[1] / 1000
            return [ready - delivered, time.time() - began]

        probes = [Probe(over_http), Probe(through_kafka)]
        for probe in probes:
            probe.start()
        try:
            yield probes
        finally:
            for probe in probes:
                probe.stopping.set()
                probe.join()


def write_labels(path: Path, writer: Writer, count: int) -> str:
    """Write a file of labels from many sources and authors. Return the last one's id."""
    with path.open("wb") as file:
        for start in range(0, count, AT_ONCE):
            records = writer.usual(min(AT_ONCE, count - start), WORDS, classes=2)
            for row, (_, value) in enumerate(records, start):
                origin = {"source": f"source-{row // 2 % SOURCES}", "author": f"author-{row % AUTHORS}"}
                file.write(msgspec.json.encode(msgspec.json.decode(value) | origin) + b"\n")
    return records[-1][0].decode()


def run_command(site: OurSite, directory: Path, command: str) -> Row:
    """Return the CPU time and the peak memory of the command's own process."""
    arguments, variables = [sys.executable, "-m", "stream_nb", *command.split()], os.environ | site.variables
    # Linux shares the cores out by session. In this one, the command would hold up the probes themselves.
    with subprocess.Popen(
        arguments, cwd=directory, env=variables, stdout=subprocess.DEVNULL, start_new_session=True
    ) as process:
        peak = ""
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:  # a child's `ru_maxrss` starts at its parent's
            peak = found if (found := peak_memory(process.pid))[0].isdigit() else peak
            time.sleep(0.05)
    if ended[1]:
        raise click.ClickException(f"`stream-nb {command}` failed")
    return [f"{ended[2].ru_utime + ended[2].ru_stime:.1f} s", peak]


def keep_cores_busy() -> Row:
    """Run a loop on each core, which asks nothing of Kafka, Redis or stream-nb."""
    loop = f"import time\nend = time.monotonic() + {BUSY_SECONDS}\nwhile time.monotonic() < end: pass"
    start = partial(subprocess.Popen, [sys.executable, "-c", loop], start_new_session=True)
    for process in [start() for _ in range(os.cpu_count() or 1)]:
        process.wait()
    return ["", ""]


def run_route(console: ConsoleProcess, route: str) -> Row:
    """Return the server's CPU time, that of the probes included, and its peak memory so far."""
    before = cpu_seconds(console.pid)
    with closing(HTTPConnection(HOST, console.port)) as connection:
        request(connection, route)
    return [f"{cpu_seconds(console.pid) - before:.1f} s", peak_memory(console.pid)]


def measure(servers: Servers, labels: int, only: Sequence[str]) -> Iterator[Row]:
    def chosen(names: Sequence[str]) -> list[str]:
        return [name for name in names if not only or name.startswith(tuple(only))]

    with OurSite(servers, "calibrated", models__default__max_labels=2 * labels) as site:
        directory, writer, port = site.new_directory(), Writer(), free_port()
        write_labels(directory / "few.jsonl", writer, 10)
        id = [write_labels(directory / name, writer, labels // 2) for name in ("first.jsonl", "second.jsonl")][-1]
        for command in chosen(["evaluate first.jsonl"]):
            yield [f"`evaluate`, {labels // 2:,} rows", *run_command(site, directory, command), *NO_WAITS]
        worker = site.start_worker()
        console = site.start(ConsoleProcess(site.new_directory(), site.variables, port))
        site.train(writer.usual(20, classes=2))
        with probing(site, console) as probes:

            def row(title: str, run: Callable[[], Row]) -> Row:
                """Run it, and wait for all the work that it causes."""
                for probe in probes:
                    probe.longest()
                figures = run()
                site.wait(lambda: site.has_read_labels() and site.is_settled("default"), interval=0.2)
                return [title, *figures, *(wait for probe in probes for wait in probe.longest())]

            yield row("An unrelated loop on each core", keep_cores_busy)
            for file in ("first.jsonl", "second.jsonl"):
                yield row(f"`send`, {labels // 2:,} rows", partial(run_command, site, directory, f"send {file}"))
            progress(f"{site.status().features:,} features")
            for route in chosen(ROUTES):
                yield row(f"`/v1/{route.partition('?')[0]}`", partial(run_route, console, route.format(id=id)))
            for command in chosen(COMMANDS):
                yield row(f"`{command.format(id='ID')}`", partial(run_command, site, directory, command.format(id=id)))
        yield ["The worker, in all", f"{cpu_seconds(worker.pid):.1f} s", peak_memory(worker.pid), *NO_WAITS]


@click.command(help=__doc__)
@click.option("--labels", "sizes", multiple=True, default=(200_000, 2_000_000), type=click.IntRange(1000))
@click.option("--only", multiple=True, help="Only the commands and routes that start so. Repeatable.")
def main(sizes: Sequence[int], only: Sequence[str]) -> None:
    print_hardware()
    sys.setswitchinterval(SWITCH_INTERVAL)  # or the probes would time their own waits for this process's GIL
    headings = [
        "Command or route",
        "CPU",
        "Peak memory",
        "Longest wait: HTTP",
        "In the worker, estimated",
        "Through Kafka",
    ]
    with local_servers() as servers:
        for size in sizes:
            rows = []
            for row in measure(servers, size, only):
                progress("  ".join(row))
                rows.append(row)
            print_table(f"{size:,} labels", headings, rows)


if __name__ == "__main__":
    main()
