"""LLVM's description of the machine that code is made for."""

import functools
from typing import Any

from llvmlite import binding

from fleetmeans_kernels.runtime import platforms
from fleetmeans_kernels.runtime.cpu import Target

#: LLVM's name for the platform, and for the format of its object files.
TRIPLE = platforms.PLATFORM.triple
if platforms.NAME == "win-amd64" and not platforms.IS_BUILDING:
    TRIPLE = "x86_64-pc-windows-msvc-elf"  # on demand, LLVM cannot load Windows' own format

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
binding.initialize_native_asmparser()  # x86 code has inline assembly, so only x86 can build it


@functools.cache
def target_machine(target: Target) -> Any:
    """Return LLVM's description of a target, for code that may be loaded at any address."""
    features = ",".join(f"+{feature}" for feature in target.features.split())
    return binding.Target.from_triple(TRIPLE).create_target_machine(
        target.model, features, opt=3, reloc="pic", codemodel="small"
    )
