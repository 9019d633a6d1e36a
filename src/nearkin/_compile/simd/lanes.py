"""Operations that cross lanes: reductions, masks, compression and bitonic sorting networks."""

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from nearkin._compile.simd.access import LANES
from nearkin._compile.simd.vector import I8, I32, I64, Emit, Vector, operation, suffix, widest
from nearkin._compile.target import AVX512

_GROUP = 8


def _reduce(emit: Emit, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine halves until one lane is left: the same order on every CPU."""
    while vector.type.count > 1:
        vector = combine(*emit.split(vector, vector.type.count // 2))
    return emit.builder.extract_element(vector, I32(0))


def _each_dtype(vectors: Any) -> Any:
    if isinstance(vectors, Vector):
        return vectors.dtype
    return types.BaseTuple.from_types([vector.dtype for vector in vectors])


@operation(_each_dtype)
def lane_sum(emit: Emit, vectors: Any) -> Any:
    """The sum of a vector's lanes, or that of each float vector in a tuple."""
    builder = emit.builder
    if isinstance(emit.types[0], Vector):
        is_float = isinstance(emit.result, types.Float)
        return _reduce(emit, vectors, builder.fadd if is_float else builder.add)
    parts = [builder.extract_value(vectors, i) for i in range(len(emit.result))]
    sums = [_reduce(emit, part, builder.fadd) for part in parts]
    return emit.context.make_tuple(builder, emit.result, sums)


@operation(_each_dtype)
def lane_max(emit: Emit, vector: Any) -> Any:
    builder = emit.builder
    return _reduce(emit, vector, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _tag(emit: Emit, vector: Any, tags: Any, count: Any) -> Any:
    builder = emit.builder
    return builder.or_(builder.and_(builder.bitcast(vector, tags.type), builder.neg(count)), tags)


@operation(lambda vector, tags, count: vector)
def tagged(emit: Emit, vector: Any, tags: Any, count: Any) -> Any:
    """float32 values whose last bits give way to tags below `count`, a power of two."""
    keys = _tag(emit, vector, tags, emit.cast(count, emit.types[2], emit.types[1]))
    return emit.builder.bitcast(keys, vector.type)


@operation(lambda vector: types.int64)
def least_lane(emit: Emit, vector: Any) -> Any:
    """The lane with about the least of some non-negative float32 values; NaN counts as most.

    Such floats are ordered like their bits, and the last few bits can carry the lane.
    """
    builder, lanes = emit.builder, vector.type.count
    integers = ir.VectorType(I32, lanes)
    keys = _tag(emit, vector, integers(list(range(lanes))), integers([lanes] * lanes))
    least = emit.call(f"llvm.vector.reduce.umin.v{lanes}i32", I32, keys)
    return builder.zext(builder.and_(least, I32(lanes - 1)), I64)


@operation(lambda vector, index: vector.dtype)
def lane(emit: Emit, vector: Any, index: Any) -> Any:
    return emit.builder.extract_element(vector, index)


@operation(lambda model: Vector(types.int32, model.lanes))
def lane_numbers(emit: Emit, model: Any) -> Any:
    """0, 1, 2 and so on, in as many lanes as `model` has."""
    return ir.VectorType(I32, model.type.count)(list(range(model.type.count)))


@operation(lambda before, vector: vector)
def shift_in(emit: Emit, before: Any, vector: Any) -> Any:
    """`vector` moved up one lane, with the last lane of `before` in front."""
    lanes = vector.type.count
    return emit.pick(before, range(lanes - 1, 2 * lanes - 1), vector)


@operation(lambda mask: types.int64)
def movemask(emit: Emit, mask: Any) -> Any:
    """A comparison's result with one bit for each lane."""
    return emit.builder.zext(emit.builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


@operation(lambda vector, first: Vector(vector.dtype, LANES))
def part(emit: Emit, vector: Any, first: Any) -> Any:
    """LANES lanes of a float vector from `first`, a multiple of LANES, padded with NaN."""
    builder, count = emit.builder, vector.type.count
    if count <= LANES:
        padding = vector.type([math.nan] * count)
        return emit.pick(vector, [min(i, count) for i in range(LANES)], padding)
    slot = cgutils.alloca_once_value(builder, vector)
    parts = builder.bitcast(slot, emit.context.get_value_type(emit.result).as_pointer())
    return builder.load(builder.gep(parts, [builder.udiv(first, I64(LANES))]))


@operation(lambda vector, ceiling: types.boolean)
def any_within(emit: Emit, vector: Any, ceiling: Any) -> Any:
    """Whether any lane of a float vector is not above `ceiling`."""
    builder, lanes = emit.builder, min(vector.type.count, LANES)
    ceilings = emit.cast(ceiling, emit.types[1], Vector(emit.types[0].dtype, lanes))
    above = (builder.fcmp_ordered(">", some, ceilings) for some in emit.split(vector, lanes))
    flags = builder.bitcast(functools.reduce(builder.and_, above), ir.IntType(lanes))
    return builder.icmp_unsigned("!=", flags, flags.type(-1))


@operation(lambda word: types.int64)
def count_bits(emit: Emit, word: Any) -> Any:
    return emit.builder.ctpop(word)


@operation(lambda word: types.int64)
def lowest_bit(emit: Emit, word: Any) -> Any:
    return emit.builder.cttz(word, ir.IntType(1)(0))


# For each mask of a group, its lanes with the chosen ones first.
_ORDERS = bytes(
    lane
    for mask in range(2**_GROUP)
    for lane in sorted(range(_GROUP), key=lambda lane: not mask >> lane & 1)
)


@operation(lambda mask, vector: vector)
def compress(emit: Emit, mask: Any, vector: Any) -> Any:
    """The lanes that `mask` keeps, followed by others.

    LLVM's intrinsic for this is used only where it is one instruction. Where LLVM has to split it,
    as for Arm's SVE, versions 20 and 22 both give wrong lanes.
    """
    if AVX512 and emit.result.lanes * emit.result.dtype.bitwidth == 512:
        name = f"llvm.experimental.vector.compress.{suffix(vector.type)}"
        return emit.call(name, vector.type, vector, mask, vector)
    builder, count = emit.builder, I32(0)
    slot = cgutils.alloca_once_value(builder, vector)
    lanes = builder.bitcast(slot, vector.type.element.as_pointer())
    for flags, group in zip(emit.split(mask, _GROUP), emit.split(vector, _GROUP), strict=True):
        chosen = builder.zext(builder.bitcast(flags, I8), I32)
        target = builder.bitcast(builder.gep(lanes, [count]), group.type.as_pointer())
        builder.store(_chosen_first(emit, group, chosen), target, align=1)
        count = builder.add(count, builder.ctpop(chosen))
    return builder.load(slot)


def _chosen_first(emit: Emit, group: Any, chosen: Any) -> Any:
    """Pick a group's lanes in the table's order, which on AVX2 is one permutation."""
    builder, row = emit.builder, ir.VectorType(I8, _GROUP)
    table = emit.context.insert_const_bytes(builder.module, _ORDERS, "orders")
    order = builder.load(builder.gep(builder.bitcast(table, row.as_pointer()), [chosen]), align=1)
    order, picked = builder.zext(order, ir.VectorType(I32, _GROUP)), group
    for lane in map(I32, range(_GROUP)):
        value = builder.extract_element(group, builder.extract_element(order, lane))
        picked = builder.insert_element(picked, value, lane)
    return picked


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
