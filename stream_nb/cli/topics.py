"""`send` and `tail`: files into the topics, predictions out."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import click
import msgspec

from stream_nb.cli.common import json_option, progress, say, say_json, with_deployment
from stream_nb.cli.file_options import file_options
from stream_nb.files.options import FILE_SOURCE, FileOptions

if TYPE_CHECKING:
    from stream_nb.messages.prediction import Prediction
    from stream_nb.service.deployment import Deployment


@click.command(epilog="Example: stream-nb send decisions.csv --text-column body --label-column verdict")
@click.argument("file")
@click.option("--unlabeled", is_flag=True, help="Send documents to be scored, without their labels.")
@click.option("--source", metavar="NAME", help=f"Who decided [default: each row's own, else {FILE_SOURCE}].")
@json_option
@file_options
@with_deployment
def send(
    deployment: Deployment, file: str, unlabeled: bool, source: str | None, as_json: bool, options: FileOptions
) -> None:
    """Publish FILE (CSV, TSV, JSON, Parquet or Excel; - for standard input). If any row is bad, none is sent."""
    from stream_nb.files.reader import DocumentFile
    from stream_nb.service.admin.sending import Upload

    rows, edited = DocumentFile(file, options, labeled=not unlabeled), 0
    with Upload(deployment, rows, "unlabeled" if unlabeled else "labeled") as upload:
        with progress("Rows checked") as advance:
            upload.check_rows(source, advance)
        deployment.cluster.ensure_topics()
        if not (unlabeled or options.edits):
            with progress("Looking the ids up"):
                edited = upload.check_ids()
        with progress("Rows sent", upload.total) as advance:
            upload.send(advance)
    for note in rows.notes():
        say(note, err=True)
    if edited:
        say(f"Sent as edits, as their id already named another document: {edited:,}.", err=True)
    if as_json:
        say_json({"sent": upload.total, "topic": upload.topic} | ({"skipped": rows.skipped} if rows.skipped else {}))
    else:
        say(f"Sent {upload.total:,} document{'s' * (upload.total != 1)} to {upload.topic}.")


@click.command(epilog="Example: stream-nb tail --from-start --count 20 --json")
@click.option("--from-start", is_flag=True, help="Begin with the oldest prediction [default: the last few].")
@click.option("-n", "--count", type=click.IntRange(min=1), help="Exit after this many.")
@click.option("--follow/--no-follow", default=True, help="Wait for new predictions, or exit at the end of the topic.")
@click.option("--model", metavar="NAME", help="Only this model's.")
@json_option
@with_deployment
def tail(
    deployment: Deployment, from_start: bool, count: int | None, follow: bool, model: str | None, as_json: bool
) -> None:
    """Print predictions as they are made."""
    if model is not None:
        deployment.settings.model_named(model)
    predictions = _predictions(deployment, None if from_start else 2, follow)
    for prediction in islice((found for found in predictions if model in (None, found.model)), count):
        if as_json:
            say_json(prediction)
        else:
            say(describe(prediction))


def _predictions(deployment: Deployment, last: int | None, follow: bool) -> Iterator[Prediction]:
    from stream_nb.messages.prediction import Prediction

    cluster, topic = deployment.cluster, deployment.settings.topic("predictions")
    for record in cluster.follow([topic], last) if follow else (record for _, record in cluster.latest(topic, last)):
        try:
            yield msgspec.json.decode(record.value or b"", type=Prediction)
        except ValueError:
            say(f"skipped partition {record.partition} offset {record.offset}: not a prediction", err=True)


def describe(prediction: Prediction) -> str:
    parts = [prediction.id, prediction.model]
    if prediction.label is not None:
        parts.append(f"{prediction.label} {prediction.probabilities.get(prediction.label, 0):.3f}")
    if prediction.status != "ok":
        parts.append(f"({prediction.status})")
    if prediction.action or prediction.shadow_action:
        parts.append(prediction.action or f"would {prediction.shadow_action}")
    return "  ".join(parts)
