"""Four bands of one pixel as float64 lanes, for `arithmetic`.

``load`` and ``store`` count the rows of a contiguous (..., QUAD) array.
"""

from typing import Any

from llvmlite import ir
from numba import types

from fracdask.kernels.jit import intrinsic
from fracdask.kernels.simd.arithmetic import Lanes, access
from fracdask.kernels.simd.packets import QUAD

_QUAD = Lanes(types.float64, QUAD)
load, store, filled = access(lambda _: _QUAD, step=QUAD)


@intrinsic
def quad(_: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Put four numbers into the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = context.get_value_type(_QUAD)(ir.Undefined)
        for lane, (value, kind) in enumerate(zip(values, signature.args, strict=True)):
            number = context.cast(builder, value, kind, types.float64)
            lanes = builder.insert_element(lanes, number, ir.IntType(32)(lane))
        return lanes

    return _QUAD(first, second, third, fourth), emit
