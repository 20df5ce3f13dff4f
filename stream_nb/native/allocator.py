"""How long freed memory stays with the process. Only glibc can be told."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_buffers() -> None:
    """Otherwise each fetch's buffers go back to the kernel, and are faulted in again for the next."""
    if _GLIBC:
        for option, value in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 200 << 20), (_M_ARENA_MAX, 1)):
            _GLIBC.mallopt(option, value)


def release_buffers() -> None:
    """Around rare work that needs much memory, so that the two do not add up."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
