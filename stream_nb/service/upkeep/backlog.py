"""Whether the learners are working off a backlog, which would outdate a refit or other upkeep at once."""

import time

from stream_nb.service.deployment import Deployment
from stream_nb.service.upkeep.readable import ends_to_reach
from stream_nb.store.state import State

LARGE_SHARE = 0.15  # of the labels
LONGEST_WAIT = 5.0  # seconds; upkeep then goes by its usual schedule, since a backlog can last


class Backlog:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._wait_until: float | None = None
        self.was_empty = False  # at the last look

    def is_empty(self, state: State) -> bool:
        """Return whether the labels have really paused. If the learners are only slow, upkeep would slow them more."""
        self._look(state)
        return self.was_empty

    def is_worth_waiting_for(self, state: State) -> bool:
        """Return whether a large backlog began lately, and has yet to end."""
        self._look(state)
        return self._wait_until is not None and time.monotonic() < self._wait_until

    def _look(self, state: State) -> None:
        """Note whether a backlog has begun or ended."""
        ends, reached = ends_to_reach(self._deployment, state.progress), state.offsets
        unread, now = sum(max(end - reached.get(key, 0), 0) for key, end in ends.items()), time.monotonic()
        if unread > LARGE_SHARE * state.labels:
            self._wait_until = self._wait_until or now + LONGEST_WAIT
        elif not unread or now > (self._wait_until or now):
            self._wait_until = None
        self.was_empty = state.has_read(ends)
