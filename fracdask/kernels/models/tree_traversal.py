"""Summing the leaves of many decision trees.

Pixels are sorted so that 64 neighbours in feature space form a packet. A packet goes down a
tree as a 64-bit mask, at one vector comparison a node, so the nodes that its pixels share are
visited once. A queue of (node, packet, mask) takes the place of branches.

A tree is rows of ``splits`` (feature, float32 threshold's bits, left, right), all uint32. A
child with the `LEAF` bit set is a row of ``leaves``, else of ``splits``.
"""

import math

import numpy as np

from fracdask.kernels.jit import inline, kernel
from fracdask.kernels.simd.packets import PACKET, QUAD, add_quad, at_most, fill_where, lowest_bit

LEAF = 1 << 31
_TILE = 32 * PACKET  # pixels that go down a tree together, so that their loads overlap
_PART = 2 * _TILE + 88  # spare room, and the parts do not share cache sets
_SORTING_TREES = 2  # a third costs as much as its better packets save
_U = np.uint64
_ONE = _U(1)


def sum_trees(
    pixels: np.ndarray, roots: np.ndarray, splits: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    """Sum, in tree order, the leaf that each column of float32 (band, pixel) reaches.

    ``leaves`` is float64 (leaf, output), with one output or a multiple of four.
    Returns float64 (output, pixel).
    """
    bands, count = pixels.shape
    order = np.arange(count, dtype=np.uint32)
    if roots.size > 4 * _SORTING_TREES and count > PACKET:
        # Leaves are numbered depth first, so their numbers order the feature space.
        reached = _aligned((_SORTING_TREES, -(-count // PACKET) * PACKET), np.uint32)
        _find_leaves(pixels, roots[:_SORTING_TREES], splits, reached)
        reached[:, count // PACKET * PACKET :] = reached[:, :1]
        for keys in reached[::-1, :count]:
            order = _stable_sort(order, keys - keys.min())
    # An odd number of packets a row keeps the bands from sharing cache sets.
    ordered = _aligned((bands, (count // PACKET + 1 | 1) * PACKET), np.float32)
    _reorder(pixels, order, ordered)
    sums = np.empty((leaves.shape[1], count))
    totals = _aligned((_TILE * leaves.shape[1],), np.float64)
    _sum_packets(ordered, order, roots, splits, leaves, _aligned((_TILE,), np.uint8), totals, sums)
    return sums


def _aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Allocate an array that starts on a cache line."""
    padded: np.ndarray = np.empty(math.prod(shape) + 64, dtype)
    skip = -padded.ctypes.data % 64 // padded.itemsize
    return padded[skip : skip + math.prod(shape)].reshape(shape)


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


@kernel
def _reorder(pixels: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    for band in range(pixels.shape[0]):
        values, target = pixels[band], out[band]
        for i in range(order.size):
            target[i] = values[order[i]]
        target[order.size :] = 0


@kernel
def _descend(
    features: np.ndarray,
    count: int,
    band_step: int,
    root: int,
    splits: np.ndarray,
    queue: np.ndarray,
    reached: np.ndarray,
    leaders: np.ndarray,
) -> None:
    """Find the leaves of ``count`` pixels, for `_leaf_of`.

    Of the pixels of a packet that share a leaf, only the first gets it in ``reached``. All get
    that one's lane in ``leaders``, whose bytes are several times quicker to fill.

    ``features`` is flat, with the bands ``band_step`` apart.
    ``queue`` holds entries (node | first lane << 32, mask) in three parts: this level's splits,
    the next level's, and the leaves. Masks never overlap, so no part holds more entries than
    there are pixels. Each child is written to both lists, and kept by the one that advances.
    A fourth part holds the level's comparisons.
    """
    if root >= LEAF:
        reached[:count], leaders[:count] = root - LEAF, 0
        return
    nodes = splits.reshape(-1)
    thresholds = nodes.view(np.float32)
    head = tail = _U(0)
    done = _U(2 * _PART)
    for first in range(0, count, PACKET):
        queue[tail] = _U(root) | _U(first) << _U(32)
        queue[tail + _ONE] = ~_U(0) >> _U(max(0, first + PACKET - count))
        tail += _ONE + _ONE
    while head != tail:
        level = range(head >> _ONE, tail >> _ONE)
        head = tail = _U(_PART) - head
        # In a loop of their own the comparisons overlap, as no store's place depends on them.
        for pair in level:
            entry = queue[_U(pair) * _U(2)]
            node, lane = _U(np.uint32(entry)) * _U(4), entry >> _U(32)
            offset = lane + _U(nodes[node]) * _U(band_step)
            queue[_U(3 * _PART) + _U(pair)] = at_most(features, offset, thresholds[node + _ONE])
        for pair in level:
            entry, mask = queue[_U(pair) * _U(2)], queue[_U(pair) * _U(2) + _ONE]
            node, lane = _U(np.uint32(entry)) * _U(4), entry >> _U(32)
            below = queue[_U(3 * _PART) + _U(pair)] & mask
            for child, part in ((nodes[node + _U(2)], below), (nodes[node + _U(3)], mask ^ below)):
                queue[tail] = queue[done] = _U(child) | lane << _U(32)
                queue[tail + _ONE] = queue[done + _ONE] = part
                step = _U(part != 0) * _U(2)
                to_leaves = step & _U(child) >> _U(30)
                done += to_leaves
                tail += step ^ to_leaves
    for pair in range(_U(_PART), done >> _ONE):
        slot = _U(pair) * _U(2)
        lane, mask = queue[slot] >> _U(32), queue[slot + _ONE]
        leader = lowest_bit(mask)
        reached[lane + leader] = queue[slot] & _U(LEAF - 1)
        fill_where(leaders, lane, mask, np.uint8(leader))


@inline
def _leaf_of(pixel: int, reached: np.ndarray, leaders: np.ndarray) -> np.uint64:
    return _U(reached[_U(pixel) & ~_U(PACKET - 1) | _U(leaders[pixel])])


@kernel
def _find_leaves(
    pixels: np.ndarray, roots: np.ndarray, splits: np.ndarray, out: np.ndarray
) -> None:
    """Find the leaves of the pixels where they lie; a last partial packet is left out."""
    queue, flat, size = np.empty(4 * _PART, _U), pixels.reshape(-1), pixels.shape[1]
    reached, leaders = np.empty(_TILE, np.uint32), np.empty(_TILE, np.uint8)
    for start in range(0, size, _TILE):
        count = min(_TILE, size - start) // PACKET * PACKET
        for tree in range(roots.size):
            _descend(flat[start:], count, size, roots[tree], splits, queue, reached, leaders)
            for i in range(count):
                out[tree, start + i] = _leaf_of(i, reached, leaders)


@kernel
def _sum_packets(
    ordered: np.ndarray,
    order: np.ndarray,
    roots: np.ndarray,
    splits: np.ndarray,
    leaves: np.ndarray,
    leaders: np.ndarray,
    totals: np.ndarray,
    sums: np.ndarray,
) -> None:
    width = _U(leaves.shape[1])
    queue, reached = np.empty(4 * _PART, _U), np.empty(_TILE, np.uint32)
    values = leaves.reshape(-1)
    for start in range(0, order.size, _TILE):
        chosen, features = order[start : start + _TILE], ordered.reshape(-1)[start:]
        totals[:] = 0.0
        for root in roots:
            _descend(features, chosen.size, ordered.shape[1], root, splits, queue, reached, leaders)
            if width == 1:
                for i in range(chosen.size):
                    totals[i] += values[_leaf_of(i, reached, leaders)]
            for quad in range(leaves.shape[1] // QUAD):
                first = _U(quad * QUAD)
                for i in range(chosen.size):
                    leaf = _leaf_of(i, reached, leaders)
                    add_quad(totals, _U(i) * width + first, values, leaf * width + first)
        for output in range(leaves.shape[1]):
            for i in range(chosen.size):
                sums[output, chosen[i]] = totals[_U(i) * width + _U(output)]
