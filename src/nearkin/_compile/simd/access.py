"""Moving vectors to and from contiguous arrays, by flat offset and without bounds checks."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from nearkin._compile.simd.vector import I8, I32, I64, Emit, Vector, operation, suffix
from nearkin._compile.target import ACCUMULATOR_BYTES

LANES = 16


def _address(emit: Emit, array: Any, offset: Any, pointee: Any, argument: int = 0) -> Any:
    """Point into one of the operation's arguments."""
    if emit.types[argument].layout != "C" and pointee != I8:  # A prefetch can do no harm.
        raise TypeError(f"vectors need an array in C order, not {emit.types[argument]}")
    data = emit.context.make_array(emit.types[argument])(emit.context, emit.builder, array).data
    return emit.builder.bitcast(emit.builder.gep(data, [offset]), pointee.as_pointer())


def _read(emit: Emit, array: Any, offset: Any, lanes: int) -> Any:
    vector = ir.VectorType(emit.context.get_data_type(emit.types[0].dtype), lanes)
    values = emit.builder.load(_address(emit, array, offset, vector), align=1)
    if emit.types[0].dtype == types.boolean:  # In memory a truth is a byte, and in a vector a bit.
        return emit.builder.icmp_unsigned("!=", values, vector(None))
    return values


def _loader(lanes: int) -> Callable[..., Any]:
    @operation(lambda array, offset: Vector(array.dtype, lanes))
    def load(emit: Emit, array: Any, offset: Any) -> Any:
        return _read(emit, array, offset, lanes)

    return load


load, load_eight = _loader(LANES), _loader(8)


@operation(lambda array, offset, vector: types.void)
def store(emit: Emit, array: Any, offset: Any, vector: Any) -> None:
    emit.builder.store(vector, _address(emit, array, offset, vector.type), align=1)


def _whole_or_masked(
    emit: Emit, count: Any, whole: Callable[[], Any], masked: Callable[[Any], Any]
) -> None:
    """Branch on `count`, since most CPUs only emulate a masked access."""
    builder = emit.builder
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES))) as (enough, short):
        with enough:
            whole()
        with short:
            counts = emit.cast(count, types.int64, Vector(types.int32, LANES))
            masked(builder.icmp_signed("<", counts.type(list(range(LANES))), counts))


@operation(lambda array, offset, count: Vector(array.dtype, LANES))
def masked_load(emit: Emit, array: Any, offset: Any, count: Any) -> Any:
    """Read at most `count` values; the other lanes are zero."""
    builder, vector = emit.builder, emit.context.get_value_type(emit.result)
    address, slot = _address(emit, array, offset, vector), cgutils.alloca_once(builder, vector)
    name = f"llvm.masked.load.{suffix(vector)}.p0"
    _whole_or_masked(
        emit,
        count,
        lambda: builder.store(builder.load(address, align=1), slot),
        lambda on: builder.store(emit.call(name, vector, address, I32(1), on, vector(None)), slot),
    )
    return builder.load(slot)


@operation(lambda array, offset, count, vector: types.void)
def masked_store(emit: Emit, array: Any, offset: Any, count: Any, vector: Any) -> None:
    """Write at most the first `count` lanes."""
    address = _address(emit, array, offset, vector.type)
    name = f"llvm.masked.store.{suffix(vector.type)}.p0"
    _whole_or_masked(
        emit,
        count,
        lambda: emit.builder.store(vector, address, align=1),
        lambda on: emit.call(name, ir.VoidType(), vector, address, I32(1), on),
    )


@operation(lambda source, offset, stride, target, target_offset, target_stride: types.void)
def transpose(
    emit: Emit, source: Any, offset: Any, stride: Any, target: Any, start: Any, step: Any
) -> None:
    """Read LANES vectors `stride` apart, and write their transpose `step` apart from `start`."""
    builder, half = emit.builder, LANES // 2
    places = [builder.add(offset, builder.mul(stride, I64(i))) for i in range(LANES)]
    vectors = [_read(emit, source, at, LANES) for at in places]
    weaves = [[first + i // 2 + i % 2 * LANES for i in range(LANES)] for first in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [emit.pick(a, lanes, b) for a, b in pairs for lanes in weaves]
    for i, vector in enumerate(vectors):
        at = builder.add(start, builder.mul(step, I64(i)))
        builder.store(vector, _address(emit, target, at, vector.type, argument=3), align=1)


def _lanes_across(panels: Any) -> int:
    return int(ACCUMULATOR_BYTES * 8 // panels.dtype.bitwidth)


@operation(lambda panels: types.int64)
def rows_across(emit: Emit, panels: Any) -> Any:
    """How many rows `load_across` reads on this CPU: a power of two from 8 to 64."""
    return I64(_lanes_across(emit.types[0]))


@operation(lambda panels, first, word: Vector(panels.dtype, _lanes_across(panels)))
def load_across(emit: Emit, panels: Any, first: Any, word: Any) -> Any:
    """One word of consecutive rows from panels shaped (groups, words, LANES)."""
    builder, lanes = emit.builder, emit.result.lanes
    shape = emit.context.make_array(emit.types[0])(emit.context, builder, panels).shape
    group_size = builder.mul(builder.extract_value(shape, 1), I64(LANES))
    group, lane = builder.udiv(first, I64(LANES)), builder.urem(first, I64(LANES))
    start = builder.add(builder.mul(group, group_size), lane)
    start = builder.add(start, builder.mul(word, I64(LANES)))
    offsets = [builder.add(start, builder.mul(group_size, I64(i))) for i in range(lanes // LANES)]
    return emit.join([_read(emit, panels, at, min(lanes, LANES)) for at in offsets or [start]])


@operation(lambda array, offset, model: Vector(array.dtype, model.lanes))
def load_like(emit: Emit, array: Any, offset: Any, model: Any) -> Any:
    """Read as many values as `model` has lanes.

    The read is repeated wherever it is written: sharing it would cost an accumulator its register.
    """
    nothing = ir.FunctionType(I64, [I64])
    opaque = emit.builder.asm(nothing, "", "=r,0", [offset], side_effect=True)
    return _read(emit, array, opaque, emit.result.lanes)


@operation(lambda index: types.int64)
def nonnegative(emit: Emit, index: Any) -> Any:
    """An index that is not negative. Saying so spares the test for counting from the end."""
    index = emit.cast(index, emit.types[0], types.int64)
    emit.builder.assume(emit.builder.icmp_signed(">=", index, I64(0)))
    return index


@operation(lambda array, offset: types.void)
def prefetch(emit: Emit, array: Any, offset: Any) -> None:
    """Start to bring one cache line in."""
    address = _address(emit, array, offset, I8)
    emit.call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))
