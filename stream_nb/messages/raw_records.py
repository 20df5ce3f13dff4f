"""Records before decoding, as decoders see them."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

Headers = Sequence[tuple[str, bytes | None]]

VECTOR_STAND_IN = secrets.randbits(61) | 1 << 61 | 1  # secret, so that no record holds it; and no float equals it


class Lines(NamedTuple):
    """Values that each begin with `{` and end with `}`, joined as JSON Lines.

    A line break between those two is valid only outside every JSON value, so no record can reach into the next.
    """

    content: memoryview
    bracketed: Mapping[int, bytes]  # by row, the values that have enough brackets to be nested too deeply
    vectors: Mapping[int, bytes]  # by row, the packed vector that `VECTOR_STAND_IN` replaces in `content`


class RawRecords(Protocol):
    """A batch of records, none of which is a tombstone."""

    @property
    def size(self) -> int: ...

    def longest(self) -> int:
        """Return the size of the largest value."""

    def part(self, start: int, end: int) -> "RawRecords": ...

    def keys(self) -> Sequence[bytes | None]: ...

    def values(self) -> Sequence[bytes]: ...

    def headers_named(self, name: str) -> dict[int, bytes]:
        """Return, by row, the value of the last header with this name. Null values are left out."""

    def lines(self, vector_key: bytes) -> Lines | None:
        """Return the values as JSON Lines, if that is possible and cheaper than `values`.

        Unless `vector_key` is empty, a list of numbers under that quoted name may be taken out, at any depth.
        """


class ListedRecords(RawRecords):
    def __init__(
        self, values: Sequence[bytes], keys: Sequence[bytes | None] = (), headers: Sequence[Headers] = ()
    ) -> None:
        self._values, self._keys, self._headers = values, keys, headers

    @classmethod
    def of(cls, records: Sequence[Any]) -> Self:
        """Wrap kafka-python's records, or dead letters."""
        return cls([r.value or b"" for r in records], [r.key for r in records], [r.headers for r in records])

    @property
    def size(self) -> int:
        return len(self._values)

    def longest(self) -> int:
        return max(map(len, self._values), default=0)

    def part(self, start: int, end: int) -> "ListedRecords":
        return ListedRecords(self._values[start:end], self._keys[start:end], self._headers[start:end])

    def keys(self) -> Sequence[bytes | None]:
        return self._keys or [None] * self.size

    def values(self) -> Sequence[bytes]:
        return self._values

    def headers_named(self, name: str) -> dict[int, bytes]:
        found = (dict(headers).get(name) for headers in self._headers)
        return {row: value for row, value in enumerate(found) if value is not None}

    def lines(self, vector_key: bytes) -> None:
        return None
