"""Using an array again after a reduction of all of it."""

import functools
from typing import Any

import dask.array as da
from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import key_split

from fracdask.engine.graphs import on_demand

_HELD_BYTES = 64 * 2**20


def again_after(data: da.Array, reduction: da.Array) -> da.Array:
    """Return ``data`` for a step that also needs ``reduction``.

    dask would hold every chunk until the reduction is done. A large array is computed anew then.
    dask's own ``bind`` copies only the steps since the last rechunk, and so holds their input.
    """
    if data.nbytes <= _HELD_BYTES:
        return data
    name, awaited = f"again-{tokenize(data.name, reduction.name)}", reduction.__dask_keys__()
    copies = functools.partial(_copies, data.dask, data.name, list(flatten(awaited)))
    return on_demand(copies, name, data.chunks, data.dtype, data, reduction)


def _copies(graph: Any, source: str, awaited: list[tuple], keys: list[tuple]) -> dict[Any, Any]:
    """Copy all the tasks behind some blocks of ``source``, to start after the ``awaited`` keys."""
    blocks = {(source, *key[1:]): key for key in keys}
    tasks = convert_legacy_graph(dict(da.optimize(graph, list(blocks))))
    copies = {key: node for key, node in tasks.items() if isinstance(node, DataNode)}
    renamed = {
        key: blocks.get(key) or f"{key_split(key)}-{tokenize(key, keys[0][0])}"
        for key in tasks
        if key in blocks or key not in copies
    }
    for key, new in renamed.items():
        task = tasks[key].substitute(renamed, key=new)
        if renamed.keys().isdisjoint(tasks[key].dependencies):
            task = Task(new, _first, task, *map(TaskRef, awaited))
        copies[new] = task
    return copies


def _first(value: Any, *_: Any) -> Any:
    return value
