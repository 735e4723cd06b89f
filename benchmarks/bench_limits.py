"""What one core of the machine can do at best, to judge the kernels by."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, Run


def rows(run: Run) -> Iterator[Row]:
    """Time a copy through main memory, and BLAS's matrix products."""
    values = np.ones(run.size(2**26, 2**16), np.float32)
    timing = run.time(values.copy, 5)
    rate = f"{values.nbytes / timing.median / 1e9:.1f} GB/s"
    yield Row("NumPy copies 256 MiB into new memory", str(timing), result=rate)
    for dtype in ("float32", "float64"):
        matrix = np.ones((side := run.size(2048, 64), side), dtype)
        timing = run.time(lambda: matrix @ matrix, 5)  # noqa: B023
        rate = f"{2 * side**3 / timing.median / 1e9:.0f} GFLOP/s"
        yield Row(f"OpenBLAS multiplies {dtype} matrices", str(timing), result=rate)
