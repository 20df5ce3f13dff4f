"""Control over when freed memory goes back to the operating system. It has an effect only with glibc."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_buffers() -> None:
    """Keep freed buffers in the process, so that each fetch does not pay for page faults again."""
    if _GLIBC:
        for option, value in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 200 << 20), (_M_ARENA_MAX, 1)):
            _GLIBC.mallopt(option, value)


def release_buffers() -> None:
    """Return freed memory to the system. Call it around rare, large jobs, to keep the peak low."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
