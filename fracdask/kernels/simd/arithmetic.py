"""Several numbers that kernels handle as one, so that scalar-looking code serves many pixels.

Lanes take ``+ - * /``, comparisons, ``&`` and ``|``, also with scalars, which adopt the lanes'
precision. LLVM lowers them to AVX-512, AVX2 or NEON. Only `total` mixes one lane with another.
Arrays must be contiguous, and positions in them are not checked.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from fracdask.kernels.jit import intrinsic

_INT = ir.IntType(32)
_FUSED = ("contract",)


class Lanes(types.Type):
    """The numba type of ``width`` numbers."""

    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _widest(*kinds: types.Type) -> Lanes | None:
    lanes = (kind for kind in kinds if isinstance(kind, Lanes))
    return max(lanes, key=lambda kind: kind.dtype == types.float64, default=None)


def to_lanes(context: Any, builder: Any, value: Any, kind: types.Type, to: Any) -> Any:
    """Emit the conversion of a scalar or of lanes to the lanes ``to``."""
    vector = context.get_value_type(to)
    if kind == to:
        return value
    if isinstance(kind, Lanes):
        return (builder.fpext if to.dtype == types.float64 else builder.fptrunc)(value, vector)
    scalar = context.cast(builder, value, kind, to.dtype)
    first = builder.insert_element(vector(ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, to.width)(None))


def _define(symbol: Callable[..., Any], emit: Callable[..., Any], compares: bool = False) -> None:
    @type_callable(symbol)
    def _type(context: Any) -> Callable[..., Any]:
        def result(a: types.Type, b: types.Type) -> Lanes | None:
            common = _widest(a, b)
            return Lanes(types.boolean, common.width) if common and compares else common

        return result

    @lower_builtin(symbol, Lanes, Lanes)
    @lower_builtin(symbol, Lanes, types.Number)
    @lower_builtin(symbol, types.Number, Lanes)
    def _lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        common = _widest(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(to_lanes(context, builder, *pair, common) for pair in pairs))


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(
            getattr(operator, _prefix + _name),
            lambda builder, a, b, code=_code: getattr(builder, code)(a, b, flags=_FUSED),
        )
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define(
        getattr(operator, _name),
        lambda builder, a, b, code=_code: builder.fcmp_ordered(code, a, b),
        compares=True,
    )
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.or_, ir.IRBuilder.or_)


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, width: int) -> Any:
    """Emit a pointer to ``width`` elements of an array, from ``offset`` elements on."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), width)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def access(lanes_for: Callable[[Any], Lanes], step: int = 1) -> tuple[Callable[..., Any], ...]:
    """Make ``load(array, at)``, ``store(array, at, value)`` and ``filled(array, scalar)``.

    They work in the lanes that ``lanes_for`` gives for an array's dtype, whatever precision the
    array has, and ``at`` counts in ``step`` elements. ``store`` also takes a scalar.
    """

    def pointer(context: Any, builder: Any, kind: Any, values: Any) -> tuple[Any, Lanes]:
        width, offset = lanes_for(kind.dtype).width, builder.mul(values[1], values[1].type(step))
        return address(context, builder, kind, values[0], offset, width), Lanes(kind.dtype, width)

    @intrinsic
    def load(_: Any, array: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            source, stored = pointer(context, builder, array, values)
            lanes = builder.load(source, align=4)
            return to_lanes(context, builder, lanes, stored, signature.return_type)

        return lanes_for(array.dtype)(array, types.intp), emit

    @intrinsic
    def store(_: Any, array: Any, at: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            target, stored = pointer(context, builder, array, values)
            builder.store(to_lanes(context, builder, values[2], value, stored), target, align=4)

        return types.void(array, types.intp, value), emit

    @intrinsic
    def filled(_: Any, array: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return to_lanes(context, builder, values[1], value, signature.return_type)

        return lanes_for(array.dtype)(array, value), emit

    return load, store, filled


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Choose lane by lane; one of the two choices may be a scalar."""
    common: Any = _widest(chosen, other)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], (chosen, other), strict=True)
        return builder.select(values[0], *(to_lanes(context, builder, *p, common) for p in pairs))

    return common(mask, chosen, other), emit


@intrinsic
def anywhere(_: Any, mask: Any) -> Any:
    """Tell whether a comparison holds in any lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(values[0], ir.IntType(mask.width)))

    return types.boolean(mask), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """Add the lanes up, pairwise."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, half = values[0], lanes.width // 2
        while half:
            low, high = (ir.VectorType(_INT, half)(list(range(s, s + half))) for s in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, m) for m in (low, high)))
            half //= 2
        return builder.extract_element(vector, _INT(0))

    return lanes.dtype(lanes), emit


@intrinsic
def clip(_: Any, value: Any, low: Any, high: Any) -> Any:
    """Hold lanes between two limits."""
    common: Any = _widest(value, low, high)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, (value, low, high), strict=True)
        held, *limits = (to_lanes(context, builder, *pair, common) for pair in pairs)
        for beyond, limit in zip("<>", limits, strict=True):
            held = builder.select(builder.fcmp_ordered(beyond, held, limit), limit, held)
        return held

    return common(value, low, high), emit


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [kind.element(value)] * kind.count)


def _polynomial(builder: Any, x: Any, series: np.polynomial.Chebyshev) -> Any:
    """Emit a series at ``x``, by Horner's rule."""
    terms = series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()
    return functools.reduce(
        lambda so_far, term: builder.fadd(
            builder.fmul(so_far, x, flags=_FUSED), term, flags=_FUSED
        ),
        (_constant(x.type, term) for term in terms),
    )


@intrinsic
def exp2(_: Any, power: Any) -> Any:
    """Return 2 ** power for powers up to 64. Results stop short of denormals, which are slow."""
    bits = power.dtype.bitwidth
    mantissa, degree, floor = (23, 5, -80) if bits == 32 else (52, 11, -800)
    series = np.polynomial.Chebyshev.interpolate(np.exp2, degree, (-0.5, 0.5))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (x,) = values
        least = _constant(x.type, floor)
        x = builder.select(builder.fcmp_ordered(">", x, least), x, least)
        # Adding this rounds to a whole number, and leaves that number in the lowest bits.
        rounder = _constant(x.type, 1.5 * 2.0**mantissa)
        shifted = builder.fadd(x, rounder)
        near_one = _polynomial(builder, builder.fsub(x, builder.fsub(shifted, rounder)), series)
        integers = ir.VectorType(ir.IntType(bits), power.width)
        exponent = builder.shl(builder.bitcast(shifted, integers), _constant(integers, mantissa))
        return builder.bitcast(builder.add(builder.bitcast(near_one, integers), exponent), x.type)

    return power(power), emit


@intrinsic
def log(_: Any, value: Any) -> Any:
    """Return the natural logarithm of positive, normal float32 lanes."""
    least = np.float32(0.5**0.5)  # of what is left once the powers of two are taken out
    span = (float(least) - 1, 2 * float(least) - 1)
    series = np.polynomial.Chebyshev.interpolate(lambda x: np.log1p(x) / x, 8, span)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, integers = values[0].type, ir.VectorType(_INT, value.width)
        bits, mantissa = builder.bitcast(values[0], integers), _constant(integers, 23)
        above = builder.sub(bits, _constant(integers, int(least.view(np.int32))))
        twos = builder.ashr(above, mantissa)
        near_one = builder.bitcast(builder.sub(bits, builder.shl(twos, mantissa)), floats)
        rest = builder.fsub(near_one, _constant(floats, 1))
        whole = builder.fmul(builder.sitofp(twos, floats), _constant(floats, math.log(2)))
        part = builder.fmul(rest, _polynomial(builder, rest, series), flags=_FUSED)
        return builder.fadd(part, whole, flags=_FUSED)

    return (value(value), emit) if value.dtype == types.float32 else None
