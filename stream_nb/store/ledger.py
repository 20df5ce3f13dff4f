"""Changes to a whole ledger in Redis: sweeps, eviction, filling and calibration."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from stream_nb.model.claims import Claim, Entries, Position
from stream_nb.model.delta import Delta
from stream_nb.model.exclusions import Exclusions, Horizon, Removals
from stream_nb.model.model import Model
from stream_nb.model.revision import Revision
from stream_nb.store.journal import Follower
from stream_nb.store.transaction import Transaction, decode_page

RemovalsBelow = Callable[[int], Removals]  # at least those below this offset of the control topic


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
        state = self.build.state()
        return state.ids - state.waiting

    def scan(self) -> Iterator[Entries]:
        return map(decode_page, self.build.scan())

    def read(self, ids: Sequence[str]) -> Iterator[Entries]:
        return map(decode_page, self.build.read_all(ids))

    def evict(self, horizon: Horizon, by_budget: bool) -> None:
        self.build.raise_fence(horizon=horizon)
        self.sweep("evicted" if by_budget else "expired")
        if by_budget:
            state = self.build.state()
            self.build.note(state, removed_at_eviction=state.meta.removed)

    def calibrate(self, delta: Delta) -> None:
        self.append(delta)

    def fill(self, pages: Iterable[tuple[list[str], list[Claim]]]) -> None:
        for ids, claims in pages:
            self.revise(ids, claims)
            self.follower.compact()

    def append(self, delta: Delta) -> None:
        while True:
            transaction = Transaction(self.build, self.build.state())
            transaction.delta = delta
            if transaction.commit():
                return

    def sweep(self, tally: str) -> int:
        """Removes every claim that the fence excludes. Returns the number of ids that changed."""
        state, changed = self.build.state(), 0
        exclusions = Exclusions(state.fence.horizon, self._removals(state.fence.control))
        for page in self.scan():
            ids = [id for id, entry in page.items() if any(exclusions.cover(id, claim) for claim in entry)]
            changed += self.revise(ids, tally=tally)
        self.build.note(state, swept=state.meta.fence)
        return changed

    def revise(
        self,
        ids: Sequence[str],
        claims: Sequence[Claim] | None = None,
        abandoned: frozenset[Position] = frozenset(),
        tally: str | None = None,
    ) -> int:
        """Adds a claim for each id, if given, and drops what is excluded. Returns the number of ids that changed."""
        start = changed = 0
        while start < len(ids):
            state = self.build.state()
            covered, stored = self.build.read(ids[start:])
            part = slice(start, start + covered)
            transaction = Transaction(self.build, state, stored)
            exclusions = Exclusions(state.fence.horizon, self._removals(state.fence.control), abandoned)
            added = (ids[part], claims[part]) if claims else ((), ())
            revision = Revision(transaction.held, *added, self.ranks, exclusions)
            transaction.revise(revision, self.follower.model.spec)
            if tally:
                transaction.tallies[tally] = len(revision.entries)
            if transaction.commit():
                start += covered
                changed += len(revision.entries)
        return changed
