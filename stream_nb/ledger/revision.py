"""The one way a model changes: change some claims, and count the difference."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ints, is_none
from stream_nb.documents import Contents, class_key, respelled
from stream_nb.features.batch import Batch
from stream_nb.ledger.claim import Claim, Entries, counted, merge
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.exclusions import Exclusions


class Revision:
    """What adding `claims` to the `held` entries, and applying `exclusions`, changes."""

    def __init__(self, held: Entries, claims: Claims, ranks: Mapping[str, int], exclusions: Exclusions) -> None:
        undecided = _undecided(held, claims, exclusions)
        self.added = claims.where(~undecided)  # most claims: each is the whole entry of a new id, and counts
        self.entries: Entries = {}  # the others that changed; an empty one is deleted
        self.waiting: list[str] = []  # those of them that have a waiting claim
        self._arrived = claims.labels
        self._met: list[Claim] = []  # learned, on documents that did not count before
        self._relearned: list[Claim] = []
        self._unlearned: list[Claim] = []

        incoming = claims.where(undecided).by_id()
        excludes = exclusions.cover if exclusions else None
        for id in incoming | held:
            before = held.get(id, [])
            entry = merge(before + incoming[id]) if id in incoming else before
            if excludes:
                entry = [claim for claim in entry if not excludes(id, claim)]
            if entry != before:
                self._change(id, entry, counted(before, ranks), counted(entry, ranks))

    def _change(self, id: str, entry: list[Claim], old: Claim | None, new: Claim | None) -> None:
        self.entries[id] = entry
        if any(claim.waits for claim in entry):
            self.waiting.append(id)
        if old and new and _same_counts(old, new):
            return
        if old:
            self._unlearned.append(old)
        if new:
            (self._relearned if old else self._met).append(new)

    def __len__(self) -> int:
        """The number of ids that changed."""
        return len(self.added) + len(self.entries)

    @property
    def unseen(self) -> int:
        """How many of the documents, from the first on, the model meets for the first time."""
        return len(self.added) + len(self._met)

    @cached_property
    def batch(self) -> Batch:
        """The documents to learn, then those to unlearn."""
        texts, features = self.added.texts, self.added.features
        if others := self._others:
            texts, features = texts + [claim.text for claim in others], features + [claim.features for claim in others]
        return Batch(Contents(texts, features))

    @property
    def _others(self) -> list[Claim]:
        return self._met + self._relearned + self._unlearned

    @cached_property
    def classes(self) -> list[str]:
        names: list[str] = self.added.labels  # type: ignore[assignment]
        if not self.entries:
            return names
        others = [claim.label for claim in self._others]
        return respelled([*names, *others], self._arrived)  # by order of arrival, which the documents have lost

    @property
    def signs(self) -> Ints:
        signs = np.ones(len(self.batch), np.int64)
        signs[self.unseen + len(self._relearned) :] = -1
        return signs


def _undecided(held: Entries, claims: Claims, exclusions: Exclusions) -> NDArray[np.bool_]:
    """The claims that have rivals, that may be excluded, or that give nothing to learn."""
    undecided = claims.among(held) | exclusions.may_cover(claims) | is_none(claims.labels)
    if not all(claims.texts):
        undecided |= is_none(claims.texts) & is_none(claims.features)
    ordered = np.sort(claims.hashes)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        undecided |= np.isin(claims.hashes, repeated)
    return undecided


def _same_counts(old: Claim, new: Claim) -> bool:
    # True == 1, but a boolean and a number are counted differently.
    return (
        old.text == new.text
        and (old.label == new.label or class_key(old.label or "") == class_key(new.label or ""))
        and repr(old.features) == repr(new.features)
    )
