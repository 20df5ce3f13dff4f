"""The ways in which a build begins: from Kafka, or from another build's ledger."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress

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
from stream_nb.service.upkeep.lost_claims import lost_claims, unheld_claims
from stream_nb.service.upkeep.readable import ends_to_reach, history_lost, starting_progress
from stream_nb.spec import COUNTING_VERSION, Recipe
from stream_nb.store.audit import salvage
from stream_nb.store.build import Build, Superseded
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
    catalog = deployment.catalogs[model]
    for old in _without_fallback(catalog, head):
        _require_nothing_lost(model, lost_claims(deployment, model, old, progress))
    with staged(deployment, model, recipe or deployment.recipe(model), serial, progress) as build:
        installed = catalog.install(build, head, keeping=head.builds)
    if installed:
        log.info("model %s: learning from the start of the labeled topics", model)
    return installed


def _without_fallback(catalog: Catalog, head: Head) -> list[Build]:
    """Return the builds that a new one would replace at once, or none if a sound live one would keep the labels."""
    with suppress(Damaged):
        if head.live and catalog.build(head.live).state():
            return []
    return [catalog.build(id) for id in head.builds]


def _require_nothing_lost(model: str, lost: Iterator[Claims]) -> None:
    if claims := next(filter(None, lost), None):
        raise history_lost(model, f"{topic_of(claims.logs[0])} has been compacted or cut short")


def require_kept_labels(deployment: Deployment, model: str, head: Head) -> None:
    """Raise `HistoryLost` if the next build lacks a label of the kept ones, and Kafka has lost it."""
    catalog = deployment.catalogs[model]
    new = catalog.build(head.next)
    for old in map(catalog.build, head.kept.split()):
        if _may_learn(old, new.plan.recipe.learns):
            lost = lost_claims(deployment, model, old, new.state().progress, new)
            _require_nothing_lost(model, (_listed(claims, new.plan.recipe) for claims in lost))


def _may_learn(build: Build, label_key: str) -> bool:
    """Return whether the build learns this label key, or has lost the plan that would tell."""
    with suppress(Damaged, Superseded):
        return build.plan.recipe.learns == label_key
    return True


def _worth_keeping(deployment: Deployment, model: str, head: Head) -> list[str]:
    """Return the builds that may hold labels which the one that learns has yet to get from Kafka."""
    from_kafka = head.live and head.next and not origin_of(deployment, model)[1].needs
    return [head.live] if from_kafka else head.kept.split()


def abandon_damaged_live(deployment: Deployment, model: str, head: Head) -> bool:
    return deployment.catalogs[model].abandon_live(head, _worth_keeping(deployment, model, head))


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
    with _copy(deployment, model, old, state, recipe, old.plan.origin, state.progress) as build:
        return deployment.catalogs[model].install(build, head, _worth_keeping(deployment, model, head))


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
    others = [one for one in map(catalog.build, head.builds) if one.id != old.id and _may_learn(one, recipe.learns)]

    def install_with_claims_of(build: Build, sources: list[Build]) -> bool:
        for source in sources:
            ledger_of(deployment, model, build).fill(_listed(claims, recipe) for claims in unheld_claims(source, build))
        return catalog.install(build, head)

    # New records may have taken the lost ones' offsets.
    lost = truncated_under(deployment.cluster, deployment.group("learn"), written)
    try:
        state = old.state()
        # With other `classes`, Kafka may hold labels that were refused before.
        reached = state.offsets if recipe.admits_same_claims(old.plan.recipe) else {}
        starts = {key: min(reached.get(key, 0), lost.get(key, end)) for key, end in written.items()}
        progress = starting_progress(deployment, model, starts, skip_missing=True)
        with _copy(deployment, model, old, state, recipe, control.origins[model][0], progress) as build:
            return install_with_claims_of(build, others)
    except Damaged:  # take its sound pages, and read all that Kafka has, since the others' labels may be there
        progress = starting_progress(deployment, model, dict.fromkeys(first, 0), skip_missing=True)
        with staged(deployment, model, recipe, control.origins[model][0], progress) as build:
            return install_with_claims_of(build, [old, *others])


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
        if head.builds == [head.next] and not build.state().meta.ids:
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
        return catalog.install(build, head, _worth_keeping(deployment, model, head))


def _carry_over(build: Build, state: State, tallies: Iterable[str]) -> None:
    transaction = Transaction(build, build.state())
    transaction.tallies = {name: getattr(state.meta, name) for name in tallies}
    transaction.commit()


@contextmanager
def _copy(
    deployment: Deployment,
    model: str,
    old: Build,
    state: State,
    recipe: Recipe,
    origin: int,
    progress: Mapping[str, Progress],
) -> Iterator[Build]:
    """Stage a copy of `old`'s ledger. Claims newer than `state` are read from Kafka again, and still count once."""
    classes = old.documents()
    with staged(deployment, model, recipe, origin, progress, state.fence.horizon) as build:
        ledger_of(deployment, model, build).fill(
            _listed(claims, recipe).respelled(classes) for claims in PageIndex(old).scan_claims(state)
        )
        _carry_over(build, state, ("evicted", "expired"))
        yield build
