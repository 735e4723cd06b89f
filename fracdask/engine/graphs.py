"""Building dask arrays from tasks, where no method of dask's arrays fits."""

import operator
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import blockwise
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize
from numpy.typing import DTypeLike

Chunks = tuple[tuple[int, ...], ...]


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


def shared(name: str, value: object) -> Delayed:
    """Put a value into the graph once, for every block of an array to take."""
    # Where all of a layer's inputs are roots, dask builds and fuses every one of its tasks before
    # it drops those that are not needed. An empty layer beneath the value keeps it from that.
    layers = {name: {name: DataNode(name, value)}, "nothing": {}}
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
    nodes = (layers[key][key] for key in layers if str(key).startswith("maker-"))
    # A second pass wraps copies of them, and rests on the originals too.
    return [node.value for node in nodes if isinstance(node, DataNode)]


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
