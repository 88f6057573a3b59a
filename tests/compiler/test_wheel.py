"""A wheel brings all its machine code, and needs no compiler wherever it is put."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from fleetmeans_kernels.runtime import cpu, features
from fleetmeans_kernels.runtime.platforms import PLATFORM
from fleetmeans_kernels.runtime.signatures import listed, suits
from tests.samples import ROOT, run_python

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]
WITHOUT_COMPILER = "import sys; sys.modules['numba'] = sys.modules['llvmlite'] = None"
IRIS = """
    from sklearn.datasets import load_iris
    import fleetmeans
    print(round(fleetmeans.KMeans(3, random_state=0).fit(load_iris().data).inertia_))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel for this process's target."""
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    env = os.environ | {"FLEETMEANS_BUILD": cpu.TARGET.name}
    subprocess.run(command, cwd=ROOT, env=env, check=True)
    (file,) = folder.glob("*.whl")
    return file


@pytest.fixture(scope="module")
def site(wheel):
    """The wheel's contents."""
    shutil.unpack_archive(wheel, wheel.parent / "site", "zip")
    return wheel.parent / "site"


def run(site, program=IRIS, before="", **variables):
    """Run a program on an install, in which neither Numba nor llvmlite can be imported."""
    env = os.environ | {"PYTHONPATH": str(site), "FLEETMEANS_TARGET": ""} | variables
    return run_python("\n".join([WITHOUT_COMPILER, before, textwrap.dedent(program)]), env=env)


def test_all_calls_run_and_the_registry_has_no_more_than_they_need(site):
    program = """
        from tests.common_calls import main
        print("|", *main(), sep="\\n")
    """
    _, needed = run(site, program).split("|")
    assert set(needed.strip().splitlines()) == {one for one in listed() if suits(cpu.TARGET, one)}


def test_the_wheel_is_for_any_python_and_has_no_compiler(wheel, site):
    assert wheel.name.endswith(f"-py3-none-{PLATFORM.wheel_tag}.whl")
    assert not (site / "fleetmeans_kernels/compiler").exists()
    (metadata,) = site.glob("*.dist-info/METADATA")
    lines = metadata.read_text("utf-8").splitlines()
    required = [line for line in lines if line.startswith("Requires-Dist") and "extra" not in line]
    assert "Requires-Dist: numpy>=2" in required
    assert not [line for line in required if "numba" in line or "llvm" in line]


def test_a_fit_writes_no_file_and_needs_no_home(site):
    guard = """
import os, sys
from sklearn.datasets import load_iris
def refuse_writes(event, args):
    assert event != "os.mkdir" and not (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
sys.addaudithook(refuse_writes)
"""
    assert run(site, before=guard, HOME="", PYTHONDONTWRITEBYTECODE="1") == "79\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_a_fit_on_threads_where_no_memory_may_become_executable(site):
    program = """
        import ctypes
        PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0))):
            sys.exit()
        import fleetmeans, numpy as np
        print(fleetmeans.KMeans(2, n_init=5).fit(np.arange(10**6)[:, None] % 2).inertia_)
    """
    printed = run(site, program)
    if not printed:
        pytest.skip("this kernel cannot forbid it")
    assert printed == "0.0\n"


@pytest.mark.skipif(sys.platform == "win32", reason="cannot remove a library that is in use")
def test_a_wheel_is_imported_as_a_zip_file(wheel):
    assert run(wheel) == "79\n"


@pytest.mark.skipif(cpu.IS_ARM, reason="x86 only")
def test_the_library_finds_the_features_that_llvm_finds(site):
    program = """
        from fleetmeans_kernels.runtime.features import usable_features
        print(*usable_features())
    """
    assert set(run(site, program).split()) == features.usable_features() & set(features.X86_FLAGS)
    assert {name for one in cpu.TARGETS for name in one.features.split()} == set(features.X86_FLAGS)


def test_a_better_cpu_takes_the_code_that_is_there(site):
    pretend = """
        import fleetmeans_kernels.runtime.cpu as cpu
        cpu.TARGETS = (cpu.TARGET._replace(name="better"), *cpu.TARGETS)
        print(cpu.usable_targets()[0].name, cpu._choose_target().name)
    """
    assert run(site, pretend).split() == ["better", cpu.TARGET.name]


@pytest.mark.skipif(cpu.TARGET is cpu.TARGETS[-1], reason="no CPU is lesser")
@pytest.mark.parametrize(
    ("before", "target", "cause"),
    [
        (
            "import fleetmeans_kernels.runtime.features as f; f.usable_features = set",
            "",
            "this CPU",
        ),
        ("", "generic", "FLEETMEANS_TARGET"),
    ],
)
def test_a_missing_target_names_the_command_that_builds_it(site, before, target, cause):
    message = (
        f"built for {cpu.TARGET.name}, but {cause}.*FLEETMEANS_BUILD=all, and run `pip install"
    )
    with pytest.raises(AssertionError, match=message):
        run(site, before=before, FLEETMEANS_TARGET=target)


def test_warmup_and_info_tell_that_the_kernels_are_installed(site):
    printed = run(site, "from fleetmeans.__main__ import info, warmup; warmup(); info()")
    assert "nothing to compile" in printed
    assert f"installed for {cpu.TARGET.name}\n" in printed
