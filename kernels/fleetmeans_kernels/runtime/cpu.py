"""The instruction sets that kernels are compiled for, and every size that depends on the CPU."""

import os
from typing import NamedTuple

from fleetmeans_kernels.runtime import library
from fleetmeans_kernels.runtime.features import usable_features
from fleetmeans_kernels.runtime.platforms import PLATFORM

#: Whether every load and store tests its bounds. It is slow, and meant for the tests. Only an
#: editable install can compile such kernels.
CHECKED = os.environ.get("FLEETMEANS_CHECKED") == "1" and library.LIBRARY is None


class Limits(NamedTuple):
    """How large the *codes* of a row or a center may be: its values, scaled and rounded to int8."""

    code: float  # the magnitude of one code
    pair: float  # the magnitude of the sum of two neighboring codes
    half_run: float  # the norm of the 16 codes, among `RUN`, whose products share a 16-bit sum


#: Limits that only keep each code within int8. No pair and no 16 codes can reach 1024.
_INT8_RANGE = Limits(code=127, pair=1024, half_run=1024)


class Int8Dot(NamedTuple):
    """One CPU family's instruction for sums of byte products.

    `rows` and `centers` limit the codes of its two operands, so that no sum overflows.
    """

    name: str
    intrinsic: str  # LLVM's name for the instruction
    lanes: int  # 32-bit lanes in a register
    sum_bits: int = 32  # the width of the sums that it gives
    rows: Limits = _INT8_RANGE
    centers: Limits = _INT8_RANGE
    offset: int = 128  # added to the rows' codes, where that operand is unsigned


AVX512_VNNI = Int8Dot("AVX-512 VNNI", "llvm.x86.avx512.vpdpbusd.512", lanes=16)
AVX_VNNI = Int8Dot("AVX-VNNI", "llvm.x86.avx512.vpdpbusd.256", lanes=8)
# The 16-bit multiply-add saturates a pair of products, which 255 * 128 stays below. Sums of pairs
# wrap, which is harmless while the true sum fits: 218 * 150 does, by Cauchy-Schwarz.
AVX2 = Int8Dot(
    "AVX2",
    "llvm.x86.avx2.pmadd.ub.sw",
    lanes=8,
    sum_bits=16,
    rows=_INT8_RANGE._replace(half_run=218),
    centers=_INT8_RANGE._replace(pair=128, half_run=150),
)
AVX512 = AVX2._replace(name="AVX-512", intrinsic="llvm.x86.avx512.pmaddubs.w.512", lanes=16)
ARM_DOT = Int8Dot("Arm dot product", "llvm.aarch64.neon.sdot.v4i32.v16i8", lanes=4, offset=0)


class Target(NamedTuple):
    """A named instruction set. Code for it runs on every CPU that has its features."""

    name: str
    model: str  # LLVM's name for a CPU with no more than these features
    features: str  # LLVM's names, separated by spaces
    int8_dot: Int8Dot | None = None

    @property
    def has_avx2(self) -> bool:
        """Whether it has AVX2, which the int16 tile needs."""
        return "avx2" in self.features.split()


# The features of the levels x86-64-v3 and x86-64-v4.
_V3 = "avx avx2 bmi bmi2 f16c fma lzcnt movbe popcnt sse4.2"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
_X86 = (
    Target("avx512-vnni", "x86-64-v4", f"{_V4} avx512vnni", AVX512_VNNI),
    Target("avx512", "x86-64-v4", _V4, AVX512),
    Target("avx-vnni", "x86-64-v3", f"{_V3} avxvnni", AVX_VNNI),
    Target("avx2", "x86-64-v3", _V3, AVX2),
    Target("generic", "x86-64", ""),
)
_ARM = Target("dotprod", "generic", "dotprod", ARM_DOT), Target("generic", "generic", "")

IS_ARM = PLATFORM.is_arm
#: The targets of this platform, the best first.
TARGETS = tuple(one for one in (_ARM if IS_ARM else _X86) if one.name in PLATFORM.targets)


def target_named(name: str, variable: str) -> Target:
    """Return a target by the name that an environment variable gives, or refuse that name."""
    for target in TARGETS:
        if target.name == name:
            return target
    raise ValueError(f"{variable} has {name!r}, but the targets are {', '.join(PLATFORM.targets)}.")


def usable_targets() -> list[Target]:
    """Return the targets that this CPU can run, the best first."""
    features = usable_features()
    return [target for target in TARGETS if features >= set(target.features.split())]


def installed_targets() -> list[Target]:
    """Return the targets whose code came with the install, or all if it compiles on demand."""
    if library.LIBRARY is None:
        return list(TARGETS)
    return [one for one in TARGETS if library.address_of_symbol(library.target_symbol(one.name))]


def _choose_target() -> Target:
    """Return the target that `FLEETMEANS_TARGET` names, or else the best that can be used.

    If none can, it returns the plainest, which the first call of a kernel then refuses.
    """
    name = os.environ.get("FLEETMEANS_TARGET")
    if name:
        return target_named(name, "FLEETMEANS_TARGET")
    installed = installed_targets()
    return next((target for target in usable_targets() if target in installed), TARGETS[-1])


#: What this process compiles for and loads.
TARGET = _choose_target()
#: The instruction for the int8 tile. Without one it is None, and only the float tiles are used.
INT8_DOT = TARGET.int8_dot
HAS_AVX2 = TARGET.has_avx2
HAS_AVX512 = "avx512f" in TARGET.features.split()
#: Whether an instruction converts between float16 and float32.
HAS_FLOAT16 = IS_ARM or HAS_AVX2

#: Bytes in a cache line.
CACHE_LINE = 64
#: Lanes in a vector: one cache line of float32. LLVM splits it into the registers it has.
LANES = 16
#: The binary logarithm of LANES.
LANE_BITS = 4
#: Lanes in a *quad*, the short vector that is one AVX2 register of float64.
QUAD = 4
#: Rows in a tile of all distances. Their accumulators fill half of AVX2's or NEON's register file.
TILE_ROWS = 4
#: Rows in a block of a dense scan. Their sums for four centers fill half of the registers.
BLOCK_ROWS = 4 * LANES if HAS_AVX512 else LANES
#: The binary logarithm of BLOCK_ROWS.
BLOCK_BITS = BLOCK_ROWS.bit_length() - 1
#: Features that the int8 tile sums before it widens the sum.
RUN = 32
#: Bytes of the L2 cache that a batch's packed rows may fill.
BATCH_BYTES = 192 * 1024
#: The relative error of `vector.quick_root`: that of x86's estimate, or zero for the exact root.
if HAS_AVX512:
    QUICK_ROOT_ERROR = 2.0**-14
elif HAS_AVX2:
    QUICK_ROOT_ERROR = 1.5 * 2.0**-12
else:
    QUICK_ROOT_ERROR = 0.0

# Prefetch distances: how far ahead of its use a loop asks for memory to be brought into the cache.
#: Rows ahead, on a list of rows that lie scattered.
ROWS_AHEAD = 8
#: Words ahead, at least, in blocks of packed rows.
BLOCK_WORDS_AHEAD = 1024
#: Entries of a sparse row ahead, for the centers' values in the entry's term.
LINES_AHEAD = 96
#: Entries of a sparse row ahead, for the posting list of the entry's term.
LISTS_AHEAD = 8
#: Entries of sparse rows ahead, for the entries themselves.
STREAM_AHEAD = 192
#: Entries ahead, for the sums of the clusters that an entry leaves and joins.
ENTRIES_AHEAD = 64
#: Terms ahead, for their sums and means.
TERMS_AHEAD = 16
#: Rows ahead, for their bounds in the flat scan.
BOUNDS_AHEAD = 1024
#: Rows ahead, for a column of a condensed distance matrix.
COLUMN_AHEAD = 24
#: Values that are prefetched at the start of a long line of a term table. The CPU fetches the rest.
LINE_HEAD = 128

#: The most terms for which a term table's offsets stay in the L2 cache, and need no prefetching.
CACHED_TERMS = 1 << 17
#: The most values for which a term table stays in the last-level cache, and needs no prefetching.
CACHED_VALUES = 1 << 21
