"""Summing the leaves of many decision trees.

Pixels are sorted so that 64 neighbours in feature space form a packet. A packet goes down a
tree as a 64-bit mask, at one vector comparison a node, so the nodes that its pixels share are
visited once. A queue of (node, packet, mask) takes the place of branches.

A tree is rows of ``splits`` (feature, float32 threshold's bits, left, right), all uint32. A
child with the `LEAF` bit set is a row of ``leaves``, else of ``splits``.
"""

import numpy as np

from fracdask.kernels.jit import inline, kernel
from fracdask.kernels.packets import PACKET, QUAD, add_quad, at_most, fill_where

LEAF = 1 << 31
_TILE = 32  # packets that go down a tree together, so that their loads overlap
_SORTING_TREES = 3
_U = np.uint64


def sum_trees(
    pixels: np.ndarray, roots: np.ndarray, splits: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    """Sum, in tree order, the leaf that each column of float32 (band, pixel) reaches.

    ``leaves`` is float64 (leaf, output), with one output or a multiple of four.
    Returns float64 (output, pixel).
    """
    order = np.arange(pixels.shape[1], dtype=np.uint32)
    if roots.size > 4 * _SORTING_TREES:
        order = _feature_space_order(pixels, order, roots[:_SORTING_TREES], splits)
    sums = np.empty((leaves.shape[1], pixels.shape[1]))
    _sum_in_order(pixels, order, roots, splits, leaves, sums)
    return sums


def _feature_space_order(
    pixels: np.ndarray, order: np.ndarray, roots: np.ndarray, splits: np.ndarray
) -> np.ndarray:
    """Order pixels by their leaves in a few trees; leaves are numbered depth first."""
    reached = np.empty((roots.size, order.size), np.uint32)
    _find_leaves(pixels, order, roots, splits, reached)
    for keys in reached[::-1]:
        order = _stable_sort(order, keys - keys.min())
    return order


@kernel
def _stable_sort(order: np.ndarray, keys: np.ndarray) -> np.ndarray:
    starts = np.zeros(keys.max() + 2, np.uint32)
    for key in keys:
        starts[key + 1] += 1
    for key in range(1, starts.size):
        starts[key] += starts[key - 1]
    result = np.empty_like(order)
    for pixel in order:
        result[starts[keys[pixel]]] = pixel
        starts[keys[pixel]] += 1
    return result


@inline
def _aligned(size: int, dtype: type) -> np.ndarray:
    """Allocate zeros that start on a cache line."""
    padded: np.ndarray = np.zeros(size + 64, dtype)
    skip = (64 - np.int64(padded.ctypes.data) % 64) // padded.itemsize
    return padded[skip : skip + size]


@kernel
def _pack(pixels: np.ndarray, chosen: np.ndarray, packets: np.ndarray) -> None:
    """Lay the chosen pixels out as (packet, band, lane)."""
    bands = pixels.shape[0]
    for band in range(bands):
        values = pixels[band]
        for first in range(0, chosen.size, PACKET):
            lanes = chosen[first : first + PACKET]
            target = packets[first * bands + band * PACKET :]
            for lane in range(lanes.size):
                target[lane] = values[lanes[lane]]


@kernel
def _descend(
    packets: np.ndarray, count: int, bands: int, root: int, splits: np.ndarray, queue: np.ndarray,
    reached: np.ndarray,
) -> None:  # fmt: skip
    """Write the leaf of each of ``count`` packed pixels to ``reached``.

    An entry of ``queue`` is (node | first lane << 32, mask). Its first half is a ring of splits
    to visit, and its second half collects leaves. Live masks never overlap, so neither half
    holds more entries than there are pixels.
    """
    if root >= LEAF:
        reached[:] = root - LEAF
        return
    nodes = splits.reshape(-1)
    thresholds = nodes.view(np.float32)
    ring = _U(4 * _TILE * PACKET - 1)
    head = tail = _U(0)
    done = first_leaf = ring + _U(1)
    for first in range(0, count, PACKET):
        queue[tail] = _U(root) | _U(first) << _U(32)
        queue[tail + _U(1)] = ~_U(0) >> _U(max(0, first + PACKET - count))
        tail += _U(2)
    while head != tail:
        entry, mask = queue[head & ring], queue[(head & ring) + _U(1)]
        head += _U(2)
        node, lane = (entry & _U(0xFFFFFFFF)) * _U(4), entry >> _U(32)
        offset = lane * _U(bands) + _U(nodes[node]) * _U(PACKET)
        below = at_most(packets, offset, thresholds[node + _U(1)]) & mask
        for side, part in ((_U(2), below), (_U(3), mask ^ below)):
            child = _U(nodes[node + side])
            is_leaf = _U(0) - (child >> _U(31))
            slot = (done & is_leaf) | (tail & ring & ~is_leaf)
            queue[slot] = child | lane << _U(32)
            queue[slot + _U(1)] = part
            step = _U(part != 0) * _U(2)
            done += step & is_leaf
            tail += step & ~is_leaf
    for pair in range(first_leaf >> _U(1), done >> _U(1)):
        slot = _U(pair) * _U(2)
        leaf = np.uint32(queue[slot] & _U(LEAF - 1))
        fill_where(reached, queue[slot] >> _U(32), queue[slot + _U(1)], leaf)


@inline
def _workspace(bands: int) -> tuple:
    size = _TILE * PACKET
    return _aligned(size * bands, np.float32), np.empty(8 * size, _U), _aligned(size, np.uint32)


@kernel
def _find_leaves(
    pixels: np.ndarray, order: np.ndarray, roots: np.ndarray, splits: np.ndarray, out: np.ndarray
) -> None:
    bands = pixels.shape[0]
    packets, queue, reached = _workspace(bands)
    for start in range(0, order.size, reached.size):
        chosen = order[start : start + reached.size]
        _pack(pixels, chosen, packets)
        for tree in range(roots.size):
            _descend(packets, chosen.size, bands, roots[tree], splits, queue, reached)
            for i in range(chosen.size):
                out[tree, chosen[i]] = reached[i]


@kernel
def _sum_in_order(
    pixels: np.ndarray, order: np.ndarray, roots: np.ndarray, splits: np.ndarray,
    leaves: np.ndarray, sums: np.ndarray,
) -> None:  # fmt: skip
    bands, width = pixels.shape[0], _U(leaves.shape[1])
    packets, queue, reached = _workspace(bands)
    values = leaves.reshape(-1)
    totals = _aligned(reached.size * leaves.shape[1], np.float64)
    for start in range(0, order.size, reached.size):
        chosen = order[start : start + reached.size]
        _pack(pixels, chosen, packets)
        totals[:] = 0.0
        for root in roots:
            _descend(packets, chosen.size, bands, root, splits, queue, reached)
            if width == 1:
                for i in range(chosen.size):
                    totals[i] += values[reached[i]]
            for quad in range(leaves.shape[1] // QUAD):
                first = _U(quad * QUAD)
                for i in range(chosen.size):
                    add_quad(totals, _U(i) * width + first, values, _U(reached[i]) * width + first)
        for output in range(leaves.shape[1]):
            for i in range(chosen.size):
                sums[output, chosen[i]] = totals[_U(i) * width + _U(output)]
