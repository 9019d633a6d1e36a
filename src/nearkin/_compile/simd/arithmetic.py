"""Lane-by-lane arithmetic. A scalar beside a vector stands for itself in every lane."""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import lower_builtin, type_callable

from nearkin._compile.decorators import inline
from nearkin._compile.simd.vector import (
    Emit,
    Emitter,
    Vec,
    Vector,
    lane_type,
    operation,
    suffix,
    widest,
    with_lanes,
)

# rough_power(a, p) is within a factor (1 + ROUGH_ERROR) ** max(p, 1) of a ** p, wherever
# both a and a ** p lie between 2 ** -120 and 2 ** 120.
ROUGH_ERROR = 2.0**-14
_LN2 = math.log(2)


def _is_float(value_type: Any) -> bool:
    return isinstance(lane_type(value_type), types.Float)


def _define_operator(function: Callable[..., Any], emitter: Emitter, result: Any = None) -> None:
    """Give a binary Python operator its meaning on vectors."""

    def resolve(a: Any, b: Any) -> Any:
        common = widest(a, b)
        return with_lanes(common, result or common.dtype) if isinstance(common, Vector) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit, common = Emit(context, builder, signature), widest(*signature.args)
        a, b = (emit.cast(*pair, common) for pair in zip(values, emit.types, strict=True))
        return emitter(builder, common.dtype, a, b)

    type_callable(function)(lambda _: resolve)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(generate)


def _arithmetic(name: str) -> Emitter:
    def emitter(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if not _is_float(dtype):
            return getattr(builder, name)(a, b)
        # float32 only feeds bounds, which allow for fusing. float64 gives reference
        # distances, which must not depend on whether the CPU can fuse.
        return getattr(builder, f"f{name}")(a, b, flags=["contract"] * (dtype == types.float32))

    return emitter


def _comparison(symbol: str) -> Emitter:
    def emitter(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if not _is_float(dtype):
            return builder.icmp_signed(symbol, a, b)
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)

    return emitter


for _name, _instruction in {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}.items():
    _define_operator(getattr(operator, _name), _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), types.boolean)
_define_operator(operator.and_, _arithmetic("and_"))


def _llvm(emit: Emit, name: str, *values: Any) -> Any:
    return emit.call(f"llvm.{name}.{suffix(values[0].type)}", values[0].type, *values)


type_callable(abs)(lambda _: lambda a: a if isinstance(a, Vector) else None)
lower_builtin(abs, Vector)(lambda *state: _llvm(Emit(*state[:3]), "fabs", *state[3]))


def _as_result(emit: Emit, *values: Any) -> list[Any]:
    """Cast the operation's last arguments to its result type."""
    sources = emit.types[-len(values) :]
    return [emit.cast(*pair, emit.result) for pair in zip(values, sources, strict=True)]


@operation(widest)
def sqrt(emit: Emit, a: Any) -> Any:
    return _llvm(emit, "sqrt", a)


@operation(widest)
def rint(emit: Emit, a: Any) -> Any:
    return _llvm(emit, "rint", a)


@operation(widest)
def power(emit: Emit, a: Any, exponent: Any) -> Any:
    return _llvm(emit, "pow", *_as_result(emit, a, exponent))


@operation(widest)
def maximum(emit: Emit, a: Any, b: Any) -> Any:
    """The larger of two numbers, or `b` if either is NaN."""
    a, b = _as_result(emit, a, b)
    return emit.builder.select(_comparison(">")(emit.builder, emit.result, a, b), a, b)


@operation(widest)
def minimum(emit: Emit, a: Any, b: Any) -> Any:
    """The smaller of two numbers, or `b` if either is NaN."""
    a, b = _as_result(emit, a, b)
    return emit.builder.select(_comparison("<")(emit.builder, emit.result, a, b), a, b)


@operation(lambda mask, a, b: widest(a, b))
def where(emit: Emit, mask: Any, a: Any, b: Any) -> Any:
    return emit.builder.select(mask, *_as_result(emit, a, b))


@operation(lambda model, value: model)
def broadcast(emit: Emit, model: Any, value: Any) -> Any:
    """`value` in the type and in every lane of `model`."""
    return _as_result(emit, value)[0]


@operation(lambda a, dtype: with_lanes(a, dtype.dtype))
def convert(emit: Emit, a: Any, dtype: Any) -> Any:
    """Each lane as `dtype`, or as the elements of an array given in its place.

    A float must fit the integer that it becomes, and integers widen with their sign.
    """
    source, target = lane_type(emit.types[0]), lane_type(emit.result)
    if source == target:
        return a
    if _is_float(source) != _is_float(target):
        signed = getattr(source, "signed", False)
        name = "fptosi" if _is_float(source) else "sitofp" if signed else "uitofp"
    elif source.bitwidth > target.bitwidth:
        name = "fptrunc" if _is_float(source) else "trunc"
    else:
        name = "fpext" if _is_float(source) else "sext"
    return getattr(emit.builder, name)(a, emit.context.get_value_type(emit.result))


@operation(widest)
def ones_in_common(emit: Emit, a: Any, b: Any) -> Any:
    """How many truths `a` and `b` share: an integer packs one in each bit, a float holds one."""
    builder = emit.builder
    if not _is_float(emit.result):
        return _llvm(emit, "ctpop", builder.and_(a, b))
    truths = [builder.fcmp_ordered("!=", value, value.type(None)) for value in (a, b)]
    return builder.uitofp(builder.and_(*truths), a.type)


def _layout(vector: Any) -> tuple[Any, int, int]:
    """Return integer lanes as wide as the float's, its mantissa's width and its exponent's bias."""
    width, mantissa, bias = (32, 23, 127) if vector.dtype == types.float32 else (64, 52, 1023)
    return ir.VectorType(ir.IntType(width), vector.lanes), mantissa, bias


@operation(lambda a: types.UniTuple(a, 2))
def _decompose(emit: Emit, a: Any) -> Any:
    """Return (m, e) with a = m * 2 ** e and m between 1 / sqrt(2) and sqrt(2)."""
    builder, (integers, mantissa, bias) = emit.builder, _layout(emit.types[0])
    word, shift = builder.bitcast(a, integers), integers([mantissa] * integers.count)
    root_half = int((bias - 2 + math.sqrt(2)) * 2**mantissa)
    exponent = builder.ashr(builder.sub(word, integers([root_half] * integers.count)), shift)
    rest = builder.bitcast(builder.sub(word, builder.shl(exponent, shift)), a.type)
    return emit.context.make_tuple(builder, emit.result, [rest, builder.sitofp(exponent, a.type)])


@operation(widest)
def _two_to(emit: Emit, whole: Any) -> Any:
    builder, (integers, mantissa, bias) = emit.builder, _layout(emit.types[0])
    exponent = builder.add(builder.fptosi(whole, integers), integers([bias] * integers.count))
    return builder.bitcast(builder.shl(exponent, integers([mantissa] * integers.count)), whole.type)


@inline
def rough_power(a: Vec, p: float) -> Vec:
    """Return about a ** p for a >= 0, held between 2 ** -126 and 2 ** 127 unless a is 0.

    It is for bounds. The exact power is a library call for each lane, 50 times slower.
    """
    rest, exponent = _decompose(a)
    t = (rest - 1) / (rest + 1)  # log(rest) = 2 * atanh(t), and |t| < 0.172.
    square = t * t
    log2 = exponent + t * (2 / _LN2 + square * (2 / 3 / _LN2 + square * (2 / 5 / _LN2)))
    target = minimum(maximum(log2 * p, -126), 127)
    whole = rint(target)
    x = (target - whole) * _LN2  # |x| < 0.347.
    series = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    return where(a > 0, series * _two_to(whole), 0)
