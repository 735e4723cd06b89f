"""Handing freed memory back to the system."""

import ctypes
import sys


def release_freed_memory() -> None:
    """Return what glibc holds for each thread's next arrays, on which a new step would build."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
