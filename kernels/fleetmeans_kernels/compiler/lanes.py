"""The primitives that compute on vectors, lane by lane or across the lanes."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from fleetmeans_kernels.compiler.llvm import (
    I32,
    I64,
    Vector,
    broadcast,
    call,
    converted,
    shuffle,
)
from fleetmeans_kernels.compiler.memory import reading
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import (
    LANES,
    QUAD,
)


def _suffix(kind: Any) -> str:
    if isinstance(kind, Vector):
        return f"v{kind.lanes}{_suffix(kind.dtype)}"
    return f"f{kind.bitwidth}"


def _common(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), kinds[0])


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a lowering that brings all operands to one type and calls `emit`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common(*signature.args)
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, kind, *(broadcast(context, builder, *pair, kind) for pair in pairs))

    return lower


def _is_float(kind: Any) -> bool:
    return isinstance(kind.dtype if isinstance(kind, Vector) else kind, types.Float)


def _define_operator(symbols: tuple[Any, ...], for_floats: str, for_integers: str) -> None:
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
lower_builtin(operator.neg, Vector)(lambda _context, ir_, _signature, args: ir_.fneg(*args))


def llvm_builtin(name: str) -> Callable[..., Any]:
    def emit(builder: Any, kind: Any, *args: Any) -> Any:
        return call(builder, f"llvm.{name}.{_suffix(kind)}", args[0].type, *args)

    return _lanewise(emit)


def _choose(relation: str) -> Callable[..., Any]:
    def emit(builder: Any, kind: Any, a: Any, b: Any) -> Any:
        compare = builder.fcmp_ordered if _is_float(kind) else builder.icmp_signed
        return builder.select(compare(relation, a, b), a, b)

    return _lanewise(emit)


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    return _common(a, b, c)(a, b, c), llvm_builtin("fmuladd")


def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    return _common(a, b, c)(a, b, c), llvm_builtin("fma")


def root(a: Any) -> Any:
    return a(a), llvm_builtin("sqrt")


def magnitude(a: Any) -> Any:
    return a(a), llvm_builtin("fabs")


def nearest_integer(a: Any) -> Any:
    return a(a), llvm_builtin("rint")


def minimum(a: Any, b: Any) -> Any:
    return _common(a, b)(a, b), _choose("<")


def maximum(a: Any, b: Any) -> Any:
    return _common(a, b)(a, b), _choose(">")


def convert(vector: Any, dtype: Any) -> Any:

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return converted(context, builder, args[0], vector.dtype, dtype.dtype)

    return Vector(dtype.dtype, vector.lanes)(vector, dtype), lower


def reinterpret(value: Any, dtype: Any) -> Any:
    kind = Vector(dtype.dtype, value.lanes) if isinstance(value, Vector) else dtype.dtype

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return kind(value, dtype), lower


def zeros_like(vector: Any) -> Any:
    return vector(vector), lambda _context, _builder, _signature, args: args[0].type(None)


def wider(vector: Any) -> Any:
    kind = Vector(vector.dtype, 2 * vector.lanes)
    return kind(vector), lambda context, *_: context.get_value_type(kind)(None)


def lanes_in(vector: Any) -> Any:
    return types.int64(vector), lambda *_: I64(vector.lanes)


def rounded_like(value: Any, array: Any) -> Any:

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        stored = converted(context, builder, args[0], types.float64, array.dtype)
        return converted(context, builder, stored, array.dtype, types.float64)

    return value(value, array), lower


def _repeating(lanes: int) -> Any:
    def repeat(value: Any) -> Any:
        kind = Vector(value, lanes)
        return kind(value), lambda context, ir_, _s, args: broadcast(
            context, ir_, args[0], value, kind
        )

    return repeat


splat = _repeating(LANES)
block_of = _repeating(cpu.BLOCK_ROWS)


def _halved(builder: Any, value: Any, combine: Callable[..., Any], lanes: int) -> Any:
    """Combine a vector's halves until that many lanes are left: one fixed order on every CPU."""
    while (half := value.type.count // 2) >= lanes:
        low, high = (shuffle(builder, value, value, range(at, at + half)) for at in (0, half))
        value = combine(builder, low, high)
    return value


def _reduction(combine: Callable[..., Any]) -> Any:
    def reduce(vector: Any) -> Any:
        def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return builder.extract_element(_halved(builder, args[0], combine, 1), I32(0))

        return vector.dtype(vector), lower

    return reduce


def _sum(builder: Any, a: Any, b: Any) -> Any:
    return (builder.add if isinstance(a.type.element, ir.IntType) else builder.fadd)(a, b)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


total = _reduction(_sum)
smallest = _reduction(_lesser)
largest = _reduction(lambda ir_, a, b: ir_.select(ir_.fcmp_ordered(">", a, b), a, b))


def total_by_quad(vector: Any) -> Any:
    kind = Vector(vector.dtype, QUAD)
    return kind(vector), lambda _c, ir_, _s, args: _halved(ir_, args[0], _sum, QUAD)


def summed_lanes(array: Any, offset: Any) -> Any:
    # Each step halves the lanes of two registers, and joins what is left, by AVX's cheap shuffles.
    steps = (
        (4, [0, 1, 2, 3, 8, 9, 10, 11], [(0, 4), (1, 5), (2, 6), (3, 7)]),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], [(0, 1), (2, 3)]),
        (1, [0, 2, 8, 10, 4, 6, 12, 14], [(0, 1)]),
    )

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def read(at: int) -> Any:
            place = args[0], builder.add(args[1], I64(at * LANES))
            return reading(array, Vector(array.dtype))(context, builder, None, place)

        def merge(a: Any, b: Any, lanes: list[int], gap: int) -> Any:
            others = [lane + gap for lane in lanes]
            return _sum(builder, shuffle(builder, a, b, lanes), shuffle(builder, a, b, others))

        parts = [_halved(builder, read(at), _sum, 8) for at in range(8)]
        for gap, lanes, couples in steps:
            parts = [merge(parts[a], parts[b], lanes, gap) for a, b in couples]
        return parts[0]

    return Vector(array.dtype, 8)(array, types.intp), lower


def _comparison(relation: str) -> Any:
    def emit(builder: Any, kind: Any, a: Any, b: Any) -> Any:
        floats = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        compare = floats if _is_float(kind) else builder.icmp_signed
        bits = builder.bitcast(compare(relation, a, b), ir.IntType(kind.lanes))
        return builder.zext(bits, I64) if kind.lanes < 64 else bits

    def mask(a: Any, b: Any) -> Any:
        return types.int64(a, b), _lanewise(emit)

    return mask


at_most = _comparison("<=")
differs = _comparison("!=")


def stored_at_most(array: Any, offset: Any, limits: Any) -> Any:

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values = reading(array, Vector(limits.dtype, 64))(context, builder, None, args[:2])
        repeated = shuffle(builder, args[2], args[2], [lane % limits.lanes for lane in range(64)])
        return builder.bitcast(builder.fcmp_ordered("<=", values, repeated), I64)

    return types.int64(array, types.intp, limits), lower


def where_at_most(a: Any, b: Any, value: Any, others: Any) -> Any:

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values = broadcast(context, builder, args[2], value, others)
        compare = builder.fcmp_ordered if _is_float(a) else builder.icmp_signed
        chosen = compare("<=", args[0], broadcast(context, builder, args[1], b, a))
        return builder.select(chosen, values, args[3])

    return others(a, b, value, others), lower


def _lanes_where(context: Any, builder: Any, vector: Any, relation: str, number: Any) -> Any:
    numbers = Vector(types.int32, vector.lanes)
    every = context.get_value_type(numbers)(list(range(vector.lanes)))
    return builder.icmp_signed(
        relation, every, broadcast(context, builder, number, types.intp, numbers)
    )


def with_lane(vector: Any, lane: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        chosen = _lanes_where(context, builder, vector, "==", args[1])
        return builder.select(chosen, broadcast(context, builder, args[2], value, vector), args[0])

    return vector(vector, types.intp, value), lower


def first_of(vector: Any, count: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(
            _lanes_where(context, builder, vector, "<", args[1]), args[0], args[0].type(None)
        )

    return vector(vector, types.intp), lower


def lane_of(vector: Any, lane: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda _c, ir_, _s, args: ir_.extract_element(*args)


def lowest_bit(mask: Any) -> Any:
    return types.int64(types.int64), lambda _c, ir_, _s, args: ir_.cttz(args[0], cgutils.false_bit)


def count_bits(mask: Any) -> Any:
    return types.int64(types.int64), lambda _c, ir_, _s, args: ir_.ctpop(args[0])
