"""How the text and JSON kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# An unsigned index spares numba's test for a negative one.
at = np.uint64


def kernel(function: Function) -> Function:
    """Called from Python. It cannot allocate: counting references to arrays would cost more than the work."""
    return cast(Function, numba.njit(cache=True, nogil=True, _nrt=False, error_model="numpy")(function))


def step(function: Function) -> Function:
    """Called only from kernels, and cached as part of them."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}
    return cast(Function, numba.njit(**options)(function))
