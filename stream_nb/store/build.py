"""One build of a model: a ledger, the counts that follow from it, and how far it has read."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import msgspec
from msgspec import Struct

from stream_nb.documents import class_key
from stream_nb.errors import Unavailable
from stream_nb.ledger.exclusions import NO_HORIZON, Horizon
from stream_nb.ledger.source_records import SourceCheck
from stream_nb.model.quality import Measurement
from stream_nb.store.connection import Database, WrongType
from stream_nb.store.damage import Damaged, checksum_holds, parsing, require, sum_of_counters
from stream_nb.store.seal import Seal, check_position, check_sizes, sum_of_offsets
from stream_nb.store.state import Fence, Keys, Meta, Plan, Progress, QualityTotals, State, checked_json

WAITING_AT_ONCE = 1000

_Finding = TypeVar("_Finding", bound=Struct)


class Superseded(Unavailable):
    """The build was replaced, or Redis lost it, while it was in use."""

    def __init__(self) -> None:
        super().__init__("the model was replaced in Redis meanwhile; try again")


class Build:
    def __init__(self, database: Database, prefix: str, id: str) -> None:
        self.database, self.id, self._head = database, id, f"{prefix}:head"
        self.keys = Keys(*(f"{prefix}:{id}:{name}" for name in Keys._fields))
        self.recent_key = f"{prefix}:{id}:recent"  # list: the latest quality totals; begun again if damaged
        # Strings, which no commit touches
        self.lease_key = f"{prefix}:{id}:lease"  # expires
        self._measurement, self._source_check = f"{prefix}:{id}:measurement", f"{prefix}:{id}:sources"

    @cached_property
    def plan(self) -> Plan:
        return self.read_plan()

    def read_plan(self) -> Plan:
        with parsing(self.keys.meta):
            if (stored := self.database.call("HGET", self.keys.meta, "plan")) is None:
                self.state()  # raises `Superseded` if the whole build has gone
            require(stored and checksum_holds(stored.decode()), self.keys.meta, "its plan is missing or garbled")
            return msgspec.json.decode(stored, type=Plan)

    def create(self, plan: Plan, fence: Fence, progress: Mapping[str, Progress]) -> None:
        stamp = self.database.clock()
        for key, reached in progress.items():
            self.database.call("HSET", self.keys.offsets, key, reached.encode())
        seal = Seal(stamp, offsets=sum_of_offsets(progress))
        meta = Meta(stamp, stamp, stamp, fence.encode(), fence.encode(), 0, seal=seal.encode())
        fields = {name: value for name, value in msgspec.structs.asdict(meta).items() if name != "damaged"}
        self.database.swap(self.keys.meta, {}, {"plan": checked_json(plan), **fields})

    def set_origin(self, origin: int) -> None:
        """Change the plan's origin. Safe only before the build is installed, since others cache the plan."""
        self.plan = msgspec.structs.replace(self.plan, origin=origin)
        self.update_meta(self.state(), plan=checked_json(self.plan))

    def delete(self) -> None:
        self.database.call("UNLINK", *self.keys, self.recent_key, self._measurement, self._source_check)

    def state(self) -> State:
        """Raise `Damaged` if the keys' types or sizes are wrong, and `Superseded` if the build has gone."""
        return self._read()[0]

    def position(self) -> State:
        """Return the state of a damaged build, checking only `meta` and `offsets`."""
        return self._read(whole=False)[0]

    def _read(self, *hash_keys: str, whole: bool = True) -> tuple[State, list[list[bytes]]]:
        """Return the state, and these hashes as they were at the same moment."""
        keys = self.keys
        places = [keys.index(key) + 1 for key in (keys.meta, keys.offsets, *hash_keys)]
        reply = self.database.run("state", [*keys, self._head], [self.id, *places])
        in_use, sizes, unsearched, listed_pages, last_commit, meta, offsets, *hashes = reply
        if not meta:
            raise Damaged(keys.meta, "it is missing, or no hash") if in_use else Superseded
        sizes = dict(zip(keys, sizes, strict=True))
        with parsing(keys.offsets):
            progress = {key: Progress(*map(int, value.split())) for key, value in _pairs(offsets).items()}
        with parsing(keys.meta):
            fields = {name: value.decode() for name, value in _pairs(meta).items()}
            state = State(msgspec.convert(fields, Meta, strict=False), progress, sizes[keys.waiting], unsearched)
            check_position(keys, state)
        if whole:
            if state.meta.damaged:
                key, _, cause = state.meta.damaged.partition(" ")
                raise Damaged(key, cause)
            check_sizes(keys, state, sizes, listed_pages, int(last_commit.partition(b"-")[0]))
        return state, hashes

    def quarantine(self, damage: Damaged) -> None:
        """Stop all commits, and make every process that reads the state raise this damage."""
        with suppress(WrongType):  # without a `meta`, they do already
            fence = self.database.call("HGET", self.keys.meta, "fence")
            if fence:
                self.database.swap(self.keys.meta, {"fence": fence}, {"damaged": f"{damage.key} {damage.cause}"})

    def set_seal(self, seal: Seal) -> None:
        self.database.swap(self.keys.meta, {"stamp": str(seal.stamp)}, {"seal": seal.encode()})

    def update_meta(self, state: State, **fields: str | int) -> bool:
        """Set fields of `Meta`. Return False, and set none, if the fence has moved since `state` was read."""
        return self.database.swap(self.keys.meta, {"fence": state.meta.fence}, fields)

    def raise_fence(self, control: int = 0, horizon: Horizon = NO_HORIZON) -> None:
        while True:
            state = self.state()
            raised = Fence(max(state.fence.control, control), max(state.fence.horizon, horizon))
            if raised == state.fence or self.update_meta(state, fence=raised.encode()):
                return

    def copies(self, fingerprints: Sequence[bytes]) -> list[int]:
        """Return how many counted documents have each of these fingerprints of a `Tally`."""
        return self.stamped_copies(fingerprints)[1]

    def stamped_copies(self, fingerprints: Sequence[bytes]) -> tuple[bytes, list[int]]:
        """Return the stamp of the last commit, and `copies` as of that commit."""
        if not fingerprints:
            return b"", []
        keys = self.keys
        with parsing(keys.copies):
            stamp, stored = self.database.together(("HGET", keys.meta, "stamp"), ("HMGET", keys.copies, *fingerprints))
            return stamp or b"", [int(count) if count else 0 for count in stored]

    def documents(self) -> dict[str, int]:
        """Return the number of counted documents in each class, by the name shown."""
        return self.state_and_documents()[1]

    def state_and_documents(self) -> tuple[State, dict[str, int]]:
        keys = self.keys
        state, (classes, spellings) = self._read(keys.classes, keys.spellings)
        counts = _counters(keys.classes, classes, state.seal and state.seal.classes)
        with parsing(keys.spellings):
            names = {key: name.decode() for key, name in _pairs(spellings).items()}
        sound = names.keys() == counts.keys() and all(class_key(name) == key for key, name in names.items())
        require(sound, keys.spellings, "it does not match the classes")
        return state, {names[key]: counts[key] for key in sorted(counts)}

    def quality_sums(self) -> dict[str, int]:
        """Return every test-then-train counter."""
        state, (quality,) = self._read(self.keys.quality)
        return _counters(self.keys.quality, quality, state.seal and state.seal.quality)

    def quality_totals(self) -> QualityTotals:
        with parsing(self.keys.quality):
            sums = self.database.call("HMGET", self.keys.quality, *QualityTotals._fields)
            return QualityTotals(*(int(value or 0) for value in sums))

    def measurement(self) -> Measurement | None:
        return self._read_finding(self._measurement, Measurement)

    def store_measurement(self, measurement: Measurement) -> None:
        self._store_finding(self._measurement, measurement)

    def source_check(self) -> SourceCheck | None:
        return self._read_finding(self._source_check, SourceCheck)

    def store_source_check(self, check: SourceCheck) -> None:
        self._store_finding(self._source_check, check)

    def _read_finding(self, key: str, shape: type[_Finding]) -> _Finding | None:
        """Return what the upkeep last found. A finding that cannot be read counts as none, and is made again."""
        (stored,) = self.database.call("MGET", key)
        try:
            return msgspec.json.decode(stored, type=shape) if stored else None
        except (msgspec.DecodeError, UnicodeError):
            return None

    def _store_finding(self, key: str, finding: Struct) -> None:
        self.database.call("SET", key, msgspec.json.encode(finding))
        if not self.database.call("EXISTS", self.keys.meta):  # the build was deleted meanwhile
            self.database.call("UNLINK", key)

    def quality_history(self) -> list[tuple[int, QualityTotals]]:
        """Return earlier totals, oldest first, each with its time in seconds."""
        scored = self.quality_totals().documents  # first, since the first point comes with the first document
        points = self._quality_points(self.keys.history)
        if scored and not points:
            self.state()  # raises `Superseded` if the whole build has gone
            raise Damaged(self.keys.history, "it is empty")
        return points

    def recent_history(self) -> list[tuple[int, QualityTotals]]:
        """Return the totals after each of the latest commits, like `quality_history`."""
        try:
            return self._quality_points(self.recent_key)
        except Damaged:
            self.database.call("UNLINK", self.recent_key)
            return []

    def _quality_points(self, key: str) -> list[tuple[int, QualityTotals]]:
        with parsing(key):
            stored = self.database.call("LRANGE", key, 0, -1)
            points = [msgspec.json.decode(point, type=tuple[int, int, int, int]) for point in stored]
        return [(seconds, QualityTotals(*totals)) for seconds, *totals in points]

    def waiting(self, unsearched_only: bool) -> dict[str, int]:
        """Return the ids with a late label, and when the search for each one's document ended (0 if it has not)."""
        found: dict[str, int] = {}
        for start in itertools.count(0, WAITING_AT_ONCE):
            page = self.database.call("ZRANGE", self.keys.waiting, start, start + WAITING_AT_ONCE - 1, "WITHSCORES")
            with parsing(self.keys.waiting):
                scores = {id: int(float(score)) for id, score in _pairs(page).items()}
            found |= {id: since for id, since in scores.items() if not (unsearched_only and since)}
            if len(scores) < WAITING_AT_ONCE or (unsearched_only and any(scores.values())):
                break
        return found

    def mark_searched(self, ids: Sequence[str], time: int) -> None:
        if ids:
            self.database.call("ZADD", self.keys.waiting, "XX", *(part for id in ids for part in (time, id)))


def _pairs(flat: list[bytes]) -> dict[str, bytes]:
    return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))


def _counters(key: str, flat: list[bytes], checksum: int | None) -> dict[str, int]:
    with parsing(key):
        counts = {name: int(count) for name, count in _pairs(flat).items()}
    require(min(counts.values(), default=0) >= 0, key, "it has a negative count")
    require(checksum is None or checksum == sum_of_counters(counts.items()), key)
    return counts
