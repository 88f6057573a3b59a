"""A fingerprint of the kernels' source as it was imported, which names their machine code.

The files are read once, at import. If they change under a running process, as in an upgrade, a
module that it imports later no longer belongs to the fingerprint, and the disk is left alone.
"""

import hashlib
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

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
_FILES = dict(_modules(ROOT, PACKAGE))
_DIGESTS = {name: _digest(_FILES[name]) for name in sorted(_FILES)}
FINGERPRINT = hashlib.sha256(repr(_DIGESTS).encode()).hexdigest()


def unchanged(module: str) -> bool:
    """Tell whether a module belongs to the fingerprint, and its file is still as it was then."""
    return module in _FILES and _digest(_FILES[module]) == _DIGESTS[module]


def all_unchanged() -> bool:
    """Tell whether that holds for every module."""
    return all(map(unchanged, _FILES))
