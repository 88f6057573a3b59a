"""The emitters of the primitives that compute on vectors, lane by lane or across the lanes.

An *emitter* takes the Numba types of a primitive's arguments. It returns the call's signature, as
`result_type(*argument_types)`, and a *lowering*, which writes the call's LLVM IR with `builder`,
given the LLVM values `args`. `kind` stands for a type, and `Vector(dtype, lanes)` is a vector's.

`broadcast` converts a scalar, and repeats it in all lanes if a vector is wanted. `shuffle` picks
the listed lanes, which count through one vector and then another. An LLVM `type(None)` is zeros.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from fleetmeans_kernels.compiler.llvm import I32, I64, Vector, broadcast, call, converted, shuffle
from fleetmeans_kernels.compiler.memory import read
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES, QUAD

#: Bits in a mask, which is an int64.
_MASK_BITS = 64
#: The vectors that `summed_lanes` sums, and so the lanes of its result.
_SUMMED_VECTORS = 8
#: The rounds in which `summed_lanes` merges vectors of eight partial sums, by AVX's cheap shuffles.
#: A round has a `gap`, some `lanes` and `pairs` of vectors. Each pair becomes one vector: its lanes
#: at `lanes` plus its lanes at `lanes + gap`.
_MERGE_ROUNDS = (
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [(0, 4), (1, 5), (2, 6), (3, 7)]),
    (2, [0, 1, 8, 9, 4, 5, 12, 13], [(0, 1), (2, 3)]),
    (1, [0, 2, 8, 10, 4, 6, 12, 14], [(0, 1)]),
)


def _suffix(kind: Any) -> str:
    """Return how a float type is spelled in the name of an intrinsic, such as "v16f32"."""
    if isinstance(kind, Vector):
        return f"v{kind.lanes}{_suffix(kind.dtype)}"
    return f"f{kind.bitwidth}"


def _common(*kinds: Any) -> Any:
    """Return the type to which operands are converted: the first vector's, or else the first."""
    return next((kind for kind in kinds if isinstance(kind, Vector)), kinds[0])


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a lowering that converts operands to one type: `emit(builder, kind, *operands)`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common(*signature.args)
        pairs = zip(args, signature.args, strict=True)
        operands = [broadcast(context, builder, value, own, kind) for value, own in pairs]
        return emit(builder, kind, *operands)

    return lower


def _is_float(kind: Any) -> bool:
    """Tell whether a Numba type is a float, or a vector of floats."""
    return isinstance(kind.dtype if isinstance(kind, Vector) else kind, types.Float)


def _define_operator(symbols: tuple[Any, ...], for_floats: str, for_integers: str) -> None:
    """Make Python operators work on vectors. The two names are methods of LLVM's builder."""

    def emit(builder: Any, kind: Any, a: Any, b: Any) -> Any:
        return getattr(builder, for_floats if _is_float(kind) else for_integers)(a, b)

    def typer(a: Any, b: Any) -> Any:
        return _common(a, b) if isinstance(_common(a, b), Vector) else None

    for symbol in symbols:
        type_callable(symbol)(lambda _: typer)
        for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(symbol, *operands)(_lanewise(emit))


_define_operator((operator.add, operator.iadd), "fadd", "add")
_define_operator((operator.sub, operator.isub), "fsub", "sub")
_define_operator((operator.mul, operator.imul), "fmul", "mul")
_define_operator((operator.truediv,), "fdiv", "sdiv")
_define_operator((operator.and_,), "and_", "and_")
_define_operator((operator.or_,), "or_", "or_")
type_callable(operator.neg)(lambda _: lambda a: a if isinstance(a, Vector) else None)
lower_builtin(operator.neg, Vector)(lambda _context, builder, _signature, args: builder.fneg(*args))


def llvm_builtin(name: str) -> Callable[..., Any]:
    """Return a lowering that calls the float intrinsic `llvm.<name>` lane by lane."""

    def emit(builder: Any, kind: Any, *args: Any) -> Any:
        return call(builder, f"llvm.{name}.{_suffix(kind)}", args[0].type, *args)

    return _lanewise(emit)


def _choose(relation: str) -> Callable[..., Any]:
    """Return a lowering that gives `a` where `a <relation> b` holds, and `b` elsewhere."""

    def emit(builder: Any, kind: Any, a: Any, b: Any) -> Any:
        compare = builder.fcmp_ordered if _is_float(kind) else builder.icmp_signed
        return builder.select(compare(relation, a, b), a, b)

    return _lanewise(emit)


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Emit a * b + c, with a single rounding where the CPU has an instruction for that."""
    return _common(a, b, c)(a, b, c), llvm_builtin("fmuladd")


def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Emit a * b + c, with a single rounding on every CPU."""
    return _common(a, b, c)(a, b, c), llvm_builtin("fma")


def root(a: Any) -> Any:
    """Emit the square root."""
    return a(a), llvm_builtin("sqrt")


def magnitude(a: Any) -> Any:
    """Emit the absolute value of floats."""
    return a(a), llvm_builtin("fabs")


def nearest_integer(a: Any) -> Any:
    """Emit floats rounded to the nearest whole number, and a half to the even one."""
    return a(a), llvm_builtin("rint")


def minimum(a: Any, b: Any) -> Any:
    """Emit the lesser of a and b; `b` if either is NaN."""
    return _common(a, b)(a, b), _choose("<")


def maximum(a: Any, b: Any) -> Any:
    """Emit the greater of a and b; `b` if either is NaN."""
    return _common(a, b)(a, b), _choose(">")


def convert(vector: Any, dtype: Any) -> Any:
    """Emit a vector's values converted to a NumPy scalar type, which is `dtype.dtype` to Numba."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return converted(context, builder, args[0], vector.dtype, dtype.dtype)

    return Vector(dtype.dtype, vector.lanes)(vector, dtype), lower


def reinterpret(value: Any, dtype: Any) -> Any:
    """Emit the bits of a scalar, or of every lane, viewed as a NumPy type of the same size."""
    kind = Vector(dtype.dtype, value.lanes) if isinstance(value, Vector) else dtype.dtype

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return kind(value, dtype), lower


def zeros_like(vector: Any) -> Any:
    """Emit a vector of zeros of the same type."""
    return vector(vector), lambda _context, _builder, _signature, args: args[0].type(None)


def wider(vector: Any) -> Any:
    """Emit a vector of zeros with the same dtype, and twice as many lanes."""
    kind = Vector(vector.dtype, 2 * vector.lanes)
    return kind(vector), lambda context, *_: context.get_value_type(kind)(None)


def lanes_in(vector: Any) -> Any:
    """Emit a vector's number of lanes, as a constant."""
    return types.int64(vector), lambda *_: I64(vector.lanes)


def rounded_like(value: Any, array: Any) -> Any:
    """Emit a float64 scalar or vector rounded to the dtype of `array`, and as float64 again."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        stored = converted(context, builder, args[0], types.float64, array.dtype)
        return converted(context, builder, stored, array.dtype, types.float64)

    return value(value, array), lower


def _repeating(lanes: int) -> Any:
    """Return the emitter of a primitive that repeats a scalar in a vector of `lanes` lanes."""

    def repeat(value: Any) -> Any:
        kind = Vector(value, lanes)

        def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return broadcast(context, builder, args[0], value, kind)

        return kind(value), lower

    return repeat


splat = _repeating(LANES)
block_of = _repeating(BLOCK_ROWS)


def _halved(builder: Any, value: Any, combine: Callable[..., Any], lanes: int) -> Any:
    """Combine a vector's two halves until `lanes` are left. The order is the same on every CPU."""
    while value.type.count > lanes:
        half = value.type.count // 2
        low = shuffle(builder, value, value, range(half))
        high = shuffle(builder, value, value, range(half, 2 * half))
        value = combine(builder, low, high)
    return value


def _reduction(combine: Callable[..., Any]) -> Any:
    """Return the emitter of a primitive that combines all lanes into one scalar."""

    def reduce(vector: Any) -> Any:
        def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return builder.extract_element(_halved(builder, args[0], combine, 1), I32(0))

        return vector.dtype(vector), lower

    return reduce


def _sum(builder: Any, a: Any, b: Any) -> Any:
    """Emit the sum of two vectors, lane by lane."""
    return (builder.add if isinstance(a.type.element, ir.IntType) else builder.fadd)(a, b)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    """Emit the lesser of two float vectors, lane by lane."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    """Emit the greater of two float vectors, lane by lane."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


# The sum, the least and the greatest of a vector's lanes.
total = _reduction(_sum)
smallest = _reduction(_lesser)
largest = _reduction(_greater)


def total_by_quad(vector: Any) -> Any:
    """Emit a vector of four sums. Sum q is that of the lanes q, q + 4, q + 8 and so on."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _halved(builder, args[0], _sum, QUAD)

    return Vector(vector.dtype, QUAD)(vector), lower


def summed_lanes(array: Any, offset: Any) -> Any:
    """Emit eight lanes. Lane v is the sum of `LANES` elements from `offset + v * LANES` on."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values, start = args

        def partial_sums(index: int) -> Any:
            at = builder.add(start, I64(index * LANES))
            vector = read(context, builder, array, values, at, Vector(array.dtype))
            return _halved(builder, vector, _sum, _SUMMED_VECTORS)

        def merge(a: Any, b: Any, lanes: list[int], gap: int) -> Any:
            others = [lane + gap for lane in lanes]
            return _sum(builder, shuffle(builder, a, b, lanes), shuffle(builder, a, b, others))

        parts = [partial_sums(index) for index in range(_SUMMED_VECTORS)]
        for gap, lanes, pairs in _MERGE_ROUNDS:
            parts = [merge(parts[a], parts[b], lanes, gap) for a, b in pairs]
        return parts[0]

    return Vector(array.dtype, _SUMMED_VECTORS)(array, types.intp), lower


def _comparison(relation: str) -> Any:
    """Return the emitter of a primitive that gives the mask of lanes with `a <relation> b`."""

    def emit(builder: Any, kind: Any, a: Any, b: Any) -> Any:
        floats = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        compare = floats if _is_float(kind) else builder.icmp_signed
        bits = builder.bitcast(compare(relation, a, b), ir.IntType(kind.lanes))
        return builder.zext(bits, I64) if kind.lanes < _MASK_BITS else bits

    def mask(a: Any, b: Any) -> Any:
        return types.int64(a, b), _lanewise(emit)

    return mask


at_most = _comparison("<=")
differs = _comparison("!=")


def stored_at_most(array: Any, offset: Any, limits: Any) -> Any:
    """Emit a mask of 64 bits. Bit b is `array[offset + b] <= limits[b % limits.lanes]`."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values, start, limit_lanes = args
        stored = read(context, builder, array, values, start, Vector(limits.dtype, _MASK_BITS))
        lanes = [lane % limits.lanes for lane in range(_MASK_BITS)]
        repeated = shuffle(builder, limit_lanes, limit_lanes, lanes)
        return builder.bitcast(builder.fcmp_ordered("<=", stored, repeated), I64)

    return types.int64(array, types.intp, limits), lower


def where_at_most(a: Any, b: Any, value: Any, others: Any) -> Any:
    """Emit `others` with `value` in the lanes where a <= b. `b` and `value` may be scalars."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        left, right, if_true, if_false = args
        if_true = broadcast(context, builder, if_true, value, others)
        compare = builder.fcmp_ordered if _is_float(a) else builder.icmp_signed
        chosen = compare("<=", left, broadcast(context, builder, right, b, a))
        return builder.select(chosen, if_true, if_false)

    return others(a, b, value, others), lower


def _lanes_where(context: Any, builder: Any, vector: Any, relation: str, number: Any) -> Any:
    """Emit a Boolean for each lane of the type `vector`: `lane's index <relation> number`."""
    kind = Vector(types.int32, vector.lanes)
    indices = context.get_value_type(kind)(list(range(vector.lanes)))
    numbers = broadcast(context, builder, number, types.intp, kind)
    return builder.icmp_signed(relation, indices, numbers)


def with_lane(vector: Any, lane: Any, value: Any) -> Any:
    """Emit the vector with `value` in the lane `lane`. A lane out of range changes nothing."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        old, index, new = args
        chosen = _lanes_where(context, builder, vector, "==", index)
        return builder.select(chosen, broadcast(context, builder, new, value, vector), old)

    return vector(vector, types.intp, value), lower


def first_of(vector: Any, count: Any) -> Any:
    """Emit the vector with zeros in all but its first `count` lanes."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values, end = args
        kept = _lanes_where(context, builder, vector, "<", end)
        zeros = values.type(None)
        return builder.select(kept, values, zeros)

    return vector(vector, types.intp), lower


def lane_of(vector: Any, lane: Any) -> Any:
    """Emit the scalar in a vector's lane `lane`."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return vector.dtype(vector, types.intp), lower


def lowest_bit(mask: Any) -> Any:
    """Emit the index of a mask's lowest set bit, or 64 if none is set."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)  # false: a mask of zero is allowed

    return types.int64(types.int64), lower


def count_bits(mask: Any) -> Any:
    """Emit how many bits of a mask are set."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), lower
