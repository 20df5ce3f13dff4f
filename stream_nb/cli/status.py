"""`stream-nb status`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from stream_nb.cli.common import json_option, listing, moment, quantity, say, say_json, with_deployment

if TYPE_CHECKING:
    from stream_nb.service.admin.status import ModelStatus
    from stream_nb.service.deployment import Deployment
    from stream_nb.thresholds.report import PolicyStatus

SHOWN_CLASSES = 10


@click.command(epilog="Example: stream-nb status --json")
@json_option
@with_deployment
def status(deployment: Deployment, as_json: bool) -> None:
    """Show what each model has learned, how well it does, and how far behind the workers are."""
    from stream_nb.service.admin.status import settled_status

    found = settled_status(deployment)
    if as_json:
        return say_json(found)
    for name, model in found.models.items():
        for line in _model_lines(name, model):
            say(line)
        say()
    say(f"Lag: {found.lag.labeled:,} labeled and {found.lag.unlabeled:,} unlabeled records")
    say(f"Dead letters: {found.records.dead_letters:,}")
    if found.unlabeled_skipped:
        say(f"Unlabeled records skipped by `where`: {found.unlabeled_skipped:,}")
    index = found.late_index
    if index.capacity:
        reach = f", back to {moment(index.since)}" if index.since else ""
        say(f"Late labels can find {index.documents:,} scored documents{reach}")


def _model_lines(name: str, model: ModelStatus) -> Iterator[str]:
    if not model.version:
        yield f"Model {name}: not started; run `stream-nb worker`"
        return
    state = "ready" if model.ready else "rebuilding, and scoring meanwhile" if model.scoring else "catching up"
    kind = ", ".join([model.method, *["shadow"] * model.shadow, *["counts only"] * model.counts_only])
    yield f"Model {name} ({kind}): {state}, version {model.version}"
    total = sum(model.documents.values())
    yield f"  Documents  {total:,} of at most {model.max_labels:,}: {listing(model.documents)}"
    yield f"  Features   {model.features:,} of at most {model.max_features:,}"
    if model.evicted_before is not None:
        counts = f"{model.evicted:,} past a budget, {model.expired:,} past the window"
        yield f"  Evicted    {counts}; claims before {moment(model.evicted_before)} are ignored"
    set_aside = {
        "waiting for their document": model.waiting,
        "never matched": model.unmatched,
        "ignored as too old": model.ignored,
        "dead-lettered": model.dead_letters,
        "learned by no model": model.unused,
        "tombstones": model.tombstones,
        "skipped by `where`": model.skipped,
    }
    if any(set_aside.values()):
        yield "  Set aside  " + ", ".join(f"{count:,} {what}" for what, count in set_aside.items() if count)
    if model.flagged_sources:
        yield f"  Flagged    {', '.join(model.flagged_sources)}; see `stream-nb sources`"
    if model.notice:
        yield f"  Notice     {model.notice}"
    if model.policy:
        yield from _policy_lines(model.policy)
    yield from _quality_lines(model)


def _policy_lines(policy: PolicyStatus) -> Iterator[str]:
    if policy.block_precision is not None:
        block = "nothing" if policy.block_threshold is None else f"risk {policy.block_threshold:.6g} and up"
        bound = f"; the labels show at least {policy.precision_at_least:.3f}" if policy.precision_at_least else ""
        yield f"  Block      {block}, for a precision of {policy.block_precision:g}{bound}"
    if policy.review_threshold is not None:
        target = f", for a recall of {policy.review_recall:g}" if policy.review_recall else ""
        yield f"  Review     risk {policy.review_threshold:.6g} and up{target}"
    if policy.note:
        yield f"  Policy     {policy.note}"
    for what, rate in (("precision of blocks", policy.audited_blocks), ("harm among allows", policy.audited_allows)):
        if rate:
            share = f"{rate.share:.3f} ({rate.low:.3f} to {rate.high:.3f})"
            yield f"  Audit      {what} {share}, from {quantity(rate.labels, 'label')}"


def _quality_lines(model: ModelStatus) -> Iterator[str]:
    quality = model.quality
    if quality and quality.documents:
        accuracy = f"accuracy {quality.accuracy:.3f} +/- {quality.accuracy_margin:.3f}"
        yield f"  Quality    estimated {accuracy}, macro-F1 {quality.macro_f1:.3f}, log loss {quality.log_loss:.3f}"
        yield f"             from {quality.documents:,} of {quality.labels:,} labels ({model.quality_note})"
        largest = sorted(quality.classes, key=lambda name: -quality.classes[name].support)[:SHOWN_CLASSES]
        width = max(map(len, largest))
        for name in largest:
            scores, row = quality.classes[name], Counter(quality.confusion.get(name, {}))
            called = ", ".join(f"{other} {count / scores.support:.1%}" for other, count in row.most_common(4)) or "none"
            yield f"    {name:{width}}  precision {scores.precision:.3f}  recall {scores.recall:.3f}  called {called}"
    elif quality is None and len(model.documents) > 1 and not model.counts_only:
        yield "  Quality    not measured yet for these labels"
    if points := model.history[:: -max(1, len(model.history) // 5)][::-1]:
        curve = ", ".join(f"{point.accuracy:.2f} at {point.documents:,}" for point in points)
        yield f"  History    estimated accuracy on labels as they arrived: {curve}"
