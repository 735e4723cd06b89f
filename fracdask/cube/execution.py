"""Running graphs on whichever dask scheduler is active, with progress."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import dask
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController


def worker_count() -> int:
    """Give the number of threads that the user allows on this machine."""
    return dask.config.get("num_workers", None) or CPU_COUNT


def compute(*collections: Any, label: str | None = None) -> tuple[Any, ...]:
    """Compute dask collections together.

    With a ``label``, a progress bar shows where the dask setting ``fracdask.progress`` is on.
    """
    if label is None or not dask.config.get("fracdask.progress", False):
        return dask.compute(*collections)
    from tqdm.dask import TqdmCallback

    with TqdmCallback(desc=label, unit="task", leave=False):
        return dask.compute(*collections)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class _SerialBlas:
    """Holds BLAS to one thread while any task runs; the limit is the whole process's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit = contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._holders == 0:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._limit.close()


serial_blas = _SerialBlas()
