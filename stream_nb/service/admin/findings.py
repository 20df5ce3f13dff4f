"""What the checks of `doctor` report."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

Level = Literal["ok", "warning", "problem", "skipped"]
Results = Iterator[tuple[Level, str]]


class Finding(Struct):
    check: str
    level: Level
    message: str  # unless all is well: the cause, then the remedy
