"""Turning stored values into float32 with NaN, and finding the pixels that have every band."""

import numpy as np

from fracdask.kernels.jit import kernel, lean_kernel


@lean_kernel
def decode_band(
    stored: np.ndarray,
    fills: np.ndarray,
    low: float,
    high: float,
    scale: float,
    offset: float,
    out: np.ndarray,
) -> None:
    """Scale flat ``stored`` into ``out``; ``fills`` and values outside [low, high] become NaN."""
    smallest = np.inf
    for fill in fills:
        smallest = abs(np.float64(fill)) if abs(np.float64(fill)) < smallest else smallest
    for start in range(0, stored.size, 2048):
        values = stored[start : start + 2048]
        target = out[start : start + 2048]
        large = False  # most data come nowhere near the usual fills
        for i in range(values.size):
            value = np.float64(values[i])
            inside = (value >= low) & (value <= high)
            target[i] = np.float32(value * scale + offset if inside else np.nan)
            large |= bool(abs(value) >= smallest)
        for fill in fills:
            for i in range(values.size if large else 0):
                target[i] = np.float32(np.nan) if values[i] == fill else target[i]


@kernel
def decode_layers(
    stored: np.ndarray, top: int, fills: np.ndarray, terms: np.ndarray, out: np.ndarray
) -> None:
    """Decode (layer, row, column) from the row ``top`` on, each by its own fills and terms."""
    for layer in range(len(out)):
        low, high, scale, offset = terms[layer]
        rows = stored[layer, top : top + out.shape[1]]
        decode_band(rows.ravel(), fills[layer], low, high, scale, offset, out[layer].ravel())


@lean_kernel
def mark_complete(pixels: np.ndarray, complete: np.ndarray) -> int:
    """Flag the columns of (band, pixel) that are finite in every band, and count them."""
    complete[:] = True
    for band in range(pixels.shape[0]):
        values = pixels[band]
        for i in range(values.size):
            complete[i] &= abs(values[i]) < np.float32(np.inf)
    count = 0
    for i in range(complete.size):
        count += complete[i]
    return count
