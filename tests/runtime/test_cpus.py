"""The code for other CPUs: run where this one can, and at least compiled where it cannot."""

import os
import platform
import subprocess
import sys

import pytest

from fleetmeans_kernels.runtime import cpu
from tests.samples import ROOT, run_python

AVX2 = "+avx,+avx2,+fma"
TARGETS = {
    None: ("x86-64", "", None),
    "AVX2": ("haswell", AVX2, "vpmaddubsw"),
    "AVX-VNNI": ("haswell", f"{AVX2},+avxvnni", "vpdpbusd"),
    "AVX-512 VNNI": ("cascadelake", f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512vnni", "vpdpbusd"),
}
pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="x86 only")


def environment(name):
    return {
        **os.environ,
        "NUMBA_CPU_NAME": TARGETS[name][0],
        "NUMBA_CPU_FEATURES": TARGETS[name][1],
    }


@pytest.mark.parametrize("name", TARGETS)
def test_the_screens_hold(name):
    if name == (cpu.INT8_DOT and cpu.INT8_DOT.name):
        pytest.skip("the rest of the suite runs on this one")
    if not set(filter(None, TARGETS[name][1].split(","))) <= set(cpu.FEATURES.split(",")):
        pytest.skip("this CPU cannot run it")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "tests/assign/test_screens.py",
        "-k",
        "not sparse",
    ]
    done = subprocess.run(command, env=environment(name), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", list(TARGETS)[1:])
def test_the_dot_product_compiles_to_its_instruction(name):
    program = """
        import numba
        from fleetmeans_kernels.runtime import cpu
        from fleetmeans_kernels.simd import vector

        @numba.njit("void(i4[::1], i4[::1])")
        def dot(rows, panel):
            dots = vector.add_dots((vector.no_dots(), vector.no_dots()), rows, (0, 8), panel, 0)
            vector.store(rows, 0, vector.whole_dots(dots[1]))

        print(cpu.INT8_DOT.name, dot.inspect_asm(dot.signatures[0]))
    """
    printed = run_python(program, env=environment(name))
    assert printed.startswith(name)
    assert TARGETS[name][2] in printed
