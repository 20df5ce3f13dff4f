"""The `stream-nb` command."""

import atexit
import gc
import logging
import os
import sys
from pathlib import Path

import click

from stream_nb.cli import (
    backups,
    evaluate,
    local,
    operations,
    preview,
    provenance,
    queries,
    removals,
    serve,
    status,
    topics,
    worker,
)
from stream_nb.cli.common import CompilationNotice, say
from stream_nb.errors import StreamNBError


@click.group(epilog="Example: stream-nb demo", context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--config", type=click.Path(path_type=Path), help="Settings file [default: ./stream-nb.toml].")
@click.version_option(package_name="stream-nb")
def cli(config: Path | None) -> None:
    """Streaming Naive Bayes on Kafka and Redis."""


for module in (
    backups,
    evaluate,
    local,
    operations,
    preview,
    provenance,
    queries,
    removals,
    serve,
    status,
    topics,
    worker,
):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            cli.add_command(command)


def main() -> None:
    # The matrices here are small: BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The libraries make many lasting objects. Walking them while they load, and at exit, is a third of a short command.
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
    logging.getLogger().addHandler(logging.NullHandler())  # the libraries' logs would repeat our errors
    own_log = logging.getLogger("stream_nb")  # servers set it up anew
    own_log.setLevel(logging.DEBUG)
    own_log.addHandler(CompilationNotice())
    try:
        sys.exit(cli(prog_name="stream-nb", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "stream-nb"
        say(f"error: {error.format_message()} See `{command} --help`.", err=True)
        sys.exit(2)
    except (StreamNBError, OSError) as error:
        say(f"error: {error}", err=True)
        sys.exit(1)
    except UnicodeEncodeError:
        say(
            "error: an argument is not valid UTF-8, or the terminal cannot show the answer; use a UTF-8 locale",
            err=True,
        )
        sys.exit(1)
    except click.Abort:
        sys.exit(130)
