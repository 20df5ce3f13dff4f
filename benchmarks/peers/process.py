"""A peer as a child process."""

import subprocess
import sys
from pathlib import Path

import msgspec
import platformdirs
from uv import find_uv_bin

from benchmarks.peers.common import READY_LINE, Job
from benchmarks.rig import ONE_THREAD
from stream_nb.local.process import ChildServer

ROOT = Path(__file__).parents[2]
# Quix Streams would hold the project's confluent-kafka and pydantic back, and PyTorch takes gigabytes.
OWN_ENVIRONMENTS = {
    "quix_river": ("quixstreams==3.28.1", "river==0.28.0", "msgspec"),
    "transformer": ("sentence-transformers==6.3.0", "confluent-kafka", "msgspec"),
}


class PeerProcess(ChildServer):
    title = "peer"
    ready_line = READY_LINE
    failure_line = r"^[\w.]+(Exception|Error): "

    def __init__(self, directory: Path, module: str, job: Job) -> None:
        super().__init__(directory)
        self._module, self._job = module, job

    def _prepare(self) -> list[str]:
        (self.directory / "job.json").write_bytes(msgspec.json.encode(self._job))
        variables = [f"{name}={value}" for name, value in {**ONE_THREAD, "PYTHONPATH": ROOT}.items()]
        return ["env", *variables, python_for(self._module), "-m", f"benchmarks.peers.{self._module}", "job.json"]


def python_for(module: str) -> str:
    """Return the interpreter for a peer, after making its environment if it has its own."""
    if module not in OWN_ENVIRONMENTS:
        return sys.executable
    environment = platformdirs.user_cache_path("stream-nb") / "peers" / module
    python, uv = str(environment / "bin/python"), [find_uv_bin(), "--quiet", "--system-certs"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, str(environment)], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, *OWN_ENVIRONMENTS[module]], check=True)
    return python
