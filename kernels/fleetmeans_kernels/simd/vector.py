"""Explicit SIMD for Numba. This is the one file that speaks LLVM.

A `Vector` is a fixed number of lanes that LLVM spreads over the registers the CPU has, so the same
kernel source serves every instruction set. `+ - * / & |` work lane by lane, and so do the functions
here; a scalar operand is converted to the lane type and repeated. Memory access is unchecked, and
offsets count elements from the start of a contiguous array, whatever its shape.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fleetmeans_kernels.runtime.cpu import (
    HAS_AVX2,
    HAS_AVX512,
    HAS_FLOAT16,
    INT8_DOT,
    LANES,
    QUICK_ROOT_ERROR,
    RUN,
)

#: Numba has no float16, so such arrays reach the kernels viewed as this record.
HALF = np.dtype([("float16", np.uint16)])
#: Lanes of `load_quad`: one AVX2 register of float64.
QUAD = 4

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_F16, _F32 = ir.HalfType(), ir.FloatType()


class Vector(types.Type):
    """`lanes` values of one dtype, held in registers."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _call(builder: Any, name: str, returns: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **options)


def _suffix(kind: Any) -> str:
    if isinstance(kind, Vector):
        return f"v{kind.lanes}{_suffix(kind.dtype)}"
    return f"f{kind.bitwidth}"


def _pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _shaped(like: Any, lane: Any) -> Any:
    return ir.VectorType(lane, like.type.count) if isinstance(like.type, ir.VectorType) else lane


def _constant(like: Any, lane: Any, value: float) -> Any:
    kind = _shaped(like, lane)
    return kind([value] * kind.count) if isinstance(kind, ir.VectorType) else kind(value)


def _as(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """Convert a scalar to the wanted scalar or vector type. A vector must have it already."""
    if isinstance(kind, Vector):
        assert kind == wanted, f"{kind} meets {wanted}"
        return value
    if not isinstance(wanted, Vector):
        return context.cast(builder, value, kind, wanted)
    empty = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, wanted.dtype), _I32(0))
    return _pick(builder, first, empty, [0] * wanted.lanes)


def _common(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), kinds[0])


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a lowering that brings all operands to one type and calls `emit`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common(*signature.args)
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, kind, *(_as(context, builder, *pair, kind) for pair in pairs))

    return lower


def _is_float(kind: Any) -> bool:
    return isinstance(kind.dtype if isinstance(kind, Vector) else kind, types.Float)


# Arithmetic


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


def _builtin(name: str) -> Callable[..., Any]:
    def emit(builder: Any, kind: Any, *args: Any) -> Any:
        return _call(builder, f"llvm.{name}.{_suffix(kind)}", args[0].type, *args)

    return _lanewise(emit)


def _choose(relation: str) -> Callable[..., Any]:
    def emit(builder: Any, kind: Any, a: Any, b: Any) -> Any:
        compare = builder.fcmp_ordered if _is_float(kind) else builder.icmp_signed
        return builder.select(compare(relation, a, b), a, b)

    return _lanewise(emit)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, fused where the CPU can."""
    return _common(a, b, c)(a, b, c), _builtin("fmuladd")


@intrinsic
def fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c with a single rounding, on every CPU."""
    return _common(a, b, c)(a, b, c), _builtin("fma")


@intrinsic
def root(_: Any, a: Any) -> Any:
    """Return the square root."""
    return a(a), _builtin("sqrt")


@intrinsic
def magnitude(_: Any, a: Any) -> Any:
    """Return the absolute value."""
    return a(a), _builtin("fabs")


@intrinsic
def nearest_integer(_: Any, a: Any) -> Any:
    """Round to a whole number, keeping the type."""
    return a(a), _builtin("rint")


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Return the lesser, without a branch; `b` if either is NaN."""
    return _common(a, b)(a, b), _choose("<")


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Return the greater, without a branch; `b` if either is NaN."""
    return _common(a, b)(a, b), _choose(">")


# Conversion


def _widen_half(builder: Any, bits: Any) -> Any:
    """Turn float16 bits into float32, by integer steps if the CPU has no instruction."""
    if HAS_FLOAT16:
        return builder.fpext(builder.bitcast(bits, _shaped(bits, _F16)), _shaped(bits, _F32))
    bits = builder.zext(bits, _shaped(bits, _I32))

    def number(value: int) -> Any:
        return _constant(bits, _I32, value)

    shifted = builder.shl(builder.and_(bits, number(0x7FFF)), number(13))
    floats = _shaped(bits, _F32)
    finite = builder.fmul(builder.bitcast(shifted, floats), _constant(bits, _F32, 2.0**112))
    special = builder.icmp_unsigned(">=", shifted, number(0x7C00 << 13))
    size = builder.select(
        special, builder.or_(shifted, number(0xFF << 23)), builder.bitcast(finite, bits.type)
    )
    sign = builder.shl(builder.and_(bits, number(0x8000)), number(16))
    return builder.bitcast(builder.or_(size, sign), floats)


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if isinstance(source, types.Record):
        value, source = _widen_half(builder, value), types.float32
    if source == target:
        return value
    if isinstance(source, types.Integer) and isinstance(target, types.Integer):
        widen = builder.sext if source.signed else builder.zext
        step = widen if target.bitwidth > source.bitwidth else builder.trunc
    elif isinstance(source, types.Integer):
        step = builder.sitofp if source.signed else builder.uitofp
    elif isinstance(target, types.Integer):
        step = builder.fptosi
    else:
        step = builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc
    return step(value, _shaped(value, context.get_value_type(target)))


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert every lane to a NumPy scalar type."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[0], vector.dtype, dtype.dtype)

    return Vector(dtype.dtype, vector.lanes)(vector, dtype), lower


@intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """View the bits of a scalar, or of every lane, as a NumPy scalar type of the same size."""
    kind = Vector(dtype.dtype, value.lanes) if isinstance(value, Vector) else dtype.dtype

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return kind(value, dtype), lower


@intrinsic
def zeros_like(_: Any, vector: Any) -> Any:
    """Return zeros of the same type."""
    return vector(vector), lambda _context, _builder, _signature, args: args[0].type(None)


@intrinsic
def rounded_like(_: Any, value: Any, array: Any) -> Any:
    """Round float64 to what `array` can store, keeping the type."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        stored = _convert(context, builder, args[0], types.float64, array.dtype)
        return _convert(context, builder, stored, array.dtype, types.float64)

    return value(value, array), lower


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Repeat a scalar in each of `LANES` lanes."""
    vector = Vector(value)
    return vector(value), lambda context, ir_, _s, args: _as(context, ir_, args[0], value, vector)


# Memory


def _address(context: Any, builder: Any, array: Any, args: Any, kind: Any) -> Any:
    data = context.make_array(array)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())


def _read(array: Any, kind: Any) -> Callable[..., Any]:
    """Return a lowering that reads a scalar or vector type, converting from the array's dtype."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        half = isinstance(array.dtype, types.Record)
        stored, dtype = _I16 if half else context.get_value_type(array.dtype), kind
        if isinstance(kind, Vector):
            stored, dtype = ir.VectorType(stored, kind.lanes), kind.dtype
        value = builder.load(_address(context, builder, array, args, stored), align=1, typ=stored)
        return _convert(context, builder, value, array.dtype, dtype)

    return lower


def _reader(kind_for: Callable[[Any], Any]) -> Any:
    @intrinsic
    def read(_: Any, array: Any, offset: Any) -> Any:
        kind = kind_for(array.dtype)
        return kind(array, types.intp), _read(array, kind)

    return read


#: Read one element. Integers come as int64, so that all index arithmetic has one type.
get = _reader(lambda dtype: types.int64 if isinstance(dtype, types.Integer) else dtype)
#: Read `LANES` elements as they are stored.
load = _reader(Vector)
#: The same for half as many.
load_half = _reader(lambda dtype: Vector(dtype, LANES // 2))
#: The same for `QUAD` elements.
load_record = _reader(lambda dtype: Vector(dtype, QUAD))
#: The same for a cache line's worth.
load_line = _reader(lambda dtype: Vector(dtype, 512 // dtype.bitwidth))
#: Read one, two, `QUAD` or `LANES` elements of any numeric type as float64.
get_f64 = _reader(lambda _: types.float64)
load_pair = _reader(lambda _: Vector(types.float64, 2))
load_quad = _reader(lambda _: Vector(types.float64, QUAD))
load_f64 = _reader(lambda _: Vector(types.float64))


@intrinsic
def get_bits(_: Any, array: Any, offset: Any) -> Any:
    """Read the bits of a float32 as a signed number, which orders positive floats as they are."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args, _I32)
        return builder.sext(builder.load(address, typ=_I32), _I64)

    return types.int64(array, types.intp), lower


@intrinsic
def load_like(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """Read a scalar or a vector of the same type as `like`."""
    return like(array, types.intp, like), _read(array, like)


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a scalar or a vector, converted to the array's dtype."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        if isinstance(value, Vector):
            stored = _convert(context, builder, args[2], value.dtype, array.dtype)
        else:
            stored = context.cast(builder, args[2], value, array.dtype)
        builder.store(stored, _address(context, builder, array, args, stored.type), align=1)

    return types.void(array, types.intp, value), lower


@intrinsic
def store_float16(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write float64, rounded to float32 and then to float16. Without `cpu.HAS_FLOAT16`, trap."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        if not HAS_FLOAT16:
            _call(builder, "llvm.trap", ir.VoidType())
            return
        single = builder.fptrunc(args[2], _shaped(args[2], _F32))
        half = builder.fptrunc(single, _shaped(single, _F16))
        builder.store(half, _address(context, builder, array, args, half.type), align=1)

    return types.void(array, types.intp, value), lower


@intrinsic
def store_bytes(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write the low byte of each int32 lane, packed four to an element of an int32 array."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        low = builder.trunc(args[2], _shaped(args[2], _I8))
        builder.store(low, _address(context, builder, array, args, low.type), align=1)

    return types.void(array, types.intp, vector), lower


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for a cache line that will be read soon. Any offset is safe."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args, _I8)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.intp), lower


@intrinsic
def per_line(_: Any, array: Any) -> Any:
    """Return how many of an array's elements fill a cache line, as a constant."""

    def lower(context: Any, _builder: Any, _signature: Any, _args: Any) -> Any:
        return _I64(64 // context.get_abi_sizeof(context.get_data_type(array.dtype)))

    return types.int64(array), lower


@intrinsic
def holds_float32(_: Any, array: Any) -> Any:
    """Tell whether an array is of float32, as a constant."""
    return types.boolean(array), lambda *_: ir.IntType(1)(array.dtype == types.float32)


@intrinsic
def fetch_add(_: Any, array: Any, offset: Any, amount: Any) -> Any:
    """Add to an int64 element atomically, and return what it held."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args, _I64)
        return builder.atomic_rmw("add", address, args[2], "monotonic")

    return types.int64(array, types.intp, types.int64), lower


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Any:
    """Read an int64 element that other threads write."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args, _I64)
        return builder.load_atomic(address, "monotonic", 8, typ=_I64)

    return types.int64(array, types.intp), lower


# Across lanes


def _halved(builder: Any, value: Any, combine: Callable[..., Any], lanes: int) -> Any:
    """Combine a vector's halves until that many lanes are left: one fixed order on every CPU."""
    while (half := value.type.count // 2) >= lanes:
        low, high = (_pick(builder, value, value, range(at, at + half)) for at in (0, half))
        value = combine(builder, low, high)
    return value


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return builder.extract_element(_halved(builder, args[0], combine, 1), _I32(0))

        return vector.dtype(vector), lower

    return reduce


def _sum(builder: Any, a: Any, b: Any) -> Any:
    return (builder.add if isinstance(a.type.element, ir.IntType) else builder.fadd)(a, b)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


#: The sum, the least and the greatest of the lanes.
total, smallest = _reduction(_sum), _reduction(_lesser)
largest = _reduction(lambda ir_, a, b: ir_.select(ir_.fcmp_ordered(">", a, b), a, b))


@intrinsic
def total_by_quad(_: Any, vector: Any) -> Any:
    """Return `QUAD` sums, each of every fourth lane."""
    kind = Vector(vector.dtype, QUAD)
    return kind(vector), lambda _c, ir_, _s, args: _halved(ir_, args[0], _sum, QUAD)


def _reduction_of_eight(combine: Callable[..., Any]) -> Any:
    # Each step halves the lanes of two registers, and joins what is left, by AVX's cheap shuffles.
    steps = (
        (4, [0, 1, 2, 3, 8, 9, 10, 11], [(0, 4), (1, 5), (2, 6), (3, 7)]),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], [(0, 1), (2, 3)]),
        (1, [0, 2, 8, 10, 4, 6, 12, 14], [(0, 1)]),
    )

    @intrinsic
    def reduce(_: Any, array: Any, offset: Any) -> Any:
        def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            def read(at: int) -> Any:
                place = args[0], builder.add(args[1], _I64(at * LANES))
                return _read(array, Vector(array.dtype))(context, builder, None, place)

            def merge(a: Any, b: Any, lanes: list[int], gap: int) -> Any:
                others = [lane + gap for lane in lanes]
                return combine(builder, _pick(builder, a, b, lanes), _pick(builder, a, b, others))

            parts = [_halved(builder, read(at), combine, 8) for at in range(8)]
            for gap, lanes, couples in steps:
                parts = [merge(parts[a], parts[b], lanes, gap) for a, b in couples]
            return parts[0]

        return Vector(array.dtype, 8)(array, types.intp), lower

    return reduce


#: The least lane, or the sum, of each of eight vectors in a float32 array, as one vector.
least_lanes, summed_lanes = _reduction_of_eight(_lesser), _reduction_of_eight(_sum)


def _add_neighbors(builder: Any, vector: Any) -> Any:
    lanes = vector.type.count
    return builder.add(*(_pick(builder, vector, vector, range(at, lanes, 2)) for at in (0, 1)))


@intrinsic
def pair_products(_: Any, a: Any, b: Any) -> Any:
    """Multiply int16 lanes, and add the int32 products of neighbors."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        wide = builder.mul(*(builder.sext(vector, _shaped(vector, _I32)) for vector in args))
        return _add_neighbors(builder, wide)

    return Vector(types.int32, a.lanes // 2)(a, b), lower


def _comparison(relation: str) -> Any:
    def emit(builder: Any, kind: Any, a: Any, b: Any) -> Any:
        floats = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        compare = floats if _is_float(kind) else builder.icmp_signed
        return builder.zext(builder.bitcast(compare(relation, a, b), ir.IntType(kind.lanes)), _I64)

    @intrinsic
    def mask(_: Any, a: Any, b: Any) -> Any:
        return types.int64(a, b), _lanewise(emit)

    return mask


#: A bit for each lane in which the relation holds. A NaN differs, and is never at most.
at_most, differs = _comparison("<="), _comparison("!=")


@intrinsic
def where_at_most(_: Any, a: Any, b: Any, value: Any, others: Any) -> Any:
    """Return `others` with `value` in the lanes where a <= b."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values = _as(context, builder, args[2], value, others)
        return builder.select(builder.fcmp_ordered("<=", *args[:2]), values, args[3])

    return others(a, b, value, others), lower


@intrinsic
def with_lane(_: Any, vector: Any, lane: Any, value: Any) -> Any:
    """Return the vector with one lane replaced, if it has that lane."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        numbers = Vector(types.int32, vector.lanes)
        every = context.get_value_type(numbers)(list(range(vector.lanes)))
        chosen = builder.icmp_signed("==", every, _as(context, builder, args[1], lane, numbers))
        return builder.select(chosen, _as(context, builder, args[2], value, vector), args[0])

    return vector(vector, lane, value), lower


@intrinsic
def lane_of(_: Any, vector: Any, lane: Any) -> Any:
    """Return one lane."""
    return vector.dtype(vector, types.intp), lambda _c, ir_, _s, args: ir_.extract_element(*args)


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Return the index of a mask's lowest set bit."""
    return types.int64(types.int64), lambda _c, ir_, _s, args: ir_.cttz(args[0], cgutils.false_bit)


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    """Return how many bits of a mask are set."""
    return types.int64(types.int64), lambda _c, ir_, _s, args: ir_.ctpop(args[0])


# Instructions of one CPU family


def _by_register(builder: Any, width: int, emit: Callable[..., Any], *vectors: Any) -> Any:
    """Apply an instruction for `width` lanes to each register of the operands."""
    parts = []
    for at in range(0, vectors[0].type.count, width):
        registers = [_pick(builder, vector, vector, range(at, at + width)) for vector in vectors]
        parts.append(builder.bitcast(emit(*registers), registers[0].type))
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [_pick(builder, parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)]
    return parts[0]


@intrinsic
def quick_root(_: Any, a: Any) -> Any:
    """Return the square root of positive float32 lanes, within `cpu.QUICK_ROOT_ERROR`."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def estimate(register: Any) -> Any:
            return _call(builder, "llvm.x86.avx.rsqrt.ps.256", register.type, register)

        (x,) = args
        if HAS_AVX512:  # the last operands are a mask's: all lanes
            inverse = _call(builder, "llvm.x86.avx512.rsqrt14.ps.512", x.type, x, x, _I16(-1))
        else:
            inverse = _by_register(builder, 8, estimate, x)
        return builder.fmul(x, inverse)

    return a(a), lower if QUICK_ROOT_ERROR else _builtin("sqrt")


@intrinsic
def look_up(_: Any, table: Any, keys: Any) -> Any:
    """Return the lanes of a float32 vector that the lowest four bits of int32 keys name."""

    def at_once(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _call(builder, "llvm.x86.avx512.permvar.sf.512", args[0].type, *args)

    def by_permutes(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        halves = [_pick(builder, args[0], args[0], range(at, at + 8)) for at in (0, 8)]

        def permute(keys: Any) -> Any:
            low, high = (
                _call(builder, "llvm.x86.avx2.permps", half.type, half, keys) for half in halves
            )
            bit = builder.shl(keys, _constant(keys, _I32, 28))
            return builder.select(builder.icmp_signed("<", bit, bit.type(None)), high, low)

        return builder.bitcast(_by_register(builder, 8, permute, args[1]), args[0].type)

    def by_lanes(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        result, keys = args[0], builder.and_(args[1], _constant(args[1], _I32, LANES - 1))
        for lane in map(_I32, range(LANES)):
            value = builder.extract_element(args[0], builder.extract_element(keys, lane))
            result = builder.insert_element(result, value, lane)
        return result

    return table(table, keys), at_once if HAS_AVX512 else by_permutes if HAS_AVX2 else by_lanes


def _viewed(builder: Any, register: Any, lane: Any) -> Any:
    return builder.bitcast(register, ir.VectorType(lane, register.type.count * 32 // lane.width))


def _add_products(builder: Any, sums: Any, row: Any, centers: Any) -> Any:
    """Add to each lane's sum the four products of its bytes in `row` and in `centers`."""
    assert INT8_DOT is not None
    name, short = INT8_DOT.intrinsic, INT8_DOT.sum_bits == 16
    # LLVM declared VNNI's byte operands as int32 lanes until version 22.
    codes = _I32 if "vpdpbusd" in name and binding.llvm_version_info < (22,) else _I8

    def step(sums: Any, *operands: Any) -> Any:
        operands = tuple(_viewed(builder, operand, codes) for operand in operands)
        if not short:
            return _call(builder, name, sums.type, sums, *operands)
        sums = _viewed(builder, sums, _I16)
        sums = builder.add(sums, _call(builder, name, sums.type, *operands))
        # An empty instruction stops LLVM from regrouping the sums, which spills registers.
        return builder.asm(ir.FunctionType(sums.type, [sums.type]), "", "=x,0", [sums], False)

    return _by_register(builder, INT8_DOT.lanes, step, sums, row, centers)


@intrinsic
def no_dots(_: Any) -> Any:
    """Return zeros to start `add_dots` from."""
    assert INT8_DOT is not None
    kind = Vector(types.int32, INT8_DOT.bundle * LANES)
    return kind(), lambda context, *_: context.get_value_type(kind)(None)


@intrinsic
def add_dots(_: Any, dots: Any, rows: Any, offsets: Any, panel: Any, at: Any) -> Any:
    """Add to each of some rows' running dot products those of a run of its codes with a panel's.

    Both arrays are int32, four codes to a word. From `at` on, the panel has the first bundle of
    words for each center, then the second, and so on. A running product has a lane for each word of
    a bundle. On AVX2 a lane is two int16: one for the first two codes of each word, and the rest.
    """
    bundle = dots.dtype.lanes // LANES

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def read(array: Any, value: Any, offset: Any, further: int, lanes: int) -> Any:
            place = value, builder.add(offset, offset.type(further))
            return _read(array, Vector(types.int32, lanes))(context, builder, None, place)

        sums, starts = (cgutils.unpack_tuple(builder, args[at]) for at in (0, 2))
        for word in range(0, RUN // 4, bundle):
            centers = read(panel, args[3], args[4], word * LANES, bundle * LANES)
            for r, start in enumerate(starts):
                row = read(rows, args[1], start, word, bundle)
                row = _pick(builder, row, row, [*range(bundle)] * LANES)
                sums[r] = _add_products(builder, sums[r], row, centers)
        return context.make_tuple(builder, dots, sums)

    return dots(dots, rows, offsets, panel, types.intp), lower


@intrinsic
def whole_dots(_: Any, dots: Any) -> Any:
    """Add up the parts of a running dot product, to one int32 for each center."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def add_halves(register: Any) -> Any:
            halves = _viewed(builder, register, _I16)
            ones = _constant(halves, _I16, 1)
            return _call(builder, "llvm.x86.avx2.pmadd.wd", register.type, halves, ones)

        assert INT8_DOT is not None
        if INT8_DOT.sum_bits == 16:
            return _by_register(builder, INT8_DOT.lanes, add_halves, args[0])
        return _add_neighbors(builder, args[0]) if INT8_DOT.bundle == 2 else args[0]

    return Vector(types.int32)(dots), lower
