"""The one way a model changes: change some claims, and count the difference."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ints, is_none
from stream_nb.documents import Contents, class_key, respelled
from stream_nb.features.batch import Batch
from stream_nb.ledger.claim import Claim, Histories, counted, merge
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.exclusions import Exclusions


class Revision:
    """What adding `claims` to the `held` histories, and applying `exclusions`, changes."""

    def __init__(self, held: Histories, claims: Claims, ranks: Mapping[str, int], exclusions: Exclusions) -> None:
        undecided = _undecided(held, claims, exclusions)
        self.added = claims.where(~undecided)  # the usual case: the only claim on a new id, so it counts
        self.histories: Histories = {}  # the new history of every other changed id; empty if it is deleted
        self.waiting: list[str] = []  # the ids in `histories` that have a late label with no document yet
        self._arrived = claims.labels
        self._newly_learned: list[Claim] = []  # on ids that had no counted label before
        self._relearned: list[Claim] = []
        self._unlearned: list[Claim] = []

        incoming = claims.where(undecided).by_id()
        excludes = exclusions.cover if exclusions else None
        for id in incoming | held:
            before = held.get(id, [])
            history = merge(before + incoming[id]) if id in incoming else before
            if excludes:
                history = [claim for claim in history if not excludes(id, claim)]
            if history != before:
                self._change(id, history, counted(before, ranks), counted(history, ranks))

    def _change(self, id: str, history: list[Claim], old: Claim | None, new: Claim | None) -> None:
        self.histories[id] = history
        if any(claim.waits for claim in history):
            self.waiting.append(id)
        if old and new and _same_counts(old, new):
            return
        if old:
            self._unlearned.append(old)
        if new:
            (self._relearned if old else self._newly_learned).append(new)

    def __len__(self) -> int:
        """Return the number of ids that changed."""
        return len(self.added) + len(self.histories)

    @property
    def unseen(self) -> int:
        """The number of documents at the start of `batch` that the model has not learned before."""
        return len(self.added) + len(self._newly_learned)

    @cached_property
    def batch(self) -> Batch:
        """The documents to learn, then those to unlearn."""
        others = self._others
        claims = Claims.joining([self.added, Claims.of([""] * len(others), others)]) if others else self.added
        return Batch(Contents(claims.texts, claims.features, claims.vectors, claims.embeddings))

    @property
    def _others(self) -> list[Claim]:
        return self._newly_learned + self._relearned + self._unlearned

    @cached_property
    def classes(self) -> list[str]:
        names: list[str] = self.added.labels  # type: ignore[assignment]
        if not self.histories:
            return names
        others = [claim.label for claim in self._others]
        # A new class keeps the spelling that arrived first, and `batch` is not in order of arrival.
        return respelled([*names, *others], self._arrived)

    @property
    def signs(self) -> Ints:
        signs = np.ones(len(self.batch), np.int64)
        signs[self.unseen + len(self._relearned) :] = -1
        return signs


def _undecided(held: Histories, claims: Claims, exclusions: Exclusions) -> NDArray[np.bool_]:
    """Return which claims share their id with another, may be excluded, or lack a label or a document."""
    undecided = claims.among(held) | exclusions.may_cover(claims) | is_none(claims.labels)
    if not all(claims.texts):
        undecided |= is_none(claims.texts) & is_none(claims.features) & is_none(claims.vectors)
    ordered = np.sort(claims.hashes)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        undecided |= np.isin(claims.hashes, repeated)
    return undecided


def _same_counts(old: Claim, new: Claim) -> bool:
    # True == 1, but a boolean and a number are counted differently.
    return (
        (old.text, old.vector, old.embedding) == (new.text, new.vector, new.embedding)
        and (old.label == new.label or class_key(old.label or "") == class_key(new.label or ""))
        and repr(old.features) == repr(new.features)
    )
