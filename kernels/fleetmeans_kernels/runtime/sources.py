"""A fingerprint of the kernels' source as it was imported, and the name of its machine code.

The files are read once, at import. If they change under a running process, as in an upgrade, a
module that it imports later no longer matches the fingerprint, and does not use the install's code.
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
#: Hexadecimal digits of a hash in the name of a file or a folder.
_NAME_DIGITS = 16


def _modules(folder: Traversable, package: str) -> Iterator[tuple[str, Traversable]]:
    """Yield the dotted name and the file of each module in a package's folder, at any depth."""
    for entry in folder.iterdir():
        stem, _, suffix = entry.name.partition(".")
        is_stray = not stem.isidentifier()  # such as an editor's lock file
        if is_stray or stem in ("__pycache__", "built"):
            continue
        if suffix in ("py", "pyc"):
            yield f"{package}.{stem}", entry
        elif entry.is_dir():
            yield from _modules(entry, f"{package}.{stem}")


def _read(file: Traversable) -> bytes:
    """Return what a file holds, or no bytes if it cannot be read."""
    try:
        return file.read_bytes()
    except Exception:  # a zip archive that was replaced raises errors of its own
        return b""


ROOT = resources.files(PACKAGE)
#: Where an install has the code that was built ahead, in a folder for each target.
BUILT = ROOT / "built"
#: Each module's file, by its dotted name.
MODULES = dict(_modules(ROOT, PACKAGE))
#: What each module's file held at import.
CONTENTS = {name: _read(MODULES[name]) for name in sorted(MODULES)}
#: A hash of the names and the contents of all modules.
FINGERPRINT = hashlib.sha256(
    b"\0".join([*map(str.encode, CONTENTS), *CONTENTS.values()])
).hexdigest()


def unchanged(module: str) -> bool:
    """Tell whether a module is one of the kernels', and its file is still as it was at import."""
    return module in MODULES and _read(MODULES[module]) == CONTENTS[module]


@functools.cache
def _toolchain() -> tuple[str, ...]:
    """Return what identifies this Python, its platform, Numba and llvmlite."""
    return (
        str(sys.implementation.cache_tag),
        getattr(sys, "abiflags", ""),
        sys.platform,
        importlib.metadata.version("numba"),
        llvmlite.__version__,
    )


def short_digest(text: str) -> str:
    """Return a hash of a text that is short enough for the name of a file."""
    return hashlib.sha256(text.encode()).hexdigest()[:_NAME_DIGITS]


def folder_name(target: str, *facts: object) -> str:
    """Return the name of a folder for a target's code. It changes with the toolchain or a fact.

    `facts` are whatever else the code depends on, such as a fingerprint of its sources.
    """
    return f"{target}-{short_digest(repr((_toolchain(), facts)))}"
