"""Groups records into pages that are bounded in bytes as well as in number."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

PAGE_BYTES = 4_000_000

Item = TypeVar("Item")


def in_pages(
    items: Iterable[Item], most: int, record: Callable[[Item], Any] = lambda item: item
) -> Iterator[list[Item]]:
    """Yield lists of at most `most` items. A list ends early once the values of its records reach `PAGE_BYTES`."""
    remaining = iter(items)
    while True:
        page, size = [], 0
        for item in islice(remaining, most):
            page.append(item)
            if (size := size + len(record(item).value or b"")) >= PAGE_BYTES:
                break
        if not page:
            return
        yield page
