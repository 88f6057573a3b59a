"""Imports run one way: down the layers, and down the rooms of each."""

import ast
import sys

import pytest

from tests.samples import ROOT

#: Each room may import those before it. Rooms in one string are side by side, and import no other.
ORDER = {
    "fleetmeans_kernels": [
        "runtime",
        "simd",
        "data",
        "distance",
        "assign update",
        "seed",
        "fit",
        "families compiler",
    ],
    "fleetmeans.engine": [
        "tuning forcing observer",
        "plan",
        "runtime",
        "data",
        "parts",
        "distance",
        "assign",
        "update",
        "seed",
        "spaces",
        "fit",
        "distributed families",
    ],
    "fleetmeans": [
        "_common",
        "_kmeans",
        "_families",
        "_analysis _storage",
        "_ecosystem plot",
        "__main__",
    ],
}
#: What a layer may import besides the standard library and the layers below.
LIBRARIES = {
    "fleetmeans_kernels": {"numpy", "llvmlite", "platformdirs"},
    "fleetmeans.engine": {"numpy", "scipy", "joblib", "psutil", "threadpoolctl"},
}
#: Imports upwards, each made only when it is called for, or only for a type annotation.
LATE = {
    ("fleetmeans.engine.data.dataset", "fleetmeans.engine.parts.space"),
    ("fleetmeans_kernels.runtime.cpu", "fleetmeans_kernels.compiler.numba_private"),
    ("fleetmeans_kernels.runtime.loader", "fleetmeans_kernels.compiler.codegen"),
    ("fleetmeans._kmeans.flat", "fleetmeans._ecosystem.convert"),
}
FILES = {
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts): path
    for top in ("kernels", "src")
    for path in (ROOT / top).rglob("*.py")
}


def imports(module):
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (name.name for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in node.names:
                yield whole if (whole := f"{node.module}.{name.name}") in FILES else node.module


def position(module):
    """The layer's number, and the room's number and name; or None for a package's top."""
    for depth, (layer, rooms) in enumerate(ORDER.items()):
        if module.startswith(f"{layer}."):
            room = module.removeprefix(f"{layer}.").partition(".")[0]
            return (
                None
                if room == "__init__"
                else (depth, [room in some.split() for some in rooms].index(True), room)
            )


def test_imports_run_downwards():
    edges = [(a, b) for a in FILES for b in imports(a) if position(a) and b in FILES]
    assert len(edges) > 300
    upwards = {
        (a, b)
        for a, b in edges
        if position(a) != position(b) and position(a)[:2] <= position(b)[:2]
    }
    assert upwards == LATE


@pytest.mark.parametrize("layer", LIBRARIES)
def test_a_layer_uses_only_its_libraries(layer):
    used = {
        name.partition(".")[0]
        for module in FILES
        if module.startswith(f"{layer}.") and ".compiler." not in module
        for name in imports(module)
    }
    assert (
        used - sys.stdlib_module_names - {"fleetmeans_kernels", layer.partition(".")[0]}
        == LIBRARIES[layer]
    )
