"""Our types for Numba, and the few steps from which the primitives are emitted.

A *primitive* is an operation that kernels call and that has no body in Python. It is declared and
documented in `simd/vector.py`, `runtime/raw.py` or `runtime/queue.py`. Its *emitter* is the
function of the same name in `lanes.py`, `memory.py`, `isa.py` or `claims.py`.

An emitter takes the Numba types of the primitive's arguments, and not their values. It returns the
signature of the call, which Numba spells `result_type(*argument_types)`, and a *lowering*. That is
a function `lower(context, builder, signature, args)`, which writes the LLVM IR of one call with
`builder` and returns the result. `args` holds the LLVM values of the arguments, and `context` is
Numba's, which maps its types to LLVM's. Throughout this folder, `kind` stands for a type.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from fleetmeans_kernels.runtime.cpu import HAS_FLOAT16, LANES

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F16 = ir.HalfType()
F32 = ir.FloatType()

# The bits of a float16, and how they move to make a float32.
_HALF_SIGN = 0x8000
_HALF_MAGNITUDE = 0x7FFF
_HALF_INFINITY = 0x7C00
_SINGLE_INFINITY = 0x7F800000
#: Bits by which the mantissa of a float32 is longer than that of a float16.
_MANTISSA_SHIFT = 13
#: Bits from the sign of a float16 to that of a float32.
_SIGN_SHIFT = 16
#: Two to the difference of the two exponent biases, 127 - 15.
_BIAS_FACTOR = 2.0**112


class Vector(types.Type):
    """`lanes` values of one dtype, held in registers."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba that a `Vector` is an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


class Buffer(types.Array):
    """The type of a C-ordered array argument. It is passed to a helper as one structure."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"Buffer({dtype}, {ndim})")


class Fields(types.NamedTuple):
    """The type of a named tuple argument. It is passed to a helper as one structure."""


class _PassedWhole:
    """Makes a data model pass its structure as one value.

    Numba would pass each word on its own, and the code for doing so would be most of the IR.
    """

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
    """Emit a call to the LLVM intrinsic `name`, whose result type is `returns`."""
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **options)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Emit a vector of the listed `lanes`, which count through `first` and then `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def shaped(like: Any, lane: Any) -> Any:
    """Return the LLVM type `lane`, or a vector of it if the value `like` is a vector."""
    return ir.VectorType(lane, like.type.count) if isinstance(like.type, ir.VectorType) else lane


def constant(like: Any, lane: Any, value: float) -> Any:
    """Return `value` as a constant of the type `shaped(like, lane)`."""
    kind = shaped(like, lane)
    return kind([value] * kind.count) if isinstance(kind, ir.VectorType) else kind(value)


def broadcast(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """Convert a value from the Numba type `kind` to the type `wanted`.

    A scalar is repeated in every lane if `wanted` is a vector. A vector is never converted.
    """
    if isinstance(kind, Vector):
        assert kind == wanted, f"{kind} is combined with {wanted}"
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

    shifted = builder.shl(builder.and_(bits, number(_HALF_MAGNITUDE)), number(_MANTISSA_SHIFT))
    floats = shaped(bits, F32)
    finite = builder.fmul(builder.bitcast(shifted, floats), constant(bits, F32, _BIAS_FACTOR))
    is_not_finite = builder.icmp_unsigned(">=", shifted, number(_HALF_INFINITY << _MANTISSA_SHIFT))
    not_finite = builder.or_(shifted, number(_SINGLE_INFINITY))
    magnitude = builder.select(is_not_finite, not_finite, builder.bitcast(finite, bits.type))
    sign = builder.shl(builder.and_(bits, number(_HALF_SIGN)), number(_SIGN_SHIFT))
    return builder.bitcast(builder.or_(magnitude, sign), floats)


def converted(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Convert a scalar, or each lane of a vector, between the Numba scalar types given."""
    if isinstance(source, types.Record):  # stands for float16, which Numba lacks; the value is bits
        value = _widen_half(builder, value)
        source = types.float32
    if source == target:
        return value
    if source == types.boolean:
        value = builder.zext(value, shaped(value, I32))
        return converted(context, builder, value, types.int32, target)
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
