"""The primitives that need an instruction of one CPU family."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fleetmeans_kernels.compiler.lanes import llvm_builtin
from fleetmeans_kernels.compiler.llvm import (
    I8,
    I16,
    I32,
    broadcast,
    call,
    constant,
    shuffle,
)
from fleetmeans_kernels.compiler.memory import reading
from fleetmeans_kernels.runtime.cpu import (
    HAS_AVX512,
    INT8_DOT,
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
            if not HAS_AVX512:
                return call(builder, "llvm.x86.avx.rsqrt.ps.256", register.type, register)
            operands = register, register, I16(-1)  # the last two are a mask's: all lanes
            return call(builder, "llvm.x86.avx512.rsqrt14.ps.512", register.type, *operands)

        (x,) = args
        inverse = _by_register(builder, 16 if HAS_AVX512 else 8, estimate, x)
        return builder.fmul(x, inverse)

    return a(a), lower if QUICK_ROOT_ERROR else llvm_builtin("sqrt")


def _viewed(builder: Any, register: Any, lane: Any) -> Any:
    return builder.bitcast(register, ir.VectorType(lane, register.type.count * 32 // lane.width))


def _add_products(builder: Any, sums: Any, row: Any, centers: Any) -> Any:
    """Add to each lane's sum the four products of its bytes in `row` and in `centers`."""
    assert INT8_DOT is not None
    name = INT8_DOT.intrinsic
    short = INT8_DOT.sum_bits == 16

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


def add_run_products(sums: Any, blocks: Any, at: Any, words: Any, starts: Any) -> Any:
    """The run is written out, since LLVM leaves so long a loop rolled."""
    vector = sums.dtype

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def read(array: Any, value: Any, offset: Any, further: int, kind: Any) -> Any:
            place = value, builder.add(offset, offset.type(further))
            return reading(array, kind)(context, builder, None, place)

        totals = cgutils.unpack_tuple(builder, args[0])
        for word in range(RUN // 4):
            codes = read(blocks, args[1], args[2], word * vector.lanes, vector)
            for slot, start in enumerate(cgutils.unpack_tuple(builder, args[4])):
                center = read(words, args[3], start, word, types.int32)
                center = broadcast(context, builder, center, types.int32, vector)
                totals[slot] = _add_products(builder, totals[slot], codes, center)
        return context.make_tuple(builder, sums, totals)

    return sums(sums, blocks, types.intp, words, starts), lower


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
