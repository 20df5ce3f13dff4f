"""Options and output that the commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from stream_nb.settings import load_settings

Command = Callable[..., None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option("--model", metavar="NAME", help="Which model, where the settings name several.")


def with_settings(command: Command) -> Command:
    """Adds --config, and passes the loaded settings as the first argument."""

    @click.option("--config", type=click.Path(path_type=Path), help="Settings file [default: ./stream-nb.toml].")
    @functools.wraps(command)
    def wrapper(config: Path | None, **options: Any) -> None:
        inherited = click.get_current_context().find_root().params.get("config")
        command(load_settings(config or inherited), **options)

    return wrapper


def printable(text: object) -> str:
    """Users' text with control characters spelled out, so that it cannot drive the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text))


def say(text: object = "", err: bool = False) -> None:
    click.echo(printable(text), err=err)


def say_json(value: object) -> None:
    # msgspec escapes C0 controls only; C1 controls can drive a terminal too.
    escapes = {code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}
    click.echo(msgspec.json.encode(value).decode().translate(escapes))
