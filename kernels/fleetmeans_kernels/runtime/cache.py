"""A disk cache for compiled kernels that can cost time, but never an error or a wrong answer.

Numba's own cache raises when nowhere is writable, misses edits to a callee in another file, and
keeps an index that two writers can leave pointing at the wrong code. Here each compiled signature
is one checksummed file, in a folder named after everything that the machine code depends on.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

from fleetmeans_kernels.runtime import cpu


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


@functools.cache
def folder() -> Path:
    """Return the folder for these sources, this CPU and this toolchain."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    toolchain = sys.version, numba.__version__, llvmlite.__version__
    options = numba.config.OPT, numba.config.BOUNDSCHECK, numba.config.ENABLE_AVX
    key = repr((sources, toolchain, options, cpu.NAME, cpu.FEATURES))
    root = numba.config.CACHE_DIR or user_cache_dir()
    return Path(root, "fleetmeans", _digest(key.encode()).hex()[:16])


class KernelCache(caching.NullCache):
    """The compiled signatures of one kernel."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _path(self, signature: Any) -> Path:
        return folder() / f"{self.name}-{_digest(str(signature).encode()).hex()[:16]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the stored code, or None if it is missing or damaged."""
        target_context.refresh()
        with contextlib.suppress(OSError):
            stored = self._path(sig).read_bytes()
            checksum, payload = stored[:32], stored[32:]
            if checksum == _digest(payload):
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store the code in one atomic step, if the folder can be written."""
        payload, path = serialize.dumps(cres._reduce()), self._path(sig)
        draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(_digest(payload) + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
