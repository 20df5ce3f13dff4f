"""Rollback and erasure: preview, record in the control topic, then sweep."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from stream_nb.clock import now
from stream_nb.errors import HistoryLost, InvalidInput
from stream_nb.kafka.client import topic_configs
from stream_nb.ledger.claim import Histories, counted, merge
from stream_nb.ledger.exclusions import Erasure, Removals, Rollback, pseudonym
from stream_nb.service.admin.authored import authored_ids
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.unread import unread_claims
from stream_nb.service.upkeep.housekeeping import tidy_now
from stream_nb.spec import ModelSpec
from stream_nb.store import follower
from stream_nb.store.build import Build
from stream_nb.store.catalog import Catalog
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.page_index import PageIndex

IDS_PER_RECORD = 10_000


class Effect(Struct):
    """What a removal would do to one model."""

    claims: int = 0
    ids: int = 0
    unlearned: dict[str, int] = {}  # documents that stop counting for each class
    restored: dict[str, int] = {}  # documents that count again, by a claim that had been overruled
    counts_only: bool = False  # it has no ledger, so nothing can be taken out of it


class Preview(Struct):
    models: dict[str, Effect]
    unread: int  # claims that are still only in Kafka; the effects include them


def plan_rollback(deployment: Deployment, source: str, since: int | None, until: int | None) -> list[Rollback]:
    if since is not None and until is not None and since > until:
        raise InvalidInput("`since` is after `until`; swap them")
    return [Rollback(now(), _ends(deployment), source, since, until)]


def plan_undo(deployment: Deployment, labels: Iterable[tuple[str, str, int]]) -> list[Rollback]:
    """Plan the rollback of single claims, each given by its id, source and timestamp.

    Unlike a withdrawal, it lets what they overruled count again.
    """
    at, ends = now(), _ends(deployment)
    return [Rollback(at, ends, source, timestamp, timestamp, (pseudonym(id),)) for id, source, timestamp in labels]


def plan_erasure(deployment: Deployment, ids: list[str], authors: list[str]) -> list[Erasure]:
    """Plan to erase these ids and these authors' documents, with every claim on them, even one without the author."""
    at, ends, chosen = now(), _ends(deployment), set(ids)
    if authors:
        kept = [catalog.build(id) for catalog in _catalogs(deployment).values() for id in catalog.head().kept.split()]
        chosen |= authored_ids(deployment, _builds(deployment).values(), kept, set(authors))
    hashes = sorted(map(pseudonym, chosen))
    return [
        Erasure(
            at,
            ends,
            tuple(hashes[start : start + IDS_PER_RECORD]),
            () if start else tuple(map(pseudonym, authors)),
            deployment.id_prefixes,
        )
        for start in range(0, max(len(hashes), 1), IDS_PER_RECORD)
    ]


def preview(deployment: Deployment, planned: list[Rollback] | list[Erasure]) -> Preview:
    removals, result = Removals(planned), Preview({}, 0)
    for name, build in _builds(deployment).items():
        histories, unread = _matching(deployment, name, build, removals)
        result.unread = max(result.unread, unread)
        effect = result.models[name] = Effect(ids=len(histories), counts_only=build.plan.counts_only)
        unlearned, restored = Counter[str](), Counter[str]()
        for id, history in histories.items():
            kept = [claim for claim in history if not removals.cover(id, claim)]
            effect.claims += len(history) - len(kept)
            before, after = counted(history, build.plan.recipe.ranks), counted(kept, build.plan.recipe.ranks)
            if before is not after:
                for tally, claim in ((unlearned, before), (restored, after)):
                    tally.update([claim.label] if claim and claim.label else [])
        effect.unlearned, effect.restored = dict(unlearned), dict(restored)
    return result


def remove(deployment: Deployment, planned: list[Rollback] | list[Erasure]) -> None:
    """Record the removals in the control topic, then apply them. If this process dies, a worker finishes."""
    deployment.control.publish(planned)
    for name in deployment.catalogs:
        with suppress(HistoryLost):  # a repair that cannot finish; this comes after its sweep, and workers report it
            tidy_now(deployment, name)
    for catalog in deployment.retired_catalogs().values():
        head = catalog.head()
        for build in (catalog.build(id) for id in (head.live, head.next) if id):
            if not build.plan.counts_only:
                ledger = RedisLedger(follower.load(build, ModelSpec()), deployment.control.removals)
                ledger.remove(deployment.control.removed_below)
                ledger.follower.compact(force=True)


def describe_retention(configs: dict[str, str]) -> str:
    """Return, in words, how long a topic with these settings keeps its records."""
    if "retention.ms" not in configs:
        return "for a time that these credentials may not read"
    milliseconds = int(configs["retention.ms"])
    if milliseconds < 0 or "delete" not in configs["cleanup.policy"]:
        return "for ever (unlimited retention)"
    days = milliseconds / 86_400_000
    return f"for {days:.3g} days (its retention)" if days >= 1 else f"for {24 * days:.3g} hours (its retention)"


def remaining_copies(deployment: Deployment, purged: bool) -> dict[str, str]:
    """Return each place outside the ledger where erased text may remain, and for how long."""
    settings = deployment.settings
    own, *inputs = settings.topics_of("labeled")
    holds = dict.fromkeys(inputs, "the labeled records and their text, never learned again")
    holds |= dict.fromkeys(settings.topics_of("unlabeled"), "the documents that were scored")
    holds[settings.topic("predictions")] = "their ids, any `pass_fields`, and words given as evidence"
    holds[settings.topic("dead-letters")] = "any of the records that were refused, no longer shown"
    holds[settings.topic("control")] = "hashes of the erased ids and authors"
    configs = topic_configs(deployment.cluster, list(holds))
    remaining = {topic: f"keeps {what}, {describe_retention(configs[topic])}" for topic, what in holds.items()}
    if not purged:
        remaining[own] = f"keeps the labeled records until a worker purges it in {settings.purge_after}, or with --now"
    return remaining | {
        "Kafka's files": "keep purged records, which no client can read, until the brokers delete their log segments",
        "earlier exports": "keep the text until you delete them; importing one here applies this erasure",
        "Redis's files": "keep the text until the next rewrite (BGREWRITEAOF) or snapshot, and so do their backups",
    }


def kept_ledgers(deployment: Deployment) -> dict[str, str]:
    """Return the same for the damaged ledgers that repairs keep. One may begin during an erasure."""
    places = {}
    for name, catalog in _catalogs(deployment).items():
        if catalog.head().kept:
            # No worker finishes the repair of a model that has left the settings.
            until = "the model is ready again" if name in deployment.catalogs else f"you run `stream-nb drop {name}`"
            places[f"model {name}'s replaced ledger in Redis"] = f"keeps the text until {until}"
    return places


def _ends(deployment: Deployment) -> dict[str, list[int]]:
    """Return the inputs' end offsets. The unlabeled ones keep a late label from restoring an erased document."""
    logs = deployment.logs("labeled") + deployment.logs("unlabeled")
    written = deployment.cluster.offsets(logs, "written")
    return {log.name: [written[key] for key in log.keys] for log in logs}


def _catalogs(deployment: Deployment) -> dict[str, Catalog]:
    return deployment.catalogs | deployment.retired_catalogs()


def _builds(deployment: Deployment) -> dict[str, Build]:
    return {name: catalog.require() for name, catalog in _catalogs(deployment).items()}


def _matching(deployment: Deployment, model: str, build: Build, removals: Removals) -> tuple[Histories, int]:
    """Return the histories with a claim that these removals cover, and how many such claims are still only in Kafka."""
    deployment.control.refresh()
    earlier = deployment.control.removals()
    to_come = unread_claims(deployment, build) if model in deployment.catalogs else ()  # a retired model reads no more
    unread = [pair for pair in to_come if removals.cover(*pair) and not earlier.cover(*pair)]
    histories: Histories = {}
    new = {claim.position for _, claim in unread}  # some are only copies of what the ledger holds
    for id, claim in unread:
        histories.setdefault(id, []).append(claim)
    for page in filter(len, PageIndex(build).scan_claims()):
        doubtful = page.where(removals.may_cover(page) | page.among(histories))
        for id, history in page.where(page.among(set(doubtful.ids))).by_id().items():
            if id in histories or any(removals.cover(id, claim) for claim in history):
                histories[id] = histories.get(id, []) + history
                new.difference_update(claim.position for claim in history)
    return {id: merge(history) for id, history in histories.items()}, len(new)
