"""The ways in which a build begins: from Kafka, or from another build's ledger."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress

import numpy as np

from stream_nb.clock import now
from stream_nb.errors import HistoryLost, StreamNBError
from stream_nb.features.vectors.embedding import pinned
from stream_nb.kafka.control import Origin, ShortLabel
from stream_nb.kafka.truncation import truncated_under
from stream_nb.ledger.admission import is_listed
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.exclusions import NO_HORIZON, Horizon
from stream_nb.partitions import topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.upkeep.lost_claims import lost_claims
from stream_nb.service.upkeep.readable import ends_to_reach, history_lost, starting_progress
from stream_nb.spec import COUNTING_VERSION, Recipe
from stream_nb.store.audit import salvage
from stream_nb.store.build import Build
from stream_nb.store.catalog import Catalog, Head
from stream_nb.store.damage import Damaged
from stream_nb.store.follower import Follower
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.page_index import PageIndex
from stream_nb.store.seal import SEALED_TALLIES
from stream_nb.store.state import Fence, Plan, Progress, State
from stream_nb.store.transaction import Transaction

log = logging.getLogger(__name__)


def origin_of(deployment: Deployment, model: str) -> tuple[int, Origin]:
    """Return where the model starts, with that record's offset, after recording a start for any new labeled topic."""
    control = deployment.control
    control.refresh()
    control.require_whole()
    known = set(map(topic_of, control.origins[model][1].offsets)) if model in control.origins else set()
    if new := [found for found in deployment.logs("labeled") if found.topic not in known]:
        control.publish([Origin(model, deployment.cluster.offsets(new, "first"))])
    return control.origins[model]


def record_short_label(deployment: Deployment) -> None:
    """Record which label key a plain `label` stands for from now on, so that earlier records keep their meaning."""
    label_key, meanings = deployment.short_label(), deployment.control.short_labels
    if not meanings or meanings[-1].entry != label_key:
        starts = deployment.cluster.offsets(deployment.logs("labeled"), "written") if meanings else {}
        started = deployment.control.origins.keys() & deployment.catalogs.keys()
        inherits = label_key not in map(deployment.settings.learns, started)
        deployment.control.publish([ShortLabel(label_key, starts, inherits)])


def staged(
    deployment: Deployment,
    model: str,
    recipe: Recipe,
    origin: int,
    progress: Mapping[str, Progress],
    horizon: Horizon = NO_HORIZON,
    counts_only: bool = False,
) -> AbstractContextManager[Build]:
    deployment.database.require_no_eviction()
    deployment.control.refresh()
    ends = ends_to_reach(deployment, progress)
    plan = Plan(now(), pinned(recipe), deployment.control.log.name, origin, ends, counts_only)
    return deployment.catalogs[model].staging(plan, Fence(deployment.control.removed_below, horizon), progress)


def ledger_of(deployment: Deployment, model: str, build: Build) -> RedisLedger:
    return RedisLedger(Follower(build, deployment.settings.models[model]), deployment.control.removals)


def relearn(deployment: Deployment, model: str, head: Head, recipe: Recipe | None = None) -> bool:
    """Begin an empty build, which the learners fill from Kafka. Return False if another was installed meanwhile."""
    serial, origin = origin_of(deployment, model)
    if origin.needs:
        raise HistoryLost(
            f"model {model} cannot be relearned from Kafka alone: `stream-nb import` {origin.needs}, "
            "or run `stream-nb rebuild --skip-missing` to go on without it"
        )
    # A partition added since then starts at 0.
    starts = dict.fromkeys((key for found in deployment.logs("labeled") for key in found.keys), 0) | origin.offsets
    progress = starting_progress(deployment, model, starts)
    for old in _without_fallback(deployment.catalogs[model], head):
        if lost := next(lost_claims(deployment, old, progress), None):
            raise history_lost(model, f"{topic_of(lost.logs[0])} has been compacted or cut short")
    with staged(deployment, model, recipe or deployment.recipe(model), serial, progress) as build:
        installed = deployment.catalogs[model].install(build, head)
    if installed:
        log.info("model %s: learning from the start of the labeled topics", model)
    return installed


def _without_fallback(catalog: Catalog, head: Head) -> list[Build]:
    """Return the builds that a new one would delete at once, or none if a sound live one would keep the labels."""
    with suppress(Damaged):
        if head.live and catalog.build(head.live).state():
            return []
    return [catalog.build(id) for id in (head.live, head.next) if id]


def abandon_damaged_live(deployment: Deployment, model: str, head: Head) -> bool:
    """Leave only the next build, after giving it those of the live one's claims that Kafka cannot."""
    catalog = deployment.catalogs[model]
    old, new = catalog.build(head.live), catalog.build(head.next)
    # Only a build from Kafka alone can lack them. One for another label key must not have them.
    if not origin_of(deployment, model)[1].needs:
        try:
            if old.plan.recipe.learns == new.plan.recipe.learns:
                lost = lost_claims(deployment, old, new.state().progress)
                ledger_of(deployment, model, new).fill(_listed(claims, new.plan.recipe) for claims in lost)
        except Damaged:  # the next build too, or the live one's label key is unknown
            return relearn(deployment, model, head)
    return catalog.abandon_live(head)


def learning_build(deployment: Deployment, model: str) -> Build:
    """Return the build that learns. If Redis has none, as after it lost everything, begin one."""
    catalog = deployment.catalogs[model]
    while not (head := catalog.head()).learning:
        relearn(deployment, model, head)
    return catalog.build(head.learning)


def recount(deployment: Deployment, model: str, head: Head, recipe: Recipe) -> bool:
    """Count the ledger again by another recipe, while the old build keeps scoring."""
    old = deployment.catalogs[model].build(head.learning)
    if old.plan.counts_only:
        raise HistoryLost(f"model {model} holds only counts; give it the settings that it was exported with")
    if not recipe.admits_same_claims(old.plan.recipe):
        return relearn(deployment, model, head, recipe)
    log.info("model %s: its settings changed, so its ledger is being recounted", model)
    state = old.state()
    return _copy(deployment, model, head, old, state, recipe, old.plan.origin, state.progress)


def skip_missing(deployment: Deployment, model: str, head: Head) -> bool:
    """Begin a build from what Redis and Kafka still hold, accepting that some labels are gone."""
    control, catalog, logs = deployment.control, deployment.catalogs[model], deployment.logs("labeled")
    first, written = deployment.cluster.offsets(logs, "first"), deployment.cluster.offsets(logs, "written")
    control.refresh()
    old, recipe = _build_to_keep(catalog, head), deployment.recipe(model)
    if old:
        _require_usable_ledger(model, old, recipe)
    needs = "an export made since `rebuild --skip-missing`" if old else None
    control.publish([Origin(model, first, resets=True, needs=needs, control_start=control.first)])
    if old is None:
        return relearn(deployment, model, head)
    # New records may have taken the lost ones' offsets.
    lost = truncated_under(deployment.cluster, deployment.group("learn"), written)
    try:
        state = old.state()
        # With other `classes`, Kafka may hold labels that were refused before.
        reached = state.offsets if recipe.admits_same_claims(old.plan.recipe) else {}
        starts = {key: min(reached.get(key, 0), lost.get(key, end)) for key, end in written.items()}
        progress = starting_progress(deployment, model, starts, skip_missing=True)
        return _copy(deployment, model, head, old, state, recipe, control.origins[model][0], progress)
    except Damaged:  # take its sound pages, and read all that Kafka has, since the others' labels may be there
        progress = starting_progress(deployment, model, dict.fromkeys(first, 0), skip_missing=True)
        with staged(deployment, model, recipe, control.origins[model][0], progress) as build:
            ledger_of(deployment, model, build).fill(_listed(claims, recipe) for claims in salvage(old, None))
            return catalog.install(build, head)


def _require_usable_ledger(model: str, old: Build, recipe: Recipe) -> None:
    with suppress(Damaged):
        if old.plan.counts_only:
            raise StreamNBError(f"model {model} holds only counts; `stream-nb import --replace` its file again")
        if (learned := old.plan.recipe.learns) != recipe.learns:
            raise StreamNBError(
                f"model {model} holds labels of {learned!r}, not of {recipe.learns!r}; "
                "set its `learns` back, and add a model with another name for the new key"
            )


def _listed(claims: Claims, recipe: Recipe) -> Claims:
    """Return the claims that the recipe's `classes` allow."""
    if not recipe.classes:
        return claims
    allowed = {label: is_listed(label, recipe.classes) for label in set(claims.labels)}
    return claims.where(np.array([allowed[label] for label in claims.labels], bool))


def _build_to_keep(catalog: Catalog, head: Head) -> Build | None:
    """Return the live build. With none, as after a repair or an import, the next one may hold labels Kafka lacks."""
    if not head.learning:
        return None
    build = catalog.build(head.live or head.next)
    with suppress(Damaged):
        if not head.live and not build.state().meta.ids:
            return None
    return build


def recount_damaged(deployment: Deployment, model: str, head: Head) -> bool:
    """Make all of a damaged build's other keys again from its ledger. Raise `Damaged` if that is damaged too."""
    catalog = deployment.catalogs[model]
    old = catalog.build(head.learning)
    state, plan = old.position(), old.read_plan()
    recipe = plan.recipe if plan.recipe.version == COUNTING_VERSION else deployment.recipe(model)
    with staged(deployment, model, recipe, plan.origin, state.progress, state.fence.horizon) as build:
        ledger_of(deployment, model, build).fill(salvage(old, state.meta.ids))
        _carry_over(build, state, (name for name in SEALED_TALLIES if name not in ("ids", "removed")))
        return catalog.install(build, head)


def _carry_over(build: Build, state: State, tallies: Iterable[str]) -> None:
    transaction = Transaction(build, build.state())
    transaction.tallies = {name: getattr(state.meta, name) for name in tallies}
    transaction.commit()


def _copy(
    deployment: Deployment,
    model: str,
    head: Head,
    old: Build,
    state: State,
    recipe: Recipe,
    origin: int,
    progress: Mapping[str, Progress],
) -> bool:
    """Install a copy of `old`'s ledger. Claims newer than `state` are read from Kafka again, and still count once."""
    classes = old.documents()
    with staged(deployment, model, recipe, origin, progress, state.fence.horizon) as build:
        ledger_of(deployment, model, build).fill(
            _listed(claims, recipe).respelled(classes) for claims in PageIndex(old).scan_claims(state)
        )
        _carry_over(build, state, ("evicted", "expired"))
        return deployment.catalogs[model].install(build, head)
