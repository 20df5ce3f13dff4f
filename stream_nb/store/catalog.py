"""Which builds a model has: the one that scores, and the one that is catching up to replace it."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain

import msgspec
from msgspec import Struct

from stream_nb.errors import StreamNBError, Unavailable
from stream_nb.spec import Recipe
from stream_nb.store.build import Build, Superseded
from stream_nb.store.connection import Database
from stream_nb.store.damage import Damaged, parsing, require
from stream_nb.store.state import Fence, Plan, Progress

FORMAT = 1
ABANDONED_AFTER = 600  # seconds without a commit, for a build that is being filled


class Head(Struct):
    """The one record that says which of a model's builds are in use."""

    live: str = ""  # the id of the build that scores
    next: str = ""  # the id of the build that is catching up to replace it
    wanted: str = ""  # a recipe that a newly started worker asks for
    notice: str = ""  # why the last rebuild did not happen
    format: int = FORMAT
    kept: str = ""  # the ids of replaced builds whose ledgers stay until one is live again, with spaces between

    @property
    def builds(self) -> list[str]:
        return [*filter(None, (self.live, self.next)), *self.kept.split()]

    @property
    def learning(self) -> str:
        return self.next or self.live

    @property
    def requested_recipe(self) -> Recipe | None:
        return msgspec.json.decode(self.wanted, type=Recipe) if self.wanted else None


class Catalog:
    def __init__(self, database: Database, deployment: str, model: str) -> None:
        self.prefix = f"{{{deployment}:{model}}}"
        self.database, self.model = database.shard_of(self.prefix), model
        self._head, self._builds = f"{self.prefix}:head", f"{self.prefix}:builds"
        self._opened: dict[str, Build] = {}
        self._staged_on: dict[str, object] = {}  # the server's run id, by build

    def head(self) -> Head:
        head = self._read_head()
        if not head.learning and self._last_live():
            head = self._read_head()  # a new model may have become live meanwhile
            require(head.learning, self._head, "it names no build, although there is one")
        return head

    def _read_head(self) -> Head:
        with parsing(self._head):
            head = msgspec.convert(self.database.hash(self._head), Head, strict=False)
            if head.format > FORMAT:
                raise StreamNBError(
                    f"Redis holds {self.model} in format {head.format}, newer than this release; upgrade"
                )
            require(not head.wanted or head.requested_recipe, self._head)
        return head

    def _listed(self) -> list[str]:
        """Return the ids of all builds, oldest first."""
        with parsing(self._builds):
            return list(map(bytes.decode, self.database.call("ZRANGE", self._builds, 0, -1)))

    def _last_live(self) -> str:
        """Return the newest sound build that has been live, or ''. Only a live build is ever settled."""
        for id in reversed(self._listed()):
            with suppress(Superseded, Damaged):
                if self.build(id).state().meta.settled:
                    return id
        return ""

    def audit(self) -> Head:
        """Return the head. Raise `Damaged` if it is, or if the list of builds is."""
        head, listed = self.head(), self._listed()
        if {head.live, head.next} - {"", *listed} and self.head() == head:
            if head.live not in ("", *listed) and not head.next and self._last_live():
                raise Damaged(self._head, "it names a build that never was")
            raise Damaged(self._builds, "it lacks a build that is in use")
        return head

    def repair(self, damage: Damaged) -> None:
        """Mend the head or the list of builds from the other. If the head stays empty, the model is relearned."""
        if damage.key == self._head:
            head = msgspec.structs.asdict(Head(self._last_live()))
            self.database.together(("UNLINK", self._head), ("HSET", self._head, *chain(*head.items())))
            return
        try:
            self._listed()
        except Damaged:
            self.database.call("UNLINK", self._builds)
        named = self._read_head()
        for id in filter(None, (named.live, named.next)):
            self.database.call("ZADD", self._builds, "NX", self._now(), id)

    def build(self, id: str) -> Build:
        return self._opened.get(id) or self._opened.setdefault(id, Build(self.database, self.prefix, id))

    def learning(self) -> Build | None:
        id = self.head().learning
        return self.build(id) if id else None

    def require(self, scoring: bool = False) -> Build:
        head = self.head()
        if not head.learning:
            raise Unavailable(f"Redis holds no model {self.model!r} yet; start `stream-nb worker`")
        return self.build((scoring and head.live) or head.learning)

    @contextmanager
    def staging(self, plan: Plan, fence: Fence, progress: Mapping[str, Progress]) -> Iterator[Build]:
        """Yield a new build that no other process sees. Delete it afterwards unless the block installed it."""
        build = self.build(secrets.token_hex(4))
        self._staged_on[build.id] = self.database.run_id()
        self.database.call("ZADD", self._builds, self._now(), build.id)
        try:
            build.create(plan, fence, progress)
            yield build
        finally:
            del self._staged_on[build.id]
            with suppress(Unavailable):
                if build.id not in self.head().builds:
                    self._delete(build.id)

    def install(self, build: Build, replacing: Head, keeping: Iterable[str] = ()) -> bool:
        """Make it the build that learns. Return False if the head has changed since `replacing` was read.

        Unless a sound live build remains, the builds `keeping` are deleted only once this one is promoted.
        """
        build.state()  # raises if Redis lost the build while it was being filled
        if self.database.run_id() != self._staged_on[build.id]:  # a restart may have lost its latest writes
            raise Superseded
        wanted = "" if replacing.requested_recipe == build.plan.recipe else replacing.wanted
        try:
            live = replacing.live if replacing.live and self.build(replacing.live).state() else ""
        except (Damaged, Superseded):
            live = ""  # no process may begin to score with it
        return self._move(replacing, Head(live, build.id, wanted, kept="" if live else " ".join(keeping)))

    def abandon_live(self, head: Head, keeping: Iterable[str]) -> bool:
        return self._move(head, Head("", head.next, head.wanted, kept=" ".join(keeping)))

    def promote(self, head: Head) -> bool:
        """Make the next build the live one, and delete the others."""
        # `_last_live` goes by this mark, and while labels keep arriving the upkeep may never set it.
        self.database.swap(self.build(head.next).keys.meta, {"settled": "0"}, {"settled": 1})
        return self._move(head, Head(head.next, "", head.wanted))

    def abandon_next(self, head: Head, notice: str) -> bool:
        return self._move(head, Head(head.live, "", "", notice))

    def drop(self) -> None:
        """Delete the model, even a damaged one. This only deletes, which a full Redis still allows."""
        self.database.call("UNLINK", self._head, *self.database.keys_from(f"{self.prefix}:"))

    def exists(self) -> bool:
        try:
            return bool(self.head().learning)
        except Damaged:
            return True

    def want(self, recipe: Recipe | None) -> None:
        """Ask the housekeeper to recount the model by this recipe, or withdraw the request."""
        self.database.swap(self._head, {}, {"wanted": msgspec.json.encode(recipe).decode() if recipe else ""})

    def set_notice(self, notice: str) -> None:
        self.database.swap(self._head, {}, {"notice": notice})

    def collect_garbage(self) -> None:
        """Delete builds left behind by a process that died."""
        now = self._now()
        for id in map(bytes.decode, self.database.call("ZRANGEBYSCORE", self._builds, 0, now - 60)):
            if id not in self.head().builds:
                with suppress(Superseded, Damaged):
                    if now - self.build(id).state().meta.stamp / 1e6 < ABANDONED_AFTER:
                        continue
                self._delete(id)

    def _now(self) -> float:
        """Return the seconds on Redis's clock, which stamps the commits. This machine's may differ."""
        return self.database.clock() / 1e6

    def _move(self, old: Head, new: Head) -> bool:
        expected = {"live": old.live, "next": old.next, "wanted": old.wanted}
        if not self.database.swap(self._head, expected, msgspec.structs.asdict(new)):
            return False
        for id in set(old.builds).difference(new.builds):
            self._delete(id)
        return True

    def _delete(self, id: str) -> None:
        self.build(id).delete()
        self.database.call("ZREM", self._builds, id)
