"""Compiled kernels are reused until any file that they are built from changes."""

import shutil
import subprocess
import sys
from pathlib import Path

import stream_nb.native

FILES = {
    "__init__.py": "",
    "constant.py": "STEP = 1",
    "unrelated.py": "",
    "helper.py": """
from stream_nb.constant import (
    STEP,
)
from stream_nb.native.jit import jit_helper

@jit_helper
def advance(number):
    return number + STEP
""",
    "main.py": """
from stream_nb.helper import advance
from stream_nb.native.jit import kernel

@kernel
def run(number):
    return advance(number)
""",
}
REPORT = "from stream_nb.main import run; print(run(10), 'loaded' if run.stats.cache_hits else 'compiled')"


def test_an_edit_to_a_file_that_a_kernel_imports_recompiles_it(tmp_path):
    package = tmp_path / "stream_nb"
    shutil.copytree(Path(stream_nb.native.__file__).parent, package / "native", ignore=lambda *_: ["__pycache__"])

    def run_after(edits):
        for name, source in edits.items():
            (package / name).write_text(source)
        # -B: Python's own cache could miss an edit that keeps the file's size within one second.
        return subprocess.check_output([sys.executable, "-B", "-c", REPORT], cwd=tmp_path, text=True).strip()

    assert run_after(FILES) == "11 compiled"
    assert run_after({"unrelated.py": "OTHER = 1"}) == "11 loaded"
    assert run_after({"helper.py": FILES["helper.py"].replace("+", "-")}) == "9 compiled"
    assert run_after({"constant.py": "STEP = 2"}) == "8 compiled"
