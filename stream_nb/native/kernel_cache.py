"""A cache of compiled kernels that is keyed on every source file that a kernel is built from.

numba's own key covers only the kernel's file. A kernel also contains the helpers and constants that it imports, so
after an edit to one of those, two workers could count with different feature ids.
"""

import ast
import hashlib
import logging
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime.nrt import rtsys

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]
# Parsing whole files for these would take a tenth of a second at every start.
_IMPORT = re.compile(r"^(?:from|import) stream_nb[^(\n]*(?:\([^)]*\))?", re.MULTILINE)


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        digest = source_digest(Path(function.__code__.co_filename))
        # The digest is in the file names too: numba writes its index before the code, and another process
        # could otherwise read the old code in between.
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}.{digest}", digest)
        self._function_name = function.__name__

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load a kernel without first loading the compiler's tables and SciPy, as numba would for half a second."""
        rtsys.initialize(target_context)
        found = None
        with self._guard_against_spurious_io_errors():
            found = self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        if found is None:
            log.debug("compiling %s", self._function_name)
        return found


@cache
def source_digest(module: Path) -> str:
    """Return a hash of this module, and of all that it imports from the package, directly or not."""
    sources, pending = set(), [module]
    while pending:
        if (path := pending.pop()) not in sources:
            sources.add(path)
            pending += _imports(path)
    digest = hashlib.sha256(f"bounds checks: {os.environ.get('NUMBA_BOUNDSCHECK')}".encode())
    for path in sorted(sources - {Path(__file__)}):
        digest.update(_read(path))
    return digest.hexdigest()[:16]


_read = cache(Path.read_bytes)


@cache
def _imports(module: Path) -> list[Path]:
    names = []
    for statement in ast.parse("\n".join(_IMPORT.findall(_read(module).decode()))).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:  # an imported name may be a module too
            names += [statement.module, *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    paths = (_PACKAGE.parent / f"{name.replace('.', '/')}.py" for name in names)
    return [path for path in paths if path.is_file()]
