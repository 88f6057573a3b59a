"""Explicit SIMD: the primitives that the kernels are written in.

A *vector* is a fixed number of values, its *lanes*, that one instruction works on at once. LLVM
spreads it over the registers that the CPU has, so one kernel source serves every instruction set.
`+ - * / & |` work lane by lane, and so do most functions here; a scalar operand is converted to the
lanes' type and repeated. The arithmetic functions also take scalars alone, and then convert them
all to the type of the first. `LANES` is 16 and `QUAD` is 4. This sums 16 squared differences:

    gaps = load(row, f) - load(center, f)
    square = total(gaps * gaps)

Offsets count elements from the start of a C-ordered array, whatever its shape. They are not tested,
except in checked mode (`FLEETMEANS_CHECKED=1`). A *mask* is an int64 with bit b for lane b.

A function marked `primitive` has no body here. Its namesake in `compiler/` emits its instructions.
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
    """Return the square root of positive float32 lanes, with a relative error under 2^-11.

    `cpu.QUICK_ROOT_ERROR` is the target's own limit on that error.
    """


@primitive
def magnitude(a: Any) -> Any:
    """Return the absolute value of floats."""


@primitive
def nearest_integer(a: Any) -> Any:
    """Round floats to the nearest whole number, and a half to the even one. They stay floats."""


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
    """Repeat a scalar in each of `cpu.BLOCK_ROWS` lanes, one for each row of a block."""


@primitive
def zeros_like(vector: Any) -> Any:
    """Return a vector of zeros with the dtype and the lanes of `vector`."""


@primitive
def wider(vector: Any) -> Any:
    """Return a vector of zeros with the dtype of `vector`, and twice as many lanes."""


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
    """Round a float64 scalar or vector to the dtype of `array`, and return it as float64."""


# Memory


@primitive
def get(array: Array, offset: int) -> Any:
    """Read one element. Integers come as int64, so that all index arithmetic has one type."""


@primitive
def get_f64(array: Array, offset: int) -> Any:
    """Read one element of any numeric type as float64."""


@primitive
def get_bits(array: Array, offset: int) -> Any:
    """Read the bits of a float32 as a signed integer. Positive floats keep their order."""


@primitive
def load(array: Array, offset: int) -> Any:
    """Read `LANES` elements, in the array's dtype."""


@primitive
def zeros_for(array: Array) -> Any:
    """Return zeros of the type that `load` gives for an array."""


@primitive
def load_block(array: Array, offset: int) -> Any:
    """Read `cpu.BLOCK_ROWS` elements, in the array's dtype."""


@primitive
def load_half(array: Array, offset: int) -> Any:
    """Read `LANES // 2` elements, in the array's dtype."""


@primitive
def load_record(array: Array, offset: int) -> Any:
    """Read `QUAD` elements, in the array's dtype."""


@primitive
def load_line(array: Array, offset: int) -> Any:
    """Read a cache line's worth of elements, in the array's dtype."""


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
    """Read a scalar or a vector, converted to the type of `like`, whose value is not used."""


@primitive
def store(array: Array, offset: int, value: Any) -> Any:
    """Write a scalar or a vector, converted to the array's dtype."""


@primitive
def store_float16(array: Array, offset: int, value: Any) -> Any:
    """Write float64, rounded to float32 and then to float16. Without `cpu.HAS_FLOAT16`, trap."""


@primitive
def store_narrow(array: Array, offset: int, vector: Any) -> Any:
    """Write int8 or int16 lanes unconverted, four or two to an element of an int32 array."""


@primitive
def transpose(
    source: Array,
    starts: Array,
    shift: int,
    out: Array,
    at: int,
    stride: int,
    count: int,
) -> Any:
    """Turn up to `LANES` values of each of `LANES` rows into vectors with a lane for each row.

    For f below `count`, `out[at + f * stride + r]` becomes `source[starts[r] + shift + f]`.
    Here r counts the rows, and `starts` holds their offsets. `LANES` values are read from each row,
    whatever `count` is.
    """


@primitive
def prefetch(array: Array, offset: int) -> Any:
    """Start to bring an element's cache line in from memory, and go on. Any offset is safe."""


@primitive
def per_line(array: Array) -> Any:
    """Return how many of an array's elements fill a cache line."""


@primitive
def holds_float32(array: Array) -> Any:
    """Tell whether an array is of float32, as a constant."""


# Across lanes


@primitive
def total(vector: Any) -> Any:
    """Return the sum of the lanes, taken in one fixed order on every CPU."""


@primitive
def smallest(vector: Any) -> Any:
    """Return the least value in a vector of floats."""


@primitive
def largest(vector: Any) -> Any:
    """Return the greatest value in a vector of floats."""


@primitive
def total_by_quad(vector: Any) -> Any:
    """Return a vector of `QUAD` sums. Sum q is that of the lanes q, q + 4, q + 8 and so on."""


@primitive
def summed_lanes(array: Array, offset: int) -> Any:
    """Return eight lanes. Lane v is the `total` of `LANES` float32 from `offset + v * LANES` on."""


@primitive
def with_lane(vector: Any, lane: int, value: Any) -> Any:
    """Return the vector with `value` in the lane `lane`. A lane out of range changes nothing."""


@primitive
def first_of(vector: Any, count: int) -> Any:
    """Return the vector with zeros in all but its first `count` lanes."""


@primitive
def lane_of(vector: Any, lane: int) -> Any:
    """Return the scalar in the lane `lane`."""


# Masks


@primitive
def at_most(a: Any, b: Any) -> Any:
    """Return a mask with a bit for each lane in which a <= b. A NaN is never at most."""


@primitive
def stored_at_most(array: Array, offset: int, limits: Any) -> Any:
    """Return a mask of 64 bits. Bit b is `array[offset + b] <= limits[b % lanes_in(limits)]`."""


@primitive
def differs(a: Any, b: Any) -> Any:
    """Return a mask with a bit for each lane in which a != b. A NaN differs."""


@primitive
def where_at_most(a: Any, b: Any, value: Any, others: Any) -> Any:
    """Return `others` with `value` in the lanes where a <= b. `a` is a vector."""


@primitive
def lowest_bit(mask: int) -> Any:
    """Return the index of a mask's lowest set bit, or 64 if none is set."""


@primitive
def count_bits(mask: int) -> Any:
    """Return how many bits of a mask are set."""


# Integer dot products


@primitive
def add_run_products(sums: Any, blocks: Array, at: int, words: Array, starts: Any) -> Any:
    """Return `sums` plus the dot products of a block's rows with some centers, over one run.

    A *run* is `cpu.RUN` features, each an int8 code. Both arrays are int32, with four codes to a
    word. From `at` on, `blocks` has a vector for each word of the run, with a lane for each row.
    Center c's words begin at `words[starts[c]]`, and its sums are the vector `sums[c]`. Both
    `starts` and `sums` are tuples.

    Where `cpu.INT8_DOT.sum_bits` is 16, as on AVX2, a lane holds two int16 sums: one for the first
    two codes of each word, and one for the other two. `widen` adds them up.
    """


@primitive
def add_pair_products(dots: Any, words: Any, word: int) -> Any:
    """Return `dots` plus, in each lane, the dot product of that lane of `words` with `word`.

    A word is an int32 that holds two int16 codes. This needs `cpu.HAS_AVX2`.
    """


@primitive
def widen(dots: Any) -> Any:
    """Return int32 lanes, each the sum of the two int16 that a lane of `dots` holds."""
