"""stream-nb's own worker or console as a child process."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from stream_nb.local.process import ChildServer


class OwnProcess(ChildServer):
    """A stream-nb command that runs and logs in `directory`, with `variables` added to the inherited environment."""

    failure_line = r'^error: |"level":"error"'

    def __init__(
        self, directory: Path | str, arguments: Sequence[str], variables: Mapping[str, str], port: int | None = None
    ) -> None:
        super().__init__(directory, port)
        assignments = [f"{name}={value}" for name, value in variables.items()]
        self._command = ["env", *assignments, sys.executable, "-m", "stream_nb", *arguments]

    def _prepare(self) -> list[str]:
        return self._command


class WorkerProcess(OwnProcess):
    title = "worker"
    ready_line = "worker of .* started"

    def __init__(self, directory: Path | str, variables: Mapping[str, str], role: str = "all") -> None:
        super().__init__(directory, ["worker", "--role", role], variables)


class ConsoleProcess(OwnProcess):
    title = "console"
    ready_line = "console at http"

    def __init__(self, directory: Path | str, variables: Mapping[str, str], port: int) -> None:
        super().__init__(directory, ["serve", "--port", str(port)], variables, port)
