"""The instruction sets that kernels are compiled for, and every size that depends on the CPU."""

import os
from typing import NamedTuple

from llvmlite import binding

from fleetmeans_kernels.runtime import sources

#: Whether every load and store tests its bounds. It is slow, and meant for the tests.
CHECKED = os.environ.get("FLEETMEANS_CHECKED") == "1"


class Limits(NamedTuple):
    """How large the int8 codes of a vector may be."""

    code: float
    pair: float  # the sum of two neighboring codes
    half_run: float  # the norm of the 16 codes of a run that meet in one 16-bit lane


class Int8Dot(NamedTuple):
    """One family's instruction for sums of byte products."""

    name: str
    intrinsic: str
    lanes: int  # 32-bit lanes in a register
    sum_bits: int = 32
    rows: Limits = Limits(127, 1024, 1024)
    centers: Limits = Limits(127, 1024, 1024)
    offset: int = 128  # added to the rows' codes, where that operand is unsigned


AVX512_VNNI = Int8Dot("AVX-512 VNNI", "llvm.x86.avx512.vpdpbusd.512", 16)
AVX_VNNI = Int8Dot("AVX-VNNI", "llvm.x86.avx512.vpdpbusd.256", 8)
# The 16-bit multiply-add saturates a pair of products, which 255 * 128 stays below. Sums of pairs
# wrap, which is harmless while the true sum fits: 218 * 150 does, by Cauchy-Schwarz.
AVX2 = Int8Dot(
    "AVX2", "llvm.x86.avx2.pmadd.ub.sw", 8, 16, Limits(127, 1024, 218), Limits(127, 128, 150)
)
AVX512 = AVX2._replace(name="AVX-512", intrinsic="llvm.x86.avx512.pmaddubs.w.512", lanes=16)
ARM_DOT = Int8Dot("Arm dot product", "llvm.aarch64.neon.sdot.v4i32.v16i8", 4, offset=0)


class Target(NamedTuple):
    """A named instruction set. Code for it runs on every CPU that has its features."""

    name: str
    model: str  # LLVM's name for a CPU with no more than these features
    features: str  # LLVM's names, separated by spaces
    int8_dot: Int8Dot | None = None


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

TRIPLE: str = binding.get_process_triple()
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
#: The targets of this platform, the best first.
TARGETS = _X86 if TRIPLE.startswith("x86_64") else _ARM if IS_ARM else _ARM[1:]

binding.initialize_native_target()
binding.initialize_native_asmprinter()


def has_arm_dot_product(model: str) -> bool:
    """Tell whether an Arm model has the dot product, which LLVM lists among no host's features.

    LLVM counts bits with that instruction wherever it can, unless it may use SVE.
    """
    count = """
        declare <4 x i32> @llvm.ctpop.v4i32(<4 x i32>)
        define <4 x i32> @count(<4 x i32> %x) {
            %bits = call <4 x i32> @llvm.ctpop.v4i32(<4 x i32> %x)
            ret <4 x i32> %bits
        }
    """
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(model, "-sve,-sme")
    return "udot" in machine.emit_assembly(binding.parse_assembly(count))


def usable_features() -> set[str]:
    """Return the features of this CPU, less the vector ones that Numba's settings rule out."""
    model = binding.get_host_cpu_name()
    features = set() if IS_ARM else {k for k, on in binding.get_host_cpu_features().items() if on}
    if {"NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX"} & os.environ.keys():
        from fleetmeans_kernels.compiler.numba_private import numba_target  # slow to import

        model, allowed = numba_target()
        features = {name for name in features if not name.startswith("avx") or name in allowed}
    return {"dotprod"} if IS_ARM and has_arm_dot_product(model) else features


def key_of(target: Target) -> str:
    """Return the name of the folder in which an install has a target's code."""
    return sources.folder_name(target.name, sources.FINGERPRINT, TRIPLE.partition("-")[0], CHECKED)


def usable_targets() -> list[Target]:
    """Return the targets that this CPU can run, the best first."""
    features = usable_features()
    return [target for target in TARGETS if features >= set(target.features.split())]


def _choose_target() -> Target:
    """Return the one that is asked for, or the best that came with the install, or the best."""
    if name := os.environ.get("FLEETMEANS_TARGET"):
        for target in TARGETS:
            if target.name == name:
                return target
        names = ", ".join(target.name for target in TARGETS)
        raise ValueError(f"FLEETMEANS_TARGET is {name!r}, but must be one of {names}.")
    usable = usable_targets()
    return next((one for one in usable if (sources.BUILT / key_of(one)).is_dir()), usable[0])


#: What this process compiles for and loads.
TARGET = _choose_target()
#: The instruction for the int8 tile. Without one, only the float32 tile is used.
INT8_DOT = TARGET.int8_dot
HAS_AVX2 = "avx2" in TARGET.features.split()
HAS_AVX512 = "avx512f" in TARGET.features.split()
#: Whether an instruction converts between float16 and float32.
HAS_FLOAT16 = IS_ARM or HAS_AVX2

#: Bytes in a cache line.
CACHE_LINE = 64
#: Lanes in a vector: one cache line of float32. LLVM splits it into the registers it has.
LANES = 16
#: The binary logarithm of LANES.
LANE_BITS = 4
#: Lanes of `load_quad`: one AVX2 register of float64.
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
#: The relative error of the quick square root: x86's estimate, or elsewhere the exact one.
QUICK_ROOT_ERROR = 2.0**-14 if HAS_AVX512 else 1.5 * 2.0**-12 if HAS_AVX2 else 0.0

# How far ahead of its use something is asked for from memory.
#: Rows, on a list of rows that lie scattered.
ROWS_AHEAD = 8
#: Words, at least, for blocks of packed rows.
BLOCKS_AHEAD = 1024
#: Entries, for the line of a sparse row's term.
LINES_AHEAD = 64
#: Entries, for the posting list of a sparse row's term.
LISTS_AHEAD = 8
#: Entries, for a sparse row's entries themselves.
STREAM_AHEAD = 192
#: Entries, for the sums that they move between.
ENTRIES_AHEAD = 32
#: Terms, for their sums and means.
TERMS_AHEAD = 16
#: Bounds, for those of the flat scan.
BOUNDS_AHEAD = 1024
#: Rows, for a column of a condensed distance matrix.
COLUMN_AHEAD = 24

#: Terms up to which the array of their places in a table stays in the L2 cache.
CACHED_TERMS = 1 << 17

#: Values at the start of a long line that are asked for. The CPU fetches the rest by itself.
LINE_HEAD = 128

#: Values up to which a table stays in the last cache.
CACHED_VALUES = 1 << 21
