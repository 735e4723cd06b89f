"""Building dask arrays from tasks, where no method of dask's arrays fits."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import blockwise
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.layers import ArraySliceDep
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize
from numpy.typing import DTypeLike

Chunks = tuple[tuple[int, ...], ...]
BlockTasks = Callable[[list[tuple]], dict[Any, Any]]  # from blocks' keys to the tasks behind them


class Graph:
    """Tasks that take blocks of the ``inputs``, one another's results and plain values."""

    def __init__(self, *inputs: da.Array) -> None:
        self._inputs: list[Any] = list(inputs)
        self._tasks: dict[Any, Any] = {}

    @staticmethod
    def result(name: str, *index: int) -> TaskRef:
        """Refer to a block of the array called ``name``, or to the result of another task."""
        return TaskRef((name, *index))

    def share(self, name: str, value: object) -> TaskRef:
        """Put a large value into the graph once."""
        self._tasks[name] = DataNode(name, value)
        return TaskRef(name)

    def add(self, key: tuple, function: Callable[..., object], *arguments: object) -> TaskRef:
        """Add a task. An argument may be a reference, or a list of references."""

        def is_references(argument: object) -> bool:
            return isinstance(argument, list) and any(isinstance(a, TaskRef) for a in argument)

        given: Any = arguments
        self._tasks[key] = Task(
            key, function, *(List(*a) if is_references(a) else a for a in given)
        )
        return TaskRef(key)

    def array(self, name: str, chunks: Chunks, dtype: DTypeLike) -> da.Array:
        """Make an array of the tasks whose keys start with ``name``."""
        layers = HighLevelGraph.from_collections(name, self._tasks, self._inputs)
        return da.Array(layers, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


class _OnDemand(Layer):
    """A layer that makes only the tasks of those blocks that a computation needs."""

    has_legacy_tasks = False  # dask would make every task to find out

    def __init__(self, tasks_of: BlockTasks, name: str, counts: tuple[int, ...]) -> None:
        super().__init__()
        self._tasks_of, self._name, self._counts = tasks_of, name, counts

    def cull(self, keys: set, all_hlg_keys: Any) -> tuple[Layer, dict[Any, set]]:
        own = sorted(key for key in keys if isinstance(key, tuple) and key[0] == self._name)
        tasks = self._tasks_of(own) if own else {}
        needs = {key: set(task.dependencies) for key, task in tasks.items()}
        return MaterializedLayer(tasks, self.annotations), needs

    def is_materialized(self) -> bool:
        return False

    def get_output_keys(self) -> set:
        return {(self._name, *index) for index in np.ndindex(self._counts)}

    @functools.cached_property
    def _all(self) -> dict[Any, Any]:
        return self._tasks_of(sorted(self.get_output_keys()))

    def __getitem__(self, key: Any) -> Any:
        return self._all[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)


def on_demand(
    tasks_of: BlockTasks, name: str, chunks: Chunks, dtype: DTypeLike, *inputs: Any
) -> da.Array:
    """Build an array from ``tasks_of(keys)``, which is called once the needed blocks are known."""
    layer = _OnDemand(tasks_of, name, tuple(map(len, chunks)))
    graph = HighLevelGraph.from_collections(name, layer, inputs)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def shared(name: str, value: object) -> Any:
    """Put a value into the graph once, for every block of an array to take."""
    # Where all of a layer's inputs are roots, dask builds and fuses every one of its tasks before
    # it drops those that are not needed. An empty layer beneath the value keeps it from that.
    layers: dict[str, Any] = {name: {name: DataNode(name, value)}, "nothing": {}}
    return Delayed(name, HighLevelGraph(layers, {name: {"nothing"}, "nothing": set()}))


def from_windows(
    function: Callable[[Any], object], chunks: Chunks, dtype: DTypeLike, name: str
) -> da.Array:
    """Build an array whose blocks are ``function(slices)``.

    The function enters the graph once, since it may hold polygons or describe thousands of files.
    ``name`` must differ whenever the values could.
    """
    axes, key = tuple(range(len(chunks))), f"maker-{name}"
    slices = ArraySliceDep(chunks)
    layer = blockwise(operator.call, name, axes, TaskRef(key), None, slices, axes, numblocks={})
    graph = HighLevelGraph.from_collections(name, layer, [shared(key, function)])
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def window_makers(data: Any) -> list[Callable[[Any], object]]:
    """List the functions of all the `from_windows` arrays that a lazy result rests on."""
    graph = data.__dask_graph__() if hasattr(data, "__dask_graph__") else None
    layers = getattr(graph, "layers", {})
    return [layers[key][key].value for key in layers if str(key).startswith("maker-")]


def one_output(
    results: da.Array, position: int, name: str, dtype: DTypeLike, depth: tuple[int, ...] = ()
) -> da.Array:
    """Take one output of a (..., y, x) array of blocks that each hold several.

    With a ``depth``, that output has one more axis before y and x.
    """
    leading = "t" if results.ndim == 3 else ""
    axes = leading + ("kyx" if depth else "yx")
    return da.blockwise(
        operator.getitem,
        axes,
        results,
        leading + "yx",
        position,
        None,
        new_axes={"k": depth[0]} if depth else None,
        name=f"{name}-{tokenize(results.name, position)}",
        meta=np.empty((0,) * len(axes), dtype),
    )
