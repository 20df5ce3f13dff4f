"""`demo` and `dev`: everything on this machine, with no Docker."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from stream_nb.cli.common import config_file, json_option, model_option, say, say_json, with_settings
from stream_nb.cli.file_options import file_options
from stream_nb.errors import InvalidInput, StreamNBError
from stream_nb.files.options import FileOptions
from stream_nb.settings import CONFIG_VARIABLE, Settings, load_settings

if TYPE_CHECKING:
    from stream_nb.local.process import ChildServer

SAMPLE_SIZE = 2560
SHOWN_PREDICTIONS = 8


@contextmanager
def _local_worker(
    directory: Path, kafka_port: int | None = None, redis_port: int | None = None
) -> Iterator[tuple[dict[str, str], list[ChildServer]]]:
    """Run Redis, Kafka and a worker. Yield the environment variables that point to them, and the three processes."""
    from stream_nb.local.own_process import WorkerProcess
    from stream_nb.local.servers import KafkaServer, RedisServer

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as stack:
        say("Starting Redis and Kafka...", err=True)
        redis = stack.enter_context(RedisServer(directory / "redis", redis_port))
        kafka = stack.enter_context(KafkaServer(directory / "kafka", kafka_port))
        variables = {"STREAM_NB_BROKERS": kafka.address}
        if redis_port is None:  # a demo's own servers have none of the user's input topics or credentials
            variables |= {"STREAM_NB_REDIS_URL": redis.url, "STREAM_NB_INPUTS": "[]", "STREAM_NB_KAFKA": "{}"}
        if path := config_file():
            variables[CONFIG_VARIABLE] = str(path.absolute())
        say("Starting a worker (its first start compiles the kernels)...", err=True)
        yield variables, [redis, kafka, stack.enter_context(WorkerProcess(directory / "worker", variables))]


def _require_running(processes: list[ChildServer]) -> None:
    for process in processes:
        if not process.running:
            last = process.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StreamNBError(f"the local {process.title} stopped: {last[:600]}")


@click.command(epilog="Example: stream-nb demo --data comments.jsonl")
@click.option("--data", metavar="FILE", help="Your own labeled file, in place of the sample.")
@model_option
@json_option
@file_options
@with_settings
def demo(settings: Settings, data: str | None, model: str | None, as_json: bool, options: FileOptions) -> None:
    """Start Kafka, Redis and a worker, stream documents through them, and exit."""
    from stream_nb.cli.topics import describe
    from stream_nb.files.reader import DocumentFile
    from stream_nb.local.rounds import checked_messages, play_rounds
    from stream_nb.local.sample import moderation_sample
    from stream_nb.service.deployment import Deployment

    name = settings.model_named(model)
    if data:
        file = DocumentFile(data, options, labeled=True)
        messages = checked_messages(Deployment(settings), file, file.name)
        for note in file.notes():
            say(note, err=True)
    else:
        rows = ((f"line {line}", message) for line, message in enumerate(moderation_sample(SAMPLE_SIZE), 1))
        messages = checked_messages(Deployment(settings), rows, "the sample")
    with tempfile.TemporaryDirectory(prefix="stream-nb-") as folder, _local_worker(Path(folder)) as (variables, own):
        with Deployment(load_settings(environment={**os.environ, **variables})) as deployment:
            rounds = []
            if not as_json:
                say(f"Streaming {len(messages):,} documents from {data or 'an invented, model-labelled forum'}.")
                say("Each round is scored through Kafka first; only then are its labels sent.")
                say()
                say("  labels so far   documents scored   accuracy")
            for played in play_rounds(deployment, name, messages, lambda: _require_running(own)):
                rounds.append(played)
                if not as_json:
                    bar = "#" * round(30 * played.accuracy)
                    say(f"  {played.learned:13,}   {len(played.scored):16,}   {played.accuracy:8.1%}  {bar}".rstrip())
        say("Stopping the worker and the servers...", err=True)
    last = rounds[-1].scored[-SHOWN_PREDICTIONS:]
    if as_json:
        figures = [{"learned": r.learned, "scored": len(r.scored), "accuracy": r.accuracy} for r in rounds]
        return say_json({"rounds": figures, "predictions": [scored.prediction for scored in last]})
    say()
    say("The last predictions:")
    for message, truth, prediction in last:
        say(f"  {describe(prediction)}" + ("" if truth is None else f"  (labeled {truth})"))
        say(f"      {str(message.get('text') or message.get('features'))[:100]}")
    say()
    say("Next: `stream-nb dev` keeps these servers running, with a console.")


@click.command(epilog="Example: stream-nb dev --port 8080")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True, help="The console's.")
@click.option("--directory", type=click.Path(file_okay=False, path_type=Path), help="Where to keep the data.")
@with_settings
def dev(settings: Settings, port: int, directory: Path | None) -> None:
    """Run Kafka, Redis, a worker and the console until Ctrl-C, on the ports in the settings. Their data is kept."""
    from platformdirs import user_data_path

    from stream_nb.local.own_process import ConsoleProcess

    directory = directory or user_data_path("stream-nb") / "dev"
    ports = _local_port(f"//{settings.brokers}", "brokers", 9092), _local_port(settings.redis_url, "redis_url", 6379)
    with (
        suppress(KeyboardInterrupt),
        _local_worker(directory, *ports) as (variables, processes),
        ConsoleProcess(directory / "console", variables, port) as console,
        processes[-1].log.open(errors="replace") as worker_log,
    ):
        say(f"Console at http://127.0.0.1:{port}, Kafka on port {ports[0]}, Redis on port {ports[1]}.")
        say(f"Data and logs are in {directory}. Ctrl-C stops everything.")
        say("Try, in another terminal: stream-nb send FILE")
        while True:
            sys.stderr.write(worker_log.read())
            _require_running([*processes, console])
            time.sleep(0.3)


def _local_port(url: str, setting: str, default: int) -> int:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname in ("127.0.0.1", "localhost") and not parts.password and parts.scheme in ("", "redis"):
            return parts.port or default
    raise InvalidInput(f"`dev` starts its own servers, so `{setting}` must be one plain address on 127.0.0.1")
