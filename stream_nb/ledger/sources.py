"""Each source's record, and which sources stand out from the others.

Sources are dealt into a few folds, and each fold's labels are scored by a `Judge` that learned a sample of the others'.
A bad source also misleads the judges of honest ones, so any that stands out is tried again, by one that learned none.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from stream_nb.arrays import Flags, Floats, Ints
from stream_nb.counts.counting import counted_copies
from stream_nb.documents import Contents, class_key
from stream_nb.features.batch import Batch
from stream_nb.features.extract import mix
from stream_nb.features.near_copies import SIGNATURE_BYTES, group_near_copies, signatures
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import NO_CLAIMS, OFFSET, TIMESTAMP, Claims
from stream_nb.ledger.judges import Judge
from stream_nb.ledger.scans import counted_pages, find_rows, sizes_of
from stream_nb.ledger.source_records import RECENT, UNNAMED, SourceRecord, count_claims, rollback_command
from stream_nb.ledger.upkeep import Ledger
from stream_nb.model.disagreement import Verdicts, start_of_bad_run

_FOLDS = 4
_SAMPLE_BYTES = 16_000_000  # as `sizes_of` counts them; about 25,000 short texts
_FULL_VOTES = 100  # labels; beyond these, a source's say grows with the square root of its labels
_LATEST_OF_MAJORITY = 1000  # labels, and at most a quarter of them

_Judged = dict[int, tuple[Ints, Verdicts]]  # by source: its rows that were judged, oldest first, and their verdicts


def review_sources(ledger: Ledger) -> dict[str, SourceRecord]:
    """Return each source's record: the flagged ones first, and then the largest.

    It scans the ledger up to six times, keeps about 150 bytes for each label, and uses none of the model's counts.
    """
    records: dict[str, SourceRecord] = {}
    review = _Review(ledger, records)
    spellings = {class_key(name): name for name in review.spellings}
    for record in records.values():
        classes = Counter[str]()
        for name, count in record.classes.items():
            classes[spellings.setdefault(class_key(name), name)] += count
        record.classes = dict(classes.most_common())
    if records.keys() - {UNNAMED}:
        judged, starts = review.run()
        for source, (_, verdicts) in judged.items():
            record, disagrees = records[review.names[source]], verdicts.given != verdicts.predicted
            record.judged, record.disagreement = len(disagrees), float(disagrees.mean())
            record.recent_disagreement = float(disagrees[-RECENT:].mean())
            if source in starts:
                record.flagged, record.since = True, starts[source]
                record.rollback = rollback_command(review.names[source], starts[source])
    return dict(sorted(records.items(), key=lambda item: (not item[1].flagged, -item[1].labels, item[0])))


class _Review:
    """Holds a row for each label that counts, in the order of their ids' hashes. Sources are known by number."""

    def __init__(self, ledger: Ledger, records: dict[str, SourceRecord]) -> None:
        self._ledger, model = ledger, ledger.model
        with model.lock:
            self._spec, self.spellings = model.spec, model.counts.names
        numbers: dict[str, int] = {}
        pages = []
        for labels in count_claims(chain([NO_CLAIMS], ledger.scan_claims()), ledger.ranks, records):
            known = {source: numbers.setdefault(source or UNNAMED, len(numbers)) for source in set(labels.sources)}
            sources = np.fromiter(map(known.__getitem__, labels.sources), np.int64, len(labels))
            pages.append((labels.hashes, sources, *labels.numbers.T[[TIMESTAMP, OFFSET]], sizes_of(labels)))
        order = np.argsort(np.concatenate([page[0] for page in pages]))
        columns = (np.concatenate(column)[order] for column in zip(*pages, strict=True))
        self._hashes, met, self._timestamps, self._offsets, self._sizes = columns
        self.names = sorted(numbers)  # so that nothing depends on the order of the scan
        self._sources = np.argsort(np.array([numbers[name] for name in self.names], np.int64))[met]
        keys = {class_key(name) for record in records.values() for name in record.classes}
        self._classes = {key: number for number, key in enumerate(sorted(keys))}

    def run(self) -> tuple[_Judged, dict[int, int]]:
        """Return the verdicts on each source, and the timestamp from which each flagged one stands out."""
        if not len(self._hashes):
            return {}, {}
        self._set_reference()
        self._uncopied = self._without_copies()
        self._sample = self._read_sample()
        everyone = np.ones(len(self._votes), bool)
        judged = self._cross_validate(everyone)
        suspected = set(self._bad_runs(judged))
        if len(suspected) > 1:
            # The largest may be the only reason why the others stand out.
            largest = max(sorted(suspected), key=self._votes.__getitem__)
            if self._votes[largest] > self._votes.sum() / 10:
                judged |= (again := self._cross_validate(np.arange(len(everyone)) != largest))
                suspected = {largest, *self._bad_runs(again)}
        trusted = ~np.isin(np.arange(len(everyone)), list(suspected))
        if len(suspected) > 1:
            judged |= self._judge(np.where(trusted, -1, 0), [trusted])
        starts = self._bad_runs({source: judged[source] for source in suspected if source in judged})
        # Where two camps contradict each other, the smaller is no authority on the larger.
        say = self._votes[trusted].sum()
        judged.pop(len(self.names), None)
        return judged, {source: start for source, start in starts.items() if self._votes[source] < say}

    def _set_reference(self) -> None:
        """Weigh the sources. One that outweighs all others has only its latest labels judged, by its earlier ones too.

        Those earlier labels get a source number of their own, the last.
        """
        sizes = np.bincount(self._sources, minlength=len(self.names) + 1)
        largest = int(sizes.argmax())
        if 2 * _votes(sizes)[largest] > _votes(sizes).sum() and self.names[largest] != UNNAMED:
            rows = self._oldest_first(np.flatnonzero(self._sources == largest))
            self._sources[rows[: len(rows) - min(len(rows) // 4, _LATEST_OF_MAJORITY)]] = len(self.names)
        self._labels = np.bincount(self._sources, minlength=len(self.names) + 1)
        self._votes = _votes(self._labels)

    def _without_copies(self) -> Flags:
        """Return which labels are separate evidence. A source's near-copies of a text are one decision, repeated.

        If other sources have labeled that text too, they count as copies do in the model.
        """
        texts = np.zeros((len(self._hashes), SIGNATURE_BYTES), np.uint8)
        for rows, labels in self._read(np.ones(len(texts), bool)):
            texts[rows] = signatures(Batch(Contents(labels.texts, labels.features)), self._spec.tokenizer)
        groups, order = group_near_copies(texts), self._oldest_first(np.arange(len(texts)))
        del texts
        pairs = groups * len(self._votes) + self._sources
        order = order[np.argsort(pairs[order], kind="stable")]
        earlier = np.empty(len(order), np.int64)
        earlier[order] = np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order])
        shared = np.bincount(groups, earlier == 0)[groups] > 1
        return np.asarray((earlier == 0) | (shared & (counted_copies(earlier + 1) > counted_copies(earlier))))

    def _read_sample(self) -> list[tuple[int, Claim]]:
        """Return the labels that judges learn from, with their sources. Each source has a share by its votes."""
        chances = (self._votes / np.maximum(self._labels, 1))[self._sources]
        order = np.argsort(mix(self._hashes) / chances)
        order = order[self._uncopied[order]]
        wanted = np.zeros(len(self._hashes), bool)
        wanted[order[np.cumsum(self._sizes[order]) - self._sizes[order] < _SAMPLE_BYTES]] = True
        found = {row: claim for rows, claims in self._read(wanted) for row, claim in zip(rows, claims, strict=True)}
        return [(self._sources.item(row), found[row]) for row in sorted(found)]

    def _cross_validate(self, among: Flags) -> _Judged:
        """Return the verdicts on these sources, each by a judge that learned from the others among them."""
        folds, loads = np.full(len(among), -1), np.zeros(_FOLDS)
        for source in np.argsort(-self._labels[:-1], kind="stable"):
            if among[source]:
                folds[source] = loads.argmin()
                loads[folds[source]] += self._labels[source]
        return self._judge(folds, [among & (folds != fold) for fold in range(np.count_nonzero(loads))])

    def _judge(self, folds: Ints, teachers: Sequence[Flags]) -> _Judged:
        """Return the verdicts on each source that has a fold, by a judge that learned from that fold's teachers."""
        judges = [
            Judge(self._spec, [claim for source, claim in self._sample if taught[source]], self._classes)
            for taught in teachers
        ]
        by_row, parts = folds[self._sources], []
        for rows, claims in self._read(by_row >= 0):
            for fold, judge in enumerate(judges):
                if judge.can_judge and (own := by_row[rows] == fold).any():
                    known, verdicts = judge.judge(list(claims.where(own)))
                    parts.append((rows[own][known], *verdicts))
        if not parts:
            return {}
        rows, *columns = map(np.concatenate, zip(*parts, strict=True))
        verdicts = Verdicts(*columns)
        order = np.lexsort((rows, self._offsets[rows], self._timestamps[rows], self._sources[rows]))
        sources, firsts = np.unique(self._sources[rows[order]], return_index=True)
        own_rows = zip(sources.tolist(), np.split(order, firsts[1:]), strict=False)
        return {source: (rows[own], verdicts.take(own)) for source, own in own_rows}

    def _bad_runs(self, judged: _Judged) -> dict[int, int]:
        """Return the named sources that stand out, each with the timestamp from which it does."""
        starts = {}
        for source, (rows, verdicts) in judged.items():
            separate = self._uncopied[rows]
            start = start_of_bad_run(verdicts.take(separate), len(self.names))
            if start is not None and self.names[source] != UNNAMED:
                times = self._timestamps[rows[separate]] if start else self._timestamps[self._sources == source]
                starts[source] = int(times[start:].min())
        return starts

    def _read(self, wanted: Flags) -> Iterator[tuple[Ints, Claims]]:
        """Yield these rows and their labels, a page at a time, but none that has changed since the first scan."""
        for labels in counted_pages(self._ledger.scan_claims(self._hashes[wanted]), self._ledger.ranks):
            rows, found = find_rows(self._hashes, labels)
            found &= self._timestamps[rows] == labels.numbers[:, TIMESTAMP]
            yield rows[found], labels.where(found)

    def _oldest_first(self, rows: Ints) -> Ints:
        return rows[np.lexsort((self._offsets[rows], self._timestamps[rows]))]


def _votes(labels: Ints) -> Floats:
    return np.asarray(np.minimum(labels, np.sqrt(_FULL_VOTES * labels)))
