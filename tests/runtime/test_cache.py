"""A cache that cannot be used costs time, never an error or a wrong answer."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.samples import ROOT, run_python

PROGRAM = """
    import numpy as np
    from fleetmeans_kernels.data.validate import extremes as kernel

    print(kernel(np.array([0, 3, 3]), np.array([1.0, 7, 2]))[1], len(kernel.stats.cache_hits))
"""


def run(folder, **more):
    return run_python(PROGRAM, env={**os.environ, "NUMBA_CACHE_DIR": str(folder), **more}).split()


def test_four_processes_compile_at_once_and_a_fifth_loads(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        assert {answer for answer, _ in pool.map(run, [tmp_path] * 4)} == {"7.0"}
    assert run(tmp_path) == ["7.0", "1"]


def test_a_damaged_file_is_replaced(tmp_path):
    run(tmp_path)
    (stored,) = tmp_path.glob("*/*/*")
    for damaged in b"", stored.read_bytes()[:-100] + bytes(100):
        stored.write_bytes(damaged)
        assert run(tmp_path) == ["7.0", "0"]
    assert run(tmp_path) == ["7.0", "1"]


def test_nowhere_is_writable(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file" / "cache") == ["7.0", "0"]


def test_an_edit_to_a_callee_in_another_file_is_seen(tmp_path):
    copy = shutil.copytree(ROOT / "kernels" / "fleetmeans_kernels", tmp_path / "fleetmeans_kernels")
    assert run(tmp_path, PYTHONPATH=str(tmp_path)) == ["7.0", "0"]
    (copy / "simd/vector.py").write_text(
        (copy / "simd/vector.py").read_text().replace('_choose(">")', '_choose("<")')
    )
    assert run(tmp_path, PYTHONPATH=str(tmp_path)) == ["0.0", "0"]
