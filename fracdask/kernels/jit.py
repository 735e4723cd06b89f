"""The one compilation policy."""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending

# Kernels release the GIL and stay serial, because dask owns the threads. The fast-math flags
# leave out "nnan" and "ninf", which would compile the tests for no data away.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_FAST = {"contract", "reassoc", "nsz", "arcp"}


def _compile(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # numba found no writable folder for its cache
        return numba.njit(**_OPTIONS, **options)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with strict IEEE arithmetic."""
    return _compile(function)


def fast_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with fused multiply-adds and reordered sums, so that reductions vectorise."""
    return _compile(function, fastmath=_FAST)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into the kernels that call it, under their arithmetic rules."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation in LLVM's terms. Callers leave out the first parameter."""
    return numba.extending.intrinsic(function)
