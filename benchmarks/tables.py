"""Markdown output. Tables go to standard output, and progress to standard error."""

import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import click
import psutil


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (headings, *rows)]
    print(f"\n{title}\n", lines[0], "|" + "---|" * len(headings), *lines[1:], sep="\n", flush=True)


def print_hardware() -> None:
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    processor, memory = named[1] if named else platform.machine(), psutil.virtual_memory().total / 2**30
    print(
        f"{processor}, {psutil.cpu_count()} logical cores, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}. Kafka, Redis and the load generator share the machine."
    )


def progress(message: str) -> None:
    click.echo(message, err=True)
