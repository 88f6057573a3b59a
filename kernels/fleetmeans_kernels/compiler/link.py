"""Building the shared library that a wheel has its kernels in.

`python -m fleetmeans_kernels.compiler.link FOLDER` writes it into that folder, for the platform
that `FLEETMEANS_PLATFORM` names. `FLEETMEANS_BUILD` names the targets: "native" is the best that
this CPU runs, "all" is every one of the platform, and a list such as "avx2 avx512" works too.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from llvmlite import binding

from fleetmeans_kernels.compiler.ahead import compile_all
from fleetmeans_kernels.compiler.machine import TRIPLE, target_machine
from fleetmeans_kernels.runtime import cpu, library, platforms, process
from fleetmeans_kernels.runtime.cpu import Target

#: The two functions through which `runtime/features.py` asks an x86 CPU, in LLVM's language.
_X86_QUESTIONS = f"""
define void @{library.CPUID_SYMBOL}(i32 %leaf, i32 %subleaf, ptr %out) {{
    %registers = call {{i32, i32, i32, i32}} asm sideeffect "cpuid",
        "={{ax}},={{bx}},={{cx}},={{dx}},{{ax}},{{cx}}"(i32 %leaf, i32 %subleaf)
    store {{i32, i32, i32, i32}} %registers, ptr %out
    ret void
}}
define i32 @{library.REGISTERS_SYMBOL}() {{
    %flags = call i32 asm sideeffect "xgetbv", "={{ax}},{{cx}},~{{dx}}"(i32 0)
    ret i32 %flags
}}
"""


def _target_for(name: str) -> Target:
    """Return the target that one name in `FLEETMEANS_BUILD` stands for."""
    if name == "native":
        return cpu.usable_targets()[0]
    return cpu.target_named(name, "FLEETMEANS_BUILD")


def wanted_targets() -> list[Target]:
    """Return the targets that `FLEETMEANS_BUILD` names. For another platform the default is all."""
    default = "native" if platforms.NAME == platforms.HOST else "all"
    names = os.environ.get("FLEETMEANS_BUILD", "").split() or [default]
    if names == ["all"]:
        return list(cpu.TARGETS)
    return list(dict.fromkeys(map(_target_for, names)))


def _shared_part(targets: list[Target]) -> bytes:
    """Return an object file with all that the library has besides kernels. Any CPU can run it."""
    lines = [f"@{process.WORDS_SYMBOL} = global [{len(process.WORDS)} x i64] zeroinitializer"]
    lines += [f"@{library.target_symbol(target.name)} = constant i8 1" for target in targets]
    if not cpu.IS_ARM:
        lines.append(_X86_QUESTIONS)
    module = binding.parse_assembly("\n".join(lines))
    module.triple = TRIPLE
    return target_machine(cpu.TARGETS[-1]).emit_object(module)


def link(object_files: list[bytes], out: Path) -> None:
    """Link some object files into a shared library, by Zig, which can do so for any platform."""
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{number}.o" for number in range(len(object_files))]
        for name, code in zip(names, object_files, strict=True):
            Path(folder, name).write_bytes(code)
        Path(folder, "objects").write_text("\n".join(names))  # too many for a command line
        options = ["-target", platforms.PLATFORM.zig_target, "-shared", "-O2", "-s"]
        command = [sys.executable, "-m", "ziglang", "cc", *options, "-o", out.name, "@objects"]
        caches = {"ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder}
        subprocess.run(command, cwd=folder, env=os.environ | caches, check=True)
        out.write_bytes(Path(folder, out.name).read_bytes())


def main(folder: str) -> None:
    """Build the library in a folder."""
    targets = wanted_targets()
    compiled = [one for target in targets for one in compile_all(target)]
    # The targets' codes for one signature are much alike, so side by side they compress well.
    compiled.sort(key=lambda one: one.signature)
    object_files = [_shared_part(targets), *[one.code for one in compiled]]
    link(object_files, Path(folder, platforms.PLATFORM.library))


if __name__ == "__main__":
    main(*sys.argv[1:])
