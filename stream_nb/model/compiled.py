"""How the kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# An unsigned index spares numba's test for a negative one.
at = np.uint64
# Widens to a signed integer. Starting a counter with it also spares numba a compilation for the literal.
signed = cast(Callable[[Any], int], np.int64)

# Makes an instruction that numba has no name for, from a function that gives its type and its LLVM.
instruction: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic

# Without numba's runtime nothing can be allocated, and no time goes on counting references to arrays.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_INNER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Called from Python."""
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A step that runs for every document. A call passes each array as seven numbers, which short texts would feel."""
    return cast(Function, numba.njit(forceinline=True, **_INNER_OPTIONS)(function))


def step(function: Function) -> Function:
    """Called only from kernels, and cached as part of them: after an edit, delete the kernel's .nbi file."""
    return cast(Function, numba.njit(**_INNER_OPTIONS)(function))
