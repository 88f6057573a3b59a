"""A fingerprint of the kernels' source as it was imported, and the name of its machine code.

The files are read once, at import. If they change under a running process, as in an upgrade, a
module that it imports later no longer belongs to the fingerprint, and the disk is left alone.
"""

import functools
import hashlib
import importlib.metadata
import sys
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

import llvmlite

PACKAGE = "fleetmeans_kernels"


def _modules(folder: Traversable, package: str) -> Iterator[tuple[str, Traversable]]:
    for entry in folder.iterdir():
        stem, _, suffix = entry.name.partition(".")
        if not stem.isidentifier() or stem in ("__pycache__", "built"):  # such as an editor's
            continue
        if suffix in ("py", "pyc"):
            yield f"{package}.{stem}", entry
        elif entry.is_dir():
            yield from _modules(entry, f"{package}.{stem}")


def _read(file: Traversable) -> bytes:
    try:
        return file.read_bytes()
    except Exception:  # a zip archive that was replaced raises errors of its own
        return b""


ROOT = resources.files(PACKAGE)
#: Where an install has the code that was built ahead, in a folder for each target.
BUILT = ROOT / "built"
MODULES = dict(_modules(ROOT, PACKAGE))
#: What each module's file held at import.
CONTENTS = {name: _read(MODULES[name]) for name in sorted(MODULES)}
FINGERPRINT = hashlib.sha256(
    b"\0".join([*map(str.encode, CONTENTS), *CONTENTS.values()])
).hexdigest()


def unchanged(module: str) -> bool:
    """Tell whether a module belongs to the fingerprint, and its file is still as it was then."""
    return module in MODULES and _read(MODULES[module]) == CONTENTS[module]


@functools.cache
def _toolchain() -> tuple[str, ...]:
    python = str(sys.implementation.cache_tag), getattr(sys, "abiflags", ""), sys.platform
    return *python, importlib.metadata.version("numba"), llvmlite.__version__


def folder_name(target: str, *facts: object) -> str:
    """Return the name for a target's code from this toolchain, which depends on some more facts."""
    text = repr((_toolchain(), facts))
    return f"{target}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
