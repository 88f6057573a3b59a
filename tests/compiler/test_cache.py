"""A cache that cannot be used costs time, never an error or a wrong answer."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetmeans_kernels.compiler import ahead
from tests.samples import ROOT, run_python

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs permissions")
IMPORT = """
import numpy as np
from fleetmeans_kernels.data.centers import add_steps
from fleetmeans_kernels.compiler import on_demand
"""
#: Prints the sum of the two longest of three steps, and whether that had to be compiled.
CALL = """
add_steps(np.zeros(3), np.array([1.0, 49, 4]), clock := np.zeros(4))
print(round(clock[-1]), "compiled" if "add_steps" in str(on_demand.compiled) else "loaded")
"""
COMPILED, LOADED = "9 compiled\n", "9 loaded\n"


@pytest.fixture
def kernels(tmp_path):
    """A copy of the kernels."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(
        ROOT / "kernels/fleetmeans_kernels", tmp_path / "site/fleetmeans_kernels", ignore=ignore
    )


@pytest.fixture
def run(kernels, tmp_path):
    def run(between="", before="", cwd=ROOT, **changes):
        changes = {"NUMBA_CACHE_DIR": tmp_path / "cache", "PYTHONPATH": kernels.parent} | changes
        env = {
            name: str(value) for name, value in (os.environ | changes).items() if value is not None
        }
        return run_python("\n".join([before, IMPORT, between, CALL]), env=env, cwd=cwd)

    return run


def stored(tmp_path):
    (file,) = tmp_path.glob("cache/*/*/*add_steps*")
    return file


def test_four_processes_compile_at_once_and_a_fifth_loads(run):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, [""] * 4)) <= {COMPILED, LOADED}
    assert run() == LOADED


def test_a_damaged_file_is_replaced(run, tmp_path):
    run()
    for damaged in b"", stored(tmp_path).read_bytes()[:-100] + bytes(100):
        stored(tmp_path).write_bytes(damaged)
        assert run() == COMPILED
    assert run() == LOADED


def test_nowhere_is_writable(run, tmp_path):
    (tmp_path / "file").touch()
    assert run(NUMBA_CACHE_DIR=tmp_path / "file" / "cache") == COMPILED


def edited(file, old, new):
    text = file.read_text()
    assert old in text
    return text.replace(old, new)


def edit(kernels):
    """Return a program that makes the compiler turn `maximum` into `minimum`."""
    file = kernels / "compiler/lanes.py"
    text = edited(file, '_choose(">")', '_choose("<")')
    return f"import pathlib; pathlib.Path({str(file)!r}).write_text({text!r})"


def test_an_edit_to_the_compiler_is_seen(run, kernels):
    assert run() == COMPILED
    assert run(before=edit(kernels)) == "0 compiled\n"


def test_only_an_edit_to_the_kernel_itself_compiles_it(run, kernels):
    assert run() == COMPILED
    file = kernels / "data/centers.py"
    file.write_text(file.read_text() + "\n\n@kernel\ndef another():\n    return 1\n")
    assert run() == LOADED
    file.write_text(edited(file, "(longest + second)", "longest"))
    assert run() == "7 compiled\n"


def test_an_upgrade_between_import_and_first_call_stores_nothing(run, kernels, tmp_path):
    run(between=edit(kernels))
    assert not list(tmp_path.glob("cache/*/*/*"))


@posix
def test_an_editors_stray_file_changes_nothing(run, kernels):
    assert run() == COMPILED
    (kernels / "compiler/.#lanes.py").symlink_to("nowhere")
    assert run() == LOADED


@posix
def test_code_is_not_loaded_from_where_others_can_write(run, tmp_path):
    run()
    for path in stored(tmp_path), stored(tmp_path).parent, tmp_path / "cache":
        path.chmod((mode := path.stat().st_mode) | 0o002)
        assert run() == COMPILED
        path.chmod(mode)
    assert run() == LOADED


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG")
@pytest.mark.parametrize("chosen", ["", "relative"])
def test_no_cache_lands_in_the_working_folder(run, tmp_path, chosen):
    (work := tmp_path / "work").mkdir()
    options = {"NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": chosen, "cwd": work}
    assert run(HOME=tmp_path, **options) == COMPILED
    homeless = "import pwd; pwd.getpwuid = lambda uid: {}[uid]"
    assert run(before=homeless, HOME=None, **options) == COMPILED
    assert not list(work.iterdir())


def test_folders_that_have_long_been_unused_are_removed(run, tmp_path):
    old, recent, foreign = (
        tmp_path / "cache/fleetmeans" / name for name in (f"avx2-{1:016}", f"avx2-{2:016}", "notes")
    )
    for folder, days in (old, 61), (recent, 59), (foreign, 900):
        folder.mkdir(parents=True)
        os.utime(folder, (time.time() - days * 86400,) * 2)
    run()
    assert [folder.exists() for folder in (old, recent, foreign)] == [False, True, True]


def test_files_that_have_long_been_unused_are_removed(run, tmp_path):
    run()
    old = stored(tmp_path).with_name("old")
    stored(tmp_path).rename(old)
    for file in old.parent.iterdir():
        os.utime(file, (time.time() - 61 * 86400,) * 2)
    run()
    assert not old.exists()
    assert run(between="import sys; sys.modules['numba'] = None") == LOADED


@posix
@pytest.mark.parametrize("command", ["warmup", "info", "a call"])
def test_a_cache_below_a_group_writable_folder_names_that_folder(tmp_path, command):
    shared = tmp_path.resolve() / "shared"
    shared.mkdir()
    shared.chmod(0o775)
    arguments = ["-c", IMPORT + CALL] if command == "a call" else ["-m", "fleetmeans", command]
    env = os.environ | {"NUMBA_CACHE_DIR": str(shared / "mine")}
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    assert printed.count(f"Other users can write to {shared}.") == 1
    assert "Ready" not in printed
    assert done.returncode == (1 if command == "warmup" else 0)


def test_a_long_compile_is_logged_once(run):
    clock = (
        "import itertools, time; time.perf_counter = itertools.count().__next__"  # a second each
    )
    logs = "import logging, sys; logging.basicConfig(stream=sys.stdout)"
    assert run(before=f"{clock}\n{logs}").count("WARNING:fleetmeans:fleetmeans is compiling") == 1


@pytest.mark.parametrize(
    ("cores", "gigabytes", "expected"), [(2, 64, 2), (64, 2.2, 3), (64, 0.1, 1), (64, 999, 16)]
)
def test_a_build_keeps_within_the_cores_and_the_memory(monkeypatch, cores, gigabytes, expected):
    monkeypatch.setattr(ahead.joblib, "cpu_count", lambda: cores)
    monkeypatch.setattr(ahead, "resident_room", lambda: int(gigabytes * 1e9))
    assert ahead.count_processes() == expected
