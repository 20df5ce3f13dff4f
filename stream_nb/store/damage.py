"""The error for a damaged Redis key, and the checksums that reveal one. A value without a checksum passes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from stream_nb.errors import Unavailable
from stream_nb.store.connection import WrongType

MODULUS = 2**31 - 1  # a prime, and small enough for Lua's floating-point sums to be exact
_CHECK_FIELD = ',"check":'


class Damaged(Unavailable):
    """A key does not hold what was written to it. Work waits until a worker has repaired it."""

    def __init__(self, key: str, cause: str) -> None:
        self.key, self.cause = key, cause
        self.finding = f"the Redis key {key} is damaged ({cause})"
        super().__init__(f"{self.finding}; a worker that learns repairs it, so keep one running")


def require(sound: object, key: str, cause: str = "it does not match its checksum") -> None:
    if not sound:
        raise Damaged(key, cause)


@contextmanager
def parsing(key: str) -> Iterator[None]:
    """Raise any failure to make sense of this key as `Damaged`. The error's text is dropped: it may quote documents."""
    try:
        yield
    except WrongType:
        raise Damaged(key, "it has the wrong type") from None
    except (ValueError, TypeError, LookupError, ArithmeticError):
        raise Damaged(key, "it cannot be parsed") from None


def sum_of_counters(counters: Iterable[tuple[str, int]]) -> int:
    """Return a checksum that is linear in the counts, so that a commit adds the checksum of its increments.

    >>> before, added, after = [("a", 1)], [("a", 2), ("b", 5)], [("b", 5), ("a", 3)]
    >>> (sum_of_counters(before) + sum_of_counters(added)) % MODULUS == sum_of_counters(after)
    True
    """
    return sum(xxh3_64_intdigest(name.encode()) * count for name, count in counters) % MODULUS


def sum_of_copies(fingerprints: Sequence[bytes], counts: ArrayLike) -> int:
    """Return the same kind of checksum for many counters whose names are 8-byte hashes already."""
    weights = (np.frombuffer(b"".join(fingerprints), "<u8") % MODULUS).astype(np.int64)
    return int((weights * (np.asarray(counts, np.int64) % MODULUS) % MODULUS).sum() % MODULUS)


def with_checksum(json_object: str) -> str:
    """Return the object with a last field that holds the checksum of the text before it."""
    body = json_object.removesuffix("}")
    return f"{body}{_CHECK_FIELD}{xxh3_64_intdigest(body.encode()) % MODULUS}}}"


def checksum_holds(json_object: str) -> bool:
    body, found, _ = json_object.rpartition(_CHECK_FIELD)
    return not found or with_checksum(body + "}") == json_object
