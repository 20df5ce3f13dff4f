"""The housekeeper's part in a policy's thresholds: comparing audits with their labels, and informing `status`."""

import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from stream_nb.clock import now
from stream_nb.ledger.claim import Histories, merge
from stream_nb.ledger.upkeep import counted_claims
from stream_nb.messages.risks import drawn_labels, grounds_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.unread import unread_claims
from stream_nb.store.build import Build
from stream_nb.store.damage import Damaged
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.page_index import PageIndex
from stream_nb.store.policy_state import PolicyState
from stream_nb.thresholds.audits import judge_audits
from stream_nb.thresholds.in_force import is_watched

LABEL_DUTY = 10  # after new labels, matching them with audits takes at most 1/10 of the time
TRAFFIC_DUTY = 200  # and after new audits alone, whose labels are mostly still to come
LONGEST_PAUSE = 3600.0  # seconds; old audits expire even if nothing else changes


class PolicyKeeper:
    def __init__(self, deployment: Deployment, model: str) -> None:
        self._deployment, self._catalog = deployment, deployment.catalogs[model]
        self._spec = deployment.settings.models[model]
        self._state = PolicyState(self._catalog, self._spec)
        self._version = self._audited_size = -1
        self._ends: dict[str, int] = {}  # of the labeled topics, during a rebuild
        self._judged_at = self._seconds = 0.0

    def is_behind(self, version: int) -> bool:
        """Return whether this version of the model may have labels that were not compared with the audits."""
        return is_watched(self._spec) and version != self._version

    def judge_audits(self, urgent: bool) -> None:
        """Compare the audits with the labels of the build that scores. It needs no model, and takes no lock."""
        deployment, policy, began = self._deployment, self._spec.policy, time.monotonic()
        if not (policy and is_watched(self._spec) and (head := self._catalog.head()).live):
            return
        # The build of a rebuild comes to the newest labels last, and the old one learns no more.
        ends = deployment.cluster.offsets(deployment.logs("labeled"), "end") if head.next else {}
        with suppress(Damaged) if head.next else nullcontext():  # the rebuild may be its repair
            build, size, waited = self._catalog.build(head.live), self._state.audited_size(), began - self._judged_at
            version = build.state().meta.version
            labeled = (version, ends) != (self._version, self._ends)
            if not (labeled or size != self._audited_size or waited > LONGEST_PAUSE):
                return
            if waited < (LABEL_DUTY if labeled else TRAFFIC_DUTY) * self._seconds and not urgent:
                return
            self._judge(build, self._with_unread(build) if head.next else PageIndex(build).scan())
            self._version, self._ends, self._audited_size = version, ends, size
            self._judged_at, self._seconds = began, len(deployment.catalogs) * (time.monotonic() - began)

    def _judge(self, build: Build, pages: Iterator[Histories]) -> None:
        audited, claims = self._state.audited(), counted_claims(pages, build.plan.recipe.ranks)
        labels = drawn_labels(claims, self._catalog.model, self._spec.harmless_keys, among=audited["draw"])
        precision = self._spec.policy.block_precision if self._spec.policy else None
        self._state.store_audit(judge_audits(audited, *labels, precision, now() // 1000, self._state.audit()))

    def _with_unread(self, build: Build) -> Iterator[Histories]:
        """Yield the build's histories, with the claims that it has not learned."""
        unread: Histories = {}
        removals = self._deployment.control.removals()
        for id, claim in unread_claims(self._deployment, build):
            if not removals.cover(id, claim):
                # An audit needs no document. With an empty one, a late label counts, and takes little memory.
                unread.setdefault(id, []).append(replace(claim, text="", features=None))
        for page in PageIndex(build).scan():
            yield page | {id: merge(page[id] + unread.pop(id)) for id in page.keys() & unread.keys()}
        yield {id: merge(history) for id, history in unread.items()}

    def store_grounds(self, ledger: RedisLedger) -> None:
        """Tell `status` what the labels say of this ledger's model, if that is the one that scores."""
        if self._spec.targets and ledger.build.id == self._catalog.head().live:
            model = ledger.model
            with model.lock:
                grounds = grounds_of(model)
            self._state.store_grounds(ledger.build.id, grounds)
