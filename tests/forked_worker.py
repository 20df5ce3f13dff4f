"""A worker in a process that is forked from one which has loaded its libraries and kernels.

Loading them takes seconds of CPU, and the tests start hundreds of workers. The fault run, and the tests of
probes, security and the local commands, start theirs as users do.
"""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress

from stream_nb.local.own_process import WorkerProcess

FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(["tests.worker_preload"])


class ForkedWorker(WorkerProcess):
    def __init__(self, directory, variables, role):
        super().__init__(directory, variables, role)
        self._variables, self._role = variables, role

    def _child(self, command, stdin, output):
        if command is not self._command:
            return super()._child(command, stdin, output)
        child = Fork(target=run_worker, args=(self._role, os.environ | self._variables, self.log), daemon=True)
        child.start()
        self._cleanup.callback(child.join)
        self._cleanup.callback(child.kill)
        return child


class Fork(FORK_SERVER.Process):
    """With the methods of `subprocess.Popen` that a `ChildServer` uses."""

    def poll(self):
        return self.exitcode

    def wait(self, seconds):
        self.join(seconds)
        if self.is_alive():
            raise subprocess.TimeoutExpired(self.name, seconds)

    def send_signal(self, number):
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def run_worker(role, environment, log):
    from stream_nb.cli.main import main

    os.setsid()
    os.chdir(log.parent)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv[1:] = "worker", "--role", role
    main()
