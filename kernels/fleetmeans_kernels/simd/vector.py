"""Explicit SIMD: the primitives that the kernels are written in.

A *vector* is a fixed number of values, its *lanes*, that one instruction works on at once. LLVM
spreads it over the registers that the CPU has, so one kernel source serves every instruction set.
`+ - * / & |` work lane by lane, and so do most functions here; a scalar operand is converted to the
lanes' type and repeated. This sums 16 squared differences:

    gaps = load(row, f) - load(center, f)
    square = total(gaps * gaps)

Offsets count elements from the start of a C-ordered array, whatever its shape. They are not tested,
except in checked mode (`FLEETMEANS_CHECKED=1`).
"""

from typing import Any

from fleetmeans_kernels.runtime.jit import Array, inlined, primitive

# Arithmetic


@primitive
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, fused where the CPU can."""


@primitive
def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c with a single rounding, on every CPU."""


@inlined
def squared(a: Any) -> Any:
    """Return a * a. Numba's `**` would bring in a loop that is built for the host."""
    return a * a


@primitive
def root(a: Any) -> Any:
    """Return the square root."""


@primitive
def quick_root(a: Any) -> Any:
    """Return the square root of positive float32 lanes, within `cpu.QUICK_ROOT_ERROR`."""


@primitive
def magnitude(a: Any) -> Any:
    """Return the absolute value."""


@primitive
def nearest_integer(a: Any) -> Any:
    """Round to a whole number, keeping the type."""


@primitive
def minimum(a: Any, b: Any) -> Any:
    """Return the lesser, without a branch; `b` if either is NaN."""


@primitive
def maximum(a: Any, b: Any) -> Any:
    """Return the greater, without a branch; `b` if either is NaN."""


# Making and converting vectors


@primitive
def splat(value: Any) -> Any:
    """Repeat a scalar in each of `LANES` lanes."""


@primitive
def block_of(value: Any) -> Any:
    """Repeat a scalar in each of `cpu.BLOCK_ROWS` lanes."""


@primitive
def zeros_like(vector: Any) -> Any:
    """Return zeros of the same type."""


@primitive
def wider(vector: Any) -> Any:
    """Return zeros with twice as many lanes."""


@primitive
def lanes_in(vector: Any) -> Any:
    """Return how many lanes a vector has, as a constant."""


@primitive
def convert(vector: Any, dtype: Any) -> Any:
    """Convert every lane to a NumPy scalar type."""


@primitive
def reinterpret(value: Any, dtype: Any) -> Any:
    """View the bits of a scalar, or of every lane, as a NumPy scalar type of the same size."""


@primitive
def rounded_like(value: Any, array: Array) -> Any:
    """Round float64 to what `array` can store, keeping the type."""


# Memory


@primitive
def get(array: Array, offset: int) -> Any:
    """Read one element. Integers come as int64, so that all index arithmetic has one type."""


@primitive
def get_f64(array: Array, offset: int) -> Any:
    """Read one element of any numeric type as float64."""


@primitive
def get_bits(array: Array, offset: int) -> Any:
    """Read the bits of a float32 as a signed number, which orders positive floats as they are."""


@primitive
def load(array: Array, offset: int) -> Any:
    """Read `LANES` elements as they are stored."""


@primitive
def load_block(array: Array, offset: int) -> Any:
    """Read `cpu.BLOCK_ROWS` elements as they are stored."""


@primitive
def load_half(array: Array, offset: int) -> Any:
    """Read half as many elements as they are stored."""


@primitive
def load_record(array: Array, offset: int) -> Any:
    """Read `QUAD` elements as they are stored."""


@primitive
def load_line(array: Array, offset: int) -> Any:
    """Read a cache line's worth of elements as they are stored."""


@primitive
def load_pair(array: Array, offset: int) -> Any:
    """Read two elements as float64."""


@primitive
def load_quad(array: Array, offset: int) -> Any:
    """Read `QUAD` elements as float64."""


@primitive
def load_f64(array: Array, offset: int) -> Any:
    """Read `LANES` elements as float64."""


@primitive
def load_like(array: Array, offset: int, like: Any) -> Any:
    """Read a scalar or a vector of the same type as `like`."""


@primitive
def store(array: Array, offset: int, value: Any) -> Any:
    """Write a scalar or a vector, converted to the array's dtype."""


@primitive
def store_float16(array: Array, offset: int, value: Any) -> Any:
    """Write float64, rounded to float32 and then to float16. Without `cpu.HAS_FLOAT16`, trap."""


@primitive
def store_narrow(array: Array, offset: int, vector: Any) -> Any:
    """Write int8 or int16 lanes as they are, several to an element of an int32 array."""


@primitive
def transpose(
    source: Array,
    starts: Array,
    first: int,
    shift: int,
    out: Array,
    at: int,
    stride: int,
    count: int,
) -> Any:
    """Turn up to `LANES` values of each of `LANES` rows into vectors with a lane for each row.

    For f below `count`, `out[at + f * stride + r]` becomes `source[starts[first + r] + shift + f]`.
    A whole vector is read of each row.
    """


@primitive
def prefetch(array: Array, offset: int) -> Any:
    """Ask for a cache line that will be read soon. Any offset is safe."""


@primitive
def per_line(array: Array) -> Any:
    """Return how many of an array's elements fill a cache line, as a constant."""


@primitive
def holds_float32(array: Array) -> Any:
    """Tell whether an array is of float32, as a constant."""


# Across lanes


@primitive
def total(vector: Any) -> Any:
    """Return the sum of the lanes, taken in one fixed order on every CPU."""


@primitive
def smallest(vector: Any) -> Any:
    """Return the least lane."""


@primitive
def largest(vector: Any) -> Any:
    """Return the greatest lane."""


@primitive
def total_by_quad(vector: Any) -> Any:
    """Return `QUAD` sums, each of every fourth lane."""


@primitive
def summed_lanes(array: Array, offset: int) -> Any:
    """Return the sum of each of eight vectors in a float32 array, as one vector."""


@primitive
def with_lane(vector: Any, lane: int, value: Any) -> Any:
    """Return the vector with one lane replaced, if it has that lane."""


@primitive
def first_of(vector: Any, count: int) -> Any:
    """Return the vector with zeros in all but its first `count` lanes."""


@primitive
def lane_of(vector: Any, lane: int) -> Any:
    """Return one lane."""


# Masks


@primitive
def at_most(a: Any, b: Any) -> Any:
    """Return a mask with a bit for each lane in which a <= b. A NaN is never at most."""


@primitive
def stored_at_most(array: Array, offset: int, limits: Any) -> Any:
    """Return `at_most` for 64 elements of an array, which meet the vector of limits in turns."""


@primitive
def differs(a: Any, b: Any) -> Any:
    """Return a mask with a bit for each lane in which a != b. A NaN differs."""


@primitive
def where_at_most(a: Any, b: Any, value: Any, others: Any) -> Any:
    """Return `others` with `value` in the lanes where a <= b. `a` is a vector."""


@primitive
def lowest_bit(mask: int) -> Any:
    """Return the index of a mask's lowest set bit."""


@primitive
def count_bits(mask: int) -> Any:
    """Return how many bits of a mask are set."""


# Integer dot products


@primitive
def add_run_products(sums: Any, blocks: Array, at: int, words: Array, starts: Any) -> Any:
    """Add to some centers' sums their dot products with a block, over one run of int8 codes.

    Both arrays are int32, four codes to a word. `blocks` has a vector for each word from `at` on,
    and each center's words begin at its entry of the tuple `starts`. `sums` is a tuple of vectors
    with a lane for each row. On AVX2 a lane is two int16: one for the first two codes of each word,
    and one for the other two.
    """


@primitive
def add_pair_products(dots: Any, words: Any, word: int) -> Any:
    """Add to each lane the dot product of two words of two int16 codes. It needs `cpu.HAS_AVX2`."""


@primitive
def widen(dots: Any) -> Any:
    """Add up the two 16-bit sums in each lane."""
