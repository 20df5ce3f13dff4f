"""The control topic's refusals in bounded memory. Only a replay needs the old ones, and it reads them again."""

import sys
import threading
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping

Place = tuple[str, int]  # a partition key and an offset


class Refused(Mapping[Place, str]):
    """One model's reasons by place. `older` is asked about places below those that are still held."""

    def __init__(self, older: Callable[[], "Refused"]) -> None:
        self._older, self._lock = older, threading.Lock()
        # By partition key: the lowest offset that is known here, the refused offsets in order, and their reasons.
        self._held: dict[str, tuple[int, array[int], list[str]]] = {}

    def add(self, key: str, offsets: Iterable[int], reason: str) -> None:
        floor, held, reasons = self._held.setdefault(key, (0, array("q"), []))
        with self._lock:
            for offset in offsets:
                at = bisect_left(held, offset)
                if at < len(held) and held[at] == offset:
                    reasons[at] = sys.intern(reason)
                elif offset >= floor:
                    reasons.insert(at, sys.intern(reason))
                    held.insert(at, offset)

    def inherit(self, other: "Refused") -> None:
        for key, (floor, offsets, reasons) in other._held.items():
            for offset, reason in zip(offsets, reasons, strict=True):
                self.add(key, [offset], reason)
            self._held[key] = max(floor, self._held[key][0]), *self._held[key][1:]

    def forget_older_half(self) -> None:
        for key, (floor, offsets, reasons) in self._held.items():
            half = len(offsets) // 2
            self._held[key] = max(floor, offsets[half] if half else 0), offsets[half:], reasons[half:]

    def get(self, place: Place, default: None = None) -> str | None:  # type: ignore[override]
        key, offset = place
        if key not in self._held:
            return None
        floor, offsets, reasons = self._held[key]
        if offset < floor:
            return self._older().get(place)
        with self._lock:
            at = bisect_left(offsets, offset)
            return reasons[at] if at < len(offsets) and offsets[at] == offset else None

    def __getitem__(self, place: Place) -> str:
        if (reason := self.get(place)) is None:
            raise KeyError(place)
        return reason

    def __iter__(self) -> Iterator[Place]:
        return ((key, offset) for key, (_, offsets, _) in self._held.items() for offset in offsets)

    def __len__(self) -> int:
        return sum(len(offsets) for _, offsets, _ in list(self._held.values()))
