"""A kernel's key in the cache changes with what it is made of, and with nothing else."""

import json
import os
import shutil

import pytest

from fleetmeans_kernels.compiler import ahead, codegen, numba_private
from fleetmeans_kernels.runtime import ingredients, sources
from fleetmeans_kernels.runtime.signatures import registered
from tests.samples import ROOT, run_python
from tests.test_layers import FILES, imports

KEYS = """
    import json
    from fleetmeans_kernels.compiler import ahead
    from fleetmeans_kernels.runtime import cache
    keys = {one: ahead.kernel_of(one).cache_key(one) for one in ahead.registered()}
    print(json.dumps({one: f"{cache.user_folder().name} {key}" for one, key in keys.items()}))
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
        ("runtime/cache.py", "60 * 24", "61 * 24", uses("no kernel")),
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
    copy = shutil.copytree(ROOT / "kernels" / sources.PACKAGE, tmp_path / sources.PACKAGE)
    text = (copy / file).read_text()
    assert old in text
    (copy / file).write_text(text.replace(old, new))
    changed = [one for one, key in keys_in(tmp_path).items() if key != keys[one]]
    assert changed == list(filter(is_changed, keys))


@pytest.mark.parametrize("name", ["assign_flat(", "nearest_sparse(", "pool.share("])
def test_all_that_the_compiler_lowers_is_an_ingredient(name, monkeypatch):
    signature = next(one for one in registered() if name in one)
    kernel, lowered, lower = ahead.kernel_of(signature), set(), numba_private.lower_function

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
    used = {name for module in ingredients.COMPILER for name in imports(module) if name in FILES}
    counted = {*ingredients.COMPILER, *(one.__name__ for one in ingredients.COMPILER_CONSTANTS)}
    # These give it only names: of a file, of the package, and of the kinds of helpers.
    assert used - counted == {
        f"{sources.PACKAGE}.runtime.{one}" for one in ("cache", "sources", "jit")
    }
