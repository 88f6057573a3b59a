"""What Numba compiles for, and every size that depends on it."""

from typing import NamedTuple

from llvmlite import binding
from numba import config

NAME: str = config.CPU_NAME or binding.get_host_cpu_name()
FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
)


_IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))


def _implied_features() -> list[str]:
    """On Arm, LLVM leaves the dot product to the CPU's name. It counts bits with it, if it can."""
    if not _IS_ARM:
        return []
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        NAME, FEATURES
    )
    count = """
        declare <4 x i32> @llvm.ctpop.v4i32(<4 x i32>)
        define <4 x i32> @count(<4 x i32> %x) {
            %bits = call <4 x i32> @llvm.ctpop.v4i32(<4 x i32> %x)
            ret <4 x i32> %bits
        }
    """
    return ["+dotprod"] if "udot" in machine.emit_assembly(binding.parse_assembly(count)) else []


_HAS = {*FEATURES.split(","), *_implied_features()}

#: CenterForm in a panel: one cache line of float32. LLVM splits it into the registers it has.
LANE_BITS = 4
LANES = 1 << LANE_BITS
#: Rows in a tile. Their accumulators fill half of AVX2's or NEON's register file.
TILE_ROWS = 4
#: Features that the int8 tile sums before it widens the sum.
RUN = 32
#: A batch's results and its packed rows each stay within about this much of the L2 cache.
BATCH_BYTES = 192 * 1024
HAS_AVX2, HAS_AVX512 = "+avx2" in _HAS, "+avx512f" in _HAS
#: The registers that a panel fills, at least. The time of a float scan follows this.
PANEL_REGISTERS = 1 if HAS_AVX512 else 2
#: The relative error of the quick square root: x86's estimate, or elsewhere the exact one.
QUICK_ROOT_ERROR = 2.0**-14 if HAS_AVX512 else 1.5 * 2.0**-12 if "+avx" in _HAS else 0.0
#: Whether an instruction converts between float16 and float32.
HAS_FLOAT16 = _IS_ARM or "+f16c" in _HAS


class Limits(NamedTuple):
    """How large the int8 codes of a vector may be."""

    code: float
    pair: float  # the sum of two neighboring codes
    half_run: float  # the norm of the 16 codes of a run that meet in one 16-bit lane


class Int8Dot(NamedTuple):
    """One family's instruction for sums of byte products."""

    name: str
    needs: str
    intrinsic: str
    lanes: int  # 32-bit lanes in a register
    sum_bits: int = 32
    rows: Limits = Limits(127, 1024, 1024)
    centers: Limits = Limits(127, 1024, 1024)
    offset: int = 128  # added to the rows' codes, where that operand is unsigned
    bundle: int = 1  # the words of a row that one load fetches. Each takes its own accumulator


# The 16-bit multiply-add saturates a pair of products, which 255 * 128 stays below. Sums of pairs
# wrap, which is harmless while the true sum fits: 218 * 150 does, by Cauchy-Schwarz.
_SHORT_ROWS, _SHORT_CENTERS = Limits(127, 1024, 218), Limits(127, 128, 150)

INT8_DOTS = (
    Int8Dot("AVX-512 VNNI", "+avx512vnni", "llvm.x86.avx512.vpdpbusd.512", 16, bundle=2),
    Int8Dot("AVX-VNNI", "+avxvnni", "llvm.x86.avx512.vpdpbusd.256", 8),
    Int8Dot("AVX2", "+avx2", "llvm.x86.avx2.pmadd.ub.sw", 8, 16, _SHORT_ROWS, _SHORT_CENTERS),
    Int8Dot("Arm dot product", "+dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8", 4, offset=0),
)
#: The best that this CPU has, or None: then only the float tile is used.
INT8_DOT = next((dot for dot in INT8_DOTS if dot.needs in _HAS), None)
