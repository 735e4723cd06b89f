"""Growing regression trees on binned features.

A sample is a row of lanes: 1, its weight, and its weighted outputs. Adding rows into a histogram
then counts and sums at once. Only occupied bins are scanned, so small nodes are cheap too.
"""

import numpy as np

from fracdask.kernels.jit import inline, keep_small, lean_kernel, subroutine
from fracdask.kernels.models.tree_traversal import LEAF
from fracdask.kernels.simd.arithmetic import total
from fracdask.kernels.simd.buffers import aligned_zeros
from fracdask.kernels.simd.lanes import WIDTH, filled, load, store
from fracdask.kernels.simd.packets import PACKET, at_most, lowest_bit

BINS = 256
OUTPUT_LANES = WIDTH - 2
_U = np.uint64


@lean_kernel
def find_edges(ordered: np.ndarray, edges: np.ndarray) -> None:
    """Cut sorted (band, sample) midway between distinct values: between all if there are few."""
    keep_small()
    count = ordered.shape[1]
    for band in range(len(ordered)):
        values, distinct, found, quantile = ordered[band], 1, 0, 1
        for above in range(1, count):
            distinct += values[above] > values[above - 1]
        for above in range(1, count):
            low, high = values[above - 1], values[above]
            if high == low:
                continue
            # Cut after each value that holds a quantile; the greatest passes its own down.
            reached, last = quantile, count if high == values[count - 1] else above
            while quantile < BINS and quantile * count // BINS < last:
                quantile += 1
            if distinct <= BINS or quantile > reached:
                middle = low / np.float32(2) + high / np.float32(2)
                edges[band, found] = middle if middle < high else low
                found += 1


@lean_kernel
def to_bins(features: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    """Count the (band, BINS) ``edges`` below each of (sample, band); the last edge is infinite."""
    for band in range(features.shape[1]):
        band_edges = edges[band]
        for sample in range(features.shape[0]):
            value, low = features[sample, band], 0
            for power in range(7, -1, -1):
                low += (band_edges[_U(low + (1 << power) - 1)] < value) << power
            out[sample, band] = low


@inline
def _best_cut(
    bins: np.ndarray,
    band: int,
    rows: np.ndarray,
    members: np.ndarray,
    sums: np.ndarray,
    least: int,
    histogram: np.ndarray,
    scratch: np.ndarray,
) -> tuple:
    """Return the fall in squared error of a band's best cut, and its bin; -1 if it has no cut."""
    seen, gains, counts, weights = scratch[0], scratch[1], scratch[2], scratch[3]
    occupied, is_output = scratch[4], load(scratch[5], 0)
    count, weight, found = sums[0, 0], sums[0, 1], 0
    for group in range(rows.shape[0]):
        for member in members:
            slot = bins[member, band]
            store(
                histogram, slot, load(histogram, slot) + load(rows, group * rows.shape[1] + member)
            )
            seen[slot] = 1
        left, whole = filled(rows, 0), load(sums, group)
        left_count = left_weight = np.float32(0)
        found = 0
        for first in range(0, BINS, PACKET):
            mask = ~at_most(seen, _U(first), np.float32(0))
            while mask:
                slot = _U(first) + lowest_bit(mask)
                mask &= mask - _U(1)
                left += load(histogram, slot)
                left_count += histogram[slot, 0]
                left_weight += histogram[slot, 1]
                store(histogram, slot, 0)
                seen[slot] = 0
                contrast = (left * weight - whole * left_weight) * is_output
                at = _U(found)
                gains[at] = total(contrast * contrast) + (gains[at] if group else np.float32(0))
                counts[at], weights[at], occupied[at] = left_count, left_weight, slot
                found += 1
    # A gain's bits order it, and the greatest of integers vectorises. Of equals, the first wins.
    top, fewest = np.int64(-1), np.float32(least)
    for cut in range(found - 1):
        at = _U(cut)
        gain = np.float32(gains[at] / (weights[at] * (weight - weights[at])))
        allowed = (counts[at] >= fewest) & (count - counts[at] >= fewest)
        rank = np.int64(gain.view(np.int32)) * BINS + BINS - 1 - cut
        rank = rank if allowed else np.int64(-1)
        top = rank if rank > top else top
    if top < 0:
        return np.float32(-1), 0
    best, chosen = np.int32(top // BINS).view(np.float32), BINS - 1 - top % BINS
    return best, np.int64(occupied[chosen] + occupied[chosen + 1] - 1) // 2


@subroutine
def _partition(
    bins: np.ndarray, band: int, cut: int, members: np.ndarray, spare: np.ndarray
) -> np.int64:
    """Move the members at or under the cut to the front, in order, and count them."""
    low = high = _U(0)
    for member in members:
        members[low] = spare[high] = member
        goes_left = _U(bins[member, band] <= cut)
        low += goes_left
        high += _U(1) - goes_left
    for i in range(high):
        members[low + _U(i)] = spare[i]
    return np.int64(low)


@subroutine
def _sum_rows(rows: np.ndarray, members: np.ndarray, sums: np.ndarray) -> None:
    for group in range(rows.shape[0]):
        summed = filled(rows, 0)
        for member in members:
            summed += load(rows, group * rows.shape[1] + member)
        store(sums, group, summed)


@subroutine
def _differ(targets: np.ndarray, members: np.ndarray) -> bool:
    for member in members:
        for output in range(targets.shape[1]):
            if targets[member, output] != targets[members[0], output]:
                return True
    return False


@subroutine
def _fill_bag(
    bins: np.ndarray, targets: np.ndarray, centre: np.ndarray, draws: np.ndarray, bag: tuple
) -> int:
    """Copy each sample that was drawn once, with the number of its draws as its weight."""
    keep_small()
    bagged_bins, bagged_targets, rows, weights = bag
    for sample in draws:
        weights[sample] += 1
    size = 0
    for sample in range(len(bins)):
        if weights[sample]:
            for band in range(bins.shape[1]):
                bagged_bins[size, band] = bins[sample, band]
            for output in range(targets.shape[1]):
                group, lane = output // OUTPUT_LANES, output % OUTPUT_LANES
                bagged_targets[size, output] = target = targets[sample, output]
                rows[group, size, 0], rows[group, size, 1] = 1, weights[sample]
                rows[group, size, 2 + lane] = weights[sample] * (target - centre[output])
            weights[sample] = 0
            size += 1
    return size


def grow(
    bins: np.ndarray,
    targets: np.ndarray,
    centre: np.ndarray,
    draws: np.ndarray,
    seeds: np.ndarray,
    tried: int,
    least: int,
    deepest: int,
    roots: np.ndarray,
    splits: np.ndarray,
    leaves: np.ndarray,
) -> int:
    """Grow a tree depth first on the samples in each row of ``draws``, and count all leaves.

    ``bins`` is uint8 (sample, band) and ``targets`` (sample, output), with means ``centre``. Each
    split is the best among ``tried`` random bands that can be cut with ``least`` samples a side.
    Fills the tables of `tree_traversal`, with the last bin on the left in place of each threshold.
    """
    bands, outputs, most = bins.shape[1], targets.shape[1], min(len(bins), draws.shape[1])
    rows = aligned_zeros(-(-outputs // OUTPUT_LANES), most, WIDTH)
    bagged = np.zeros((most, bands), np.uint8), np.zeros((most, outputs))
    bag = (*bagged, rows, np.zeros(len(bins), np.uint32))
    scratch = aligned_zeros(6, BINS)
    scratch[5, 2:WIDTH] = 1
    sums = aligned_zeros(len(rows), WIDTH), aligned_zeros(BINS, WIDTH), scratch
    lists = np.zeros((3, max(most, bands)), np.uint32), np.zeros((most + 1, 4), np.int64)
    limits, tables = (tried, least, deepest), (roots, splits, leaves)
    return _grow(bins, targets, centre, draws, seeds, *limits, bag, *sums, *lists, *tables)


@lean_kernel
def _grow(
    bins: np.ndarray,
    targets: np.ndarray,
    centre: np.ndarray,
    draws: np.ndarray,
    seeds: np.ndarray,
    tried: int,
    least: int,
    deepest: int,
    bag: tuple,
    sums: np.ndarray,
    histogram: np.ndarray,
    scratch: np.ndarray,
    lists: np.ndarray,
    pending: np.ndarray,
    roots: np.ndarray,
    splits: np.ndarray,
    leaves: np.ndarray,
) -> int:
    """Do what `grow` does. ``pending`` is a stack of (start, stop, depth, parent's link)."""
    bagged_bins, bagged_targets, rows, _ = bag
    samples, spare, order, bands = lists[0], lists[1], lists[2], bins.shape[1]
    split = leaf = 0
    for tree in range(len(draws)):
        size, state = _fill_bag(bins, targets, centre, draws[tree], bag), _U(seeds[tree])
        for i in range(order.size):
            samples[i] = order[i] = i
        pending[0, 0], pending[0, 1], pending[0, 2], pending[0, 3], waiting = 0, size, 0, -1, 1
        while waiting:
            waiting -= 1
            node = pending[waiting]
            start, stop, depth, link = node[0], node[1], node[2], node[3]
            members = samples[start:stop]
            best, chosen, cut = np.float32(-1), np.int64(-1), np.int64(0)
            if len(members) >= 2 * least and depth < deepest and _differ(bagged_targets, members):
                _sum_rows(rows, members, sums)
                for turn in range(bands):
                    if turn >= tried and chosen >= 0:
                        break
                    state = state * _U(6364136223846793005) + _U(1442695040888963407)
                    other = turn + np.int64((state >> _U(32)) * _U(bands - turn) >> _U(32))
                    band, order[other] = np.int64(order[other]), order[turn]
                    order[turn] = band
                    gain, band_cut = _best_cut(
                        bagged_bins, band, rows, members, sums, least, histogram, scratch
                    )
                    if gain > best:
                        best, chosen, cut = gain, band, band_cut
            if link < 0:
                roots[tree] = split if chosen >= 0 else LEAF + leaf
            else:
                splits.flat[link] = split if chosen >= 0 else LEAF + leaf
            if chosen >= 0:
                splits[split, 0], splits[split, 1] = chosen, cut
                middle = start + _partition(bagged_bins, chosen, cut, members, spare)
                left, waiting = pending[waiting + 1], waiting + 2
                node[0], node[2], node[3] = middle, depth + 1, 4 * split + 3
                left[0], left[1], left[2], left[3] = start, middle, depth + 1, 4 * split + 2
                split += 1
            else:
                for output in range(targets.shape[1]):
                    summed = weight = 0.0
                    for member in members:
                        summed += rows[0, member, 1] * bagged_targets[member, output]
                        weight += rows[0, member, 1]
                    leaves[leaf, output] = summed / weight
                leaf += 1
    return leaf
