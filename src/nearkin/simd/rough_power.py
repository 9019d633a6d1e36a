"""A vector power for bounds. The exact one is a library call for each lane, 50 times slower."""

import math
from typing import Any

from llvmlite import ir
from numba.core import types

from nearkin.runtime.compiler import inline
from nearkin.simd.arithmetic import larger, rint, smaller, where
from nearkin.simd.vector import Emit, Vec, operation, widest

# rough_power(a, p) is within a factor (1 + ROUGH_ERROR) ** max(p, 1) of a ** p, wherever
# both a and a ** p lie between 2 ** -120 and 2 ** 120.
ROUGH_ERROR = 2.0**-14

_LN2 = math.log(2)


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
    """Return about a ** p for a >= 0, held between 2 ** -126 and 2 ** 127 unless a is 0."""
    rest, exponent = _decompose(a)
    t = (rest - 1) / (rest + 1)  # log(rest) = 2 * atanh(t), and |t| < 0.172.
    square = t * t
    log2 = exponent + t * (2 / _LN2 + square * (2 / 3 / _LN2 + square * (2 / 5 / _LN2)))
    target = smaller(larger(log2 * p, -126), 127)
    whole = rint(target)
    x = (target - whole) * _LN2  # |x| < 0.347.
    series = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    return where(a > 0, series * _two_to(whole), 0)
