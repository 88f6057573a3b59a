"""Rounding one dense row or center to the numbers of a screen.

A vector v is first *centered*: the origin is subtracted, and the result is scaled. For an integer
screen it is then rounded to the *packed vector* v' = step * codes, whose codes are int8 or int16.
Its *error* is a bound on |v - v'|. The dot product of two vectors of codes is an exact integer, so
the triangle inequality bounds the true distance.

A *word* is an int32 that holds four int8 codes or two int16 codes. A *run* is `RUN` consecutive
int8 codes. A vector's *facts* are three float32: its step, |v'|^2 and its error.

`ROUNDING` is the relative error of one float32 operation. `TINY` is a small length that covers
underflow. No step is less than that.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.rows import load_first, prefetch_range
from fleetmeans_kernels.distance.margins import ROUNDING, TINY
from fleetmeans_kernels.runtime.cpu import AVX512_VNNI, INT8_DOT, LANES, RUN, Limits
from fleetmeans_kernels.runtime.jit import Array, inlined, inlined_per_dtype
from fleetmeans_kernels.simd import vector

#: The columns of a vector's facts. An ERROR of zero marks a row that is not packed yet.
STEP, SQUARE, ERROR = range(3)
#: The number of those columns.
FACTS = 3
#: The most features for int8: 127 * 127 * d must fit an int32.
MAX_FEATURES = 1 << 16
#: Words in a run.
RUN_WORDS = RUN // 4
#: The CPU's instruction for int8 products. Without one, the int8 code is never compiled.
_DOT = INT8_DOT or AVX512_VNNI
#: How large that instruction lets the int8 codes of a row be.
ROW_LIMITS = _DOT.rows
#: How large it lets the int8 codes of a center be.
CENTER_LIMITS = _DOT.centers
#: What is added to the int8 codes of a row, where the instruction takes them as unsigned.
OFFSET = _DOT.offset
#: Whether the instruction sums in 16 bits. Its sums must then be widened after each run.
SHORT_SUMS = _DOT.sum_bits == 16
#: The norm of a vector's int16 codes. No code then overflows, nor by Cauchy-Schwarz a dot product.
INT16_LENGTH = 32_700
#: One in the even lanes, and zero in the odd ones.
_EVEN = np.tile(np.array([1, 0], np.float32), LANES // 2)
#: Rounding 16 codes adds at most sqrt(16) / 2 to their norm. The last digit covers float32.
_ROUNDED_NORM = 2.01
#: Rounding two codes adds at most 1 to their sum. The last digit covers float32.
_ROUNDED_PAIR = 1.01
#: A factor that covers the rounding in a float32 norm.
_NORM_MARGIN = 1.001
#: An estimate is off by five roundings of |x|^2 + |c|^2, so its root by this share of |x| + |c|.
_ESTIMATE_ROUNDING = (5.1 * ROUNDING) ** 0.5


class Centering(NamedTuple):
    """What centers a vector x, as (x * factor - origin) * scale."""

    origin: Array  # (d,) float64. In memory, `LANES` zeros must follow it
    factor: float  # the vector's unit under the cosine metric, and otherwise one
    scale: float


class Upcoming(NamedTuple):
    """Values that will be read soon. They are prefetched while a vector is packed."""

    values: Array
    first: int  # the flat index of the first of them


@inlined
def centered_features(features: Any, origin: Any, factor: float, scale: float) -> Any:
    """Return a float64 vector of features, centered as `Centering` describes."""
    return (features * factor - origin) * scale


@inlined_per_dtype
def _center_whole(
    values: Array, row: int, centering: Centering, out: Array, at: int, later_row: int
) -> None:
    """Write the centered `values[row]` from `out[at]` on, as far as it fills whole vectors.

    The same features of `values[later_row]` are prefetched.
    """
    origin, factor, scale = centering
    d = origin.size
    for f in range(0, d & -LANES, LANES):
        prefetch_range(values, later_row * d + f, LANES)
        features = vector.load_f64(values, row * d + f)
        vector.store(
            out, at + f, centered_features(features, vector.load(origin, f), factor, scale)
        )


@inlined
def center_vector(
    values: Array, row: int, centering: Centering, out: Array, at: int, later_row: int
) -> None:
    """Write the centered `values[row]` into `out`, from the flat index `at` on.

    Zeros follow, up to a multiple of `LANES`. The arithmetic is float64, and only the store rounds
    to the type of `out`. Meanwhile `values[later_row]` is prefetched a vector at a time, since the
    CPU drops part of a burst of requests. That row need not exist.
    """
    origin, factor, scale = centering
    d = origin.size
    whole = d & -LANES
    if whole:  # which spares short rows of a rare dtype a branch on it
        _center_whole(values, row, centering, out, at, later_row)
    if whole < d:
        prefetch_range(values, later_row * d + whole, d - whole)
        features = load_first(values, row * d + whole, d - whole, vector.splat(0.0))
        tail = centered_features(features, vector.load(origin, whole), factor, scale)
        vector.store(out, at + whole, tail)


@inlined
def int8_step(centered: Array, at: int, limits: Limits) -> np.float32:
    """Return the least step at which a vector's int8 codes keep within the `limits`.

    The vector is the row of `centered` that starts at the flat index `at`. `limits.code` caps the
    magnitude of one code. With `SHORT_SUMS`, `limits.pair` caps that of the sum of two neighboring
    codes, and `limits.half_run` the norm of the 16 codes of a run that share a 16-bit sum.
    """
    sizes = vector.splat(np.float32(0))  # the greatest |v[f]|
    pairs = vector.splat(np.float32(0))  # the greatest |v[f] + v[f + 1]|
    half_run = np.float32(0)  # the greatest squared norm of the 16 values in one 16-bit sum
    for f in range(at, at + centered.shape[1], RUN):
        a = vector.load(centered, f)
        b = vector.load(centered, f + LANES)
        sizes = vector.maximum(vector.maximum(vector.magnitude(a), vector.magnitude(b)), sizes)
        if limits.pair < 2 * limits.code:  # or else the limit on single codes implies this one
            next_a = vector.load(centered, f + 1)
            next_b = vector.load(centered, f + LANES + 1)
            sums = vector.maximum(vector.magnitude(a + next_a), vector.magnitude(b + next_b))
            pairs = vector.maximum(sums, pairs)
        if SHORT_SUMS:  # a 16-bit lane sums the first two codes of each word, or the other two
            # Lane q gets the sum of the lanes q, q + 4, q + 8 and q + 12.
            squares = vector.total_by_quad(vector.multiply_add(a, a, b * b))
            first = vector.lane_of(squares, 0) + vector.lane_of(squares, 1)
            second = vector.lane_of(squares, 2) + vector.lane_of(squares, 3)
            half_run = vector.maximum(vector.maximum(first, second), half_run)
    step = np.float32(vector.largest(sizes) * np.float32(1 / limits.code))
    if SHORT_SUMS:
        step = vector.maximum(step, vector.root(half_run) / (limits.half_run - _ROUNDED_NORM))
        pair = vector.largest(pairs * vector.load(_EVEN, 0))  # only pairs from an even f are summed
        step = vector.maximum(step, pair / (limits.pair - _ROUNDED_PAIR))
    return vector.maximum(step, TINY)


@inlined
def _prefetch(upcoming: Upcoming, f: int) -> None:
    """Prefetch `LANES` of the upcoming values, from the f-th on."""
    prefetch_range(upcoming.values, upcoming.first + f, LANES)


@inlined
def write_int8(
    centered: Array,
    at: int,
    step: np.float32,
    offset: int,
    out: Array,
    word: int,
    upcoming: Upcoming,
) -> tuple[Any, Any]:
    """Write a vector's int8 codes, each plus `offset`, into the words of `out` from `word` on.

    The vector is the row of `centered` that starts at the flat index `at`. Returns the squared
    length and the error of the packed vector. Memory would be idle meanwhile, so this prefetches
    one `upcoming` value for each code.
    """
    inverse = np.float32(1) / step
    squares = vector.splat(np.int32(0))
    residues = vector.splat(np.float32(0))
    for f in range(0, centered.shape[1], LANES):
        _prefetch(upcoming, f)
        values = vector.load(centered, at + f)
        codes = vector.nearest_integer(values * inverse)
        stored = vector.convert(vector.convert(codes, np.int32) + offset, np.int8)
        vector.store_narrow(out, word + (f >> 2), stored)
        residue = vector.multiply_add(codes, -step, values)
        squares += vector.convert(codes * codes, np.int32)
        residues = vector.multiply_add(residue, residue, residues)
    square = np.float64(vector.total(squares)) * step * step
    # The values have rounded on their way to float32, and the tile's estimate will round too.
    rounding = (4 * ROUNDING + _ESTIMATE_ROUNDING) * vector.root(np.float32(square))
    return square, vector.root(vector.total(residues)) * _NORM_MARGIN + rounding + TINY


@inlined
def int16_step(centered: Array, at: int) -> np.float32:
    """Return the step at which a vector's int16 codes have the norm `INT16_LENGTH`.

    The vector is the row of `centered` that starts at the flat index `at`.
    """
    squares = vector.splat(np.float32(0))
    for f in range(at, at + centered.shape[1], LANES):
        squares = vector.multiply_add(vector.load(centered, f), vector.load(centered, f), squares)
    step = vector.root(vector.total(squares)) * np.float32(1 / INT16_LENGTH)
    return vector.maximum(TINY, step)  # in this order, a NaN stays


@inlined
def write_int16(
    centered: Array, at: int, step: np.float32, out: Array, word: int, upcoming: Upcoming
) -> tuple[Any, Any]:
    """Write a vector's int16 codes into the words of `out` from `word` on.

    The vector is the row of `centered` that starts at the flat index `at`. Returns the squared
    length and the error of the packed vector. The error is not measured: it is the most that
    rounding can leave. One `upcoming` value is prefetched for each code.
    """
    inverse = np.float32(1) / step
    size = centered.shape[1]
    squares = vector.splat(np.int32(0))
    for f in range(0, size, LANES):
        _prefetch(upcoming, f)
        rounded = vector.nearest_integer(vector.load(centered, at + f) * inverse)
        codes = vector.convert(rounded, np.int32)
        vector.store_narrow(out, word + (f >> 1), vector.convert(codes, np.int16))
        squares += codes * codes
    # In steps: half of one for each code, and a value has rounded three times on its way there.
    error = vector.root(np.float32(size)) * 0.5 + 4 * ROUNDING * INT16_LENGTH
    return np.float64(vector.total(squares)) * step * step, error * step + TINY


@inlined
def store_facts(facts: Array, index: int, step: np.float32, square: float, error: float) -> None:
    """Write a packed vector's step, squared length and error into `facts[index]`."""
    vector.store(facts, index * FACTS + STEP, step)
    vector.store(facts, index * FACTS + SQUARE, square)
    vector.store(facts, index * FACTS + ERROR, error)


@inlined
def offset_correction(words: Array, at: int) -> int:
    """Return -OFFSET * (the sum of a center's int8 codes in the run that starts at `words[at]`).

    Added to a row's dot product with the run, it cancels the OFFSET in the row's codes. With
    `SHORT_SUMS` the result is two 16-bit numbers in one word: the low one is for the first two
    codes of each word, and the high one for the other two.
    """
    both = 0  # the sums for the first two and the other two codes, 16 bits apart
    for word in range(RUN_WORDS):
        unsigned = vector.get(words, at + word) ^ 0x80808080  # adds 128 to each code
        both += (unsigned & 0x00FF00FF) + (unsigned >> 8 & 0x00FF00FF)
    added = 2 * RUN_WORDS * 128
    low = (both & 0xFFFF) - added
    high = (both >> 16) - added
    if SHORT_SUMS:
        return (-OFFSET * high) << 16 | (-OFFSET * low) & 0xFFFF
    return -OFFSET * (low + high)
