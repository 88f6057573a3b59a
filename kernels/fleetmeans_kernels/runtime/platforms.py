"""The operating systems and CPU families that the kernels can be built for."""

import os
import sys
import sysconfig
from typing import NamedTuple


class Platform(NamedTuple):
    """An operating system on one family of CPUs. One wheel serves every Python on it."""

    triple: str  # LLVM's name for it
    zig_target: str  # the linker's name for it, with the oldest system that the library runs on
    wheel_tag: str
    library: str  # the name of the file that has the kernels
    targets: tuple[str, ...]  # the names of those instruction sets in `cpu.py` that it has

    @property
    def is_arm(self) -> bool:
        """Whether its CPUs are Arm's. All others are x86."""
        return not self.triple.startswith("x86_64")


_X86_TARGETS = "avx512-vnni", "avx512", "avx-vnni", "avx2", "generic"

PLATFORMS = {
    "linux-x86_64": Platform(
        triple="x86_64-unknown-linux-gnu",
        zig_target="x86_64-linux-gnu.2.17",
        wheel_tag="manylinux_2_17_x86_64",
        library="libkernels.so",
        targets=_X86_TARGETS,
    ),
    "linux-aarch64": Platform(
        triple="aarch64-unknown-linux-gnu",
        zig_target="aarch64-linux-gnu.2.17",
        wheel_tag="manylinux_2_17_aarch64",
        library="libkernels.so",
        targets=("dotprod", "generic"),
    ),
    "win-amd64": Platform(
        triple="x86_64-w64-windows-gnu",
        zig_target="x86_64-windows-gnu",
        wheel_tag="win_amd64",
        library="kernels.dll",
        targets=_X86_TARGETS,
    ),
    "darwin-arm64": Platform(
        triple="arm64-apple-macosx11.0",
        zig_target="aarch64-macos.11.0",
        wheel_tag="macosx_11_0_arm64",
        library="libkernels.dylib",
        targets=("dotprod",),  # which all of Apple's CPUs have
    ),
    "darwin-x86_64": Platform(
        triple="x86_64-apple-macosx11.0",
        zig_target="x86_64-macos.11.0",
        wheel_tag="macosx_11_0_x86_64",
        library="libkernels.dylib",
        targets=("avx2", "generic"),  # macOS hides AVX-512 from a thread that has not used it yet
    ),
}

#: The name of the platform that this process runs on.
if sys.platform == "win32":
    HOST = sysconfig.get_platform()
else:
    HOST = f"{sys.platform}-{os.uname().machine}"
#: Whether this process builds a wheel, which may be for another platform.
IS_BUILDING = bool(os.environ.get("FLEETMEANS_PLATFORM"))
#: The name of the platform that the kernels are for.
NAME = os.environ["FLEETMEANS_PLATFORM"] if IS_BUILDING else HOST
if NAME not in PLATFORMS or sys.maxsize < 2**32:
    raise ImportError(
        f"fleetmeans needs a 64-bit Python on {', '.join(PLATFORMS)}. This is {NAME}."
    )
PLATFORM = PLATFORMS[NAME]
