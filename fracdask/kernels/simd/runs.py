"""Sixteen consecutive values from any offset of a contiguous array, in its own precision."""

from fracdask.kernels.simd.arithmetic import Lanes, access

LANES = 16
load, store, filled = access(lambda dtype: Lanes(dtype, LANES))
