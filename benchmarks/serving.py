"""Requests per CPU-second of the server: python -m benchmarks.serving --data DIR

POST /v1/predict with the default model, beside FastAPI with scikit-learn. The peer is measured twice: calling
`predict_proba`, and multiplying by the fitted weights itself, which skips scikit-learn's checks.
The servers take turns on the same requests, over kept-alive connections.
"""

import re
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from benchmarks.peers.common import Job
from benchmarks.peers.process import PeerProcess
from benchmarks.rig import ONE_THREAD, OurSite, Servers, cpu_seconds, local_servers
from benchmarks.tables import print_hardware, print_table, progress
from benchmarks.workload import Workload
from stream_nb.local.own_process import ConsoleProcess
from stream_nb.local.process import HOST, free_port

CORPORA = ("sms", "cold", "spamassassin", "banking77")
SIZES = (1, 100)
DOCUMENTS = 2000
HEADINGS = "Corpus", "Documents a request", "stream-nb", "predict_proba", "Ratio", "Weights by hand", "Ratio"


class Effort(NamedTuple):
    seconds: float
    repeats: int
    connections: int


class Endpoint(NamedTuple):
    pid: int
    port: int
    path: str

    @contextmanager
    def connections(self, count: int) -> Iterator[list[HTTPConnection]]:
        with ExitStack() as stack:
            yield [stack.enter_context(closing(HTTPConnection(HOST, self.port, timeout=60))) for _ in range(count)]

    def post(self, connections: Sequence[HTTPConnection], bodies: Sequence[bytes]) -> list[bytes | None]:
        """Post each body on its own connection, and only then read and return the answers. A refusal is None."""
        for connection, body in zip(connections, bodies, strict=False):
            connection.request("POST", self.path, body, {"content-type": "application/json"})
        responses = [connection.getresponse() for connection in connections[: len(bodies)]]
        return [response.read() if response.status == 200 else None for response in responses]

    def scores(self, body: bytes, size: int) -> bool:
        """Return whether the server answers with a verdict for each document."""
        with self.connections(1) as connections:
            (answer,) = self.post(connections, [body])
        predictions = msgspec.json.decode(answer)["predictions"] if answer else []
        return sum(bool(prediction["probabilities"]) for prediction in predictions) == size

    def rate(self, bodies: Sequence[bytes], effort: Effort) -> float:
        """Return the rate over whole passes through `bodies`, so that each server gets the same mix."""
        with self.connections(step := effort.connections) as connections:
            began, requests = cpu_seconds(self.pid), 0
            while (spent := cpu_seconds(self.pid) - began) < effort.seconds:
                if not all(all(self.post(connections, bodies[at : at + step])) for at in range(0, len(bodies), step)):
                    raise click.ClickException(f"{self.path} refused a request")
                requests += len(bodies)
        return requests / spent


def bodies_of(workload: Workload, size: int) -> list[bytes]:
    values = [value for _, value in workload.unlabeled(0, DOCUMENTS)]
    return values if size == 1 else [b"[%b]" % b",".join(values[at : at + size]) for at in range(0, DOCUMENTS, size)]


def compare(servers: Servers, workload: Workload, effort: Effort) -> dict[int, list[float]]:
    """Return the median rates of stream-nb and of the peer's two routes, by size of request."""
    with OurSite(servers, "calibrated") as site:
        worker = site.start_worker("learn")
        site.train(workload.training())
        site.stop(worker)
        ours = site.start(ConsoleProcess(site.new_directory(), ONE_THREAD | site.variables, free_port()))
        job = Job(site.name, "", "", workload.training_texts, workload.training_labels)
        peer = site.start(PeerProcess(site.new_directory(), "fastapi_scikit_learn", job))
        peer_port = int(re.findall(r"port (\d+)", peer.log.read_text())[0])
        endpoints = [Endpoint(ours.pid, ours.port, "/v1/predict")]
        endpoints += [Endpoint(peer.pid, peer_port, path) for path in ("/predict_proba", "/multiplied")]
        rates = {}
        for size in SIZES:
            bodies = bodies_of(workload, size)
            site.wait(lambda body=bodies[0], size=size: all(endpoint.scores(body, size) for endpoint in endpoints))
            # The first round only warms them up.
            _, *rounds = [[endpoint.rate(bodies, effort) for endpoint in endpoints] for _ in range(1 + effort.repeats)]
            rates[size] = list(map(statistics.median, zip(*rounds, strict=True)))
        return rates


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds NAME.jsonl.gz.")
@click.option("--corpus", "corpora", multiple=True, default=CORPORA, help="Repeat to choose several.")
@click.option("--seconds", default=1.0, type=click.FloatRange(0.1), help="Least CPU time of a run.")
@click.option("--repeats", default=3, type=click.IntRange(1), help="Runs to take the median of.")
@click.option("--connections", default=8, type=click.IntRange(1), help="Requests in flight at once.")
def main(data: Path, corpora: Sequence[str], seconds: float, repeats: int, connections: int) -> None:
    rows, effort = [], Effort(seconds, repeats, connections)
    with local_servers() as servers:
        for corpus in corpora:
            progress(f"{corpus}...")
            for size, (ours, *peers) in compare(servers, Workload(data, corpus), effort).items():
                cells = [cell for peer in peers for cell in (f"{peer:,.0f}", f"{ours / peer:.1f}x")]
                rows.append([corpus, size, f"{ours:,.0f}", *cells])
    print_hardware()
    print_table(f"Requests per CPU-second of the server, with {connections} in flight", HEADINGS, rows)


if __name__ == "__main__":
    main()
