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


def _digest(file: Traversable) -> bytes:
    try:
        return hashlib.sha256(file.read_bytes()).digest()
    except Exception:  # a zip archive that was replaced raises errors of its own
        return b""


ROOT = resources.files(PACKAGE)
#: Where an install has the code that was built ahead, in a folder for each target.
BUILT = ROOT / "built"
MODULES = dict(_modules(ROOT, PACKAGE))
_DIGESTS = {name: _digest(MODULES[name]) for name in sorted(MODULES)}
FINGERPRINT = hashlib.sha256(repr(_DIGESTS).encode()).hexdigest()


def unchanged(module: str) -> bool:
    """Tell whether a module belongs to the fingerprint, and its file is still as it was then."""
    return module in MODULES and _digest(MODULES[module]) == _DIGESTS[module]


def all_unchanged() -> bool:
    """Tell whether that holds for every module."""
    return all(map(unchanged, MODULES))


@functools.cache
def _toolchain() -> tuple[str, ...]:
    python = str(sys.implementation.cache_tag), getattr(sys, "abiflags", ""), sys.platform
    return *python, importlib.metadata.version("numba"), llvmlite.__version__


def folder_name(target: str, *options: object) -> str:
    """Return the name for code from these sources and this toolchain, for a target and options."""
    facts = repr((FINGERPRINT, _toolchain(), options))
    return f"{target}-{hashlib.sha256(facts.encode()).hexdigest()[:16]}"
