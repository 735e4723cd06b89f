"""Vector operations on packets of 64 pixels, in LLVM's portable vector types.

LLVM lowers them to AVX-512, AVX2 or NEON. Arrays must be contiguous; offsets count elements
and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types

from fracdask.kernels.jit import intrinsic
from fracdask.kernels.simd.arithmetic import Lanes, address, to_lanes

PACKET = 64
QUAD = 4


@intrinsic
def at_most(_: Any, values: Any, offset: Any, threshold: Any) -> Any:
    """Return a mask whose bit i tells whether float32 ``values[offset + i] <= threshold``."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        packet = builder.load(address(context, builder, values, args[0], args[1], PACKET), align=4)
        below = builder.fcmp_ordered(
            "<=",
            packet,
            to_lanes(context, builder, args[2], types.float32, Lanes(types.float32, PACKET)),
        )
        return builder.bitcast(below, ir.IntType(PACKET))

    return types.uint64(values, types.uint64, types.float32), build


@intrinsic
def fill_where(_: Any, target: Any, offset: Any, mask: Any, value: Any) -> Any:
    """Set ``target[offset + i] = value`` for each set bit i of ``mask``."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer = address(context, builder, target, args[0], args[1], PACKET)
        lanes = builder.bitcast(args[2], ir.VectorType(ir.IntType(1), PACKET))
        filled = builder.select(
            lanes,
            to_lanes(context, builder, args[3], target.dtype, Lanes(target.dtype, PACKET)),
            builder.load(pointer, align=1),
        )
        builder.store(filled, pointer, align=1)

    return types.none(target, types.uint64, types.uint64, target.dtype), build


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Return the place of the first set bit of a mask that is not 0."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.uint64(types.uint64), build


@intrinsic
def add_quad(_: Any, target: Any, target_offset: Any, source: Any, source_offset: Any) -> Any:
    """Add four consecutive floats of ``source`` to four of ``target``."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer = address(context, builder, target, args[0], args[1], QUAD)
        added = builder.load(address(context, builder, source, args[2], args[3], QUAD), align=4)
        builder.store(builder.fadd(builder.load(pointer, align=4), added), pointer, align=4)

    return types.none(target, types.uint64, source, types.uint64), build
