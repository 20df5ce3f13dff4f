"""A server run as a child process: started until ready, stopped in order, and never left behind."""

import random
import re
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar, Self

from filelock import FileLock, Timeout

from stream_nb.errors import Unavailable

HOST = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 30


def port_is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server((HOST, port)):
        return True
    return False


def free_port() -> int:
    """Below the ephemeral range, so that no outgoing connection takes the port while its server restarts."""
    while not port_is_free(port := random.SystemRandom().randrange(12_000, 32_000)):
        pass
    return port


class ChildServer(ABC):
    title: ClassVar[str]
    ready_line: ClassVar[str]
    failure_line: ClassVar[str]

    def __init__(self, directory: Path | str, port: int | None = None) -> None:
        self.directory = Path(directory).absolute()
        self.port = port or free_port()
        self.log = self.directory / f"{self.title.lower()}.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Writes what the server needs into its directory, and returns the command to run there."""

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._started().pid

    def start(self) -> Self:
        """Returns once the server is ready. Its data and port are kept across restarts."""
        if self.running:
            return self
        self.kill()
        try:
            self._claim()
            self._wait_until_ready(self._spawn(self._prepare()))
        except OSError as error:
            self.kill()
            raise Unavailable(f"cannot start {self.title} in {self.directory}: {error}") from None
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self) -> None:
        try:
            if self._process:
                self._process.terminate()
                self.resume()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        self._held.close()
        self._process = None

    def pause(self) -> None:
        self._started().send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._started().send_signal(signal.SIGCONT)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise Unavailable(f"{self.title} is not running; start it first")
        return self._process

    def _claim(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.chmod(0o700)
        try:
            self._held.enter_context(FileLock(self.log.with_suffix(".lock"), timeout=0, thread_local=False))
        except Timeout:
            raise Unavailable(f"another {self.title} is using {self.directory}; stop that one first") from None
        if not port_is_free(self.port):
            raise Unavailable(f"port {self.port} is busy, so {self.title} cannot start; free it or choose another")

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        with self.log.open("wb") as log:
            self._process = self._child(command, stdin=subprocess.DEVNULL, output=log.fileno())
        # The pipe closes however this process ends, SIGKILL included, and the shell then takes the server along.
        guard = ["/bin/sh", "-c", f"read _; kill -KILL {self._process.pid}"]
        self._child(guard, stdin=subprocess.PIPE, output=subprocess.DEVNULL)
        return self._process

    def _child(self, command: list[str], stdin: int, output: int) -> subprocess.Popen[bytes]:
        # A session of its own keeps the terminal's Ctrl-C away, so that workers can be stopped before their servers.
        child = subprocess.Popen(
            command, cwd=self.directory, stdin=stdin, stdout=output, stderr=output, start_new_session=True
        )
        self._held.enter_context(child)
        self._held.callback(child.kill)
        return child

    def _wait_until_ready(self, process: subprocess.Popen[bytes]) -> None:
        # The log says so whatever TLS or passwords the server was given; a client would have to know them.
        deadline = time.monotonic() + START_SECONDS
        while not re.search(self.ready_line, self.log.read_text(errors="replace")):
            if process.poll() is not None:
                raise self._failure()
            if time.monotonic() > deadline:
                raise Unavailable(f"{self.title} was not ready after {START_SECONDS} s; see {self.log}")
            time.sleep(0.02)

    def _failure(self) -> Unavailable:
        lines = [line.strip() for line in self.log.read_text(errors="replace").splitlines() if line.strip()]
        cause = next(
            (line for line in lines if re.search(self.failure_line, line)), lines[-1] if lines else "it exited"
        )
        return Unavailable(f"{self.title} did not start: {cause[:300]} (see {self.log})")
