"""The in-memory model that a process scores with. If Redis loses writes, it keeps scoring until they are relearned."""

import threading
import time
from contextlib import suppress

from stream_nb.errors import InvalidInput
from stream_nb.features.vectors.embedding import open_encoder
from stream_nb.messages.gate import Gate
from stream_nb.model.model import Model
from stream_nb.spec import ModelSpec
from stream_nb.store.build import Build, Superseded
from stream_nb.store.catalog import Catalog
from stream_nb.store.damage import Damaged
from stream_nb.store.follower import Diverged, Follower
from stream_nb.store.policy_state import PolicyState
from stream_nb.store.state import State
from stream_nb.thresholds.in_force import is_watched

CHECK_INTERVAL = 0.2
CATCHING_UP_INTERVAL = 0.05
BLOCKING_LEASE = 15.0  # seconds for which a process that is out of touch goes on blocking by its policy's targets


class Replica:
    def __init__(self, catalog: Catalog, spec: ModelSpec) -> None:
        self._catalog, self._spec = catalog, spec
        self._loading = threading.RLock()
        self._latest: Follower | None = None  # of the build that learns
        self._serving: Follower | None = None
        self._served_state: State | None = None
        self._checked = self._followed = time.monotonic()  # the second also advances during a rebuild
        self.changed_at = time.monotonic()  # when the model's builds were last seen to change
        self._seen: tuple[object, ...] = ()
        self._policy_state = PolicyState(catalog, spec) if is_watched(spec) else None
        self.gate = Gate(valid_until=0)

    @property
    def model(self) -> Model | None:
        """Return the model to score with, or None until a build is ready."""
        return self._serving.model if self._serving else None

    @property
    def staleness(self) -> float:
        """Return the seconds since the model was last known to match Redis."""
        return time.monotonic() - self._checked

    def follower(self, build: Build) -> Follower:
        """Return an up-to-date copy of the build's counts."""
        with self._loading:
            latest = self._latest
            if latest is not None and latest.build.id == build.id:
                held, state = latest.model.version, build.state()
                try:
                    if state.meta.version >= held:
                        latest.reach(state)
                        return latest
                except Diverged:
                    pass
            self._latest = None  # free the old copy before loading the new one
            self._latest = Follower(build, self._spec)
            return self._latest

    def follow(self) -> None:
        """Apply Redis's changes for a short while. Call it in a loop, also after `Diverged` or `Superseded`."""
        follower = self.refresh()
        self._share_traffic()
        if follower is None:
            time.sleep(CATCHING_UP_INTERVAL)
            return
        until = time.monotonic() + (CHECK_INTERVAL if follower is self._serving else CATCHING_UP_INTERVAL)
        while (left := until - time.monotonic()) > 0.001 and follower is self._latest:
            follower.wait(left)

    def _share_traffic(self) -> None:
        if self._policy_state:
            self._policy_state.exchange(self.gate)
            self.gate.valid_until = self._followed + BLOCKING_LEASE

    def refresh(self) -> Follower | None:
        """Catch up, and switch to the newest ready build. Return the copy of the build that learns."""
        head = self._catalog.head()
        if not head.learning:
            return None
        if self._serving is None and head.live and head.next:
            live = self._catalog.build(head.live)
            if live.plan.recipe.is_known:
                self._serve(Follower(live, self._spec))
        elif self._serving is not None and head.next and self._serving.build.id == head.live:
            with suppress(Diverged, Superseded, Damaged):  # removals still reach a build that is being replaced
                self._serving.reach(self._serving.build.state())
                self._followed = time.monotonic()
        follower = self.follower(self._catalog.build(head.learning))
        state = follower.build.state()
        if (seen := (head, state.meta.stamp)) != self._seen:
            self._seen, self.changed_at = seen, time.monotonic()
        if not head.next and (follower is self._serving or self._caught_up(follower, state)):
            follower.reach(state)
            if state.meta.version >= follower.model.version or follower is not self._serving:
                self._served_state = state
            self._serve(follower)
            self._checked = self._followed = time.monotonic()
        return follower

    def _serve(self, follower: Follower) -> None:
        """Score with this copy, once its encoder is loaded. That may mean a download, for which no prediction waits."""
        if follower is not self._serving and follower.model.spec.encoder:
            try:
                open_encoder(follower.model.spec)
            except InvalidInput:
                # A process that starts with another encoder in its settings may lack the one that is being replaced.
                if self._serving or follower.build.plan.recipe.encoder == self._spec.encoder:
                    raise
        self._serving = follower

    def _caught_up(self, follower: Follower, state: State) -> bool:
        """Return whether `follower` has learned all that the served copy has, which it may not after a failover."""
        served = self._served_state
        if self._serving is None or served is None:
            return True
        # `served` lags the served copy, so compare versions too, unless Redis's clock was set back behind ours.
        if state.meta.version < self._serving.model.version < self._catalog.database.clock():
            return False
        if self._serving.build.id != follower.build.id and follower.build.plan.began > self._serving.build.plan.began:
            return True
        return state.has_read(served.offsets) and state.swept.control >= served.swept.control
