"""Moving the chosen lanes of a vector to its front.

LLVM's intrinsic for this is used only where it is one instruction. Where LLVM has to split it,
as for Arm's SVE, versions 20 and 22 both give wrong lanes.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from nearkin.simd.target import AVX512
from nearkin.simd.vector import I8, I32, Emit, operation, suffix

_GROUP = 8
# For each mask of a group, its lanes with the chosen ones first.
_ORDERS = bytes(
    lane
    for mask in range(2**_GROUP)
    for lane in sorted(range(_GROUP), key=lambda lane: not mask >> lane & 1)
)


@operation(lambda mask, vector: vector)
def compress(emit: Emit, mask: Any, vector: Any) -> Any:
    """The lanes that `mask` keeps, followed by others."""
    if AVX512 and emit.result.lanes * emit.result.dtype.bitwidth == 512:
        name = f"llvm.experimental.vector.compress.{suffix(vector.type)}"
        return emit.call(name, vector.type, vector, mask, vector)
    builder, count = emit.builder, I32(0)
    slot = cgutils.alloca_once_value(builder, vector)
    lanes = builder.bitcast(slot, vector.type.element.as_pointer())
    for flags, group in zip(emit.split(mask, _GROUP), emit.split(vector, _GROUP), strict=True):
        chosen = builder.zext(builder.bitcast(flags, I8), I32)
        place = builder.bitcast(builder.gep(lanes, [count]), group.type.as_pointer())
        builder.store(_chosen_first(emit, group, chosen), place, align=1)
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
