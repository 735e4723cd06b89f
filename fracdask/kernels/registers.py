"""A vector of floats as a numba value, so that a kernel can keep its sums in registers.

A vector is two of the CPU's registers wide. Arrays must be contiguous; offsets count elements
and are not checked.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import models, register_model

from fracdask.kernels.jit import intrinsic

_ASKED = config.CPU_FEATURES  # type: ignore[attr-defined]
_CPU = codegen.get_host_cpu_features() if _ASKED is None else _ASKED
VECTOR_BYTES = 128 if "+avx512f" in _CPU else 64 if "+avx" in _CPU else 32


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    """Point at ``lanes`` elements of an array as one LLVM vector."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """Fill an LLVM vector with one value."""
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
    return builder.shuffle_vector(first, empty, zeros)


def _multiply_add(builder: Any, *operands: Any) -> Any:
    vector = operands[0].type
    name = f"llvm.fmuladd.v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(vector, [vector] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _context, builder, _signature, args: emit(builder, *args)


@intrinsic
def load(_: Any, values: Any, offset: Any) -> Any:
    """Read consecutive values as a vector."""
    vector = _Vector(values.dtype)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        source = address(context, builder, values, args[0], args[1], vector.count)
        return builder.load(source, align=4)

    return vector(values, types.intp), build


@intrinsic
def store(_: Any, values: Any, offset: Any, vector: Any) -> Any:
    """Write a vector to consecutive values."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        target = address(context, builder, values, args[0], args[1], vector.count)
        builder.store(args[2], target, align=4)

    return types.none(values, types.intp, vector), build


@intrinsic
def splat(_: Any, values: Any, offset: Any) -> Any:
    """Read one value into every lane."""
    vector = _Vector(values.dtype)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(values)(context, builder, args[0]).data
        return broadcast(builder, builder.load(builder.gep(data, [args[1]])), vector.count)

    return vector(values, types.intp), build


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    """Return a + b."""
    return a(a, a), _lanewise(ir.IRBuilder.fadd)


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> Any:
    """Return a · b."""
    return a(a, a), _lanewise(ir.IRBuilder.fmul)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a · b + c."""
    return a(a, a, a), _lanewise(_multiply_add)


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Choose by a > b in each lane."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return a(a, a, a, a), _lanewise(emit)


@intrinsic
def any_above(_: Any, a: Any, b: Any) -> Any:
    """Tell whether a > b in any lane."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(a.type.count))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(a, a), _lanewise(emit)


@intrinsic
def exp2(_: Any, power: Any) -> Any:
    """Return 2 ** power for powers up to 64. Results stop short of denormals, which are slow."""
    bits = power.dtype.bitwidth
    mantissa, degree, floor = (23, 5, -80) if bits == 32 else (52, 11, -800)
    series = np.polynomial.Chebyshev.interpolate(np.exp2, degree, (-0.5, 0.5))
    terms = series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()

    def emit(builder: Any, x: Any) -> Any:
        def constant(value: float, kind: Any = x.type) -> Any:
            return ir.Constant(kind, [kind.element(value)] * kind.count)

        x = builder.select(builder.fcmp_ordered(">", x, constant(floor)), x, constant(floor))
        # Adding this rounds to a whole number, and leaves that number in the lowest bits.
        rounder = constant(1.5 * 2.0**mantissa)
        shifted = builder.fadd(x, rounder)
        rest = builder.fsub(x, builder.fsub(shifted, rounder))
        near_one = functools.reduce(
            lambda total, term: _multiply_add(builder, total, rest, term), map(constant, terms)
        )
        integers = ir.VectorType(ir.IntType(bits), power.count)
        exponent = builder.shl(builder.bitcast(shifted, integers), constant(mantissa, integers))
        return builder.bitcast(builder.add(builder.bitcast(near_one, integers), exponent), x.type)

    return power(power), _lanewise(emit)
