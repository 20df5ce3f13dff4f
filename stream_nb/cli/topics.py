"""`send` and `tail`: files into the topics, predictions out."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import click
import msgspec

from stream_nb.cli.common import json_option, progress, say, say_json, with_deployment
from stream_nb.cli.file_options import file_options
from stream_nb.errors import InvalidInput
from stream_nb.files.options import FILE_SOURCE, FileOptions

if TYPE_CHECKING:
    from stream_nb.kafka.client import Outgoing
    from stream_nb.messages.prediction import Prediction
    from stream_nb.service.deployment import Deployment

PAGE_RECORDS, PAGE_BYTES = 10_000, 16_000_000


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
    """Publish FILE (JSON Lines, CSV or TSV; - for standard input). If any row is bad, none is sent."""
    from stream_nb.files.reader import read_rows
    from stream_nb.files.source import shown_name
    from stream_nb.service.publishing import Publisher, Spool

    publisher = Publisher(deployment)

    def records() -> Iterator[Outgoing]:
        for line, message in read_rows(file, options, labeled=not unlabeled):
            message["source"] = source or message.get("source") or FILE_SOURCE
            try:
                yield publisher.unlabeled(message) if unlabeled else publisher.labeled(message)
            except InvalidInput as error:
                raise InvalidInput(f"{shown_name(file)}, line {line}: {error}. Nothing was sent") from None

    total = 0
    with tempfile.TemporaryFile() as storage:
        spool = Spool(storage)
        with progress("Rows checked") as advance:
            for page in _pages(records()):
                spool.add(page)
                total += len(page)
                advance(len(page))
        deployment.cluster.ensure_topics()
        with progress("Rows sent", total) as advance:
            for page in spool.pages():
                deployment.cluster.publish(page)
                advance(len(page))
    topic = deployment.settings.topic("unlabeled" if unlabeled else "labeled")
    if as_json:
        say_json({"sent": total, "topic": topic})
    else:
        say(f"Sent {total:,} document{'s' * (total != 1)} to {topic}.")


def _pages(records: Iterator[Outgoing]) -> Iterator[list[Outgoing]]:
    page: list[Outgoing] = []
    size = 0
    for record in records:
        page.append(record)
        size += len(record.value or b"")
        if len(page) == PAGE_RECORDS or size >= PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page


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
