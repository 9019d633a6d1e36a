"""Bitonic networks, which sort the lanes of a float vector without a branch."""

from typing import Any

from llvmlite import ir
from numba.core import types

from nearkin.simd.vector import Emit, operation, widest


def _ordered(emit: Emit, a: Any, b: Any) -> tuple[Any, Any]:
    builder = emit.builder
    low, high = (builder.select(builder.fcmp_ordered(symbol, a, b), a, b) for symbol in "<>")
    return low, high


def _exchange(emit: Emit, vector: Any, flip: int) -> Any:
    """Put each lane in order with the one whose number differs by the bits of `flip`."""
    lanes = range(vector.type.count)
    low, high = _ordered(emit, vector, emit.pick(vector, [i ^ flip for i in lanes]))
    is_first = ir.VectorType(ir.IntType(1), len(lanes))([i < i ^ flip for i in lanes])
    return emit.builder.select(is_first, low, high)


def _tidy(emit: Emit, vector: Any, run: int) -> Any:
    """Sort each run of lanes, given that it rises and then falls."""
    while run > 1:
        run //= 2
        vector = _exchange(emit, vector, run)
    return vector


@operation(widest)
def sort_lanes(emit: Emit, vector: Any) -> Any:
    """The lanes in ascending order. None may be NaN."""
    run = 1
    while run < vector.type.count:
        vector = _tidy(emit, _exchange(emit, vector, 2 * run - 1), run)
        run *= 2
    return vector


@operation(lambda a, b: types.UniTuple(a, 2))
def merge_lanes(emit: Emit, a: Any, b: Any) -> Any:
    """The lower and the upper half of two ascending vectors, each ascending."""
    lanes = a.type.count
    halves = _ordered(emit, a, emit.pick(b, range(lanes)[::-1]))
    tidied = [_tidy(emit, half, lanes) for half in halves]
    return emit.context.make_tuple(emit.builder, emit.result, tidied)
