"""The vector type, and the few steps from which the primitives are emitted.

A primitive is emitted by a function that takes the Numba types of its arguments. That returns its
signature, and a *lowering* `lower(context, builder, signature, args)` which writes the LLVM IR.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from fleetmeans_kernels.runtime.cpu import HAS_FLOAT16, LANES

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16 = ir.HalfType()
F32 = ir.FloatType()


class Vector(types.Type):
    """`lanes` values of one dtype, held in registers."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


class Buffer(types.Array):
    """An array argument."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"Buffer({dtype}, {ndim})")


class Fields(types.NamedTuple):
    """A named tuple argument."""


class _PassedWhole:
    """Numba would pass each word of a structure on its own, which makes most of its IR."""

    def get_argument_type(self: Any) -> Any:
        return self.get_value_type()

    def as_argument(self, _builder: Any, value: Any) -> Any:
        return value

    from_argument = as_argument


@register_model(Buffer)
class _BufferModel(_PassedWhole, models.ArrayModel):
    pass


@register_model(Fields)
class _FieldsModel(_PassedWhole, models.TupleModel):
    pass


def call(builder: Any, name: str, returns: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **options)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def shaped(like: Any, lane: Any) -> Any:
    return ir.VectorType(lane, like.type.count) if isinstance(like.type, ir.VectorType) else lane


def constant(like: Any, lane: Any, value: float) -> Any:
    kind = shaped(like, lane)
    return kind([value] * kind.count) if isinstance(kind, ir.VectorType) else kind(value)


def broadcast(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """Convert a scalar to the wanted scalar or vector type. A vector must have it already."""
    if isinstance(kind, Vector):
        assert kind == wanted, f"{kind} meets {wanted}"
        return value
    if not isinstance(wanted, Vector):
        return context.cast(builder, value, kind, wanted)
    empty = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, wanted.dtype), I32(0))
    return shuffle(builder, first, empty, [0] * wanted.lanes)


def _widen_half(builder: Any, bits: Any) -> Any:
    """Turn float16 bits into float32, by integer steps if the CPU has no instruction."""
    if HAS_FLOAT16:
        return builder.fpext(builder.bitcast(bits, shaped(bits, F16)), shaped(bits, F32))
    bits = builder.zext(bits, shaped(bits, I32))

    def number(value: int) -> Any:
        return constant(bits, I32, value)

    shifted = builder.shl(builder.and_(bits, number(0x7FFF)), number(13))
    floats = shaped(bits, F32)
    finite = builder.fmul(builder.bitcast(shifted, floats), constant(bits, F32, 2.0**112))
    special = builder.icmp_unsigned(">=", shifted, number(0x7C00 << 13))
    size = builder.select(
        special, builder.or_(shifted, number(0xFF << 23)), builder.bitcast(finite, bits.type)
    )
    sign = builder.shl(builder.and_(bits, number(0x8000)), number(16))
    return builder.bitcast(builder.or_(size, sign), floats)


def converted(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if isinstance(source, types.Record):
        value = _widen_half(builder, value)
        source = types.float32
    if source == target:
        return value
    if source == types.boolean:
        value = builder.zext(value, shaped(value, I32))
        source = types.int32
        return converted(context, builder, value, source, target)
    if isinstance(source, types.Integer) and isinstance(target, types.Integer):
        widen = builder.sext if source.signed else builder.zext
        step = widen if target.bitwidth > source.bitwidth else builder.trunc
    elif isinstance(source, types.Integer):
        step = builder.sitofp if source.signed else builder.uitofp
    elif isinstance(target, types.Integer):
        step = builder.fptosi
    else:
        step = builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc
    return step(value, shaped(value, context.get_value_type(target)))
