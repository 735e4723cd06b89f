"""The exact share of each pixel that polygons cover, overlaps and self-crossings included.

Edges are cut into pieces that each lie in one pixel. A pixel is then sliced into horizontal slabs
in which no piece starts, ends or crosses another, so that the pieces part each slab into
trapezoids. Crossing a piece enters or leaves its polygon (the even-odd rule), which needs neither
valid geometry nor an overlay. What lies left of a pixel is carried along the row as the heights
at which the pixel's left side enters or leaves a polygon.
"""

import numpy as np

from fracdask.kernels.jit import inline, kernel

_THIN = 1e-10  # of a pixel: crossings this near the end of a slab change no area


@inline
def _edge(points: np.ndarray, i: int, top: int, left: int) -> tuple:
    """Return an edge in the window's pixels, upper end first."""
    j, k = (i, i + 1) if points[i, 1] < points[i + 1, 1] else (i + 1, i)
    return points[j, 0] - left, points[j, 1] - top, points[k, 0] - left, points[k, 1] - top


@kernel
def _cut(
    points: np.ndarray, rings: np.ndarray, top: int, left: int, first: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cut edges into pieces (x, y, slope, lower y), in a linked list for each pixel.

    ``first`` gets the head of each list; its column 0 stands for all ground left of the window.
    The links hold each piece's polygon and the next piece.
    """
    height, width = first.shape[0], first.shape[1] - 1
    most = 0
    for ring in range(len(rings)):
        for i in range(rings[ring, 0], rings[ring, 1] - 1):
            x0, y0, x1, y1 = _edge(points, i, top, left)
            if y0 < height and y1 > 0 and min(x0, x1) < width:
                most += int(min(y1 - y0, height) + min(abs(x1 - x0), width)) + 5
    pieces, links, count = np.empty((most, 4)), np.empty((most, 2), np.int64), 0
    for ring in range(len(rings)):
        for i in range(rings[ring, 0], rings[ring, 1] - 1):
            x0, y0, x1, y1 = _edge(points, i, top, left)
            if y0 == y1 or y0 >= height or y1 <= 0 or min(x0, x1) >= width:
                continue
            slope, step = (x1 - x0) / (y1 - y0), 1 if x1 > x0 else -1
            y, end = max(y0, 0.0), min(y1, float(height))
            column = int(np.floor(min(max(x0 + (y - y0) * slope, -1.0), width)))
            while y < end:
                row, wall = int(y), column + (step > 0)
                hit = np.inf
                if 0 <= wall <= width and (x1 - wall) * step > 0:
                    hit = max(y, y0 + (wall - x0) / slope)
                lower = min(hit, end, row + 1.0)
                if lower > y and column < width:
                    pieces[count, 0] = x0 + (y - y0) * slope - column
                    pieces[count, 1], pieces[count, 3] = y - row, lower - row
                    pieces[count, 2] = slope
                    links[count, 0], links[count, 1] = rings[ring, 2], first[row, column + 1]
                    first[row, column + 1] = count
                    count += 1
                if lower == hit:
                    column += step
                y = lower
    return pieces[:count], links[:count]


@inline
def _sort(keys: np.ndarray, items: np.ndarray, count: int, gap: int) -> None:
    """Shell-sort the first items by key; a ``gap`` of 1 suits those that are nearly in order."""
    while gap > 0:
        for i in range(gap, count):
            key, item, j = keys[i], items[i], i
            while j >= gap and keys[j - gap] > key:
                keys[j], items[j] = keys[j - gap], items[j - gap]
                j -= gap
            keys[j], items[j] = key, item
        gap = (gap + 1) // 3


@inline
def _toggle(members: np.ndarray, count: int, polygon: int) -> int:
    """Add a polygon to a small set, or take it out; return the new size."""
    at = 0
    while at < count and members[at] != polygon:
        at += 1
    members[at] = polygon if at == count else members[count - 1]
    return count + 1 if at == count else count - 1


@inline
def _uppermost(members: np.ndarray, count: int, limits: int) -> int:
    """Return the last polygon of a set, or -1 where there are limits and none is in the set."""
    last, allowed = -1, limits == 0
    for i in range(count):
        last = max(last, members[i])
        allowed |= members[i] < limits
    return last if allowed else -1


@inline
def _x_at(pieces: np.ndarray, piece: int, y: float) -> float:
    return pieces[piece, 0] + (y - pieces[piece, 1]) * pieces[piece, 2]


@kernel
def cover_window(
    points: np.ndarray,
    rings: np.ndarray,
    layers: np.ndarray,
    limits: int,
    top: int,
    left: int,
    shares: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Fill ``shares[layer, row, column]``, and ``owners`` with the polygon at each pixel's centre.

    ``points`` is (vertex, 2) in columns and rows, and ``rings`` holds each closed ring's first
    vertex, end and polygon. Of overlapping polygons the last counts, for its entry in ``layers``
    unless that is negative. If ``limits`` is above 0, only ground inside one of the first that
    many polygons counts. Pixels that no polygon touches are left as they are.
    """
    height, width = owners.shape
    first = np.full((height, width + 1), -1, np.int32)
    pieces, links = _cut(points, rings, top, left, first)
    room = 2 * len(pieces) + 1
    heights, events = np.empty(room), np.empty(room, np.int64)  # an event is 2 × piece + is_end
    middles, active = np.empty(room), np.empty(room, np.int64)
    at_side, inside = np.empty(layers.size + 1, np.int64), np.empty(layers.size + 1, np.int64)
    odd, areas = np.zeros(layers.size, np.bool_), np.zeros(len(shares))
    for row in range(height):
        carried, column = 0, -1
        while column < width:
            count, piece, stop = carried, first[row, column + 1], column + 1
            while piece < 0 and 0 < stop < width and first[row, stop + 1] < 0:
                stop += 1  # pixels with no piece are all alike
            while piece >= 0:
                heights[count], events[count] = pieces[piece, 1], 2 * piece
                heights[count + 1], events[count + 1] = pieces[piece, 3], 2 * piece + 1
                count, piece = count + 2, links[piece, 1]
            _sort(heights, events, count, 1 if count < 24 else count // 3)

            owner, sides, edges = -1, 0, 0
            for i in range(count - 1 if column >= 0 else 0):
                if events[i] < 0:  # carried events are ~polygon
                    sides = _toggle(at_side, sides, ~events[i])
                elif events[i] % 2 == 0:
                    active[edges], edges = events[i] // 2, edges + 1
                upper = heights[i]
                while upper < heights[i + 1]:
                    kept = 0
                    for k in range(edges):
                        active[kept] = active[k]
                        kept += pieces[active[k], 3] > upper
                    edges, lower, settled = kept, heights[i + 1], False
                    while not settled:  # end the slab at its first crossing
                        middle, settled = (upper + lower) / 2, True
                        for k in range(edges):
                            middles[k] = _x_at(pieces, active[k], middle)
                        _sort(middles, active, edges, 1)
                        for k in range(edges - 1):
                            closing = pieces[active[k], 2] - pieces[active[k + 1], 2]
                            crossing = middle + (middles[k + 1] - middles[k]) / closing
                            if abs(closing) > _THIN and upper + _THIN < crossing < lower - _THIN:
                                lower, settled = crossing, False
                    depth, x, central = sides, 0.0, upper <= 0.5 < lower
                    for k in range(sides):
                        inside[k] = at_side[k]
                    for k in range(edges + 1):
                        polygon = _uppermost(inside, depth, limits)
                        next_x = middles[k] if k < edges else 1.0
                        if polygon >= 0 and layers[polygon] >= 0:
                            areas[layers[polygon]] += (next_x - x) * (lower - upper)
                        if central and (k == edges or _x_at(pieces, active[k], 0.5) >= 0.5):
                            owner, central = polygon, False
                        if k < edges:
                            depth, x = _toggle(inside, depth, links[active[k], 0]), next_x
                    upper = lower
            if count and column >= 0:
                for layer in range(areas.size):
                    if areas[layer] > _THIN:
                        for k in range(column, stop):
                            shares[layer, row, k] = areas[layer]
                    areas[layer] = 0
                for k in range(column, stop):
                    owners[row, k] = owner

            # Carry on the heights at which a polygon has an odd number of events.
            carried = begin = 0
            for i in range(count):
                polygon = ~events[i] if events[i] < 0 else links[events[i] // 2, 0]
                events[i], odd[polygon] = ~polygon, not odd[polygon]
                if i + 1 == count or heights[i + 1] > heights[i]:
                    for k in range(begin, i + 1):
                        if odd[~events[k]]:
                            odd[~events[k]] = False
                            heights[carried], events[carried] = heights[k], events[k]
                            carried += 1
                    begin = i + 1
            column = stop


@kernel
def cover_each(
    points: np.ndarray, rings: np.ndarray, parts: np.ndarray, top: int, left: int, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the pixels of a window that each geometry covers, as a compressed sparse row.

    ``parts`` has each geometry's first ring and end, and its top, bottom, left and right within
    the window. Returns the shares, the pixels' flat positions, and where each geometry's start.
    """
    room = 0
    for i in range(len(parts)):
        room += (parts[i, 3] - parts[i, 2]) * (parts[i, 5] - parts[i, 4])
    shares, pixels = np.empty(room), np.empty(room, np.int32)
    starts, count = np.zeros(len(parts) + 1, np.int32), 0
    for i in range(len(parts)):
        own = rings[parts[i, 0] : parts[i, 1]].copy()
        for ring in range(len(own) - 1, -1, -1):
            own[ring, 2] -= own[0, 2]
        y, x = parts[i, 2], parts[i, 4]
        rows, columns = parts[i, 3] - y, parts[i, 5] - x
        part, owners = np.zeros((1, rows, columns), np.float32), np.empty((rows, columns), np.int32)
        layers = np.zeros(own[-1, 2] + 1, np.int64)
        cover_window(points, own, layers, np.int64(0), top + y, left + x, part, owners)
        for row in range(rows):
            for column in range(columns):
                if part[0, row, column] > 0:
                    shares[count] = part[0, row, column]
                    pixels[count] = (y + row) * width + x + column
                    count += 1
        starts[i + 1] = count
    return shares[:count], pixels[:count], starts
