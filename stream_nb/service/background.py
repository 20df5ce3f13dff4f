"""Work that repeats on threads of its own, and waits out outages."""

import threading
from collections.abc import Callable, Mapping
from typing import TypeVar

from stream_nb.errors import Unavailable
from stream_nb.logs import report_outage
from stream_nb.service.deployment import Deployment
from stream_nb.store.build import Superseded
from stream_nb.store.follower import Diverged
from stream_nb.store.replica import Replica

RETRY_INTERVAL = 0.5
QUIET_RELOADS = 100  # in a row; a few are normal when a build is replaced

Result = TypeVar("Result")


class Stopped(Exception):
    pass


class Background:
    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self.stopping = threading.Event()

    def retry(self, work: Callable[[], Result], still_assigned: Callable[[], bool] = lambda: True) -> Result:
        """Call `work` until it succeeds. Raise `Stopped` on shutdown, or once `still_assigned` returns false."""
        reloads = 0
        while still_assigned() and not self.stopping.is_set():
            try:
                return work()
            except (Superseded, Diverged):
                if (reloads := reloads + 1) > QUIET_RELOADS:
                    report_outage(Unavailable("the model in Redis cannot be loaded whole; run `stream-nb rebuild`"))
                self.stopping.wait(0.05)
            except Unavailable as error:
                report_outage(error)
                self.stopping.wait(RETRY_INTERVAL)
        raise Stopped

    def repeat(self, name: str, work: Callable[[], object], pause: float) -> None:
        def loop() -> None:
            try:
                while not self.stopping.wait(pause):
                    self.retry(work)
            except Stopped:
                pass
            except Exception as error:
                self._on_failure(error)

        threading.Thread(target=loop, name=name, daemon=True).start()

    def follow_models(self, deployment: Deployment) -> Mapping[str, Replica]:
        """Return a replica of each model, with a thread that keeps it up to date."""
        models = deployment.settings.models
        replicas = {name: Replica(deployment.catalogs[name], spec) for name, spec in models.items()}
        for name, replica in replicas.items():
            self.repeat(f"follow {name}", replica.follow, 0)
        return replicas
