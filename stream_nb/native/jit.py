"""How kernels are compiled and cached. Every compiled function goes through a decorator of this module."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numba.extending
import numpy as np

from stream_nb.native.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# An unsigned index spares numba's test for a negative one.
unsigned = np.uint64
# Widens to a signed integer. Starting a counter with it also spares numba a compilation for the literal.
signed = cast(Callable[[Any], int], np.int64)

# Defines an instruction that numba has no name for, from a function that returns its signature and its LLVM code.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.extending.intrinsic

# Without numba's runtime nothing can be allocated, and no time goes on counting references to arrays.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_INNER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL, and cannot create arrays."""
    return _cached(function, **_OPTIONS)


def allocating_kernel(function: Function, reorder_sums: bool = False) -> Function:
    """Compile a kernel that creates arrays. `reorder_sums` lets floating-point sums use vector instructions."""
    return _cached(function, error_model="numpy", fastmath={"reassoc"} if reorder_sums else False)


def jit_helper(function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as part of each of them."""
    return cast(Function, numba.njit(**_INNER_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a helper into its caller. A call passes each array as seven numbers, which slows short texts."""
    return cast(Function, numba.njit(forceinline=True, **_INNER_OPTIONS)(function))


def _cached(function: Function, **options: Any) -> Function:
    dispatcher: Any = numba.njit(nogil=True, **options)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)
