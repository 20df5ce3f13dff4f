"""What one worker does for all: removals, eviction, refits, measuring quality, checkpoints, and switching builds."""

import logging
import time
from contextlib import suppress

from stream_nb.counts.delta import Delta
from stream_nb.errors import HistoryLost, StreamNBError
from stream_nb.ledger import upkeep
from stream_nb.ledger.survey import Survey, survey_of
from stream_nb.messages.risks import DUE_AFTER, QUIET_DUE_AFTER, refit_with_risks, risks_due, withdraw_risks
from stream_nb.model.calibrated.refit import refit_due
from stream_nb.model.model import Model
from stream_nb.native.allocator import release_buffers
from stream_nb.partitions import topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.upkeep import builds
from stream_nb.service.upkeep.backlog import Backlog
from stream_nb.service.upkeep.policy_keeper import PolicyKeeper
from stream_nb.service.upkeep.quality_meter import QualityMeter
from stream_nb.service.upkeep.source_watch import SourceWatch
from stream_nb.spec import COUNTING_VERSION
from stream_nb.store.build import Build, Superseded
from stream_nb.store.catalog import Head
from stream_nb.store.follower import Diverged
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.replica import Replica
from stream_nb.store.state import State

log = logging.getLogger(__name__)

REFIT_DUTY = 20  # while labels keep arriving, refits take at most 1/20 of the time
SMALL_REFIT_BUDGET = 10.0  # seconds for refits after small changes; refills at that same rate
QUIET = 0.25  # seconds without a commit, after which a refit need not wait
SHORTEST_REST, LONGEST_REST = 1.0, 10.0  # seconds between rounds with nothing to do; the rest doubles until a commit
FLOOD_SHARE = 0.001  # removing this share of a full ledger starts a rebuild, to bring back what was evicted


class Housekeeper:
    """Does the upkeep of one model. Running two at once wastes work, but is safe."""

    def __init__(self, deployment: Deployment, model: str, replica: Replica) -> None:
        self._deployment, self._name, self._replica = deployment, model, replica
        self._catalog = deployment.catalogs[model]
        self._evictor, self._meter = upkeep.Evictor(), QualityMeter(len(deployment.catalogs))
        self._policy, self._backlog = PolicyKeeper(deployment, model), Backlog(deployment)
        self._source_watch = SourceWatch(model, len(deployment.catalogs))
        self._stamp, self._changed, self._next_refit, self._next_round = 0, 0.0, 0.0, 0.0
        self._budget_full_at, self._refit_duty = 0.0, REFIT_DUTY * len(deployment.catalogs)
        self._forgotten_below = 0  # the removals below this control offset have had their refit and checkpoint

    def run(self, in_command: bool = False) -> None:
        """Do one round. In a command, refit at once, and leave eviction to the workers, whose budgets apply."""
        head, began = self._catalog.head(), time.monotonic()
        if not head.learning:
            return
        if head.wanted:
            return self._change_recipe(head)
        build = self._catalog.build(head.learning)
        state = build.state()
        if state.meta.stamp != self._stamp:
            self._stamp, self._changed = state.meta.stamp, began
        elif began < self._next_round and not head.next and not self._has_work(state):
            return
        rest = SHORTEST_REST if self._deployment.settings.models[self._name].window else began - self._changed
        self._next_round = began + min(max(rest, SHORTEST_REST), LONGEST_REST)

        if head.next and head.live and self._unswept(self._catalog.build(head.live)):
            self._sweep(builds.ledger_of(self._deployment, self._name, self._catalog.build(head.live)))
        ledger = RedisLedger(self._replica.follower(build), self._deployment.control.removals)
        if not build.plan.counts_only:
            self._sweep(ledger)
            if not in_command:
                self._evict(ledger)
        finishing = bool(head.next) and build.state().has_read(self._targets(build))
        quiet = began > self._changed + QUIET
        survey = None if build.plan.counts_only else self._refit(ledger, urgent=finishing or in_command, quiet=quiet)
        if survey and survey.is_current(ledger):  # the labels have paused for as long as the refit took
            quiet = time.monotonic() > self._changed + QUIET
        if finishing:
            builds.require_kept_labels(self._deployment, self._name, head)
            ledger.append(Delta())  # a version above any that the old build had
            if self._catalog.promote(head):
                log.info("model %s is ready", self._name)
        ledger.follower.compact(may_wait=self._backlog.is_worth_waiting_for)
        if not head.next:
            self._policy.store_grounds(ledger)
            if in_command:
                self._policy.judge_audits(urgent=True)
            self._measure(ledger, survey, urgent=in_command, quiet=quiet)
            self._bring_back_evicted(head, build)
        del survey
        self._store_summary(ledger)
        if in_command and not head.next:
            self._source_watch.run(ledger, in_command)
        if quiet:
            self._catalog.collect_garbage()

    def judge_audits(self) -> None:
        """Compare audits with their labels if that is due. Call it on its own thread: blocks do not wait for `run`."""
        self._policy.judge_audits(urgent=False)

    def watch_sources(self) -> None:
        """Look for bad sources if that is due. It can take minutes, so call it on another thread than `run`."""
        head = self._catalog.head()
        if head.live and not head.next and not head.wanted:
            follower = self._replica.follower(self._catalog.build(head.live))
            self._source_watch.run(RedisLedger(follower, self._deployment.control.removals))

    def _targets(self, build: Build) -> dict[str, int]:
        """Return the offsets at which the build is ready. Nobody reads an input that has left the settings since."""
        topics = self._deployment.settings.topics_of("labeled")
        return {key: offset for key, offset in build.plan.targets.items() if topic_of(key) in topics}

    def _has_work(self, state: State) -> bool:
        return state.meta.settled < state.meta.version or state.swept.control < self._deployment.control.removed_below

    def _change_recipe(self, head: Head) -> None:
        recipe = head.requested_recipe
        if recipe is None or recipe == self._catalog.build(head.learning).plan.recipe:
            return self._catalog.want(None)
        if recipe.version != COUNTING_VERSION:
            raise StreamNBError("a worker of a release that counts differently has started; run one release")
        try:
            builds.recount(self._deployment, self._name, head, recipe)
        except HistoryLost as error:
            self._catalog.want(None)
            self._decline(f"the changed settings were not applied: {error}")

    def _unswept(self, build: Build) -> bool:
        usable = build.plan.recipe.is_known and not build.plan.counts_only
        return usable and build.state().swept.control < self._deployment.control.removed_below

    def _sweep(self, ledger: RedisLedger) -> None:
        # A rollback says that labels were wrong. Erased ones were not, so they only count as a change of the model.
        if self._deployment.control.rolled_back_below > ledger.build.state().swept.control and withdraw_risks(ledger):
            self._policy.store_grounds(ledger)
        tally, changed = ledger.remove(self._deployment.control.removed_below)
        if changed:
            log.info("model %s: %s claims on %d ids", self._name, tally, changed)
            self._policy.store_grounds(ledger)

    def _evict(self, ledger: RedisLedger) -> None:
        before = ledger.build.state().meta
        if self._evictor.run(ledger):
            after = ledger.build.state().meta
            counts = after.evicted - before.evicted, after.expired - before.expired
            log.info("model %s: evicted %d ids past its budgets and %d past its window", self._name, *counts)

    @property
    def _may_refit_small(self) -> bool:
        """Return whether a pause in the labels may start a refit. Without a budget, a trickle would refit nonstop."""
        return self._budget_full_at < time.monotonic() + self._refit_duty * SMALL_REFIT_BUDGET

    def _is_stale(self, model: Model) -> bool:
        """Return whether the weights or the held-out risks should catch up at the next pause in the labels."""
        small = self._may_refit_small
        return refit_due(model, quiet=small) or risks_due(model, QUIET_DUE_AFTER if small else DUE_AFTER)

    def _refit(self, ledger: RedisLedger, urgent: bool, quiet: bool) -> Survey | None:
        """Refit if it is time. Return the survey that the refit used, if the measurement can use it too."""
        state, began = ledger.build.state(), time.monotonic()
        # An undo is no more pressing than a correction, so it waits for the usual refit and checkpoint.
        pressing = urgent or self._deployment.control.only_undos_from > self._forgotten_below
        removed = pressing and state.meta.removed != state.meta.removed_at_refit
        model = ledger.follower.reach(state)
        with model.lock:
            weights = removed or refit_due(model, quiet=self._may_refit_small)
            due, stale = refit_due(model) or risks_due(model, DUE_AFTER), self._is_stale(model)
            withdrawn = due and model.risks is not None and model.risks.withdrawn
        on_schedule = due and began >= self._next_refit
        if not (removed or withdrawn or (stale and (urgent or self._is_good_time(state, on_schedule, quiet)))):
            return None
        self._policy.store_grounds(ledger)
        release_buffers()
        survey = None
        if urgent or self._backlog.was_empty:  # else new labels would outdate it before a second use
            survey = survey_of(ledger, texts=weights and model.spec.traits.calibrated, groups=True)
        refit_with_risks(ledger, self._name, weights, survey)
        release_buffers()
        pause = self._refit_duty * (time.monotonic() - began)
        self._next_refit = began + pause
        if not due:
            self._budget_full_at = max(self._budget_full_at, began) + pause
        if removed:
            ledger.follower.compact(force=True)  # the journal still holds the removed documents' features
            ledger.build.update_meta(state, removed_at_refit=state.meta.removed)
            self._forgotten_below = state.swept.control
        return survey

    def _measure(self, ledger: RedisLedger, survey: Survey | None, urgent: bool, quiet: bool) -> None:
        state = ledger.build.state()
        if self._meter.is_due(ledger, state) and (
            urgent
            or self._meter.predates_removal(ledger, state)
            or self._is_good_time(state, self._meter.has_time, quiet)
        ):
            self._meter.measure(ledger, survey)
            release_buffers()

    def _is_good_time(self, state: State, on_schedule: bool, quiet: bool) -> bool:
        """Return whether to start work that is due: at a pause in the labels, or else by its own schedule."""
        if on_schedule:
            return not self._backlog.is_worth_waiting_for(state)
        return quiet and self._backlog.is_empty(state)

    def _bring_back_evicted(self, head: Head, build: Build) -> None:
        state = build.state()
        removed = state.meta.removed - state.meta.removed_at_eviction
        if (
            not state.meta.evicted
            or not removed
            or removed < FLOOD_SHARE * state.meta.ids
            or state.swept != state.fence
        ):
            return
        try:
            builds.relearn(self._deployment, self._name, head, build.plan.recipe)
        except HistoryLost as error:
            build.update_meta(state, removed_at_eviction=state.meta.removed)
            self._decline(f"evicted labels were not brought back: {error}")

    def _decline(self, notice: str) -> None:
        log.warning("%s", notice)
        self._catalog.set_notice(notice)

    def _store_summary(self, ledger: RedisLedger) -> None:
        """Store the number of features, and whether upkeep is done, for `status`, which loads no model."""
        state = ledger.build.state()
        model = ledger.follower.reach(state)
        with model.lock:
            features, version, due = model.features, model.version, self._is_stale(model)
        within_budgets = state.labels <= model.spec.max_labels and features <= model.spec.max_features
        due = due or self._policy.is_behind(version) or self._meter.is_due(ledger, state)
        settled = (within_budgets and not due) or ledger.build.plan.counts_only
        ledger.build.update_meta(state, features=features, settled=version if settled else state.meta.settled)


def tidy_now(deployment: Deployment, model: str) -> None:
    """Run the upkeep until every recorded removal has been applied. For commands, since no worker may be running."""
    catalog = deployment.catalogs[model]
    housekeeper = Housekeeper(deployment, model, Replica(catalog, deployment.settings.models[model]))
    while True:
        with suppress(Superseded, Diverged):
            housekeeper.run(in_command=True)
            build = catalog.require()
            if build.plan.counts_only or build.state().swept.control >= deployment.control.removed_below:
                return
