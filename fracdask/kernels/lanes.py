"""Sixteen numbers that kernels handle as one, so that scalar-looking code serves 16 pixels.

Lanes take ``+ - * /``, comparisons, ``&`` and ``|``, also with scalars, which adopt the lanes'
precision. LLVM lowers them to whatever vectors the CPU has. No lane ever affects another.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from fracdask.kernels.jit import inline, intrinsic

WIDTH = 16
_INT = ir.IntType(32)


class Lanes(types.Type):
    """The numba type of ``width`` numbers."""

    def __init__(self, dtype: types.Type, width: int = WIDTH) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


_MASK = Lanes(types.boolean)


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


def _define(symbol: Callable[..., Any], emit: Callable[..., Any], result: Any = None) -> None:
    @type_callable(symbol)
    def _type(context: Any) -> Callable[..., Any]:
        return lambda a, b: _widest(a, b) and (result or _widest(a, b))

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
            lambda builder, a, b, code=_code: getattr(builder, code)(a, b, flags=("contract",)),
        )
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define(
        getattr(operator, _name),
        lambda builder, a, b, code=_code: builder.fcmp_ordered(code, a, b),
        _MASK,
    )
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.or_, ir.IRBuilder.or_)


def _address(context: Any, builder: Any, kind: types.Array, array: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(Lanes(kind.dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Read a row of a contiguous (..., WIDTH) array, counting rows over all leading axes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write lanes or a scalar to the row that `load` reads, in the array's precision."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = to_lanes(context, builder, values[2], value, Lanes(array.dtype))
        builder.store(lanes, _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, value), emit


@intrinsic
def filled(_: Any, array: Any, value: Any) -> Any:
    """Put a scalar in every lane, in the precision of ``array``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return to_lanes(context, builder, values[1], value, signature.return_type)

    return Lanes(array.dtype)(array, value), emit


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
        return cgutils.is_not_null(builder, builder.bitcast(values[0], ir.IntType(WIDTH)))

    return types.boolean(mask), emit


@intrinsic
def _split_power(_: Any, exponent: Any) -> Any:
    """Split float32 ``exponent`` into 2 ** (the nearest integer) and what is left of it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, integers = values[0].type, ir.VectorType(_INT, WIDTH)
        # Adding this rounds to an integer, and leaves it in the low bits with float32's bias.
        magic = floats([1.5 * 2**23 + 127] * WIDTH)
        shifted = builder.fadd(values[0], magic)
        bits = builder.shl(builder.bitcast(shifted, integers), integers([23] * WIDTH))
        rest = builder.fsub(values[0], builder.fsub(shifted, magic))
        parts = builder.bitcast(bits, floats), rest
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(exponent, 2)(exponent), emit


@inline
def clip(value: Any, low: Any, high: Any) -> Any:
    """Hold lanes between two limits."""
    raised = where(value < low, low, value)
    return where(raised > high, high, raised)


@inline
def exp(value: Any) -> Any:
    """Give e ** value for float32 lanes, within 4e-6, with ``value`` held to ±20."""
    power, rest = _split_power(clip(value, -20.0, 20.0) * (1 / math.log(2)))
    x = rest * math.log(2)
    return power * (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120))))))
