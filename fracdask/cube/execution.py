"""Running graphs on whichever dask scheduler is active, with progress."""

import contextlib
import functools
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.array as da
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef
from threadpoolctl import ThreadpoolController

from fracdask.cube.clusters import active_client, await_futures, on_cluster
from fracdask.cube.progress import progress_bar, shows_progress

# A scheduler holds this many blocks at a time, or this many for each thread if that is more.
ROUND_BLOCKS = 10_000
_ROUND_BLOCKS_PER_THREAD = 100
_THREAD_NAME = "fracdask-task"

Consumer = tuple[Callable[[tuple[int, ...], Any], None], da.Array, Sequence[tuple[int, ...]]]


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
                    await_futures(client, futures, bar.update)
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


def _task_count(state: dict[str, Any]) -> int:
    return len(state["ready"]) + len(state["waiting"])


def consume_blocks(work: Sequence[Consumer], *, label: str, total: int) -> None:
    """Call ``function(index, block)``, for its effect, on chosen blocks of (..., y, x) arrays.

    ``work`` holds (function, array, indexes). Only what those blocks need is computed. ``total``
    also counts the blocks that are done already.
    """
    blocks = [(index, function, data.name) for function, data, indexes in work for index in indexes]
    if not blocks:
        return
    blocks.sort(key=lambda block: block[0][-2:])  # layers of one place share their tasks
    arrays, client = [data for _, data, _ in work], active_client()
    with progress_bar(label, total, "chunks", total - len(blocks), log_all=True) as bar:
        if client is None:
            with _local_scheduler() as scheduler:
                for graph, keys in _rounds(blocks, arrays, worker_count()):
                    wanted = frozenset(keys)
                    count = _callbacks(posttask=lambda k, *_, w=wanted: k in w and bar.update())
                    scheduler(graph, keys, callbacks=count)
            return
        with on_cluster(client):
            for graph, keys in _rounds(blocks, arrays, sum(client.nthreads().values())):
                await_futures(client, client.get(graph, keys, sync=False), bar.update)


def _rounds(blocks: list, arrays: list[da.Array], threads: int) -> Iterator[tuple[Any, list]]:
    """Split a large job into graphs of bounded size, unless its blocks share much of their work."""
    name = f"write-{uuid.uuid4().hex}"

    def graph_of(part: range) -> tuple[HighLevelGraph, list]:
        tasks = {}
        for number in part:
            index, function, source = blocks[number]
            tasks[name, number] = Task((name, number), function, index, TaskRef((source, *index)))
        return HighLevelGraph.from_collections(name, tasks, dependencies=arrays), list(tasks)

    numbers, size = range(len(blocks)), max(ROUND_BLOCKS, _ROUND_BLOCKS_PER_THREAD * threads)
    if len(blocks) > size:
        graph, keys = graph_of(numbers[: max(1, size // 10)])
        tasks_per_block = len(graph) / sum(array.npartitions for array in arrays)
        if len(graph.cull(set(keys))) > 10 * (1 + tasks_per_block) * len(keys):
            size = len(blocks)  # such as a mean of the whole scene, which each round would repeat
    for start in numbers[::size]:
        graph, keys = graph_of(numbers[start : start + size])
        yield da.optimize(graph, keys), keys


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
