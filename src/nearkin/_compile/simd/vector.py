"""The vector type, and the tools with which its operations are written in LLVM IR.

LLVM splits a vector that is wider than the CPU's registers, so any width works anywhere.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

Vec: TypeAlias = Any  # A vector inside a kernel; most operations take a scalar as well.
Emitter: TypeAlias = Callable[..., Any]

I8, I16, I32, I64 = (ir.IntType(width) for width in (8, 16, 32, 64))


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector[{dtype} x {lanes}]")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


class Emit:
    """The state of one operation being emitted: LLVM's builder and Numba's types."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.result = signature.args, signature.return_type

    def call(self, name: str, result: Any, *args: Any) -> Any:
        """Call an LLVM intrinsic."""
        signature = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, args)

    def cast(self, value: Any, source: Any, target: Any) -> Any:
        """Return `value` as `target`, repeating a scalar in every lane."""
        if isinstance(source, Vector):
            return value
        value = self.context.cast(self.builder, value, source, lane_type(target))
        if not isinstance(target, Vector):
            return value
        single = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
        return self.pick(single, [0] * target.lanes)

    def pick(self, first: Any, lanes: Sequence[int], second: Any = None) -> Any:
        """Return the given lanes of `first` followed by `second`."""
        mask = ir.VectorType(I32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, first if second is None else second, mask)

    def join(self, parts: Sequence[Any]) -> Any:
        """Concatenate a power-of-two number of equal vectors."""
        while len(parts) > 1:
            lanes = range(2 * parts[0].type.count)
            parts = [self.pick(a, lanes, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def split(self, vector: Any, lanes: int) -> list[Any]:
        """Cut a vector into parts of `lanes`."""
        return [self.pick(vector, range(i, i + lanes)) for i in range(0, vector.type.count, lanes)]


def operation(result: Callable[..., Any]) -> Callable[[Emitter], Callable[..., Any]]:
    """Turn `emitter(emit, *values)` into a function for kernels, of type `result(*types)`."""

    def define(emitter: Emitter) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emitter(Emit(context, builder, signature), *values)

        @functools.wraps(emitter)
        def resolve(_: Any, *args: Any) -> Any:
            return result(*args)(*args), generate

        resolve.__signature__ = inspect.signature(emitter)  # type: ignore[attr-defined]
        return intrinsic(resolve)

    return define


def lane_type(value_type: Any) -> Any:
    """Return the Numba type of one lane, or of the scalar itself."""
    return value_type.dtype if isinstance(value_type, Vector) else value_type


def with_lanes(model: Any, dtype: Any) -> Any:
    """Return the type with the shape of `model` and lanes of `dtype`."""
    return Vector(dtype, model.lanes) if isinstance(model, Vector) else dtype


def widest(*operands: Any) -> Any:
    """Return the type that scalars are cast to: the first vector's, or else the first."""
    return next((operand for operand in operands if isinstance(operand, Vector)), operands[0])


def suffix(llvm_type: Any) -> str:
    """Return the part of an overloaded LLVM intrinsic's name that gives its type."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{suffix(llvm_type.element)}"
    return str(llvm_type.intrinsic_name)
