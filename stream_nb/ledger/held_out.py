"""Held-out scores for a ledger's labels: what the serving model would say of each had it not learned it.

This is cross-validation by subtraction. A small fold of the labels is unlearned, scored and learned again, in a private
copy of the model. Near-copies share a fold, or each would give the others' label away.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Flags, Ids, Ints
from stream_nb.counts.class_numbers import number_classes
from stream_nb.counts.delta import Calibration
from stream_nb.features.batch import Batch
from stream_nb.features.extract import mix
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.scans import counted_pages, find_rows
from stream_nb.ledger.survey import Filter, Survey, survey_of
from stream_nb.ledger.upkeep import Ledger
from stream_nb.model.calibrated.regression import PARTS, part_of
from stream_nb.model.held_out import HeldOutModel
from stream_nb.model.model import Scores

FOLDS = 51  # so each score comes from a model with at least about 98% of each class's labels
_BUFFERED = 10_000_000  # bytes of labels that are read at once; making or freeing their objects holds the GIL
_LARGEST_GROUP = 5_000_000
_SAMPLE_BYTES = 10_000_000  # of a sample's labels with their near-copies,
_FEWEST_SAMPLED = 1000  # unless that leaves fewer groups than these
# Labels with a few texts, each many times over, come from templates. New documents will be copies too, so they stay.
_MOST_TEMPLATES = 50
_COPIES_OF_TEMPLATES = 5


class HeldOutFold(NamedTuple):
    ids: list[str]
    claims: list[Claim]
    scores: Scores  # without any class that had no other labels
    distinct: Flags  # true for one label of each group of near-copies
    groups: Ints  # equal for near-copies
    part: int  # of a refit's sample
    left_out: list[Claim]  # `claims`, and those of their near-copies that are not scored


class _Plan(NamedTuple):
    """A row for each label that counts, in the order of `hashes`."""

    hashes: Ids  # of the ids
    groups: Ints  # the first row among the near-copies that are left out with it
    leaders: Ints  # the first row among all of its near-copies
    sizes: Ints
    wanted: Flags
    places: Ints  # in the scan, so labels that are stored together have near ones


def held_out_scores(
    ledger: Ledger,
    *,
    only: Filter | None = None,
    sample: int | None = None,
    near_copies: bool = True,
    calibration: Calibration | None = None,
    survey: Survey | None = None,
) -> Iterator[HeldOutFold]:
    """Yield the held-out scores of the labels that count, a fold at a time and in no set order.

    `only` picks the labels to score, from a page of them.
    With `sample`, at most so many are scored, at random and one of each group of near-copies.
    With `near_copies` false, a label's near-copies stay in the model, and may speak against it.
    `calibration` stands in for the model's own.
    An earlier `survey` spares the scan, if it has `groups` and the labels have not changed since.

    It scans the ledger, keeping about 100 bytes for each label, and then reads the labels that it leaves out.
    """
    model = HeldOutModel(ledger.model, ledger.copies, calibration)
    if only or survey is None or survey.groups is None or not survey.is_current(ledger):
        survey = survey_of(ledger, groups=near_copies, only=only)
    plan = _plan(survey, near_copies)
    del survey
    scored = plan.wanted if sample is None else _sampled(plan, sample)
    for wanted in _bufferfuls(plan, scored):
        labels = Claims.joining(list(counted_pages(ledger.scan_claims(plan.hashes[wanted]), ledger.ranks)))
        rows, claims = find_rows(plan.hashes, labels)[0], list(labels)
        for part, fold in _folds(claims, rows, plan.groups[rows], model.documents):
            own = fold[scored[rows[fold]]]
            left_out, asked = ([claims[at] for at in some.tolist()] for some in (fold, own))
            batch, leaders = Batch(left_out), plan.leaders[rows[own]]
            scores = model.score_without(
                batch, classes_of(left_out), batch if len(own) == len(fold) else Batch(asked), part
            )
            ids = [labels.ids[at] for at in own.tolist()]
            yield HeldOutFold(ids, asked, scores, leaders == rows[own], leaders, part, left_out)


def _folds(claims: list[Claim], rows: Ints, groups: Ints, documents: Mapping[str, int]) -> Iterator[tuple[int, Ints]]:
    """Yield folds of whole groups, each within one part of a refit's sample, with that part.

    `documents` has the size of each class. The smaller the share of a class that is here, the fewer folds are needed.
    """
    if not claims:
        return
    numbers, order = {key: number for number, key in enumerate(documents)}, np.lexsort((rows, groups))
    classes = number_classes(classes_of(claims), numbers)
    share = (np.bincount(classes, minlength=len(numbers)) / [documents.get(key, 1) for key in numbers]).max()
    per_part = math.ceil(min(share, 1) * FOLDS / PARTS)
    _, firsts, members = np.unique(groups[order], return_index=True, return_inverse=True)
    parts = np.array([part_of(claims[at]) for at in order[firsts].tolist()])
    # Dealing the groups out class by class gives each fold the same mix of classes.
    turns = np.lexsort((classes[order[firsts]], parts)).argsort()
    folds = (parts * per_part + turns % per_part)[members]
    for fold in np.unique(folds).tolist():
        yield fold // per_part, order[folds == fold]


def _plan(survey: Survey, near_copies: bool) -> _Plan:
    rows, wanted = np.arange(len(survey.hashes)), survey.wanted
    groups = survey.groups if near_copies and survey.groups is not None else rows
    distinct = np.count_nonzero(np.bincount(groups[wanted]))
    if distinct < _MOST_TEMPLATES and np.count_nonzero(wanted) >= _COPIES_OF_TEMPLATES * distinct:
        groups = rows
    return _Plan(survey.hashes, _capped(groups, survey.sizes), groups, survey.sizes, wanted, survey.places)


def _capped(groups: Ints, sizes: Ints) -> Ints:
    """Return the groups, with the labels that would make one too large for memory each in a group of its own."""
    rows = np.flatnonzero((np.bincount(groups, sizes) > _LARGEST_GROUP)[groups])
    order = rows[np.argsort(groups[rows], kind="stable")]
    before = np.cumsum(sizes[order]) - sizes[order]
    excess = order[before - before[np.searchsorted(groups[order], groups[order])] > _LARGEST_GROUP]
    capped = groups.copy()
    capped[excess] = excess
    return capped


def _sampled(plan: _Plan, most: int) -> Flags:
    """Return which labels to score: one from each of `most` groups, or of fewer if the groups are large."""
    leaders = np.flatnonzero(plan.wanted & (plan.leaders == np.arange(len(plan.leaders))))
    # Hashed again, since a large group's first row tends to have a low hash.
    chosen = leaders[np.argsort(mix(plan.hashes[leaders]))[:most]]
    # One flood must not use up the whole allowance.
    costs = np.minimum(np.bincount(plan.groups, plan.sizes)[chosen], _SAMPLE_BYTES // 100)
    affordable = max(int(np.searchsorted(np.cumsum(costs), _SAMPLE_BYTES)), _FEWEST_SAMPLED)
    fitting = max(int(np.searchsorted(np.cumsum(plan.sizes[chosen]), 4 * _SAMPLE_BYTES)), FOLDS)
    scored = np.zeros(len(plan.groups), bool)
    scored[chosen[: min(affordable, fitting)]] = True
    return scored


def _bufferfuls(plan: _Plan, scored: Flags) -> list[Ints]:
    """Return the rows of the groups that have a label to score, in parts that each hold whole groups and fit in memory.

    Labels without near-copies come first, and in the order in which they are stored, so that few pages are read twice.
    """
    members = np.bincount(plan.groups)
    rows = np.flatnonzero(np.bincount(plan.groups, scored).astype(bool)[plan.groups])
    groups = plan.groups[rows]
    rows = rows[np.argsort(plan.places[groups] + len(scored) * (members[groups] > 1))]
    firsts = np.flatnonzero(np.diff(plan.groups[rows], prepend=-1))
    parts = (np.cumsum(plan.sizes[rows]) - plan.sizes[rows])[firsts] // _BUFFERED
    return np.split(rows, firsts[np.flatnonzero(np.diff(parts)) + 1]) if len(rows) else []


def classes_of(claims: Sequence[Claim]) -> list[str]:
    return [claim.label or "" for claim in claims]
