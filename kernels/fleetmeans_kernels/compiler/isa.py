"""The emitters of the primitives that need an instruction of one CPU family.

An *emitter* takes the Numba types of a primitive's arguments. It returns the call's signature, as
`result_type(*argument_types)`, and a *lowering*, which writes the call's LLVM IR with `builder`,
given the LLVM values `args`. `broadcast` repeats a scalar in all lanes, and `shuffle` picks lanes.

`INT8_DOT` is the target's instruction for sums of byte products: its `intrinsic` is LLVM's name for
it, `lanes` the 32-bit lanes of its registers, and `sum_bits` the width of its sums, 16 or 32.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fleetmeans_kernels.compiler.lanes import llvm_builtin
from fleetmeans_kernels.compiler.llvm import I8, I16, I32, broadcast, call, constant, shuffle
from fleetmeans_kernels.compiler.memory import read
from fleetmeans_kernels.runtime.cpu import HAS_AVX512, INT8_DOT, QUICK_ROOT_ERROR, RUN

#: Lanes of 32 bits in one x86 register.
_REGISTER_LANES = 16 if HAS_AVX512 else 8
#: The int8 codes in a word of 32 bits.
_WORD_CODES = 4
#: A word of two int16 ones.
_TWO_ONES = 0x0001_0001


def _by_register(builder: Any, width: int, emit: Callable[..., Any], *vectors: Any) -> Any:
    """Cut vectors into registers of `width` lanes, and join the results of `emit(*registers)`."""
    parts = []
    for at in range(0, vectors[0].type.count, width):
        registers = [shuffle(builder, vector, vector, range(at, at + width)) for vector in vectors]
        parts.append(builder.bitcast(emit(*registers), registers[0].type))
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [shuffle(builder, parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)]
    return parts[0]


def quick_root(a: Any) -> Any:
    """Emit the square root of positive float32 lanes, from x86's quick estimate of its inverse.

    Where the target has no such estimate, `QUICK_ROOT_ERROR` is zero and the root is exact.
    """

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def estimate(register: Any) -> Any:
            if not HAS_AVX512:
                return call(builder, "llvm.x86.avx.rsqrt.ps.256", register.type, register)
            name = "llvm.x86.avx512.rsqrt14.ps.512"
            all_lanes = I16(-1)  # a mask; lanes outside it would be copied from the second operand
            return call(builder, name, register.type, register, register, all_lanes)

        (x,) = args
        inverse = _by_register(builder, _REGISTER_LANES, estimate, x)
        return builder.fmul(x, inverse)  # sqrt(x) = x * (1 / sqrt(x))

    return a(a), lower if QUICK_ROOT_ERROR else llvm_builtin("sqrt")


def _viewed(builder: Any, register: Any, lane: Any) -> Any:
    """Reinterpret a register of 32-bit lanes as one of the narrower LLVM type `lane`."""
    return builder.bitcast(register, ir.VectorType(lane, register.type.count * 32 // lane.width))


def _add_products(builder: Any, sums: Any, row: Any, centers: Any) -> Any:
    """Return `sums` plus, in each lane, the four products of its bytes in `row` and in `centers`.

    With 16-bit sums a lane holds two of them, and each gets two of the products.
    """
    assert INT8_DOT is not None
    name = INT8_DOT.intrinsic
    has_short_sums = INT8_DOT.sum_bits == 16
    # In inline assembly: the output is a vector register, and the input is in that same register.
    in_place = "=v,0" if HAS_AVX512 else "=x,0"

    def step(sums: Any, *operands: Any) -> Any:
        operands = tuple(_viewed(builder, operand, I8) for operand in operands)
        if not has_short_sums:
            return call(builder, name, sums.type, sums, *operands)
        sums = _viewed(builder, sums, I16)
        sums = builder.add(sums, call(builder, name, sums.type, *operands))
        # An empty instruction stops LLVM from regrouping the sums, which spills registers.
        return builder.asm(ir.FunctionType(sums.type, [sums.type]), "", in_place, [sums], False)

    return _by_register(builder, INT8_DOT.lanes, step, sums, row, centers)


def add_run_products(sums: Any, blocks: Any, at: Any, words: Any, starts: Any) -> Any:
    """Emit `sums` plus the dot products of a block's rows with some centers, over `RUN` features.

    From `at` on, `blocks` has a vector for each word of four int8 codes, with a lane for each row.
    Center c's words begin at `words[starts[c]]`, and its sums are the vector `sums[c]`.
    """
    vector = sums.dtype

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        old_sums, row_words, row_start, center_words, center_starts = args
        totals = cgutils.unpack_tuple(builder, old_sums)
        # These loops run at compile time, since LLVM would not unroll so long a loop.
        for word in range(RUN // _WORD_CODES):
            offset = builder.add(row_start, row_start.type(word * vector.lanes))
            codes = read(context, builder, blocks, row_words, offset, vector)
            for index, start in enumerate(cgutils.unpack_tuple(builder, center_starts)):
                offset = builder.add(start, start.type(word))
                center = read(context, builder, words, center_words, offset, types.int32)
                center = broadcast(context, builder, center, types.int32, vector)
                totals[index] = _add_products(builder, totals[index], codes, center)
        return context.make_tuple(builder, sums, totals)

    return sums(sums, blocks, types.intp, words, starts), lower


def _pair_products(builder: Any, a: Any, b: Any) -> Any:
    """Emit a0 * b0 + a1 * b1 in each 32-bit lane of two registers of int16 pairs."""
    name = "avx512.pmaddw.d.512" if HAS_AVX512 else "avx2.pmadd.wd"
    return call(
        builder, f"llvm.x86.{name}", a.type, _viewed(builder, a, I16), _viewed(builder, b, I16)
    )


def add_pair_products(dots: Any, words: Any, word: Any) -> Any:
    """Emit `dots` plus each lane's dot product of two int16 codes in `words` with `word`'s two."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def step(sums: Any, a: Any, b: Any) -> Any:
            assert INT8_DOT is not None
            # Only a CPU with 32-bit sums (VNNI) has one instruction that also adds to `sums`.
            if INT8_DOT.sum_bits == 16:
                return builder.add(sums, _pair_products(builder, a, b))
            name = INT8_DOT.intrinsic.replace("vpdpbusd", "vpdpwssd")
            return call(
                builder, name, sums.type, sums, _viewed(builder, a, I16), _viewed(builder, b, I16)
            )

        old_dots, row_words, center_word = args
        center = broadcast(context, builder, center_word, word, dots)
        return _by_register(builder, _REGISTER_LANES, step, old_dots, row_words, center)

    return dots(dots, words, word), lower


def widen(dots: Any) -> Any:
    """Emit int32 lanes, each the sum of the two int16 that a lane of `dots` holds."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def add_halves(register: Any) -> Any:
            return _pair_products(builder, register, constant(register, I32, _TWO_ONES))

        return _by_register(builder, _REGISTER_LANES, add_halves, args[0])

    return dots(dots), lower
