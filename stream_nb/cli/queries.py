"""`predict`, `counts` and `top`: questions to the live model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click
import msgspec

from stream_nb.cli.common import json_option, model_option, progress, say, say_json, with_deployment
from stream_nb.errors import InvalidInput

if TYPE_CHECKING:
    from stream_nb.service.deployment import Deployment


@click.command(epilog='Example: stream-nb predict "Claim your free prize"')
@click.argument("text", required=False)
@click.option("--features", metavar="JSON", help='Such as {"account_days": 3}.')
@click.option("--vector", metavar="JSON", help="Such as [0.12, -0.4, 0.03].")
@model_option
@json_option
@with_deployment
def predict(
    deployment: Deployment, text: str | None, features: str | None, vector: str | None, model: str | None, as_json: bool
) -> None:
    """Score TEXT with the live model, and show the evidence."""
    from stream_nb.documents import Document
    from stream_nb.features.batch import Batch
    from stream_nb.messages.prediction_json import predict_json
    from stream_nb.service.admin.queries import load_gate, load_model

    if text is None and features is None and vector is None:
        raise InvalidInput("there is nothing to score; give TEXT, --features or --vector")
    try:
        document = Document(text=text, features=msgspec.json.decode(features, type=dict) if features else None)
    except ValueError as error:
        raise InvalidInput(f"--features must be a JSON object ({error})") from None
    try:
        document.vector = vector and msgspec.json.decode(vector, type=list[float])
    except ValueError as error:
        raise InvalidInput(f"--vector must be a JSON list of numbers ({error})") from None
    name, listed = deployment.settings.model_named(model), deployment.settings.listed_classes
    live, gate = load_model(deployment, name), load_gate(deployment, name)
    encoded = predict_json(
        name,
        live,
        Batch([document]),
        ["cli"],
        evidence="always",
        listed_classes=listed,
        unnamed=[0],
        gate=gate,
        is_traffic=False,
    )
    (found,) = encoded.decode()
    if as_json:
        return say_json(found)
    outcome = [found.label or "no label", *([f"({found.status})"] if found.status != "ok" else [])]
    say(" ".join(outcome) + (f": {found.action}" if found.action else ""))
    for label, probability in sorted(found.probabilities.items(), key=lambda pair: -pair[1]):
        say(f"  {probability:.6f}  {label}")
    if found.evidence:
        say("Evidence")
        for evidence in found.evidence:
            say(f"  {evidence.weight:+8.3f}  {evidence.feature}")


@click.command(epilog="Example: stream-nb counts prize")
@click.argument("word")
@model_option
@json_option
@with_deployment
def counts(deployment: Deployment, word: str, model: str | None, as_json: bool) -> None:
    """Show how often WORD was counted in each class."""
    from stream_nb.service.admin.queries import load_model

    found = load_model(deployment, deployment.settings.model_named(model)).word_counts(word)
    if as_json:
        return say_json(found)
    for label, count in found.items():
        say(f"{count:>10}  {label}")


@click.command(epilog="Example: stream-nb top --class spam --limit 30")
@click.option("--class", "label", metavar="NAME", help="Only this class.")
@click.option("-n", "--limit", type=click.IntRange(1, 10_000), default=20, show_default=True, help="For each class.")
@model_option
@json_option
@with_deployment
def top(deployment: Deployment, label: str | None, limit: int, model: str | None, as_json: bool) -> None:
    """Rank each class's features by their log-likelihood ratio against the other classes."""
    from stream_nb.documents import class_key
    from stream_nb.service.admin import queries

    name = deployment.settings.model_named(model)
    with progress("Ranking features"):
        ranked = queries.top(deployment, name, queries.load_model(deployment, name), limit)
    if label is not None:
        ranked = {found: features for found, features in ranked.items() if class_key(found) == class_key(label)}
        if not ranked:
            raise InvalidInput(f"model {name} has no class {label!r}; `stream-nb status` lists its classes")
    if as_json:
        return say_json(ranked)
    for found, features in ranked.items():
        say(found)
        for evidence in features:
            say(f"  {evidence.weight:+8.3f}  {evidence.feature}")
