"""The one compilation policy."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numba.extending
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from fracdask.errors import notify

# Kernels release the GIL and stay serial, because dask owns the threads. The fast-math flags
# leave out "nnan" and "ninf", which would compile the tests for no data away.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_FAST = {"contract", "reassoc", "nsz", "arcp"}
_PATIENCE = 60  # seconds to wait for another process to compile one kernel


class _Cache(FunctionCache):
    """numba's cache, which a torn file or a full disk cannot turn into a failed job.

    Processes that share it take turns at a kernel that it lacks, so only the first compiles it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._lock_name = f"{function.__module__}.{function.__name__}.lock"
        self._turn = contextlib.ExitStack()

    def guarding(self, build: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wrap a kernel's ``compile``, so that a turn lasts until it has saved or failed."""

        def guarded(signature: Any) -> Any:
            with global_compiler_lock, self._turn:
                return build(signature)

        return guarded

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (found := self._load(signature, context)) is not None:
            return found
        from filelock import FileLock

        # Without the lock, as after a time-out, this process compiles for itself.
        with contextlib.suppress(OSError, NotImplementedError):
            self._turn.enter_context(FileLock(Path(self.cache_path, self._lock_name), _PATIENCE))
        return self._load(signature, context)

    def _load(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # numba would also import its whole compiler, which is slow
        try:
            return self._load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            notify("Some cached kernels were damaged, and are compiled again.")
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # the next run compiles it again
            super().save_overload(signature, compiled)


def _compile(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    compiled: Any = numba.njit(**_OPTIONS, **options)(function)
    if compiled is not function:  # which it is under NUMBA_DISABLE_JIT
        with contextlib.suppress(RuntimeError):  # numba found no writable folder for its cache
            compiled._cache = _Cache(function)  # as cache=True does
            compiled.compile = compiled._cache.guarding(compiled.compile)
    return compiled


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with strict IEEE arithmetic."""
    return _compile(function)


def lean_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a `kernel` that allocates and returns no array, which takes less time."""
    return _compile(function, _nrt=False)


def fast_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with fused multiply-adds and reordered sums, so that reductions vectorise."""
    return _compile(function, fastmath=_FAST)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a `lean_kernel` that only kernels may call, and that is cached as part of them."""
    options: dict[str, Any] = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into the kernels that call it, under their arithmetic rules."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation in LLVM's terms. Callers leave out the first parameter."""
    return numba.extending.intrinsic(function)


@intrinsic
def keep_small(_: Any) -> Any:
    """Keep LLVM from unrolling and vectorising the calling function, which is slow to compile.

    It suits functions that are written in lanes, or whose loops are short.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("optsize")

    return numba.void(), emit
