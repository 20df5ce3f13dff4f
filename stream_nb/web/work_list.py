"""The documents that wait for a moderator: found in the predictions topic, grouped, ordered and paged."""

import base64
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from heapq import nlargest
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from stream_nb.clock import now
from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.features.batch import Batch
from stream_nb.features.near_copies import group_near_copies, signatures
from stream_nb.kafka.client import MissingTopic
from stream_nb.ledger.claim import Claim
from stream_nb.messages.prediction import Prediction
from stream_nb.service.deployment import Deployment
from stream_nb.spec import ModelSpec
from stream_nb.web.documents import Documents
from stream_nb.web.feed import Explained, Feed, NearCopy, is_marked, place_of
from stream_nb.web.ledgers import Ledgers, LedgerView
from stream_nb.web.stretch import READING_SECONDS, Stretch

View = Literal["work", "all", "allow", "review", "block", "audit"]
Order = Literal["newest", "riskiest", "least_sure"]
Rank = tuple[float, int, str]  # the highest comes first

# A window is the part of the topic that is ordered as one. These bound its documents, and the records searched.
WINDOW_ENTRIES, WINDOW_RECORDS = 10_000, 1_000_000
DENSE_VIEWS, DENSE_ENTRIES = ("all", "allow"), 1000  # views that most predictions are in
WINDOWS_KEPT = 8
CHECKED_AT_ONCE = 500
MOST_COPIES, COPY_CHARACTERS = 49, 160

_decode_prediction = msgspec.json.Decoder(Prediction).decode


class Page(Struct):
    """A page of the work list."""

    items: list[Explained] = []
    waiting: int = 0
    without_text: int = 0
    since: int | None = None
    searching: bool = False
    older: bool = False
    next: str | None = None


class _Cursor(Struct, array_like=True):
    ends: dict[str, int] | None = None  # of the window; None for the one that follows the topic
    after: Rank | None = None

    @classmethod
    def parse(cls, text: str | None) -> "_Cursor":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(text), type=cls) if text else cls()
        except ValueError:
            raise InvalidInput("`cursor` is not the `next` of a page; leave it out for the first page") from None

    def encode(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()


class _Entry(Struct, gc=False):
    id: str
    timestamp: int
    partition: str
    offset: int
    prediction: bytes
    risk: float
    doubt: float
    origin: Claim | None = None  # this and the next three are set once its document is found
    fingerprint: str = ""
    start: str = ""
    signature: bytes = b""
    erased: bool = False
    next_search: int = 0
    stamp: int = 0  # of its claims, when `labeled` was set
    labeled: bool = False

    def rank(self, order: Order) -> Rank:
        return {"newest": 0.0, "riskiest": self.risk, "least_sure": self.doubt}[order], self.timestamp, self.id


class _Window:
    """The predictions of one model and view in a stretch of the topic. Callers hold `lock`."""

    def __init__(self, deployment: Deployment, model: str, view: View, ends: dict[str, int] | None) -> None:
        self._model, self._spec, self._view = model, deployment.settings.models[model], view
        self._capacity = DENSE_ENTRIES if view in DENSE_VIEWS else WINDOW_ENTRIES
        furthest_behind = DENSE_ENTRIES * len(deployment.catalogs) if view in DENSE_VIEWS else WINDOW_RECORDS // 10
        self.stretch = Stretch(deployment.cluster, deployment.settings.topic("predictions"), furthest_behind, ends)
        self.entries: list[_Entry] = []  # newest first
        self.lock, self._removed_below, self._was_full = threading.Lock(), 0, False

    def goes_back(self) -> bool:
        has_room = not self._was_full and len(self.entries) < self._capacity and self.stretch.records < WINDOW_RECORDS
        return has_room and self.stretch.unread_older > 0

    def read(self) -> None:
        if not self.stretch.locate():
            self.entries, self._was_full = [], False
        for entries in self.stretch.grow(self._parse, self.goes_back):
            self.entries += entries
        self.entries.sort(key=lambda entry: (entry.timestamp, entry.offset), reverse=True)
        self._was_full |= len(self.entries) >= self._capacity
        starts = self.stretch.starts
        for entry in self.entries[self._capacity :]:  # left to the next window
            starts[entry.partition] = max(starts[entry.partition], entry.offset + 1)
        self.entries = [entry for entry in self.entries if entry.offset >= starts[entry.partition]]

    def _parse(self, key: str, record: Any) -> _Entry | None:
        with suppress(ValueError):
            found = _decode_prediction(record.value or b"")
            actions = {"work": ("review", "audit"), "all": (None,)}.get(self._view, (self._view,))
            if found.status != "invalid" and any(is_marked(found, self._model, action) for action in actions):
                first, second = nlargest(2, [*found.probabilities.values(), 0.0, 0.0])
                risk = _risk(found, self._spec)
                return _Entry(found.id, record.timestamp, key, record.offset, record.value, risk, second - first)
        return None

    def find_documents(self, documents: Documents, is_erased: Callable[[str, Claim], bool]) -> None:
        began = now()
        for part in _in_time([entry for entry in self.entries if not entry.origin and entry.next_search <= began]):
            found = []
            for entry, scored in zip(part, documents.find([(e.id, e.timestamp) for e in part]), strict=True):
                entry.next_search = began + max(0, began - entry.timestamp) // 2  # an old one is unlikely to turn up
                if scored:
                    found.append((entry, scored))
            rows = signatures(Batch([scored.excerpt for _, scored in found]), self._spec.tokenizer) if found else ()
            for (entry, scored), row in zip(found, rows, strict=True):
                entry.origin, entry.fingerprint, entry.signature = scored.origin, scored.fingerprint, row.tobytes()
                entry.start = (scored.excerpt.text or "")[:COPY_CHARACTERS]
                entry.erased, entry.stamp = is_erased(entry.id, scored.origin), -1

    def follow_ledger(self, ledger: LedgerView, removed_below: int) -> None:
        """Note which documents are erased or labeled. Only ids whose claims have changed are read."""
        found = [entry for entry in self.entries if entry.origin]
        if removed_below != self._removed_below:
            self._removed_below = removed_below
            for entry in found:
                entry.erased = entry.origin is not None and ledger.removals.cover(entry.id, entry.origin)
        stamps = ledger.stamps([entry.id for entry in found]) if found else []
        for part in _in_time([pair for pair in zip(found, stamps, strict=True) if pair[0].stamp != pair[1]]):
            decisions = ledger.decisions([entry.id for entry, stamp in part if stamp])
            for entry, stamp in part:
                decision = decisions.get(entry.id)
                entry.stamp, entry.labeled = stamp, decision is not None and decision.fingerprint == entry.fingerprint

    def listed(self) -> list[_Entry]:
        """Return each version of a document once. Only an id's last version is work, and only until it is labeled."""
        is_work, latest = self._view == "work", dict[tuple[str, str], _Entry]()
        for entry in self.entries:
            latest.setdefault((entry.id, "" if is_work else entry.fingerprint), entry)
        shown = (entry for entry in latest.values() if entry.origin and entry.stamp >= 0 and not entry.erased)
        return [entry for entry in shown if not (is_work and entry.labeled)]

    def is_searching(self) -> bool:
        unchecked = any(entry.stamp < 0 or not entry.next_search for entry in self.entries)
        return unchecked or self.goes_back() or self.stretch.unread_newer > 0


class WorkList:
    def __init__(self, deployment: Deployment, documents: Documents, ledgers: Ledgers, feed: Feed) -> None:
        self._deployment, self._documents, self._ledgers, self._feed = deployment, documents, ledgers, feed
        self._lock = threading.Lock()
        self._windows: dict[tuple[str, View, str], _Window] = {}  # the latest used is last

    def page(self, model: str, view: View, order: Order, cursor: str | None, limit: int) -> Page:
        """Return the page after `cursor`. Each call searches a little further, so a page may be short or empty."""
        at, control = _Cursor.parse(cursor), self._deployment.control
        window = self._window(model, view, at.ends)
        with window.lock:
            try:
                window.read()
            except MissingTopic:
                return Page()
            control.refresh()
            removed_below, ledger = control.removed_below, self._ledgers.view(model)
            window.find_documents(self._documents, ledger.removals.cover)
            window.follow_ledger(ledger, removed_below)
            listed = sorted(window.listed(), key=lambda entry: entry.rank(order), reverse=True)
            page = Page(
                waiting=sum(not entry.labeled for entry in listed),
                without_text=sum(not entry.origin and entry.next_search > 0 for entry in window.entries),
                since=window.entries[-1].timestamp if window.entries else None,
                searching=window.is_searching(),
                older=window.stretch.unread_older > 0,
            )
            older = _Cursor(dict(window.stretch.starts))
        groups = [group for group in _grouped(listed, view) if at.after is None or group[0].rank(order) < at.after]
        if len(groups) > limit or page.searching:
            page.next = _Cursor(at.ends, groups[:limit][-1][0].rank(order) if groups else at.after).encode()
        elif page.older:
            page.next = older.encode()
        chosen = [(_decode_prediction(group[0].prediction), group[0].timestamp) for group in groups[:limit]]
        page.items = self._feed.explain_published(model, chosen)
        for item, group in zip(page.items, groups, strict=False):
            item.copies = [
                NearCopy(e.id, place_of(e.origin), e.origin.author, e.fingerprint, e.start)
                for e in group[1:]
                if e.origin
            ]
        return page

    def _window(self, model: str, view: View, ends: dict[str, int] | None) -> _Window:
        with self._lock:
            key = model, view, repr(ends)
            window = self._windows.pop(key) if key in self._windows else _Window(self._deployment, model, view, ends)
            self._windows = dict([*self._windows.items(), (key, window)][-WINDOWS_KEPT:])
            return window


def _in_time(items: list[Any]) -> Iterator[list[Any]]:
    """Yield the items in parts, until they or the time run out. The next request does the rest."""
    deadline = time.monotonic() + READING_SECONDS
    for start in range(0, len(items), CHECKED_AT_ONCE):
        yield items[start : start + CHECKED_AT_ONCE]
        if time.monotonic() > deadline:
            return


def _grouped(entries: list[_Entry], view: View) -> list[list[_Entry]]:
    """Return groups of near-copies, in the order of their first entries. Only work is grouped."""
    if view != "work" or not entries:
        return [[entry] for entry in entries]
    rows = np.frombuffer(b"".join(entry.signature for entry in entries), np.uint8).reshape(len(entries), -1)
    groups, filling = list[list[_Entry]](), dict[int, list[_Entry]]()
    for entry, leader in zip(entries, group_near_copies(rows).tolist(), strict=True):
        if leader not in filling or len(filling[leader]) > MOST_COPIES:
            filling[leader] = []
            groups.append(filling[leader])
        filling[leader].append(entry)
    return groups


def _risk(prediction: Prediction, spec: ModelSpec) -> float:
    """Return the prediction's `risk`, or else the probability of the classes that the policy names."""
    if prediction.risk is not None:
        return prediction.risk
    named = set(map(class_key, [*spec.policy.block, *spec.policy.review])) if spec.policy else set()
    return sum(share for name, share in prediction.probabilities.items() if class_key(name) in named)
