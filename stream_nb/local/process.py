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
PORTS = range(12_000, 32_000)  # below the ephemeral range, where no outgoing connection takes one during a restart

_given_ports: set[int] = set()


def port_is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server((HOST, port)):
        return True
    return False


def free_port() -> int:
    """Return an unused port, and never the same one twice: its server may not have bound it yet."""
    while (port := random.SystemRandom().choice(PORTS)) in _given_ports or not port_is_free(port):
        pass
    _given_ports.add(port)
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
        self._cleanup = ExitStack()

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Write what the server needs into its directory, and return the command to run there."""

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._started().pid

    def start(self) -> Self:
        """Start the server and wait until it is ready. Its data and port are kept across restarts."""
        if self.running:
            return self
        self.kill()
        try:
            self._reserve_directory_and_port()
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
        self._cleanup.close()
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

    def _reserve_directory_and_port(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.chmod(0o700)
        try:
            self._cleanup.enter_context(FileLock(self.log.with_suffix(".lock"), timeout=0, thread_local=False))
        except Timeout:
            raise Unavailable(f"another {self.title} is using {self.directory}; stop that one first") from None
        if not port_is_free(self.port):
            raise Unavailable(f"port {self.port} is busy, so {self.title} cannot start; free it or choose another")

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        with self.log.open("wb") as log:
            self._process = self._child(command, stdin=subprocess.DEVNULL, output=log.fileno())
        # The shell's input closes however this process ends, even by SIGKILL; the shell then kills the server.
        guard = ["/bin/sh", "-c", f"read _; kill -KILL {self._process.pid}"]
        self._child(guard, stdin=subprocess.PIPE, output=subprocess.DEVNULL)
        return self._process

    def _child(self, command: list[str], stdin: int, output: int) -> subprocess.Popen[bytes]:
        # A session of its own keeps the terminal's Ctrl-C away, so that workers can be stopped before their servers.
        child = subprocess.Popen(
            command, cwd=self.directory, stdin=stdin, stdout=output, stderr=output, start_new_session=True
        )
        self._cleanup.enter_context(child)
        self._cleanup.callback(child.kill)
        return child

    def _wait_until_ready(self, process: subprocess.Popen[bytes]) -> None:
        # Watch the log instead of connecting, which would need the server's TLS settings and passwords.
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
