"""A batch of claims stored by column, which saves making a Python object for each."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress
from operator import attrgetter, iadd
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_nb.arrays import Ids, Ints
from stream_nb.documents import respelled
from stream_nb.ledger.claim import Claim, Histories

TIME, PARTITION, OFFSET, TIMESTAMP = range(4)  # columns of `Claims.numbers`

_ONE = np.uint64(1)
_numbers_of = attrgetter("time", "partition", "offset", "timestamp")
_LISTED_FIELDS = "log", "source", "label", "text", "features", "author", "labels", "vector", "embedding"


def hash_ids(ids: Sequence[str]) -> Ids:
    """Return each id's 64-bit hash, which is never 0. Redis stores these, so they must not change."""
    return np.maximum(np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64, len(ids)), _ONE)


class Claims(Struct, dict=True, eq=False):
    """A row for each claim, beside its id. The columns are the fields of `Claim`."""

    numbers: Ints
    ids: list[str]
    logs: list[str]
    sources: list[str | None]
    labels: list[str | None]
    texts: list[str | None]
    features: list[dict[str, Any] | None]
    authors: list[str | None]
    message_labels: list[dict[str, str | None] | None]  # `Claim.labels`
    vectors: list[bytes | None]
    embeddings: list[bytes | None]

    @classmethod
    def of(cls, ids: Sequence[str] = (), claims: Sequence[Claim] = ()) -> Self:
        numbers = np.fromiter(chain.from_iterable(map(_numbers_of, claims)), np.int64).reshape(-1, 4)
        return cls(numbers, list(ids), *(list(map(attrgetter(name), claims)) for name in _LISTED_FIELDS))

    @classmethod
    def of_histories(cls, histories: Histories) -> Self:
        return cls.of(
            [id for id, history in histories.items() for _ in history], list(chain.from_iterable(histories.values()))
        )

    @classmethod
    def joining(cls, parts: Sequence["Claims"]) -> "Claims":
        parts = [part for part in parts if len(part)]
        if len(parts) <= 1:
            return parts[0] if parts else NO_CLAIMS
        columns = zip(*(part.lists for part in parts), strict=True)
        return cls(np.concatenate([part.numbers for part in parts]), *map(list, map(chain.from_iterable, columns)))

    @property
    def lists(self) -> tuple[list[Any], ...]:
        return (
            self.ids,
            self.logs,
            self.sources,
            self.labels,
            self.texts,
            self.features,
            self.authors,
            self.message_labels,
            self.vectors,
            self.embeddings,
        )

    @property
    def any_without_document(self) -> bool:
        return any(self.message_labels)

    @cached_property
    def hashes(self) -> Ids:
        return hash_ids(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Claim]:
        times, *places = self.numbers.T.tolist()
        return map(Claim, times, self.logs, *places, *self.lists[2:])

    def __getitem__(self, row: int) -> Claim:
        time, partition, offset, timestamp = self.numbers[row].tolist()
        return Claim(time, self.logs[row], partition, offset, timestamp, *(column[row] for column in self.lists[2:]))

    def extended(self, more: "Claims") -> "Claims":
        """Return these claims followed by `more`. This batch's lists are extended in place, so do not use it again."""
        if not len(self):
            return more
        return Claims(np.concatenate([self.numbers, more.numbers]), *map(iadd, self.lists, more.lists))

    def part(self, start: int, end: int) -> "Claims":
        if end - start >= len(self) and not start:
            return self
        return Claims(self.numbers[start:end], *(column[start:end] for column in self.lists))

    def take(self, rows: Ints) -> "Claims":
        listed = rows.tolist()
        return Claims(self.numbers[rows], *(list(map(column.__getitem__, listed)) for column in self.lists))

    def where(self, chosen: NDArray[np.bool_]) -> "Claims":
        if (count := np.count_nonzero(chosen)) in (0, len(self)):
            return self if count else NO_CLAIMS
        if 3 * count < len(self):
            return self.take(np.flatnonzero(chosen))
        flags = chosen.tolist()
        return Claims(self.numbers[chosen], *(list(compress(column, flags)) for column in self.lists))

    def among(self, ids: "Histories | set[str]") -> NDArray[np.bool_]:
        """Return which claims are on one of these ids."""
        return np.fromiter(map(ids.__contains__, self.ids), bool, len(self)) if ids else np.zeros(len(self), bool)

    def respelled(self, classes: Iterable[str]) -> "Claims":
        """Return the claims with their classes spelled as in `classes`, so that a copied ledger keeps its names."""
        return replace(self, labels=respelled(self.labels, classes))

    def by_id(self) -> Histories:
        histories: Histories = {}
        for id, claim in zip(self.ids, self, strict=True):
            histories.setdefault(id, []).append(claim)
        return histories


NO_CLAIMS = Claims.of()
