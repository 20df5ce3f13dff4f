"""A ledger and its model in this process's memory."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

from stream_nb.arrays import Ids
from stream_nb.counts.counting import Tally
from stream_nb.counts.delta import Delta
from stream_nb.ledger.claim import Histories
from stream_nb.ledger.claim_batch import NO_CLAIMS, Claims, hash_ids
from stream_nb.ledger.embeddings import with_embeddings
from stream_nb.ledger.exclusions import NO_HORIZON, Exclusions, Horizon, Removals
from stream_nb.ledger.revision import Revision
from stream_nb.ledger.upkeep import window_start
from stream_nb.model.model import Model
from stream_nb.native.hash_map import contains
from stream_nb.spec import ModelSpec

PAGE = 4096


class MemoryLedger:
    def __init__(self, spec: ModelSpec, ranks: Mapping[str, int]) -> None:
        self.model, self.ranks = Model(spec), ranks
        self.histories: Histories = {}
        self.horizon = NO_HORIZON
        self._copies: dict[bytes, int] = {}

    def size(self) -> int:
        return len(self.histories)

    def scan(self) -> Iterator[Histories]:
        return self.read(list(self.histories))

    def scan_claims(self, among: Ids | None = None) -> Iterator[Claims]:
        ids = list(self.histories)
        if among is not None:
            ids = list(compress(ids, contains(among, hash_ids(ids)).tolist()))
        return map(Claims.of_histories, self.read(ids))

    def read(self, ids: Sequence[str]) -> Iterator[Histories]:
        for start in range(0, len(ids), PAGE):
            yield {id: self.histories[id] for id in ids[start : start + PAGE] if id in self.histories}

    def copies(self, fingerprints: Sequence[bytes]) -> list[int]:
        return [self._copies.get(key, 0) for key in fingerprints]

    def add(self, claims: Claims) -> None:
        claims = with_embeddings(claims, self.model.spec)
        exclusions = Exclusions(max(self.horizon, window_start(self.model.spec.window)))
        for start in range(0, len(claims), PAGE):
            page = claims.part(start, start + PAGE)
            self._commit(Revision(next(self.read(page.ids)), page, self.ranks, exclusions))

    def remove(self, removals: Removals, among: Sequence[str] | None = None) -> int:
        """Drop the claims that `removals` cover. Return the number of ids that lost one."""
        return self._prune(self.scan() if among is None else self.read(among), Exclusions(removals=removals))

    def evict(self, horizon: Horizon, by_budget: bool) -> None:
        self.horizon = max(self.horizon, horizon)
        self._prune(self.scan(), Exclusions(self.horizon))

    def _prune(self, pages: Iterator[Histories], exclusions: Exclusions) -> int:
        return sum(self._commit(Revision(page, NO_CLAIMS, self.ranks, exclusions)) for page in pages)

    def _commit(self, revision: Revision) -> int:
        if len(revision.batch):
            tally = Tally(self.model.spec, revision.batch, revision.classes, revision.signs)
            delta, copies = tally.delta(self.copies(tally.fingerprints))
            self.append(delta)
            for key, count in zip(tally.fingerprints, copies, strict=True):
                self._copies[key] = count
                if not count:
                    del self._copies[key]
        self.histories |= revision.added.by_id()
        for id, history in revision.histories.items():
            self.histories[id] = history
            if not history:
                del self.histories[id]
        return len(revision)

    def append(self, delta: Delta) -> None:
        with self.model.lock:
            self.model.apply(delta)
            self.model.version += 1
