"""The stand-ins of dense rows and centers: float32 vectors, and integer codes of those.

An integer stand-in is `step * codes`, and its error e is the norm of what that leaves out. The dot
product of two code vectors is an exact integer, so the triangle inequality certifies the result.
An int32, a *word*, holds four int8 codes or two int16 codes.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.data.rows import load_first
from fleetmeans_kernels.distance.margins import ROUNDING, TINY
from fleetmeans_kernels.runtime.cpu import AVX512_VNNI, INT8_DOT, LANES, RUN, Limits
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector

#: The columns of a vector's *facts*. An error of zero marks a row that is not packed yet.
STEP, SQUARE, ERROR, FACTS = 0, 1, 2, 3
#: 127 * 127 * d must fit an int32.
MAX_FEATURES = 1 << 16
#: Words in a run.
WORDS = RUN // 4
_DOT = INT8_DOT or AVX512_VNNI  # without an instruction, no code is ever compiled
ROW_LIMITS = _DOT.rows
CENTER_LIMITS = _DOT.centers
OFFSET = _DOT.offset
SHORT_SUMS = _DOT.sum_bits == 16
#: No int16 code then overflows, nor any dot product, by Cauchy-Schwarz.
INT16_LENGTH = 32_700
_EVEN = np.tile(np.array([1, 0], np.float32), LANES // 2)
#: Rounding 16 codes adds at most sqrt(16) / 2 to their norm, and 1 to a pair. The rest covers
#: float32.
_ROUNDED_NORM, _ROUNDED_PAIR = 2.01, 1.01
#: An estimate is off by five roundings of |x|^2 + |c|^2, so its root by this share of |x| + |c|.
CANCELLATION = (5.1 * ROUNDING) ** 0.5


@inlined
def center_vector(
    origin: Array, values: Array, row: int, factor: float, scale: float, out: Array, at: int
) -> None:
    """Write (row * factor - origin) * scale from `out[at]` on, and zeros up to a whole vector.

    The last step rounds to the type of `out`. `origin` is followed by a vector of zeros.
    """
    d = origin.size
    whole = origin.size & -LANES
    for f in range(0, whole, LANES):
        vector.store(
            out,
            at + f,
            (vector.load_f64(values, row * d + f) * factor - vector.load(origin, f)) * scale,
        )
    if whole < d:
        rest = load_first(values, row * d + whole, d - whole, vector.splat(0.0))
        vector.store(out, at + whole, (rest * factor - vector.load(origin, whole)) * scale)


@inlined
def int8_step(centered: Array, at: int, limits: Limits) -> np.float32:
    """Return the least step at which the codes of the vector at an offset keep within limits."""
    tops = pairs = vector.splat(np.float32(0))
    half_run = np.float32(0)
    for f in range(at, at + centered.shape[1], RUN):
        a = vector.load(centered, f)
        b = vector.load(centered, f + LANES)
        tops = vector.maximum(vector.maximum(vector.magnitude(a), vector.magnitude(b)), tops)
        if limits.pair < 2 * limits.code:
            next_a = vector.load(centered, f + 1)
            next_b = vector.load(centered, f + LANES + 1)
            sums = vector.maximum(vector.magnitude(a + next_a), vector.magnitude(b + next_b))
            pairs = vector.maximum(sums, pairs)
        if SHORT_SUMS:  # a 16-bit lane sums the first two codes of each word, or the other two
            squares = vector.total_by_quad(vector.multiply_add(a, a, b * b))
            first = vector.lane_of(squares, 0) + vector.lane_of(squares, 1)
            half_run = vector.maximum(
                vector.maximum(first, vector.lane_of(squares, 2) + vector.lane_of(squares, 3)),
                half_run,
            )
    step = np.float32(vector.largest(tops) * np.float32(1 / limits.code))
    if SHORT_SUMS:
        step = vector.maximum(step, vector.root(half_run) / (limits.half_run - _ROUNDED_NORM))
        step = vector.maximum(
            step, vector.largest(pairs * vector.load(_EVEN, 0)) / (limits.pair - _ROUNDED_PAIR)
        )
    return vector.maximum(step, TINY)


@inlined
def _ask_for(later: Array, coming: int) -> None:
    for ahead in range(0, LANES, vector.per_line(later)):
        vector.prefetch(later, coming + ahead)


@inlined
def write_int8(
    centered: Array,
    at: int,
    step: np.float32,
    offset: int,
    out: Array,
    word: int,
    later: Array,
    coming: int,
) -> tuple[Any, Any]:
    """Write a vector's codes plus an offset from `out[word]` on. Return its square and error.

    Memory would be idle meanwhile, so this asks for as many values from `later[coming]` on.
    """
    inverse = np.float32(1) / step
    squares = vector.splat(np.int32(0))
    residues = vector.splat(np.float32(0))
    for f in range(0, centered.shape[1], LANES):
        _ask_for(later, coming + f)
        values = vector.load(centered, at + f)
        codes = vector.nearest_integer(values * inverse)
        vector.store_narrow(
            out, word + (f >> 2), vector.convert(vector.convert(codes, np.int32) + offset, np.int8)
        )
        residue = vector.multiply_add(codes, -step, values)
        squares += vector.convert(codes * codes, np.int32)
        residues = vector.multiply_add(residue, residue, residues)
    square = np.float64(vector.total(squares)) * step * step
    # The sum of the residues has rounded, and so have the values, on their way to float32.
    rounding = (4 * ROUNDING + CANCELLATION) * vector.root(np.float32(square))
    return square, vector.root(vector.total(residues)) * 1.001 + rounding + TINY


@inlined
def int16_step(centered: Array, at: int) -> np.float32:
    """Return the step that gives the codes of the vector at an offset the length INT16_LENGTH."""
    squares = vector.splat(np.float32(0))
    for f in range(at, at + centered.shape[1], LANES):
        squares = vector.multiply_add(vector.load(centered, f), vector.load(centered, f), squares)
    return vector.maximum(
        TINY, vector.root(vector.total(squares)) * np.float32(1 / INT16_LENGTH)
    )  # a NaN stays


@inlined
def write_int16(
    centered: Array, at: int, step: np.float32, out: Array, word: int, later: Array, coming: int
) -> tuple[Any, Any]:
    """Do for int16 what `write_int8` does. The error is the most that rounding can leave."""
    inverse = np.float32(1) / step
    size = centered.shape[1]
    squares = vector.splat(np.int32(0))
    for f in range(0, size, LANES):
        _ask_for(later, coming + f)
        codes = vector.convert(
            vector.nearest_integer(vector.load(centered, at + f) * inverse), np.int32
        )
        vector.store_narrow(out, word + (f >> 1), vector.convert(codes, np.int16))
        squares += codes * codes
    # A value has rounded three times on its way to its code.
    error = vector.root(np.float32(size)) * 0.5 + 4 * ROUNDING * INT16_LENGTH
    return np.float64(vector.total(squares)) * step * step, error * step + TINY


@inlined
def store_row_facts(
    facts: Array, place: int, step: np.float32, square: float, error: float
) -> None:
    """Write a row's facts. Its STEP is stored times -2."""
    vector.store(facts, place * FACTS + STEP, -2 * step)
    vector.store(facts, place * FACTS + SQUARE, square)
    vector.store(facts, place * FACTS + ERROR, error)


@inlined
def cancellation(words: Array, at: int) -> int:
    """Return what cancels the rows' offset in their sums with a center's run at `words[at]`."""
    pairs = 0  # the sums of the first and of the last two codes of the words, 16 bits apart
    for word in range(WORDS):
        raised = vector.get(words, at + word) ^ 0x80808080
        pairs += (raised & 0x00FF00FF) + (raised >> 8 & 0x00FF00FF)
    first = (pairs & 0xFFFF) - 2 * WORDS * 128
    second = (pairs >> 16) - 2 * WORDS * 128
    if SHORT_SUMS:
        return -OFFSET * second << 16 | -OFFSET * first & 0xFFFF
    return -OFFSET * (first + second)
