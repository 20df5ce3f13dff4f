"""The one way a model changes: change some claims, and count the difference."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from stream_nb.model.claims import Claim, Entries, counted, merge
from stream_nb.model.documents import class_key
from stream_nb.model.exclusions import Exclusions


class Revision:
    """What adding `claims` (one for each of `ids`) to the `held` entries, and applying `exclusions`, changes."""

    def __init__(
        self,
        held: Entries,
        ids: Sequence[str],
        claims: Sequence[Claim],
        ranks: Mapping[str, int],
        exclusions: Exclusions,
    ) -> None:
        self.entries: Entries = {}  # those that changed; an empty one is deleted
        self.unlearned: list[Claim] = []
        self.learned: list[Claim] = []
        self.relearned_rows: list[int] = []  # of `learned`: documents that the model had seen before
        self.waiting: list[str] = []  # changed entries that have a waiting claim

        incoming: Entries = {}
        for id, claim in zip(ids, claims, strict=True):
            incoming.setdefault(id, []).append(claim)
        for id in held:
            incoming.setdefault(id, [])

        excludes = exclusions.cover if exclusions else None
        for id, entry in incoming.items():
            before = held.get(id)
            if before or len(entry) > 1:
                entry = merge([*(before or ()), *entry])
            if excludes:
                entry = [claim for claim in entry if not excludes(id, claim)]
            if not before and len(entry) == 1 and (only := entry[0]).text is not None and only.label is not None:
                self.entries[id] = entry  # most ids: one claim, with nothing to decide
                self.learned.append(only)
                continue
            if entry == before or not (entry or before):
                continue
            self.entries[id] = entry
            new = counted(entry, ranks)
            if (new is None or len(entry) > 1) and any(claim.waits for claim in entry):
                self.waiting.append(id)
            if before and (old := counted(before, ranks)):
                if new and _same_counts(old, new):
                    continue
                self.unlearned.append(old)
                if new:
                    self.relearned_rows.append(len(self.learned))
            if new:
                self.learned.append(new)

    @cached_property
    def documents(self) -> list[Claim]:
        return self.learned + self.unlearned

    @cached_property
    def classes(self) -> list[str]:
        return [claim.label or "" for claim in self.documents]

    @property
    def signs(self) -> list[int]:
        return [1] * len(self.learned) + [-1] * len(self.unlearned)


def _same_counts(old: Claim, new: Claim) -> bool:
    # True == 1, but a boolean and a number are counted differently.
    return (
        class_key(old.label or "") == class_key(new.label or "")
        and old.text == new.text
        and repr(old.features) == repr(new.features)
    )
