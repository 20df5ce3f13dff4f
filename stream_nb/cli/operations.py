"""`doctor` and `dead-letters`."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING

import click
import msgspec

from stream_nb.cli.common import json_option, moment, progress, say, say_json, with_deployment
from stream_nb.errors import InvalidInput, StreamNBError
from stream_nb.messages.inputs import typed_time

if TYPE_CHECKING:
    from stream_nb.kafka.dead_letters import DeadLetter
    from stream_nb.service.admin.resending import Outcome
    from stream_nb.service.deployment import Deployment

LISTED = 20
SHOWN_BYTES = 200


@click.command(epilog="Example: stream-nb doctor --config production.toml")
@json_option
@with_deployment
def doctor(deployment: Deployment, as_json: bool) -> None:
    """Check a deployment and name the remedies. Exits with 1 if it finds a problem."""
    from stream_nb.service.admin.doctor import examine

    findings = []
    for finding in examine(deployment):
        findings.append(finding)
        if not as_json:
            say(f"{finding.level:<8} {finding.check}: {finding.message}")
    faulty = dict.fromkeys(finding.check for finding in findings if finding.level == "problem")
    if as_json:
        say_json({"ok": not faulty, "findings": findings})
    if faulty:
        raise StreamNBError(f"found problems in: {', '.join(faulty)}. Each finding names its remedy")


@click.command("dead-letters", epilog="Example: stream-nb dead-letters --error 'over the limit' --resend --yes")
@click.option("--topic", help="Only records that came from this topic.")
@click.option("--error", metavar="TEXT", help="Only those whose reason contains this.")
@click.option(
    "--since", metavar="TIME", help="Only those set aside since: ISO 8601 with a zone, or epoch milliseconds."
)
@click.option("--at", "positions", multiple=True, metavar="TOPIC:PARTITION:OFFSET", help="This one. May be repeated.")
@click.option("--limit", type=click.IntRange(min=1), help=f"Only the latest [default: {LISTED}; all with --resend].")
@click.option("--resend", is_flag=True, help="Show which of them could be sent again.")
@click.option("--yes", is_flag=True, help="With --resend, send them.")
@json_option
@with_deployment
def dead_letters(
    deployment: Deployment,
    topic: str | None,
    error: str | None,
    since: str | None,
    positions: tuple[str, ...],
    limit: int | None,
    resend: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """List the records that were set aside, or send them again."""
    from stream_nb.service.admin.resending import Resender, Selection, position_of, select, without_erased
    from stream_nb.service.erased_records import ERASED

    if yes and not resend:
        raise InvalidInput("--yes confirms --resend; give both, or neither")
    start = typed_time(since)
    selection = Selection(topic, error, start, frozenset(positions))
    if resend:
        with progress("Sending dead letters again" if yes else "Reading dead letters"):
            outcome = Resender(deployment).resend((letter for _, letter in select(deployment, selection, limit)), yes)
        return say_json({"applied": yes, **msgspec.to_builtins(outcome)}) if as_json else _show(outcome, yes)

    with progress("Reading dead letters"):
        letters = without_erased(deployment, select(deployment, selection, limit or LISTED))
    if as_json:
        described = [{"position": position_of(letter), "time": time, **_fields(letter)} for time, letter in letters]
        return say_json({"dead_letters": described})
    for time, letter in letters:
        say(f"{moment(time)}  {position_of(letter)}  {letter.error}")
        if letter.error != ERASED:
            say(f"    {_excerpt(letter.value)}")
    if not letters:
        say("No dead letters." if selection == Selection() else "No dead letters match.")
    elif len(letters) == (limit or LISTED):
        say(f"These are the latest {len(letters):,}; --limit shows more.")


def _fields(letter: DeadLetter) -> dict[str, object]:
    """Return the letter's fields for JSON. The key and value may be any bytes, so each comes as text and as base64."""
    fields: dict[str, object] = letter._asdict()
    del fields["headers"]
    for name, data in (("key", letter.key), ("value", letter.value)):
        fields[name] = None if data is None else data.decode(errors="replace")
        fields[f"{name}_base64"] = None if data is None else base64.b64encode(data).decode()
    return fields


def _excerpt(value: bytes | None) -> str:
    if value is None:
        return "(the value was too large to keep)"
    more = f"... ({len(value):,} bytes)" if len(value) > SHOWN_BYTES else ""
    return value[:SHOWN_BYTES].decode(errors="backslashreplace") + more


def _show(outcome: Outcome, applied: bool) -> None:
    for topic, count in outcome.sent.items():
        say(f"{'Sent' if applied else 'Would send'} {count:,} to {topic}")
    if outcome.held:
        say(f"Cannot send {len(outcome.held):,}:")
    for held in outcome.held[:LISTED]:
        say(f"  {held.position}  {held.reason}")
    if len(outcome.held) > LISTED:
        say(f"  and {len(outcome.held) - LISTED:,} more, which --json lists")
    if not outcome.sent:
        say("There is nothing to send.")
    elif not applied:
        say("This was a preview. Add --yes to do it.")
