"""`rollback`, `erase` and `drop`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click
import msgspec

from stream_nb.cli.common import json_option, listing, progress, quantity, say, say_json, with_deployment
from stream_nb.errors import InvalidInput, StreamNBError
from stream_nb.messages.inputs import typed_time

if TYPE_CHECKING:
    from stream_nb.ledger.exclusions import Erasure, Rollback
    from stream_nb.service.admin.removal import Preview
    from stream_nb.service.deployment import Deployment

yes_option = click.option("--yes", is_flag=True, help="Do it. Without this, only show what it would do.")


def _time(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    try:
        return typed_time(text)
    except InvalidInput as error:
        raise click.BadParameter(f"{error}.") from None


@click.command(epilog="Example: stream-nb rollback --source mallory --since 2030-01-31T09:00:00Z --yes")
@click.option("--source", required=True, help="Whose claims to remove.")
@click.option("--since", callback=_time, metavar="TIME", help="ISO 8601 with a zone, or epoch milliseconds.")
@click.option("--until", callback=_time, metavar="TIME", help="Both are inclusive, and go by the record's timestamp.")
@yes_option
@json_option
@with_deployment
def rollback(
    deployment: Deployment, source: str, since: int | None, until: int | None, yes: bool, as_json: bool
) -> None:
    """Remove a source's claims from every model, bringing back those that they had overruled."""
    from stream_nb.service.admin.removal import plan_rollback

    effects = _carry_out(deployment, plan_rollback(deployment, source, since, until), yes)
    if as_json:
        say_json({"applied": yes, **msgspec.to_builtins(effects)})
    else:
        _show(effects, yes)


@click.command(epilog="Example: stream-nb erase --author u7 --yes")
@click.option("--author", "authors", multiple=True, help="Every labeled document by this author. May be repeated.")
@click.option("--id", "ids", multiple=True, help="This document. May be repeated.")
@click.option("--now", is_flag=True, help="Purge the labeled topic before returning. Otherwise a worker does it later.")
@yes_option
@json_option
@with_deployment
def erase(
    deployment: Deployment, authors: tuple[str, ...], ids: tuple[str, ...], now: bool, yes: bool, as_json: bool
) -> None:
    """Remove documents' counts, claims and text from every model, and say what other copies remain."""
    from stream_nb.service.admin.removal import kept_ledgers, plan_erasure, remaining_copies
    from stream_nb.service.upkeep.purge import purge

    if not authors and not ids:
        raise InvalidInput("there is nothing to erase; give --author or --id")
    remaining = remaining_copies(deployment, purged=now)  # first, so that nothing is erased without a receipt
    effects = _carry_out(deployment, plan_erasure(deployment, list(ids), list(authors)), yes)
    remaining |= kept_ledgers(deployment)
    if purged := yes and now:
        try:
            with progress("Purging Kafka"):
                purge(deployment)
        except StreamNBError as error:
            raise StreamNBError(f"erased from the models, but not yet purged from Kafka: {error}") from None
    if as_json:
        return say_json({"applied": yes, "purged": purged, **msgspec.to_builtins(effects), "still_held": remaining})
    _show(effects, yes)
    if purged:
        say(f"Purged {deployment.settings.topic('labeled')}.")
    say("Not reached by an erasure:")
    for place, what in remaining.items():
        say(f"  {place}: {what}")


@click.command(epilog="Example: stream-nb drop trial --yes")
@click.argument("model")
@yes_option
@json_option
@with_deployment
def drop(deployment: Deployment, model: str, yes: bool, as_json: bool) -> None:
    """Delete from Redis a MODEL that the settings no longer name, with its users' text."""
    from stream_nb.store.damage import Damaged

    retired = deployment.retired_catalogs()
    if model not in retired:
        others = f"those are {', '.join(retired)}" if retired else "first take it out of every worker's settings"
        raise InvalidInput(f"{model!r} is not a model that Redis holds and the settings do not name; {others}")
    try:
        documents = retired[model].require(scoring=True).documents()
    except Damaged:
        documents = None
    if yes:
        retired[model].drop()
    if as_json:
        return say_json({"applied": yes, "model": model, "documents": documents})
    held = "damaged in Redis" if documents is None else listing(documents)
    say(f"{'Dropped' if yes else 'With --yes, this would drop'} model {model}: {held}.")


def _carry_out(deployment: Deployment, planned: list[Rollback] | list[Erasure], yes: bool) -> Preview:
    from stream_nb.service.admin.removal import preview, remove

    with progress("Reading the ledgers"):
        effects = preview(deployment, planned)
    if yes:
        with progress("Removing claims"):
            remove(deployment, planned)
    return effects


def _show(effects: Preview, applied: bool) -> None:
    for name, effect in effects.models.items():
        if effect.counts_only:
            say(f"Model {name} holds only counts, so nothing can be removed from it; import a new export.")
            continue
        removed = f"{quantity(effect.claims, 'claim')} on {quantity(effect.ids, 'id')}"
        say(f"Model {name}: {'removed' if applied else 'would remove'} {removed}")
        say(f"  No longer counted: {listing(effect.unlearned)}")
        say(f"  Counted again:     {listing(effect.restored)}")
    if effects.unread:
        say(f"That includes {quantity(effects.unread, 'claim')} that no worker has read yet.")
    if not applied:
        say("This was a preview. Add --yes to do it.")
