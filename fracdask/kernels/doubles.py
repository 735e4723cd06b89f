"""Eight float64 values as one number, for kernels that work on several pixels at once.

Arithmetic operators work lane by lane, also with a scalar on either side. LLVM lowers the type
to AVX-512, AVX2 or NEON. Arrays must be contiguous; offsets count elements from their start and
are not checked. A mask is an integer whose bit i stands for lane i.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from fracdask.kernels.jit import intrinsic

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Doubles")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _Lanes()


def _vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Repeat each scalar among ``values`` in all lanes."""
    empty, first = ir.Constant(_VECTOR, ir.Undefined), ir.IntType(32)(0)
    everywhere = ir.Constant(ir.VectorType(first.type, LANES), None)
    vectors = []
    for kind, value in zip(kinds, values, strict=True):
        if kind != _lanes:
            scalar = context.cast(builder, value, kind, types.float64)
            value = builder.insert_element(empty, scalar, first)
            value = builder.shuffle_vector(value, empty, everywhere)
        vectors.append(value)
    return vectors


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Read consecutive values of a float32 or float64 array."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = builder.load(_address(context, builder, array, *args), align=4)
        return values if array.dtype == types.float64 else builder.fpext(values, _VECTOR)

    return _lanes(array, types.int64), build


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write consecutive values of a float32 or float64 array."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        (values,) = _vectors(context, builder, [value], args[2:])
        if array.dtype == types.float32:
            values = builder.fptrunc(values, ir.VectorType(ir.FloatType(), LANES))
        builder.store(values, _address(context, builder, array, *args[:2]), align=4)

    return types.none(array, types.int64, value), build


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Repeat a scalar in every lane."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _vectors(context, builder, [value], args)[0]

    return _lanes(value), build


@intrinsic
def sqrt(_: Any, values: Any) -> Any:
    """Take the square root of each lane."""

    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64")
        return builder.call(root, args)

    return _lanes(values), build


@intrinsic
def below(_: Any, left: Any, right: Any) -> Any:
    """Mask the lanes where ``left < right``; a NaN is never below, nor above."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_ordered("<", *_vectors(context, builder, signature.args, args))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(left, right), build


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Take ``chosen`` in the lanes of ``mask``, and ``other`` in the rest."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.trunc(args[0], ir.IntType(LANES))
        flags = builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(flags, *_vectors(context, builder, signature.args[1:], args[1:]))

    return _lanes(types.int64, chosen, other), build


def _lane_by_lane(emit: Callable[..., Any]) -> Callable[..., Any]:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, *_vectors(context, builder, signature.args, args))

        return _lanes(left, right), build

    return operation


# Both give their second operand where the first is NaN, and keep a NaN in the second.
maximum = _lane_by_lane(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
minimum = _lane_by_lane(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))


def _define(instruction: str, *symbols: Callable[..., Any]) -> None:
    operation = _lane_by_lane(lambda b, x, y: getattr(b, instruction)(x, y, flags=["contract"]))

    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        # numba wants the same parameters on both functions, annotations included.
        return (lambda left, right: operation(left, right)) if _lanes in (left, right) else None

    for symbol in symbols:
        overload(symbol)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
