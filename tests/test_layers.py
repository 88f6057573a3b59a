"""Imports run one way, down the layers and their rooms, and layouts are not told apart by name."""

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
        "_sources",
        "_kmeans",
        "_families",
        "_analysis _storage",
        "_ecosystem plot",
        "__main__",
    ],
}
#: What a layer may import besides the standard library and the layers below.
LIBRARIES = {
    "fleetmeans_kernels": {"numpy", "psutil"},
    "fleetmeans.engine": {"numpy", "scipy", "joblib", "psutil", "threadpoolctl"},
}
#: Imports upwards, each made only when it is called for, or only for a type annotation.
LATE = {
    ("fleetmeans.engine.data.dataset", "fleetmeans.engine.parts.space"),
    ("fleetmeans_kernels.runtime.features", "fleetmeans_kernels.compiler.host"),
    ("fleetmeans_kernels.runtime.loader", "fleetmeans_kernels.compiler.on_demand"),
}
FILES = {
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts): path
    for top in ("kernels", "src")
    for path in (ROOT / top).rglob("*.py")
}


def nodes(module):
    return ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8")))


def imports(module):
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (name.name for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in node.names:
                source = "." * node.level + (node.module or "")
                whole = f"{source}.{name.name}"
                yield whole if whole in FILES else source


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


@pytest.mark.parametrize("layer", ORDER)
def test_the_order_lists_the_rooms_that_exist(layer):
    listed = {room for rooms in ORDER[layer] for room in rooms.split()}
    inside = [
        module.removeprefix(f"{layer}.") for module in FILES if module.startswith(f"{layer}.")
    ]
    found = {module.partition(".")[0] for module in inside}
    assert found - {"__init__", "engine"} == listed


def test_below_the_api_every_import_of_ours_names_its_module():
    """A relative import, or one from a package's top, would hide an import upwards."""
    hidden = {
        (module, name)
        for module in FILES
        if module.startswith(tuple(LIBRARIES))
        for name in imports(module)
        if name.startswith((".", "fleetmeans")) and name not in FILES
    }
    assert not hidden


def test_imports_run_downwards():
    edges = [(a, b) for a in FILES for b in imports(a) if position(a) and b in FILES]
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


def reads_a_layouts_name(node):
    is_name = isinstance(node, ast.Attribute) and node.attr == "name"
    return is_name and ast.unparse(node.value).endswith("layout")


def test_only_the_layouts_and_the_planner_read_a_layouts_name():
    """All other code leaves the difference between dense and sparse rows to the parts."""
    allowed = "fleetmeans.engine.data.layout", "fleetmeans.engine.data.dataset"
    readers = [
        f"{module}:{node.lineno}"
        for module in FILES
        if module.startswith("fleetmeans.")
        and module not in allowed
        and not module.startswith("fleetmeans.engine.plan.")
        for node in nodes(module)
        if reads_a_layouts_name(node)
    ]
    assert not readers


def test_only_the_families_pick_parts_of_their_own_by_the_layout():
    """A space cannot make those parts, since the families' room lies after it."""
    pickers = {
        module.removeprefix("fleetmeans.engine.")
        for module in FILES
        for node in nodes(module)
        if isinstance(node, ast.Attribute) and ast.unparse(node).endswith("layout.pick")
    }
    assert pickers == {"families.dbscan", "families.dbscan_graph", "families.metrics"}
