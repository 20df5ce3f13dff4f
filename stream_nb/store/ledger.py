"""Changes to a whole ledger in Redis: sweeps, eviction, filling and calibration."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from stream_nb.arrays import Ids
from stream_nb.counts.delta import Delta
from stream_nb.ledger.claim import Histories, Position
from stream_nb.ledger.claim_batch import NO_CLAIMS, Claims
from stream_nb.ledger.embeddings import with_embeddings
from stream_nb.ledger.exclusions import Exclusions, Horizon, Removals
from stream_nb.ledger.revision import Revision
from stream_nb.model.model import Model
from stream_nb.store.contention import commit_fairly
from stream_nb.store.follower import Follower
from stream_nb.store.transaction import Transaction

RemovalsBelow = Callable[[int], Removals]  # returns at least the removals below an offset of the control topic


class RedisLedger:
    """Every method is safe beside learners and other callers, and safe to repeat after a crash."""

    def __init__(self, follower: Follower, removals: RemovalsBelow) -> None:
        self.follower, self.build, self._removals = follower, follower.build, removals

    @property
    def model(self) -> Model:
        return self.follower.reach(self.build.state())

    @property
    def ranks(self) -> Mapping[str, int]:
        return self.build.plan.recipe.ranks

    def size(self) -> int:
        return self.build.state().labels

    def scan(self) -> Iterator[Histories]:
        return self.follower.pages.scan()

    def scan_claims(self, among: Ids | None = None) -> Iterator[Claims]:
        return self.follower.pages.scan_claims(among=among)

    def read(self, ids: Sequence[str]) -> Iterator[Histories]:
        return self.follower.pages.read_all(ids)

    def copies(self, fingerprints: Sequence[bytes]) -> list[int]:
        return self.build.copies(fingerprints)

    def evict(self, horizon: Horizon, by_budget: bool) -> None:
        self.build.raise_fence(horizon=horizon)
        self._sweep("evicted" if by_budget else "expired")
        if by_budget:
            state = self.build.state()
            self.build.update_meta(state, removed_at_eviction=state.meta.removed)

    def fill(self, pages: Iterable[Claims]) -> None:
        for claims in pages:
            self.revise(claims.ids, with_embeddings(claims, self.follower.model.spec))
            self.follower.compact()

    def append(self, delta: Delta) -> None:
        while True:
            transaction = Transaction(self.build, self.build.state())
            transaction.delta = delta
            if transaction.commit():
                return

    def remove(self, below: int) -> tuple[str, int]:
        """Apply the removals below this offset of the control topic, and any eviction that was left unfinished.

        Return "removed" or "evicted", and the number of ids that changed.
        """
        self.build.raise_fence(control=below)
        state = self.build.state()
        tally = "removed" if state.swept.control < state.fence.control else "evicted"
        return tally, 0 if state.swept == state.fence else self._sweep(tally)

    def _sweep(self, tally: str) -> int:
        """Remove every claim that the fence excludes. Return the number of ids that changed."""
        state, changed = self.build.state(), 0
        exclusions = Exclusions(state.fence.horizon, self._removals(state.fence.control))
        for claims in self.follower.pages.scan_claims():
            doubtful = claims.where(exclusions.may_cover(claims))
            ids = [id for id, claim in zip(doubtful.ids, doubtful, strict=True) if exclusions.cover(id, claim)]
            changed += self.revise(list(dict.fromkeys(ids)), tally=tally)
        self.build.update_meta(state, swept=state.meta.fence)
        return changed

    def revise(
        self,
        ids: Sequence[str],
        claims: Claims = NO_CLAIMS,
        abandoned: frozenset[Position] = frozenset(),
        tally: str | None = None,
    ) -> int:
        """Add a claim for each id, if given, and drop what is excluded. Return the number of ids that changed."""
        pages, start, changed, step = self.follower.pages, 0, 0, len(ids)

        def attempt() -> bool:
            nonlocal changed, step
            state = self.build.state()
            reading = pages.read(ids[start : start + step])
            step, transaction = len(reading.hashes), Transaction(self.build, state)
            exclusions = Exclusions(state.fence.horizon, self._removals(state.fence.control), abandoned)
            revision = Revision(reading.histories, claims.part(start, start + step), self.ranks, exclusions)
            transaction.revise(pages, reading, revision, self.follower.model.spec)
            if tally:
                transaction.tallies[tally] = len(revision)
            if landed := transaction.commit():
                changed += len(revision)
            return landed

        while start < len(ids):
            if commit_fairly(self.build, attempt):
                start, step = start + step, 2 * step
            else:  # a smaller commit is less likely to outlast its lease
                step = (step + 1) // 2
        return changed
