"""The primitives that need an instruction of one CPU family."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fleetmeans_kernels.compiler.lanes import add_neighbors, llvm_builtin
from fleetmeans_kernels.compiler.llvm import (
    I8,
    I16,
    I32,
    Vector,
    broadcast,
    call,
    constant,
    shuffle,
)
from fleetmeans_kernels.compiler.memory import reading
from fleetmeans_kernels.runtime.cpu import (
    HAS_AVX2,
    HAS_AVX512,
    INT8_DOT,
    LANES,
    QUICK_ROOT_ERROR,
    RUN,
)


def _by_register(builder: Any, width: int, emit: Callable[..., Any], *vectors: Any) -> Any:
    """Apply an instruction for `width` lanes to each register of the operands."""
    parts = []
    for at in range(0, vectors[0].type.count, width):
        registers = [shuffle(builder, vector, vector, range(at, at + width)) for vector in vectors]
        parts.append(builder.bitcast(emit(*registers), registers[0].type))
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [shuffle(builder, parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)]
    return parts[0]


def quick_root(a: Any) -> Any:

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def estimate(register: Any) -> Any:
            return call(builder, "llvm.x86.avx.rsqrt.ps.256", register.type, register)

        (x,) = args
        if HAS_AVX512:  # the last operands are a mask's: all lanes
            inverse = call(builder, "llvm.x86.avx512.rsqrt14.ps.512", x.type, x, x, I16(-1))
        else:
            inverse = _by_register(builder, 8, estimate, x)
        return builder.fmul(x, inverse)

    return a(a), lower if QUICK_ROOT_ERROR else llvm_builtin("sqrt")


def look_up(table: Any, keys: Any) -> Any:

    def at_once(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return call(builder, "llvm.x86.avx512.permvar.sf.512", args[0].type, *args)

    def by_permutes(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        halves = [shuffle(builder, args[0], args[0], range(at, at + 8)) for at in (0, 8)]

        def permute(keys: Any) -> Any:
            low, high = (
                call(builder, "llvm.x86.avx2.permps", half.type, half, keys) for half in halves
            )
            bit = builder.shl(keys, constant(keys, I32, 28))
            return builder.select(builder.icmp_signed("<", bit, bit.type(None)), high, low)

        return builder.bitcast(_by_register(builder, 8, permute, args[1]), args[0].type)

    def by_lanes(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        result, keys = args[0], builder.and_(args[1], constant(args[1], I32, LANES - 1))
        for lane in map(I32, range(LANES)):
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

    same = "=v,0" if HAS_AVX512 else "=x,0"

    def step(sums: Any, *operands: Any) -> Any:
        operands = tuple(_viewed(builder, operand, I8) for operand in operands)
        if not short:
            return call(builder, name, sums.type, sums, *operands)
        sums = _viewed(builder, sums, I16)
        sums = builder.add(sums, call(builder, name, sums.type, *operands))
        # An empty instruction stops LLVM from regrouping the sums, which spills registers.
        return builder.asm(ir.FunctionType(sums.type, [sums.type]), "", same, [sums], False)

    return _by_register(builder, INT8_DOT.lanes, step, sums, row, centers)


def no_dots() -> Any:
    assert INT8_DOT is not None
    kind = Vector(types.int32, INT8_DOT.bundle * LANES)
    return kind(), lambda context, *_: context.get_value_type(kind)(None)


def add_dots(dots: Any, rows: Any, offsets: Any, panel: Any, at: Any) -> Any:
    bundle = dots.dtype.lanes // LANES

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def read(array: Any, value: Any, offset: Any, further: int, lanes: int) -> Any:
            place = value, builder.add(offset, offset.type(further))
            return reading(array, Vector(types.int32, lanes))(context, builder, None, place)

        sums, starts = (cgutils.unpack_tuple(builder, args[at]) for at in (0, 2))
        for word in range(0, RUN // 4, bundle):
            centers = read(panel, args[3], args[4], word * LANES, bundle * LANES)
            for r, start in enumerate(starts):
                row = read(rows, args[1], start, word, bundle)
                row = shuffle(builder, row, row, [*range(bundle)] * LANES)
                sums[r] = _add_products(builder, sums[r], row, centers)
        return context.make_tuple(builder, dots, sums)

    return dots(dots, rows, offsets, panel, types.intp), lower


def add_products(dots: Any, words: Any, word: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        spread = broadcast(context, builder, args[2], word, dots)
        return _add_products(builder, args[0], args[1], spread)

    return dots(dots, words, word), lower


def _pair_products(builder: Any, a: Any, b: Any) -> Any:
    name = "avx512.pmaddw.d.512" if HAS_AVX512 else "avx2.pmadd.wd"
    return call(
        builder, f"llvm.x86.{name}", a.type, _viewed(builder, a, I16), _viewed(builder, b, I16)
    )


def add_pair_products(dots: Any, words: Any, word: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def step(sums: Any, a: Any, b: Any) -> Any:
            assert INT8_DOT is not None
            if INT8_DOT.sum_bits == 16:
                return builder.add(sums, _pair_products(builder, a, b))
            name = INT8_DOT.intrinsic.replace("vpdpbusd", "vpdpwssd")
            return call(
                builder, name, sums.type, sums, _viewed(builder, a, I16), _viewed(builder, b, I16)
            )

        center = broadcast(context, builder, args[2], word, dots)
        return _by_register(builder, 16 if HAS_AVX512 else 8, step, *args[:2], center)

    return dots(dots, words, word), lower


def widen(dots: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def add_halves(register: Any) -> Any:
            return _pair_products(builder, register, constant(register, I32, 0x10001))

        return _by_register(builder, 16 if HAS_AVX512 else 8, add_halves, args[0])

    return dots(dots), lower


def whole_dots(dots: Any) -> Any:
    assert INT8_DOT is not None
    if INT8_DOT.sum_bits == 16:
        return widen(dots)
    paired = INT8_DOT.bundle == 2
    return Vector(types.int32)(
        dots
    ), lambda _c, ir_, _s, args: add_neighbors(ir_, *args) if paired else args[0]
