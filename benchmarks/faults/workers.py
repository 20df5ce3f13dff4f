"""The workers under test. None may exit unasked, print a traceback, or flood its log."""

import json
import os
import shutil
import signal
import time
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import stream_nb
from benchmarks.faults.waiting import Violation, wait_until_none
from stream_nb.local.own_process import OwnProcess
from stream_nb.local.process import HOST, free_port

PACKAGE = Path(stream_nb.__file__).parent
USUAL_NUMBER = 3
STOP_SECONDS = 20

# Every document has all these headers. A worker passes on those that spell its number in binary, to sign its output.
SIGNATURE_HEADERS = [f"bit{place}" for place in range(7)]

OFFSET_CHECKS = {
    "service/learning/slices.py": ("raise Behind", "pass"),
    "store/lua/commit.lua": ("unchanged(offsets, offsets_read, new_offsets)", "true"),
    # Meant for compaction, but it too would stop a worker that skipped records.
    "service/learning/committed_offsets.py": ("if marked_origin == origin and", "if False and"),
}


def copy_without_offset_check(directory: Path) -> Path:
    package = Path(shutil.copytree(PACKAGE, directory / PACKAGE.name))
    for name, (check, replacement) in OFFSET_CHECKS.items():
        source = (package / name).read_text()
        if source.count(check) != 1:
            raise LookupError(f"{name} no longer holds `{check}` exactly once; update OFFSET_CHECKS")
        (package / name).write_text(source.replace(check, replacement))
    return package


class Worker(OwnProcess):
    title = "worker"
    ready_line = ""  # `start` does not wait, so that faults also meet workers that are starting

    def __init__(self, directory: Path, number: int, variables: dict[str, str]) -> None:
        port = free_port()
        signature = [name for place, name in enumerate(SIGNATURE_HEADERS) if number >> place & 1]
        own = {"STREAM_NB_METRICS_PORT": str(port), "STREAM_NB_PASS_HEADERS": json.dumps(signature)}
        super().__init__(directory / f"worker-{number}", ["worker"], variables | own, port)
        self.name, self._began = self.directory.name, time.monotonic()

    @property
    def exit_status(self) -> int | None:
        return self._started().poll()

    @property
    def ready(self) -> bool:
        return self._get("/readyz") is not None

    def metrics(self) -> dict[str, float] | None:
        """Return each sample by its name and labels, or None if the worker does not answer."""
        text = self._get("/metrics")
        samples = (line.rpartition(" ") for line in (text or "").splitlines() if not line.startswith("#"))
        return None if text is None else {name: float(value) for name, _, value in samples}

    def _get(self, path: str) -> str | None:
        with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, self.port, timeout=5)) as connection:
            connection.request("GET", path)
            if (response := connection.getresponse()).status == HTTPStatus.OK:
                return response.read().decode()
        return None

    def lines(self) -> list[str]:
        return self.log.read_text().splitlines()

    def require_tidy_log(self) -> None:
        lines = self.lines()
        if stray := [line for line in lines if not line.startswith("{") or '"stack":' in line]:
            raise Violation(f"{self.name} logged {stray[0]}")
        if len(lines) > 30 + time.monotonic() - self._began:
            raise Violation(f"{self.name} flooded its log with {len(lines)} lines")

    def require_refusal(self, *words: str) -> None:
        """Require that the worker stops by itself, with these words in its last log line."""
        wait_until_none(lambda: self.running and f"{self.name} has not stopped")
        last = "".join(self.lines()[-1:])
        if self.exit_status != 1 or not all(word in last for word in words):
            raise Violation(f"{self.name} should have stopped with {words}, but exited {self.exit_status}: {last}")


class Workers:
    def __init__(self, directory: Path, config: Path, package: Path) -> None:
        self._directory = directory
        self._variables = {"STREAM_NB_CONFIG": str(config), "PYTHONPATH": str(package.parent)}
        self._variables["OPENBLAS_NUM_THREADS"] = "1"  # idle BLAS threads spin
        self._started: list[Worker] = []
        self.live: list[Worker] = []
        self.violation: str | None = None  # found by another thread

    def start_outsider(self, **variables: str) -> Worker:
        """Start a worker that may exit, so it is not added to `live`."""
        self._started.append(Worker(self._directory, len(self._started) + 1, self._variables | variables))
        return self._started[-1].start()

    def add(self) -> None:
        self.live.append(self.start_outsider())

    def replenish(self) -> None:
        while len(self.live) < USUAL_NUMBER:
            self.add()

    def kill(self, worker: Worker) -> None:
        self.require_alive()
        self.live.remove(worker)
        worker.kill()

    def terminate(self, worker: Worker) -> None:
        self.require_alive()
        self.live.remove(worker)
        os.kill(worker.pid, signal.SIGTERM)
        wait_until_none(lambda: worker.running and f"{worker.name} has not obeyed SIGTERM", STOP_SECONDS)
        if worker.exit_status != 0 and worker.lines():  # with no line yet, it may have had no handler either
            raise Violation(f"{worker.name} exited {worker.exit_status} on SIGTERM: {worker.lines()[-1]}")

    def require_all_to_refuse(self, *words: str) -> None:
        while self.live:
            self.live.pop().require_refusal(*words)

    def require_alive(self) -> None:
        if self.violation:
            raise Violation(self.violation)
        for worker in self.live:
            if not worker.running:
                raise Violation(f"{worker.name} exited {worker.exit_status} unasked: {worker.lines()[-1:]}")

    def require_tidy_logs(self) -> None:
        for worker in self._started:
            worker.require_tidy_log()

    def wait_until_ready(self) -> None:
        def complaint() -> str | None:
            self.require_alive()
            return next((f"{worker.name} is not ready" for worker in self.live if not worker.ready), None)

        wait_until_none(complaint)

    def wait_until_none_is_ready(self) -> None:
        def complaint() -> str | None:
            self.require_alive()
            return next((f"{worker.name} still says ready" for worker in self.live if worker.ready), None)

        wait_until_none(complaint)

    def close(self) -> None:
        for worker in self._started:
            worker.kill()
