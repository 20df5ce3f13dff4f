"""Held-out scores for a ledger's labels: what the serving model would say of each had it not learned it.

This is cross-validation by subtraction. A small fold of the labels is unlearned, scored and learned again, in a private
copy of the model. Near-copies share a fold, or each would give the others' label away.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Flags, Ids, Ints
from stream_nb.counts.delta import Calibration
from stream_nb.documents import class_key
from stream_nb.features.batch import Batch
from stream_nb.features.extract import mix
from stream_nb.features.near_copies import group_near_copies, signatures
from stream_nb.ledger.claim import Claim, Histories
from stream_nb.ledger.claim_batch import hash_ids
from stream_nb.ledger.upkeep import Ledger, counted_claims
from stream_nb.model.calibrated.regression import PARTS, part_of
from stream_nb.model.held_out import HeldOutModel
from stream_nb.model.model import Scores

FOLDS = 51  # so each score comes from a model with at least about 98% of each class's labels
_BUFFERED = 20_000_000  # bytes of labels that wait to be scored; as many again may wait for their near-copies
_CLAIM_OVERHEAD = 500  # bytes
_PAGE = 2000  # labels
_LARGEST_GROUP = _BUFFERED // 4
# A ledger of a few texts, each many times over, comes from templates. New documents will be copies too, so they stay.
_MOST_TEMPLATES = 50
_COPIES_OF_TEMPLATES = 5

Filter = Callable[[Claim], bool]


class HeldOutFold(NamedTuple):
    ids: list[str]
    claims: list[Claim]
    scores: Scores  # without any class that had no other labels
    distinct: Flags  # true for one label of each group of near-copies
    groups: Ints  # equal for near-copies


class _Plan(NamedTuple):
    """A row for each label that counts, in the order of `hashes`."""

    hashes: Ids  # of the ids
    groups: Ints  # the first row among the near-copies that are left out with it
    leaders: Ints  # the first row among all of its near-copies
    sizes: Ints
    scored: Flags

    @property
    def distinct(self) -> Flags:
        return np.asarray(self.leaders == np.arange(len(self.leaders)))


class _Label(NamedTuple):
    row: int
    id: str
    claim: Claim


def held_out_scores(
    ledger: Ledger,
    *,
    without: Filter | None = None,
    only: Filter | None = None,
    sample: int | None = None,
    near_copies: bool = True,
    calibration: Calibration | None = None,
) -> Iterator[HeldOutFold]:
    """Yield the held-out scores of the labels that count, a fold at a time and in no set order.

    `without` picks labels that are left out of every score, such as one source's. `only` picks the labels to score.
    With `sample`, at most so many are scored, at random and one of each group of near-copies.
    With `near_copies` false, a label's near-copies stay in the model, and may speak against it.
    `calibration` stands in for the model's own.

    It scans the ledger twice, or more if that is large and full of copies, and keeps about 100 bytes for each label.
    """
    model = HeldOutModel(ledger.model, ledger.copies, calibration)
    plan = _survey(ledger, model, without, only, near_copies)
    if sample is not None:
        plan = plan._replace(scored=_sampled(plan, sample))
    for groups in _read_groups(ledger, plan):
        for part, fold in _folds(groups):
            learned = [label.claim for label in fold if not (without and without(label.claim))]
            scored = [label for label in fold if plan.scored[label.row]]
            batch, claims = Batch(learned), [label.claim for label in scored]
            scores = model.score_without(
                batch, classes_of(learned), batch if claims == learned else Batch(claims), part
            )
            rows = np.array([label.row for label in scored], np.int64)
            leaders = plan.leaders[rows]
            yield HeldOutFold([label.id for label in scored], claims, scores, leaders == rows, leaders)


def _folds(groups: list[list[_Label]]) -> Iterator[tuple[int, list[_Label]]]:
    """Yield folds of whole groups, each within one part of a refit's sample, and that part."""
    # Dealing the groups out class by class gives each fold the same mix of classes.
    groups.sort(key=lambda group: (class_key(group[0].claim.label or ""), group[0].row))
    parts, step = [part_of(group[0].claim) for group in groups], FOLDS // PARTS
    for part in range(PARTS):
        own = [group for group, its_part in zip(groups, parts, strict=True) if its_part == part]
        for first in range(min(step, len(own))):
            yield part, [label for group in own[first::step] for label in group]


def _survey(
    ledger: Ledger, model: HeldOutModel, without: Filter | None, only: Filter | None, near_copies: bool
) -> _Plan:
    """Scan the ledger to group its near-copies, and meanwhile leave the labels of `without` out of `model`."""
    pages, tokenizer = [], ledger.model.spec.tokenizer
    for ids, claims in counted_pages(ledger.scan(), ledger.ranks):
        if without and (left_out := list(filter(without, claims))):
            model.leave_out(Batch(left_out), classes_of(left_out))
        sizes = np.array(list(map(size_of, claims)), np.int64)
        scored = np.array(list(map(only, claims)) if only else [True] * len(claims), bool)
        pages.append((hash_ids(ids), sizes, scored, signatures(Batch(claims), tokenizer)))
    order = np.argsort(np.concatenate([page[0] for page in pages]))
    hashes, sizes, scored, texts = (np.concatenate(column)[order] for column in zip(*pages, strict=True))
    del pages
    rows = np.arange(len(hashes))
    groups = group_near_copies(texts) if near_copies else rows
    distinct = np.count_nonzero(groups == rows)
    if distinct < _MOST_TEMPLATES and len(rows) >= _COPIES_OF_TEMPLATES * distinct:
        groups = rows
    return _Plan(hashes, _capped(groups, sizes), groups, sizes, scored)


def _capped(groups: Ints, sizes: Ints) -> Ints:
    """Return the groups, with the labels that would make one too large for memory each in a group of its own."""
    order = np.argsort(groups, kind="stable")
    before = np.cumsum(sizes[order]) - sizes[order]
    excess = order[before - before[np.searchsorted(groups[order], groups[order])] > _LARGEST_GROUP]
    capped = groups.copy()
    capped[excess] = excess
    return capped


def _sampled(plan: _Plan, most: int) -> Flags:
    """Return which labels to score: one from each of `most` groups, or of fewer if the texts are long."""
    leaders = np.flatnonzero(plan.scored & plan.distinct)
    # Hashed again, since a large group's first row tends to have a low hash.
    chosen = leaders[np.argsort(mix(plan.hashes[leaders]))[:most]]
    affordable = max(int(np.searchsorted(np.cumsum(plan.sizes[chosen]), 2 * _BUFFERED)), FOLDS)
    return np.isin(np.arange(len(plan.groups)), chosen[:affordable])


def _read_groups(ledger: Ledger, plan: _Plan) -> Iterator[list[list[_Label]]]:
    """Yield the groups that have a label to score, a bufferful at a time.

    A group waits until the scan has passed all of its labels. Those that cannot wait are left for another scan.
    """
    unread = np.isin(plan.groups, plan.groups[plan.scored])
    while unread.any():
        members = np.bincount(plan.groups[unread])
        group_sizes = np.bincount(plan.groups[unread], plan.sizes[unread])
        postponed = np.zeros(len(members), bool)
        waiting: dict[int, list[_Label]] = {}
        complete: list[list[_Label]] = []
        reserved = buffered = 0
        for label in _labels(ledger, plan, unread):
            group = plan.groups.item(label.row)
            if group not in waiting:
                if postponed[group] or (members[group] > 1 and reserved > _BUFFERED):
                    postponed[group] = True
                    continue
                waiting[group], reserved = [], reserved + group_sizes[group]
            waiting[group].append(label)
            if len(waiting[group]) == members[group]:
                complete.append(sorted(waiting.pop(group)))
                reserved, buffered = reserved - group_sizes[group], buffered + group_sizes[group]
            if buffered > _BUFFERED:
                yield complete
                complete, buffered = [], 0
        yield [*complete, *waiting.values()]  # a group is still waiting if one of its labels was removed meanwhile
        unread &= np.isin(plan.groups, np.flatnonzero(postponed))


def _labels(ledger: Ledger, plan: _Plan, wanted: Flags) -> Iterator[_Label]:
    for ids, claims in counted_pages(ledger.scan(), ledger.ranks):
        hashes = hash_ids(ids)
        rows = np.searchsorted(plan.hashes[:-1], hashes)
        found = (plan.hashes[rows] == hashes) & wanted[rows]
        yield from map(_Label._make, compress(zip(rows.tolist(), ids, claims, strict=True), found.tolist()))


def counted_pages(pages: Iterator[Histories], ranks: Mapping[str, int]) -> Iterator[tuple[list[str], list[Claim]]]:
    """Yield the ids and the claims that count, a page at a time. The last page may be empty."""
    ids: list[str] = []
    claims: list[Claim] = []
    characters = 0
    for id, claim in counted_claims(pages, ranks):
        ids.append(id)
        claims.append(claim)
        characters += len(claim.text or "")
        if len(ids) == _PAGE or characters > _PAGE * _CLAIM_OVERHEAD:
            yield ids, claims
            ids, claims, characters = [], [], 0
    yield ids, claims


def classes_of(claims: Sequence[Claim]) -> list[str]:
    return [claim.label or "" for claim in claims]


def size_of(claim: Claim) -> int:
    """Return roughly how many bytes a label takes in memory."""
    return _CLAIM_OVERHEAD + len(claim.text or "") + 100 * len(claim.features or ())
