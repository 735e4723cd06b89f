"""Which chunks of a lazy result rest on which scenes of a mosaic.

A dask name changes with any input file. To keep the finished chunks of a large job when one tile
is fetched again, a store needs the job's identity apart from its tiles, and where each tile lies.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import Blockwise
from dask.core import toposort
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize

from fracdask.cube.chunks import Window

# A token, and the first and last row and column of the chunks that the piece touches.
Piece = tuple[str, int, int, int, int]


@dataclass(frozen=True)
class Lineage:
    """Arrays of one ``recipe`` differ only in the chunks where their ``pieces`` do."""

    recipe: str
    pieces: frozenset[Piece] = frozenset()


def declare_pieces(data: da.Array, frame: Any, pieces: Iterable[tuple[str, Window]]) -> None:
    """Record that the values of a freshly read (..., y, x) array follow from these alone.

    Each piece is (identity, window), and affects no pixel outside its window. ``frame``
    identifies all else, such as the grid and the order of the pieces.
    """
    edges = [np.cumsum(sizes) for sizes in data.chunks[-2:]]

    def touched(window: Window) -> list[int]:
        ends = ([span.start, span.stop - 1] for span in window)
        return np.ravel(
            [e.searchsorted(end, "right") for e, end in zip(edges, ends, strict=True)]
        ).tolist()

    placed: Any = frozenset((tokenize(identity), *touched(window)) for identity, window in pieces)
    data.dask.layers[data.name].lineage = Lineage(tokenize(frame, data.chunks), placed)


def lineage_of(data: da.Array) -> Lineage:
    """Trace an array back to declared pieces, through steps that keep each chunk to itself.

    After any other step the recipe is the dask name, which no change of input leaves the same.
    """
    graph = data.dask
    found: dict[Any, Lineage] = {}
    for name in toposort(graph.dependencies, dependencies=graph.dependencies):
        layer = graph.layers[name]
        inputs = {key: found[key] for key in graph.dependencies[name] if key in found}
        if hasattr(layer, "lineage"):
            found[name] = layer.lineage
        elif inputs and _keeps_chunks_apart(layer, inputs):
            used = [inputs[key] for key, axes in layer.indices if axes and key in inputs]
            found[name] = Lineage(_recipe(layer, inputs), joined_pieces(used))
    return found.get(data.name, Lineage(data.name))


def joined_pieces(lineages: Iterable[Lineage]) -> frozenset[Piece]:
    """Pool the pieces of several arrays, marking each with the position of its array."""
    return frozenset(
        (f"{position}.{piece[0]}", *piece[1:])
        for position, lineage in enumerate(lineages)
        for piece in lineage.pieces
    )


def _keeps_chunks_apart(layer: Any, inputs: dict[Any, Lineage]) -> bool:
    if not isinstance(layer, Blockwise):
        return False
    uses: Any = [
        (name, axes) for name, axes in layer.indices if axes is not None and name in inputs
    ]
    place = layer.output_indices[-2:]
    return {name for name, _ in uses} == inputs.keys() and all(
        axes[-2:] == place and list(layer.numblocks[name][-2:]) == [layer.dims[a] for a in place]
        for name, axes in uses
    )


def _recipe(layer: Blockwise, inputs: dict[Any, Lineage]) -> str:
    arguments = [
        (inputs[name].recipe if axes is not None and name in inputs else _spelled(name), axes)
        for name, axes in layer.indices
    ]
    shape = (layer.output_indices, layer.new_axes, layer.concatenate)
    return tokenize(_spelled(layer.task), arguments, shape)


def _spelled(node: Any) -> Any:
    """Spell a task without its key, and with its arguments in order, which dask's tokens lose."""
    if isinstance(node, Task):
        named = {name: _spelled(value) for name, value in node.kwargs.items()}
        return node.func, [_spelled(argument) for argument in node.args], named
    if isinstance(node, TaskRef):
        return "key", node.key
    return ("value", node.value) if isinstance(node, DataNode) else node
