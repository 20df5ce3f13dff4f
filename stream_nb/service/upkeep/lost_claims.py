"""Finding the claims of a ledger that Kafka has lost. Offsets show neither compaction nor an overwritten truncation."""

from collections.abc import Iterator, Mapping

import numpy as np

from stream_nb.arrays import Flags, Ints
from stream_nb.ledger.claim_batch import PARTITION, Claims
from stream_nb.ledger.exclusions import Exclusions
from stream_nb.ledger.scans import lack_documents
from stream_nb.ledger.upkeep import window_start
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.stored_labels import read_slices
from stream_nb.store.audit import salvage
from stream_nb.store.build import Build
from stream_nb.store.page_index import PageIndex
from stream_nb.store.state import Progress


def lost_claims(
    deployment: Deployment, model: str, old: Build, progress: Mapping[str, Progress], new: Build | None = None
) -> Iterator[Claims]:
    """Yield the claims in `old`'s sound pages that a build with this `progress` cannot get from Kafka.

    Leave out those that are removed or past the window, and any that this build, given as `new`, holds or has evicted.
    """
    arrivals = _Arrivals(deployment, progress)
    for claims, places in _unheld(old, new):
        if arrivals.lack(places).any():
            arrivals.catch_up()
            lost = claims.where(arrivals.lack(places))
            deployment.control.refresh()  # afterwards, since a purge deletes what has been erased
            expired = window_start(deployment.settings.models[model].window)
            horizon = max(expired, new.state().fence.horizon) if new else expired
            cover = Exclusions(horizon, deployment.control.removals()).cover
            if lost := lost.where(~np.fromiter(map(cover, lost.ids, lost), bool)):
                yield lost


def unheld_claims(old: Build, new: Build) -> Iterator[Claims]:
    """Yield the claims in `old`'s sound pages that `new` lacks, or holds without their documents."""
    return (claims for claims, _ in _unheld(old, new) if len(claims))


def _unheld(old: Build, new: Build | None) -> Iterator[tuple[Claims, Ints]]:
    """Yield those claims with the places of the records that would supply them.

    A place is a hash of where and when a label first arrived. Inverted, it stands for a late label's completed copy.
    """
    held, bare = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for claims in PageIndex(new).scan_claims() if new else ():
        held.append(_places(claims))
        bare.append(held[-1][lack_documents(claims)])
    all_held, all_bare = np.sort(np.concatenate(held)), np.sort(np.concatenate(bare))
    for claims in salvage(old, None):
        places = _places(claims)
        needs_copy = _among(all_bare, places) & ~lack_documents(claims)
        unheld = needs_copy | ~_among(all_held, places)
        yield claims.where(unheld), np.where(needs_copy, ~places, places)[unheld]


def _places(claims: Claims) -> Ints:
    return np.fromiter(map(hash, zip(claims.logs, *claims.numbers[:, PARTITION:].T.tolist(), strict=True)), np.int64)


def _among(ordered: Ints, places: Ints) -> Flags:
    return np.less(ordered.searchsorted(places), ordered.searchsorted(places, "right"))


class _Arrivals:
    """The places of the records that the build would read."""

    def __init__(self, deployment: Deployment, progress: Mapping[str, Progress]) -> None:
        self._deployment, self._progress = deployment, progress
        self._starts: dict[str, int] = {}
        self._reached: dict[str, int] = {}
        self._hashes = np.empty(0, np.int64)  # sorted

    def lack(self, places: Ints) -> Flags:
        return ~_among(self._hashes, places)

    def catch_up(self) -> None:
        """Read to the topics' ends. Begin again if records are deleted meanwhile, as their copies then count."""
        cluster, logs, ends = self._deployment.cluster, self._deployment.logs("labeled"), None
        while True:
            first = cluster.offsets(logs, "first")
            starts = {key: max(at, self._progress.get(key, Progress(0)).start) for key, at in first.items()}
            if starts != self._starts:
                self._starts, self._reached, self._hashes = starts, starts, self._hashes[:0]
            elif ends is not None:
                return
            ends = cluster.offsets(logs, "end")
            if len(found := np.fromiter(self._read(ends), np.int64)):
                self._hashes = np.sort(np.append(self._hashes, found))
            self._reached = ends

    def _read(self, ends: Mapping[str, int]) -> Iterator[int]:
        for _, page in read_slices(self._deployment, [(key, self._reached[key], end) for key, end in ends.items()]):
            originals, copies = page.original_headers(), page.copies
            for row, at in enumerate(page.claim_arrivals()):
                # A build passes over the copy of a record that it expects to read itself.
                if not ((copy := copies.get(row)) and copy.offset >= self._starts.get(copy.key, np.inf)):
                    place = hash((at.log, at.partition, at.offset, at.timestamp))
                    yield from (place, ~place) if row in originals else (place,)
