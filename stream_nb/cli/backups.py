"""`export`, `import` and `rebuild`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_nb.cli.common import json_option, listing, model_option, progress, say, say_json, with_deployment
from stream_nb.errors import StreamNBError

if TYPE_CHECKING:
    from stream_nb.service.deployment import Deployment

IDLE_SECONDS = 60  # after this long without progress, `rebuild --wait` assumes that no worker is running

skip_missing_option = click.option(
    "--skip-missing", is_flag=True, help="Go on although Kafka has lost labels, which then stay unlearned."
)


@click.command(epilog="Example: stream-nb export backup.snb")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--counts-only", is_flag=True, help="Leave out users' text. The file's model can only score.")
@model_option
@json_option
@with_deployment
def export(deployment: Deployment, file: Path, counts_only: bool, model: str | None, as_json: bool) -> None:
    """Write a model to FILE, which only you can read."""
    from stream_nb.service.admin.export_import import export_model

    name = deployment.settings.model_named(model)
    with progress("Exporting"):
        header = export_model(deployment, name, file, counts_only)
    if as_json:
        say_json({"model": name, "file": str(file), "version": header.version, "counts_only": header.counts_only})
    else:
        say(f"Exported model {name} to {file}" + (", counts only." if header.counts_only else ", with users' text."))


@click.command("import", epilog="Example: stream-nb import backup.snb")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Discard what the model holds now.")
@skip_missing_option
@model_option
@json_option
@with_deployment
def import_(
    deployment: Deployment, file: Path, replace: bool, skip_missing: bool, model: str | None, as_json: bool
) -> None:
    """Fill an empty model from FILE, written by `export` or by the Python API. Keep the file for rebuilds."""
    from stream_nb.service.admin.export_import import import_model

    name = deployment.settings.model_named(model)
    with progress("Importing"):
        resumes = import_model(deployment, name, file, replace, skip_missing)
    build = deployment.catalogs[name].require()
    if as_json:
        return say_json({"model": name, "documents": build.documents(), "resumes": resumes})
    say(f"Imported into model {name}: {listing(build.documents())}.")
    if not build.plan.counts_only:
        say(f"Workers learn the labeled topics from {'where the file left off' if resumes else 'their start'}.")


@click.command(epilog="Example: stream-nb rebuild --wait")
@click.option("--model", metavar="NAME", help="Only this model [default: every one].")
@click.option("--wait", is_flag=True, help="Return only once the workers have finished.")
@skip_missing_option
@json_option
@with_deployment
def rebuild(deployment: Deployment, model: str | None, wait: bool, skip_missing: bool, as_json: bool) -> None:
    """Have the workers relearn from Kafka. The old model scores until the new one is ready."""
    from stream_nb.service.upkeep import builds

    names = [deployment.settings.model_named(model)] if model else list(deployment.settings.models)
    deployment.cluster.ensure_topics()
    begin = builds.skip_missing if skip_missing else builds.relearn
    for name in names:
        with progress(f"Preparing model {name}"):
            while not begin(deployment, name, deployment.catalogs[name].head()):
                pass
    if wait:
        _wait_for(deployment, names)
    if as_json:
        say_json({"models": names, "finished": wait})
    else:
        say(f"Rebuilt {', '.join(names)}." if wait else f"Rebuilding {', '.join(names)}; follow it with `status`.")


def _wait_for(deployment: Deployment, names: list[str]) -> None:
    from stream_nb.service.admin.status import read_lag

    lowest, moved = read_lag(deployment).labeled, time.monotonic()
    with progress("Records relearned", lowest) as advance:
        while any(deployment.catalogs[name].head().next for name in names):
            time.sleep(0.2)
            if (lag := read_lag(deployment).labeled) < lowest:
                advance(lowest - lag)
                lowest, moved = lag, time.monotonic()
            elif time.monotonic() > moved + IDLE_SECONDS:
                raise StreamNBError("the rebuild is waiting, and no worker is learning; start `stream-nb worker`")
    for name in names:
        if notice := deployment.catalogs[name].head().notice:
            raise StreamNBError(notice)
