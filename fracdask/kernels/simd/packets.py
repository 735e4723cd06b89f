"""Vector operations on packets of 64 pixels, in LLVM's portable vector types.

LLVM lowers them to AVX-512, AVX2 or NEON. Arrays must be contiguous; offsets count elements
and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fracdask.kernels.jit import intrinsic
from fracdask.kernels.simd.arithmetic import Lanes, address, to_lanes

PACKET = 64
QUAD = 4
BYTES = 16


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
def count_down(
    _: Any, values: Any, offset: Any, stride: Any, rows: Any, code: Any, tally: Any, at: Any
) -> Any:
    """Set ``tally[at + i]`` to the count of ``code`` in ``values[offset + i + row * stride]``."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        wanted = to_lanes(context, builder, args[4], values.dtype, Lanes(values.dtype, PACKET))
        counts = ir.VectorType(ir.IntType(8), PACKET)
        total = cgutils.alloca_once_value(builder, counts(None))
        with cgutils.for_range(builder, args[3]) as row:
            start = builder.add(args[1], builder.mul(row.index, args[2]))
            packet = builder.load(
                address(context, builder, values, args[0], start, PACKET), align=1
            )
            equal = builder.zext(builder.icmp_unsigned("==", packet, wanted), counts)
            builder.store(builder.add(builder.load(total), equal), total)
        target = address(context, builder, tally, args[5], args[6], PACKET)
        builder.store(builder.load(total), target, align=1)

    number = types.int64
    return types.none(values, number, number, number, values.dtype, tally, number), build


@intrinsic
def sum_bytes(_: Any, values: Any, offset: Any, count: Any) -> Any:
    """Add up the first ``count`` of the `BYTES` uint8 from ``values[offset]`` on."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        run = builder.load(address(context, builder, values, args[0], args[1], BYTES), align=1)
        limit = to_lanes(context, builder, args[2], types.int64, Lanes(types.int8, BYTES))
        inside = builder.icmp_signed("<", run.type(list(range(BYTES))), limit)
        wide = ir.VectorType(ir.IntType(32), BYTES)
        add = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(wide.element, [wide]),
            f"llvm.vector.reduce.add.v{BYTES}i32",
        )
        return builder.call(add, [builder.zext(builder.select(inside, run, run.type(None)), wide)])

    return types.int32(values, types.int64, types.int64), build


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
