"""Summing the leaves of many decision trees.

Pixels are sorted so that 64 neighbours in feature space form a packet. A packet goes down a
tree as a 64-bit mask, at one vector comparison a node, so the nodes that its pixels share are
visited once. A queue of (node, packet, mask) takes the place of branches.

A tree is rows of ``splits`` (feature, float32 threshold's bits, left, right), all uint32. A
child with the `LEAF` bit set is a row of ``leaves``, else of ``splits``.
"""

import numpy as np

from fracdask.kernels.jit import lean_kernel, subroutine
from fracdask.kernels.simd.buffers import aligned_zeros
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
        for tree in reversed(range(_SORTING_TREES)):
            keys = _leaf_numbers(pixels, roots[tree : tree + 1], splits, len(leaves))
            unsorted, order = order, np.empty_like(order)
            _stable_sort(unsorted, keys, np.zeros(keys.max() + 2, np.uint32), order)
    # An odd number of packets a row keeps the bands from sharing cache sets.
    ordered = aligned_zeros(bands, (count // PACKET + 1 | 1) * PACKET)
    for values, row in zip(pixels, ordered, strict=True):
        _reorder(values, order, row)
    return _sums(ordered, order, roots, splits, leaves)


def _leaf_numbers(
    pixels: np.ndarray, root: np.ndarray, splits: np.ndarray, count: int
) -> np.ndarray:
    """Number the leaves that pixels reach in one tree depth first, which orders the feature space.

    The pixels are read where they lie, so a last partial packet is left at 0.
    """
    whole = np.arange(pixels.shape[1] // PACKET * PACKET, dtype=np.uint32)
    (rows,) = _sums(pixels, whole, root, splits, np.arange(count, dtype=np.float64)[:, None])
    numbers = np.zeros(pixels.shape[1], np.uint32)
    numbers[: whole.size] = rows - rows.min()
    return numbers


def _sums(
    ordered: np.ndarray,
    order: np.ndarray,
    roots: np.ndarray,
    splits: np.ndarray,
    leaves: np.ndarray,
) -> np.ndarray:
    """Sum the leaves of whole packets of pixels, and put the sums where ``order`` says."""
    work = np.empty(4 * _PART, _U), np.empty(_TILE, np.uint32), aligned_zeros(_TILE, dtype=np.uint8)
    totals = aligned_zeros(_TILE * leaves.shape[1], dtype=np.float64)
    sums = np.empty((leaves.shape[1], order.size))
    _sum_packets(ordered, order, roots, splits, leaves, *work, totals, sums)
    return sums


@lean_kernel
def _stable_sort(order: np.ndarray, keys: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """Sort pixels by their keys, with zeros as ``starts`` that go two beyond the greatest."""
    for pixel in range(keys.size):
        starts[keys[pixel] + _ONE] += 1
    for key in range(starts.size - 1):
        starts[key + 1] += starts[key]
    for i in range(order.size):
        key = keys[order[i]]
        out[starts[key]] = order[i]
        starts[key] += 1


@lean_kernel
def _reorder(values: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    for i in range(order.size):
        out[i] = values[order[i]]


@subroutine
def _descend(
    features: np.ndarray,
    start: int,
    count: int,
    root: int,
    splits: np.ndarray,
    queue: np.ndarray,
    reached: np.ndarray,
    leaders: np.ndarray,
) -> None:
    """Find the leaves of ``count`` pixels from ``start`` on, for `_leaf_of`.

    Of the pixels of a packet that share a leaf, only the first gets it in ``reached``. All get
    that one's lane in ``leaders``, whose bytes are several times quicker to fill.

    ``queue`` holds entries (node | first lane << 32, mask) in three parts: this level's splits,
    the next level's, and the leaves. Masks never overlap, so no part holds more entries than
    there are pixels. Each child is written to both lists, and kept by the one that advances.
    A fourth part holds the level's comparisons.
    """
    nodes, band_step = splits.flat, features.shape[1]
    head = tail = _U(0)
    done = _U(2 * _PART)
    for first in range(0, count, PACKET):
        entry, mask = _U(root) | _U(first) << _U(32), ~_U(0)
        if first + PACKET > count:
            mask >>= _U(first + PACKET - count)
        if root >= LEAF:
            queue[done], queue[done + _ONE], done = entry, mask, done + _U(2)
        else:
            queue[tail], queue[tail + _ONE], tail = entry, mask, tail + _U(2)
    while head != tail:
        level = range(head >> _ONE, tail >> _ONE)
        head = tail = _U(_PART) - head
        # In a loop of their own the comparisons overlap, as no store's place depends on them.
        for pair in level:
            entry = queue[_U(pair) * _U(2)]
            node, lane = _U(np.uint32(entry)) * _U(4), entry >> _U(32)
            offset = _U(start) + lane + _U(nodes[node]) * _U(band_step)
            threshold = np.uint32(nodes[node + _ONE]).view(np.float32)
            queue[_U(3 * _PART) + _U(pair)] = at_most(features, offset, threshold)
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


@subroutine
def _leaf_of(pixel: int, reached: np.ndarray, leaders: np.ndarray) -> np.uint64:
    return _U(reached[_U(pixel) & ~_U(PACKET - 1) | _U(leaders[pixel])])


@lean_kernel
def _sum_packets(
    ordered: np.ndarray,
    order: np.ndarray,
    roots: np.ndarray,
    splits: np.ndarray,
    leaves: np.ndarray,
    queue: np.ndarray,
    reached: np.ndarray,
    leaders: np.ndarray,
    totals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill (output, pixel) ``sums``; ``totals`` has zeros for the outputs of a tile."""
    width = _U(leaves.shape[1])
    for start in range(0, order.size, _TILE):
        count = min(_TILE, order.size - start)
        for tree in range(roots.size):
            _descend(ordered, start, count, roots[tree], splits, queue, reached, leaders)
            if width == 1:
                for i in range(count):
                    totals[i] += leaves.flat[_leaf_of(i, reached, leaders)]
            for quad in range(leaves.shape[1] // QUAD):
                first = _U(quad * QUAD)
                for i in range(count):
                    leaf = _leaf_of(i, reached, leaders)
                    add_quad(totals, _U(i) * width + first, leaves, leaf * width + first)
        for output in range(leaves.shape[1]):
            for i in range(count):
                at = _U(i) * width + _U(output)
                sums[output, order[_U(start + i)]], totals[at] = totals[at], 0.0
