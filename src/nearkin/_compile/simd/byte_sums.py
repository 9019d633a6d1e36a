"""Sums over the bytes inside each lane: the only operations that name a CPU's instructions."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from nearkin._compile.simd.vector import I8, I16, I32, I64, Emit, operation, widest
from nearkin._compile.target import AVX2, AVX512, NEON_DOT, REGISTER_BYTES, VNNI

# Without VNNI, x86 adds pairs of products in 16 bits and saturates; 2 * 255 * 63 just fits.
SIGNED_LIMIT = 63 if AVX2 and not VNNI else 127
# x86 multiplies unsigned by signed bytes, so rows are stored plus 128. NEON wants both signed,
# and takes that off again; elsewhere it stays in the product.
BYTE_BIAS = 0 if NEON_DOT else 128


def _x86(emit: Emit, avx2: str, avx512: str, lane: Any, *args: Any) -> Any:
    name = f"llvm.x86.avx512.{avx512}.512" if AVX512 else f"llvm.x86.avx2.{avx2}"
    return emit.call(name, ir.VectorType(lane, 8 * REGISTER_BYTES // lane.width), *args)


def _neon(emit: Emit, name: str, result: Any, *args: Any) -> Any:
    return emit.call(f"llvm.aarch64.neon.{name}", result, *args)


def _bytes(emit: Emit, vector: Any) -> Any:
    count = vector.type.count * vector.type.element.width // 8
    return emit.builder.bitcast(vector, ir.VectorType(I8, count))


def _by_register(emit: Emit, step: Callable[..., Any], total: Any, a: Any, b: Any) -> Any:
    """Apply `step(total, bytes, bytes)` to one register's worth at a time."""
    lanes = 8 * REGISTER_BYTES // total.type.element.width
    parts = zip(*(emit.split(vector, lanes) for vector in (total, a, b)), strict=True)
    return emit.join([step(part, _bytes(emit, x), _bytes(emit, y)) for part, x, y in parts])


def _add_groups(emit: Emit, total: Any, terms: Any) -> Any:
    """Add to each lane of `total` the sum of its consecutive 16-bit terms."""
    count = terms.type.count
    group = count // total.type.count
    for start in range(group):
        part = emit.pick(terms, range(start, count, group))
        total = emit.builder.add(total, emit.builder.sext(part, total.type))
    return total


@operation(widest)
def add_byte_products(emit: Emit, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each int32 lane the dot product of its four unsigned and four signed bytes.

    The signed bytes must lie within SIGNED_LIMIT. An unsigned one counts as 128 - BYTE_BIAS less.
    """
    builder = emit.builder

    def step(part: Any, a: Any, b: Any) -> Any:
        if VNNI:
            name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"
            words = (builder.bitcast(some, part.type) for some in (a, b))
            return emit.call(name, part.type, part, *words)
        if NEON_DOT:
            a = builder.xor(a, a.type([-128] * a.type.count))
            return _neon(emit, "sdot.v4i32.v16i8", part.type, part, a, b)
        if AVX2:
            pairs = _x86(emit, "pmadd.ub.sw", "pmaddubs.w", I16, a, b)
            ones = pairs.type([1] * pairs.type.count)
            return builder.add(part, _x86(emit, "pmadd.wd", "pmaddw.d", I32, pairs, ones))
        wide = ir.VectorType(I16, a.type.count)
        return _add_groups(emit, part, builder.mul(builder.zext(a, wide), builder.sext(b, wide)))

    return _by_register(emit, step, total, unsigned, signed)


@operation(widest)
def add_byte_differences(emit: Emit, total: Any, first: Any, second: Any) -> Any:
    """Add to each int64 lane the absolute differences of its eight pairs of unsigned bytes."""
    builder = emit.builder

    def step(part: Any, a: Any, b: Any) -> Any:
        if AVX2:
            return builder.add(part, _x86(emit, "psad.bw", "psad.bw", I64, a, b))
        if NEON_DOT:
            words, ones = ir.VectorType(I32, 4), a.type([1] * a.type.count)
            differences = _neon(emit, "uabd.v16i8", a.type, a, b)
            sums = _neon(emit, "udot.v4i32.v16i8", words, words(None), differences, ones)
            return builder.add(part, _neon(emit, "uaddlp.v2i64.v4i32", part.type, sums))
        above = builder.icmp_unsigned(">", a, b)
        differences = builder.select(above, builder.sub(a, b), builder.sub(b, a))
        return _add_groups(emit, part, builder.zext(differences, ir.VectorType(I16, a.type.count)))

    return _by_register(emit, step, total, first, second)
