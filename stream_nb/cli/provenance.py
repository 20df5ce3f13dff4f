"""`sources`, `suspects` and `history`: finding what to take back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from stream_nb.cli.common import json_option, listing, moment, progress, quantity, say, say_json, with_deployment

if TYPE_CHECKING:
    from stream_nb.ledger.source_records import SourceRecord
    from stream_nb.service.deployment import Deployment

SHOWN_SOURCES = 30
NO_SOURCE = "(no source)"

one_model_option = click.option("--model", metavar="NAME", help="Only this model.")


@click.command(epilog="Example: stream-nb sources")
@one_model_option
@json_option
@with_deployment
def sources(deployment: Deployment, model: str | None, as_json: bool) -> None:
    """Show each source's labels and how often the others' contradict them, and flag any source that stands out."""
    from stream_nb.ledger.sources import review_sources
    from stream_nb.service.admin.provenance import Sources, live_ledger, models_with_ledgers

    with progress("Comparing the sources"):
        names = models_with_ledgers(deployment, model)
        found = Sources({name: review_sources(live_ledger(deployment, name)) for name in names})
    if as_json:
        return say_json(found)
    for name, records in found.models.items():
        flagged = sum(record.flagged for record in records.values())
        say(f"Model {name}: {flagged:,} of {quantity(len(records), 'source')} flagged")
        for line in _source_lines(dict(list(records.items())[: flagged + SHOWN_SOURCES])):
            say(f"  {line}")
        if (hidden := len(records) - flagged - SHOWN_SOURCES) > 0:
            say(f"  and {hidden:,} smaller ones, which --json lists")


def _source_lines(records: dict[str, SourceRecord]) -> Iterator[str]:
    width = min(max(map(len, [*records, NO_SOURCE])), 40)
    yield f"{'Source':{width}}     Labels  Overruled  Disagrees  Lately  Classes"
    for source, record in records.items():
        ever, lately = ("-" if s is None else f"{s:.1%}" for s in (record.disagreement, record.recent_disagreement))
        figures = f"{record.labels:>9,}  {record.overruled:>9,}  {ever:>9}  {lately:>6}"
        yield f"{source or NO_SOURCE:{width}}  {figures}  {listing(record.classes, 4)}"
        if record.since is not None:
            yield f"  FLAGGED: its labels stand out since {moment(record.since)}. To preview taking them back:"
            yield f"  {record.rollback}"


@click.command(epilog="Example: stream-nb suspects --limit 50")
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True, help="For each model.")
@one_model_option
@json_option
@with_deployment
def suspects(deployment: Deployment, limit: int, model: str | None, as_json: bool) -> None:
    """List the labels likeliest to be wrong, worst first."""
    from stream_nb.ledger.suspects import find_suspects
    from stream_nb.service.admin.provenance import Suspects, live_ledger, models_with_ledgers

    with progress("Scoring each label as if it had not been learned"):
        names = models_with_ledgers(deployment, model)
        found = Suspects({name: find_suspects(live_ledger(deployment, name), limit) for name in names})
    if as_json:
        return say_json(found)
    for name, listed in found.models.items():
        say(f"Model {name}" + ("" if listed else ": too few labels to tell"))
        for suspect in listed:
            given = f"{suspect.label} ({suspect.probability:.3f}) by {suspect.source or NO_SOURCE}"
            say(f"  {suspect.id}: {given}; else {suspect.likelier} ({suspect.likelier_probability:.3f})")
            if suspect.text:
                say(f"    {suspect.text}")


@click.command(epilog="Example: stream-nb history c1")
@click.argument("id")
@one_model_option
@json_option
@with_deployment
def history(deployment: Deployment, id: str, model: str | None, as_json: bool) -> None:
    """Show every claim on ID, oldest first, and which one counts."""
    from stream_nb.ledger.suspects import EXCERPT
    from stream_nb.service.admin.provenance import read_history

    found = read_history(deployment, id, model)
    if as_json:
        return say_json(found)
    for name, claims in found.models.items():
        say(f"Model {name}" + ("" if claims else ": no claim on this id"))
        shown = None
        for claim in claims:
            origin = f"by {claim.source or NO_SOURCE} (rank {claim.rank})"
            say(f"  {moment(claim.time)}  {claim.state:10}  {claim.label or '(no class)'} {origin}")
            if claim.text and claim.text != shown:
                say(f"    {(shown := claim.text)[:EXCERPT]}")
