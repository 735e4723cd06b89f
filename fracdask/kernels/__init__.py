"""Serial numba kernels on plain arrays."""
