"""A wheel brings its machine code, which is loaded only where everything matches."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.signatures import registered
from tests.samples import ROOT, run_python

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]
IRIS = """
    from sklearn.datasets import load_iris
    import fleetmeans, sys
    from fleetmeans_kernels.runtime import cache, cpu, loader
    model = fleetmeans.KMeans(3, random_state=0).fit(load_iris().data)
    print(round(model.inertia_), cpu.TARGET.name, "numba" in sys.modules, cache.describe_install())
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The contents of a wheel for this machine."""
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"FLEETMEANS_BUILD": "native"}, check=True)
    shutil.unpack_archive(*folder.glob("*.whl"), folder / "site", "zip")
    return folder / "site"


@pytest.fixture
def site(installed, tmp_path):
    return shutil.copytree(installed, tmp_path / "site")


def run(site, program=IRIS, before="", **variables):
    """Run a program on an install, with an empty cache of the user's."""
    variables |= {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(site.parent / "cache")}
    return run_python(before + "\n" + textwrap.dedent(program), env=os.environ | variables)


def test_no_common_call_compiles_and_the_registry_has_no_more_than_they_need(site):
    program = """
        from tests.common_calls import loader, main
        print("|", *main(), "|", *loader.compiled, sep="\\n")
    """
    _, needed, compiled = run(site, program).split("|")
    assert not compiled.strip()
    assert needed.strip().splitlines() == registered()


def test_a_read_only_install_needs_neither_numba_nor_a_cache(site):
    for path in site, *site.rglob("*"):
        path.chmod(0o555)
    assert run(site) == f"79 {cpu.TARGET.name} False came with the install\n"
    assert not (site.parent / "cache").exists()


def test_the_wheel_requires_the_numba_that_built_it(installed):
    (metadata,) = installed.glob("*.dist-info/METADATA")
    for name in "numba", "llvmlite":
        assert f"Requires-Dist: {name}=={importlib.metadata.version(name)}" in metadata.read_text(
            "utf-8"
        )
    assert "-any" not in metadata.with_name("WHEEL").read_text()


@pytest.mark.parametrize("kind", ["sources", "numba", "llvmlite", "python", "cpu"])
def test_code_that_does_not_match_is_not_loaded(site, kind):
    if kind == "sources":
        with (site / "fleetmeans_kernels/simd/masks.py").open("a") as file:
            file.write("\n")
    if kind == "cpu" and cpu.TARGET.name == "generic":
        pytest.skip("every CPU runs this target")
    before = {
        "numba": "import importlib.metadata as m; v = m.version; m.version = lambda n: v(n) + '1'",
        "llvmlite": "import llvmlite; llvmlite.__version__ += '+1'",
        "python": "import sys, sklearn; sys.abiflags = 'x'",
    }
    variables = {"FLEETMEANS_TARGET": "generic"} if kind == "cpu" else {}
    printed = run(site, before=before.get(kind, ""), **variables)
    assert re.match(r"79 \S+ True of the install are for another", printed)


def test_a_better_cpu_takes_the_code_that_is_there(site):
    pretend = """
        import fleetmeans_kernels.runtime.cpu as cpu
        cpu.TARGETS = (cpu.TARGET._replace(name="better"), *cpu.TARGETS)
        print(cpu.usable_targets()[0].name, cpu._choose_target().name)
    """
    assert run(site, pretend).split() == ["better", cpu.TARGET.name]


def test_a_long_compile_is_logged_once(site):
    program = """
        import itertools, logging, sys, time
        import numpy as np
        from fleetmeans import KMeans
        logging.basicConfig(stream=sys.stdout)
        time.perf_counter = itertools.count().__next__  # so each compile takes a second
        KMeans(2, max_iter=1).fit(np.arange(3_000_000).astype(np.int16)[:, None])
    """
    assert run(site, program).count("WARNING:fleetmeans:fleetmeans is compiling") == 1


def test_warmup_compiles_what_is_missing(site):
    missing = next(site.glob("fleetmeans_kernels/built/*/add_steps*"))
    missing.unlink()
    assert "Ready" in run(site, "import fleetmeans.__main__ as commands; commands.warmup()")
    (stored,) = site.parent.glob("cache/*/*/*")
    assert stored.name.startswith("add_steps_")
