"""Which instructions this CPU has and this operating system allows, by LLVM's names for them."""

import ctypes
import functools
import sys
from typing import NamedTuple

from fleetmeans_kernels.runtime.library import CPUID_SYMBOL, LIBRARY, REGISTERS_SYMBOL
from fleetmeans_kernels.runtime.platforms import HOST, PLATFORMS

#: The key under which Linux tells a process the features of an Arm CPU.
_AT_HWCAP = 16
#: The bit among those for the dot product.
_HWCAP_ASIMDDP = 1 << 20

# The registers in which x86's instruction CPUID answers.
_EAX, _EBX, _ECX, _EDX = range(4)
#: The first of CPUID's extended leaves.
_EXTENDED = 0x8000_0000
#: The flags of the vector registers that AVX needs, and of those that AVX-512 needs.
_AVX_REGISTERS = 0b0000_0110
_AVX512_REGISTERS = 0b1110_0110


class _Flag(NamedTuple):
    """Where CPUID tells of a feature. The leaf and the subleaf are the question put to it."""

    leaf: int
    subleaf: int
    register: int
    bit: int
    needs: int = 0  # the registers that the operating system must let threads use


#: Whether the operating system tells which registers those are.
_OSXSAVE = _Flag(1, 0, _ECX, 27)
#: The features that a target may need, as Intel's manual lists them under CPUID.
X86_FLAGS = {
    "fma": _Flag(1, 0, _ECX, 12, _AVX_REGISTERS),
    "sse4.2": _Flag(1, 0, _ECX, 20),
    "movbe": _Flag(1, 0, _ECX, 22),
    "popcnt": _Flag(1, 0, _ECX, 23),
    "avx": _Flag(1, 0, _ECX, 28, _AVX_REGISTERS),
    "f16c": _Flag(1, 0, _ECX, 29, _AVX_REGISTERS),
    "bmi": _Flag(7, 0, _EBX, 3),
    "avx2": _Flag(7, 0, _EBX, 5, _AVX_REGISTERS),
    "bmi2": _Flag(7, 0, _EBX, 8),
    "avx512f": _Flag(7, 0, _EBX, 16, _AVX512_REGISTERS),
    "avx512dq": _Flag(7, 0, _EBX, 17, _AVX512_REGISTERS),
    "avx512cd": _Flag(7, 0, _EBX, 28, _AVX512_REGISTERS),
    "avx512bw": _Flag(7, 0, _EBX, 30, _AVX512_REGISTERS),
    "avx512vl": _Flag(7, 0, _EBX, 31, _AVX512_REGISTERS),
    "avx512vnni": _Flag(7, 0, _ECX, 11, _AVX512_REGISTERS),
    "avxvnni": _Flag(7, 1, _EAX, 4, _AVX_REGISTERS),
    "lzcnt": _Flag(_EXTENDED + 1, 0, _ECX, 5),
}


def _x86_features(library: ctypes.CDLL) -> set[str]:
    """Return the features among `X86_FLAGS` that can be used, by asking through the library."""

    @functools.cache  # the instruction is slow in a virtual machine
    def cpuid(leaf: int, subleaf: int) -> list[int]:
        registers = (ctypes.c_uint32 * 4)()
        library[CPUID_SYMBOL](ctypes.c_uint32(leaf), subleaf, registers)
        return list(registers)

    def is_set(flag: _Flag) -> bool:
        last_leaf = cpuid(flag.leaf & _EXTENDED, 0)[_EAX]  # a later one gives another's answer
        answer = cpuid(flag.leaf, flag.subleaf)[flag.register]
        return flag.leaf <= last_leaf and bool(answer >> flag.bit & 1)

    usable = library[REGISTERS_SYMBOL]() if is_set(_OSXSAVE) else 0
    return {name for name, flag in X86_FLAGS.items() if is_set(flag) and not flag.needs & ~usable}


def _arm_features() -> set[str]:
    """Return the dot product if this Arm CPU has it. No target needs any other feature."""
    if sys.platform != "linux":
        return {"dotprod"}  # which all of Apple's CPUs have
    read_value = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {"dotprod"} if read_value(_AT_HWCAP) & _HWCAP_ASIMDDP else set()


@functools.cache
def usable_features() -> frozenset[str]:
    """Return at least those features that can be used and that some target needs."""
    if PLATFORMS[HOST].is_arm:
        return frozenset(_arm_features())
    if LIBRARY is not None:
        return frozenset(_x86_features(LIBRARY))
    from fleetmeans_kernels.compiler.host import features_by_llvm

    return frozenset(features_by_llvm())
