"""Machine code on disk: what came with the install, and the user's cache of what did not.

Each compiled signature is one checksummed object file, in a folder that is named after everything
the code depends on. A file that is missing, damaged, foreign or cannot be written costs a compile,
never an error or a wrong answer.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import stat
import sys
import time
import uuid
from importlib.resources.abc import Traversable
from pathlib import Path

from fleetmeans_kernels.runtime import cpu, sources

#: Seconds after which a cache folder that no process has used is removed: 60 days.
UNUSED_SECONDS = 60 * 24 * 3600
_FOLDER_NAME = re.compile(r"([\w-]+-)?[0-9a-f]{16}")
_CHECKSUM_BYTES = 32


KEY = cpu.key_of(cpu.TARGET)
#: Where the code lies that came with the install, if any suits this process.
BUILT_FOLDER = sources.BUILT / KEY


@functools.cache
def user_folder() -> Path | None:
    """Return the user's cache for this process, or None if there is no home for one."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "fleetmeans", KEY).resolve()
    import platformdirs  # not needed after a full install

    try:
        root = platformdirs.user_cache_path("fleetmeans", appauthor=False)
    except RuntimeError:
        return None
    return (root / KEY).resolve() if root.is_absolute() else None


def describe_install() -> str:
    """Return whether the kernels came with the install, and if not, why."""
    if BUILT_FOLDER.is_dir():
        return "came with the install"
    if not sources.BUILT.is_dir():
        return "were not built with the install"
    return "of the install are for another CPU, Python or Numba, or for other sources"


def is_private(path: Path) -> bool:
    """Tell whether only this user and root can change what a path holds. Windows is trusted."""
    if sys.platform == "win32":
        return True
    for depth, part in enumerate([path, *path.parents]):
        status = part.lstat()
        # In a sticky folder, such as /tmp, others cannot replace the folder of ours that it holds.
        shared = status.st_mode & 0o022 and not (depth and status.st_mode & stat.S_ISVTX)
        if shared or status.st_uid not in (0, os.geteuid()):
            return False
    return True


def file_name(signature: str) -> str:
    """Return the name of a signature's file, which is also that of its function."""
    name = signature.partition("(")[0].rpartition(".")[2]
    return f"{name}_{hashlib.sha256(signature.encode()).hexdigest()[:16]}"


def _checksum(signature: str, code: bytes) -> bytes:
    return hashlib.sha256(f"{KEY} {signature} ".encode() + code).digest()


def _read(folder: Traversable, signature: str) -> bytes | None:
    stored = (folder / file_name(signature)).read_bytes()
    code = stored[_CHECKSUM_BYTES:]
    return code if stored[:_CHECKSUM_BYTES] == _checksum(signature, code) else None


def load(signature: str) -> bytes | None:
    """Return a signature's stored code, or None."""
    with contextlib.suppress(OSError):
        if code := _read(BUILT_FOLDER, signature):
            return code
    with contextlib.suppress(OSError):
        folder = user_folder()
        if folder and is_private(folder) and is_private(folder / file_name(signature)):
            with contextlib.suppress(OSError):
                os.utime(folder)  # marks it as used
            return _read(folder, signature)
    return None


def write(folder: Path, signature: str, code: bytes) -> None:
    """Put a signature's code into a folder, in one atomic step."""
    draft = folder / f".{uuid.uuid4().hex}"
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            file.write(_checksum(signature, code) + code)
        draft.replace(folder / file_name(signature))
    finally:
        draft.unlink(missing_ok=True)


def _remove_unused(root: Path) -> None:
    for folder in root.iterdir():
        unused = time.time() - folder.lstat().st_mtime
        if _FOLDER_NAME.fullmatch(folder.name) and unused > UNUSED_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)


def save(signature: str, code: bytes) -> None:
    """Keep a signature's code in the user's cache, if that can be written and is private."""
    with contextlib.suppress(OSError):
        if (folder := user_folder()) is None:
            return
        for part in [*reversed(folder.parents), folder]:
            if not part.exists():
                part.mkdir(0o755, exist_ok=True)
        if is_private(folder):
            write(folder, signature, code)
            _remove_unused(folder.parent)
