"""Options and output that the commands share."""

import functools
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from stream_nb.settings import Settings, load_settings, settings_file

Command = Callable[..., None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option("--model", metavar="NAME", help="Which model, where the settings name several.")


def config_file() -> Path | None:
    """Return the settings file, if any. --config may come before the command's name or after it."""
    context = click.get_current_context()
    return settings_file(context.params.get("config") or context.find_root().params.get("config"))


def with_settings(command: Command) -> Command:
    """Add --config, and pass the loaded settings as the first argument."""

    @click.option("--config", type=click.Path(path_type=Path), help="Settings file [default: ./stream-nb.toml].")
    @functools.wraps(command)
    def wrapper(config: Path | None, **options: Any) -> None:
        command(load_settings(config_file()), **options)

    return wrapper


def printable(text: object) -> str:
    """Return the text with its control characters escaped, so that users' text cannot drive the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text))


def say(text: object = "", err: bool = False) -> None:
    click.echo(printable(text), err=err)


def say_json(value: object) -> None:
    # msgspec escapes C0 controls only; C1 controls can drive a terminal too.
    escapes = {code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}
    click.echo(msgspec.json.encode(value).decode().translate(escapes))


def with_deployment(command: Command) -> Command:
    """Add --config, and pass the deployment's connections as the first argument."""

    @with_settings
    @functools.wraps(command)
    def wrapper(settings: Settings, **options: Any) -> None:
        from stream_nb.service.deployment import Deployment

        with Deployment(settings) as deployment:
            command(deployment, **options)

    return wrapper


class CompilationNotice(logging.Handler):
    """Says that kernels are being compiled, at the first one and then every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.addFilter(logging.Filter("stream_nb.native.kernel_cache"))
        self._compiled, self._next_notice = 0, 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() >= self._next_notice:
            self._next_notice = time.monotonic() + 3
            first = "Compiling kernels for this machine. This happens once, and takes a while."
            print(f"Kernels compiled: {self._compiled}" if self._compiled else first, file=sys.stderr)
        self._compiled += 1


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show progress, and yield a function that advances it. A terminal gets a live line; a log, one every 10 s."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    done, reported = 0, time.monotonic()
    live = sys.stderr.isatty()
    columns = SpinnerColumn(), "{task.description}", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not live) as display:
        task = display.add_task(what)

        def advance(count: int) -> None:
            nonlocal done, reported
            done += count
            line = f"{what}: {done:,}" + (f" of {total:,}" if total else "")
            display.update(task, description=line)
            if not live and time.monotonic() > reported + 10:
                reported = time.monotonic()
                say(line, err=True)

        yield advance


def moment(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(counts: Mapping[str, int], most: int = 12) -> str:
    """Return the counts as text, largest first, such as `ham 4,827, spam 747`."""
    ordered = sorted(counts.items(), key=lambda pair: -pair[1])
    more = f", and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(f"{name} {count:,}" for name, count in ordered[:most]) + more or "none"
