"""A cache of compiled kernels that is keyed on every source file that a kernel is built from.

numba's own key covers only the kernel's file. A kernel also contains the helpers and constants that it imports, so
after an edit to one of those, two workers could count with different feature ids.
"""

import ast
import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_PACKAGE = Path(__file__).parents[1]


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        digest = source_digest(Path(function.__code__.co_filename))
        # The digest is in the file names too: numba writes its index before the code, and another process
        # could otherwise read the old code in between.
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}.{digest}", digest)


@cache
def source_digest(module: Path) -> str:
    """Return a hash of this module, and of all that it imports from the package, directly or not."""
    sources, pending = set(), [module]
    while pending:
        if (path := pending.pop()) not in sources:
            sources.add(path)
            pending += _imports(path)
    digest = hashlib.sha256(f"bounds checks: {os.environ.get('NUMBA_BOUNDSCHECK')}".encode())
    for path in sorted(sources):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _imports(module: Path) -> list[Path]:
    names = []
    for statement in ast.parse(module.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:  # an imported name may be a module too
            names += [statement.module, *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    paths = (_PACKAGE.parent / f"{name.replace('.', '/')}.py" for name in names)
    return [path for path in paths if path.is_relative_to(_PACKAGE) and path.is_file()]
