"""A kernel's key in the cache changes with what it is made of, and with nothing else."""

import json
import os
import shutil

import pytest

from fleetmeans_kernels.compiler import ahead, codegen, ingredients, numba_private
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.library import PACKAGE
from fleetmeans_kernels.runtime.signatures import kernel_of, registered
from tests.samples import ROOT, run_python
from tests.test_layers import FILES, imports

KEYS = """
    import json
    from fleetmeans_kernels.compiler import ahead, cache, on_demand
    from fleetmeans_kernels.runtime import cpu
    from fleetmeans_kernels.runtime.signatures import kernel_of, registered
    ahead.import_kernels()
    keys = {one: on_demand.cache_key(kernel_of(one), one) for one in registered(cpu.TARGET)}
    print(json.dumps({one: f"{cache._folder().name} {key}" for one, key in keys.items()}))
"""


def keys_in(folder):
    return json.loads(run_python(KEYS, env=os.environ | {"PYTHONPATH": str(folder)}))


@pytest.fixture(scope="module")
def keys():
    return keys_in(ROOT / "kernels")


def uses(*words):
    return lambda signature: all(word in signature for word in words)


@pytest.mark.parametrize(
    ("file", "old", "new", "is_changed"),
    [
        ("simd/vector.py", '"""Explicit', '# A comment\n"""Explicit', uses("no kernel")),
        ("distance/heap.py", "It is no heap afterwards", "That ends the heap", uses("no kernel")),
        ("compiler/cache.py", "60 * 24", "61 * 24", uses("no kernel")),
        ("runtime/cpu.py", "COLUMN_AHEAD = ", "COLUMN_AHEAD = 1 + ", uses(".chain_matrix(")),
        ("distance/reference.py", "if inverse else", "if not inverse else", uses(".row_lengths(")),
        (
            "distance/reference.py",
            "result > rounding * rounding",
            "result >= rounding * rounding",
            uses(".sum_inertias(", "SparseRows"),
        ),
        (
            "distance/heap.py",
            "    square: Array",
            "    square: Array\n    more: int",
            uses("heap."),
        ),
        ("runtime/cpu.py", "QUAD = 4", "QUAD = 8", uses()),
        ("compiler/lanes.py", '_choose(">")', '_choose("<")', uses()),
    ],
    ids=[
        "comment",
        "docstring",
        "plumbing",
        "constant",
        "kernel",
        "body",
        "fields",
        "size",
        "compiler",
    ],
)
def test_an_edit_changes_the_keys_of_the_kernels_that_use_it(
    keys, tmp_path, file, old, new, is_changed
):
    copy = shutil.copytree(ROOT / "kernels" / PACKAGE, tmp_path / PACKAGE)
    text = (copy / file).read_text()
    assert old in text
    (copy / file).write_text(text.replace(old, new))
    changed = [one for one, key in keys_in(tmp_path).items() if key != keys[one]]
    assert changed == list(filter(is_changed, keys))


@pytest.mark.parametrize("name", ["assign_flat(", "nearest_sparse(", "pool.share("])
def test_all_that_the_compiler_lowers_is_an_ingredient(name, monkeypatch):
    ahead.import_kernels()
    signature = next(one for one in registered(cpu.TARGET) if name in one)
    kernel, lowered, lower = kernel_of(signature), set(), numba_private.lower_function

    def noting(function, *args):
        lowered.add(function)
        return lower(function, *args)

    monkeypatch.setattr(numba_private, "lower_function", noting)
    codegen._lowered.cache_clear()
    codegen._resolve.cache_clear()
    codegen.optimized_module(kernel.function, signature, kernel.c_calling)
    assert len(lowered) > 5
    assert lowered <= ingredients.ingredients_of(kernel.function, signature)[0]


def test_the_compiler_takes_nothing_from_files_that_its_digest_leaves_out():
    compiler = [f"{PACKAGE}.compiler.{name}" for name in ingredients.COMPILER]
    used = {name for module in compiler for name in imports(module) if name in FILES}
    counted = {*compiler, *(one.__name__ for one in ingredients.COMPILER_CONSTANTS)}
    # These give it only names: of a function, a class, the platform, and the kinds of helpers.
    names = "library", "signatures", "platforms", "jit"
    assert used - counted == {f"{PACKAGE}.runtime.{one}" for one in names}
