"""Work that repeats on threads of its own, and waits out outages."""

import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import TypeVar

from stream_nb.errors import Unavailable
from stream_nb.logs import report_outage
from stream_nb.service.deployment import Deployment
from stream_nb.service.progress import Task
from stream_nb.store.build import Superseded
from stream_nb.store.follower import Diverged
from stream_nb.store.replica import Replica

# Seconds, for `sys.setswitchinterval`. A prediction gives up the GIL dozens of times, and each time waits this long for
# every thread that is busy.
SWITCH_INTERVAL = 0.0002
RETRY_INTERVAL = 0.5
QUIET_RELOADS = 100  # in a row; a few are normal when a build is replaced

Result = TypeVar("Result")


class Stopped(Exception):
    pass


class Background:
    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self.stopping = threading.Event()
        self.tasks: dict[str, Task] = {}

    def retry(
        self, work: Callable[[], Result], still_assigned: Callable[[], bool] = lambda: True, task: Task | None = None
    ) -> Result:
        """Call `work` until it succeeds. Raise `Stopped` on shutdown, or once `still_assigned` returns false."""
        reloads, report = 0, task.fail if task else report_outage
        while still_assigned() and not self.stopping.is_set():
            try:
                with task.working_here() if task else nullcontext():
                    return work()
            except (Superseded, Diverged):
                if (reloads := reloads + 1) > QUIET_RELOADS:
                    report(Unavailable("the model in Redis cannot be loaded whole; run `stream-nb rebuild`"))
                self.stopping.wait(0.05)
            except Unavailable as error:
                report(error)
                self.stopping.wait(RETRY_INTERVAL)
        raise Stopped

    def repeat(self, name: str, work: Callable[[], object], pause: float, watched: bool = True) -> None:
        """Call `work` again and again on a new thread. If it is `watched`, its progress is kept in `tasks`."""

        def loop() -> None:
            try:
                while not self.stopping.wait(pause):
                    self.retry(work, task=task)
                    task.advance()
            except Stopped:
                pass
            except Exception as error:
                self._on_failure(error)

        thread = threading.Thread(target=loop, name=name, daemon=True)
        task = Task(name, thread)
        if watched:
            self.tasks[name] = task
        thread.start()

    def follow_models(self, deployment: Deployment) -> Mapping[str, Replica]:
        """Return a replica of each model, with a thread that keeps it up to date."""
        models = deployment.settings.models
        replicas = {name: Replica(deployment.catalogs[name], spec) for name, spec in models.items()}
        for name, replica in replicas.items():
            self.repeat(f"follow {name}", replica.follow, 0)
        return replicas
