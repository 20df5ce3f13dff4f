"""`preview`: what the settings make of the inputs' records."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click
import msgspec

from stream_nb.cli.common import json_option, say, say_json, with_deployment

if TYPE_CHECKING:
    from stream_nb.service.admin.preview import Previewed
    from stream_nb.service.deployment import Deployment

SHOWN_CHARACTERS = 200  # of a text
SHOWN_NUMBERS = 3  # of a vector


@click.command(epilog="Example: stream-nb preview forum.events --limit 50")
@click.argument("topic", required=False)
@click.option("--limit", default=10, show_default=True, type=click.IntRange(1, 10_000), help="Records of each topic.")
@json_option
@with_deployment
def preview(deployment: Deployment, topic: str | None, limit: int, as_json: bool) -> None:
    """Show what the settings make of the latest records of each input, or of TOPIC. Needs no worker."""
    from stream_nb.service.admin.preview import preview

    previews = list(preview(deployment, topic, limit))
    if as_json:
        return say_json({"inputs": previews})
    for found in previews:
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in found.counts.items())
        say(f"{found.topic}, as {found.kind}: {counts or 'it holds no records'}")
        for record in found.records:
            say(
                f"  {record.position.removeprefix(found.topic + ':'):10} {record.outcome:9} {_details(record)}".rstrip()
            )
        if found.missing_paths:
            say(f"  None of these records has {', '.join(found.missing_paths)}; check the spelling.")


def _details(record: Previewed) -> str:
    if record.message is None:
        return record.reason or ""
    message = dict(record.message)
    if len(text := message.get("text", "")) > SHOWN_CHARACTERS:
        message["text"] = text[:SHOWN_CHARACTERS] + "..."
    if isinstance(vector := message.get("vector"), list) and len(vector) > SHOWN_NUMBERS:
        message["vector"] = [*vector[:SHOWN_NUMBERS], f"... {len(vector)} in all"]
    passed = "" if record.fields is None else f", passing {msgspec.json.encode(record.fields).decode()}"
    return msgspec.json.encode(message).decode() + passed
