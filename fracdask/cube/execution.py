"""Running graphs on whichever dask scheduler is active, with progress."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from fracdask.cube.clusters import active_client, finished, on_cluster
from fracdask.cube.graphs import Consumer, merge_by_chunk, rounds, shared_data, start_in_order
from fracdask.cube.progress import progress_bar, shows_progress

_THREAD_NAME = "fracdask-task"
_FAN_IN = 8


def worker_count() -> int:
    """Give the number of threads that the user allows on this machine."""
    return dask.config.get("num_workers", None) or CPU_COUNT


def tasks_end_within(seconds: float) -> bool:
    """Wait for the tasks that an interruption left in flight; tell whether all have ended."""
    deadline = time.monotonic() + seconds
    threads = [thread for thread in threading.enumerate() if thread.name.startswith(_THREAD_NAME)]
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return not any(thread.is_alive() for thread in threads)


@contextlib.contextmanager
def _local_scheduler() -> Iterator[Callable[..., Any]]:
    """Yield the configured scheduler, or else dask's threads on a pool that ends with the block.

    After a failure the tasks in flight finish and are kept. After Ctrl-C nobody waits for them.
    """
    if dask.config.get("scheduler", None) or dask.config.get("pool", None):
        yield get_scheduler() or dask.threaded.get
        return
    pool = dask.threaded.ContextAwareThreadPoolExecutor(worker_count(), _THREAD_NAME)
    try:
        yield functools.partial(dask.threaded.get, pool=pool)
    except Exception:
        pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _callbacks(**ours: Callable[..., Any]) -> list[Any]:
    """Add to the active callbacks for one computation, not for those of other threads."""
    return [*Callback.active, Callback(**ours)._callback]


def compute(*collections: Any, label: str | None = None) -> tuple[Any, ...]:
    """Compute dask collections together; with a ``label``, show progress."""
    watched = label is not None and shows_progress()
    if (client := active_client()) is not None:
        with on_cluster(client):
            if watched:
                from distributed import futures_of

                collections = dask.persist(*collections)
                futures = futures_of(collections)
                with progress_bar(str(label), len(futures), "chunks") as bar:
                    for _ in finished(client, futures):
                        bar.update()
            return dask.compute(*collections)
    with _local_scheduler() as scheduler:
        if not watched:
            return dask.compute(*collections, scheduler=scheduler)
        with progress_bar(str(label), 0, "tasks") as bar:
            callbacks = _callbacks(
                start_state=lambda _, state: setattr(bar, "total", _task_count(state)),
                posttask=lambda *_: bar.update(),
            )
            return dask.compute(*collections, scheduler=scheduler, callbacks=callbacks)


def merged(parts: list[Any], merge: Callable[[list[Any]], Any], label: str) -> Any:
    """Compute delayed ``parts`` and ``merge`` them in a fixed tree, holding few at a time."""
    while len(parts) > 1:
        groups = (parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(merge)(group) for group in groups]
    return compute(*parts, label=label)[0]


def _task_count(state: dict[str, Any]) -> int:
    return len(state["ready"]) + len(state["waiting"])


def consume_blocks(work: Sequence[Consumer], *, label: str, total: int) -> None:
    """Call ``function(index, block)``, for its effect, on chosen blocks of (..., y, x) arrays.

    ``work`` holds (function, array, indexes). Only what those blocks need is computed. ``total``
    also counts the blocks that are done already.
    """
    if not (missing := sum(len(indexes) for _, _, indexes in work)):
        return
    with progress_bar(label, total, "chunks", total - missing, log_all=True) as bar:
        if (client := active_client()) is not None:
            _consume_on_cluster(client, work, bar.update)
            return
        with _local_scheduler() as scheduler:
            for graph, keys in rounds(work, worker_count()):
                _run_locally(scheduler, graph, keys, bar.update)


def _run_locally(scheduler: Any, graph: Any, keys: list, advance: Callable[[], Any]) -> None:
    wanted = frozenset(keys)
    callbacks = _callbacks(
        start_state=lambda _, state: start_in_order(keys, state),
        posttask=lambda key, *_: key in wanted and advance(),
    )
    scheduler(graph, keys, callbacks=callbacks)


def _consume_on_cluster(
    client: Any, work: Sequence[Consumer], advance: Callable[[int], Any]
) -> None:
    with on_cluster(client), contextlib.ExitStack() as stack:
        sent: list[Any] = []  # the workers keep these from round to round
        for graph, keys in rounds(work, sum(client.nthreads().values())):
            graph, writes = merge_by_chunk(graph, keys)
            for key in sent:
                graph.pop(key, None)
            sent += (new := shared_data(graph))
            data, futures = client.get(graph, [new, list(writes)], sync=False)
            for future in data:
                stack.callback(future.release)
            for future in finished(client, futures):
                advance(writes[future.key])
                future.release()  # or the loss of its worker would repeat it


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
