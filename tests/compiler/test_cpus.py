"""The code for other CPUs: run where this one can, and at least compiled where it cannot."""

import itertools
import os
import subprocess
import sys

import pytest

from fleetmeans_kernels.runtime import cpu
from tests.compiler import thinning
from tests.samples import ROOT, run_python

x86 = pytest.mark.skipif(cpu.IS_ARM, reason="x86 only")
FIT = """
    import numpy as np
    from fleetmeans import KMeans
    from fleetmeans_kernels.runtime import cpu
    print(cpu.TARGET.name, KMeans(2, random_state=0).fit(np.arange(4.0)[:, None]).inertia_)
"""


def run_tests(*args, **variables):
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *args]
    done = subprocess.run(
        command, env=os.environ | variables, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("target", cpu.TARGETS, ids=lambda target: target.name)
def test_the_screens_and_the_pruned_scans_hold(target):
    if target == cpu.TARGET:
        pytest.skip("the rest of the suite runs on this one")
    if target not in cpu.usable_targets():
        pytest.skip("this CPU cannot run it")
    # The others differ from these two and from this CPU's only in the integer tiles.
    chosen = [] if target.name in ("avx2", "generic") else ["-k", "int8 or int16 or head"]
    run_tests("tests/assign", "tests/seed/test_caps.py", *chosen, FLEETMEANS_TARGET=target.name)


@x86
@pytest.mark.parametrize(
    ("name", "instruction"),
    [("avx2", "vpmaddubsw"), ("avx-vnni", "{vex}\tvpdpbusd"), ("avx512-vnni", "vpdpbusd")],
)
def test_the_dot_product_compiles_to_its_instruction(name, instruction):
    program = """
        from fleetmeans_kernels.compiler import codegen
        from fleetmeans_kernels.simd.vector import add_run_products, load_block, store
        def dot(rows, words):
            sums = (load_block(rows, 0),)
            store(rows, 0, add_run_products(sums, rows, 0, words, (0,))[0])
        module = codegen.optimized_module(dot, "dot(int32[1], int32[1])", False)
        print(codegen.target_machine(codegen.cpu.TARGET).emit_assembly(module))
    """
    assert instruction in run_python(program, env=os.environ | {"FLEETMEANS_TARGET": name})


def test_numbas_choice_of_a_cpu_changes_neither_the_target_nor_the_code():
    program = """
        import hashlib
        from fleetmeans_kernels.compiler.on_demand import compile_kernel
        from fleetmeans_kernels.runtime import cpu
        from fleetmeans_kernels.runtime.signatures import kernel_of, registered
        signature = next(one for one in registered(cpu.TARGET) if ".row_lengths(" in one)
        code = compile_kernel(kernel_of(signature), signature)
        print(cpu.TARGET.name, hashlib.sha256(code).hexdigest())
    """
    narrowed = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_ENABLE_AVX": "0"}
    plain = {name: value for name, value in os.environ.items() if name not in narrowed}
    assert run_python(program, env=plain | narrowed) == run_python(program, env=plain)


def test_it_fits_with_numbas_jit_disabled(tmp_path):
    variables = {
        "NUMBA_DISABLE_JIT": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "FLEETMEANS_CHECKED": "1",
    }
    assert run_python(FIT, env=os.environ | variables).split()[1] == "1.0"


@pytest.mark.slow
def test_no_kernel_goes_out_of_bounds():
    rooms = [
        f"tests/{room}"
        for room in (
            "assign",
            "data/test_rare_types.py::test_dense_rows",
            "data/test_term_table.py",
            "distance",
            "update",
            "seed",
            "families",
            "fit/test_minibatch.py",
            "fit/test_bisecting.py",
        )
    ]
    run_tests(*rooms, "-m", "not slow", "-p", thinning.__name__, FLEETMEANS_CHECKED="1")


def test_thinning_keeps_a_small_even_part_of_a_grid_with_every_value():
    grid = itertools.product(["float32", "float64"], range(3), range(50))
    cases = {f"{dtype}-{k}-{d}": {"dtype": dtype, "k": k, "d": d} for dtype, k, d in grid}
    kept = [cases[case] for case in thinning.thinned(cases)]
    assert len(kept) < len(cases) / 3
    assert {case["d"] for case in kept} == set(range(50))
    assert len({(case["dtype"], case["k"]) for case in kept}) == 2 * 3
    assert 0.4 < sum(case["dtype"] == "float32" for case in kept) / len(kept) < 0.6


@pytest.mark.parametrize(
    "access", ["load(values, 5)", "get(values, -1)", "store(values, 20, 0.0)", "values[20]"]
)
def test_checked_mode_catches_an_access_out_of_bounds(access):
    program = f"""
import numpy as np
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.vector import get, load, store
@kernel
def stray(values):
    {access}
stray(np.zeros(20))
"""
    with pytest.raises(AssertionError, match="out of bounds"):
        run_python(program, env=os.environ | {"FLEETMEANS_CHECKED": "1"})


@pytest.mark.parametrize(
    ("platform", "target", "tiles"),
    [
        ("linux-aarch64", "dotprod", "Float64 Float Int8"),
        pytest.param("win-amd64", "generic", "Float64 Float", marks=x86),
    ],
)
def test_each_tile_that_another_platform_is_to_have_compiles_for_it(platform, target, tiles):
    program = """
        import re
        from fleetmeans_kernels.compiler import ahead, on_demand
        from fleetmeans_kernels.runtime import cpu
        from fleetmeans_kernels.runtime.signatures import kernel_of, registered
        ahead.import_kernels()
        serving = [one for one in registered(cpu.TARGET) if ".assign_few_rows(" in one]
        for tile, one in {re.search(r"(\\w+)Blocks", one)[1]: one for one in serving}.items():
            assert on_demand.compile_kernel(kernel_of(one), one)
            print(tile)
    """
    env = os.environ | {"FLEETMEANS_PLATFORM": platform, "FLEETMEANS_TARGET": target}
    assert set(run_python(program, env=env).split()) == set(tiles.split())
