"""The user's cache of machine code, for editable installs and for builds.

Each compiled signature is one checksummed object file, which is found by its *key*: the signature
followed by a digest of the kernel's ingredients. The folder is named after the target and the
compiler, so all versions of the kernels share it. A file that is missing, damaged, foreign or
cannot be written costs a compile, never an error or a wrong answer.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import re
import shutil
import stat
import sys
import time
import uuid
from pathlib import Path

import platformdirs

from fleetmeans_kernels.compiler import ingredients
from fleetmeans_kernels.compiler.machine import TRIPLE
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.library import kernel_symbol, short_digest

#: Seconds after which a file or folder of the cache that no process has used is removed: 60 days.
UNUSED_SECONDS = 60 * 24 * 3600
#: The names that `_folder` gives. No folder of another name is ever removed.
_FOLDER_NAME = re.compile(r"([\w-]+-)?[0-9a-f]{16}")
#: Bytes of the SHA-256 that each file starts with.
_CHECKSUM_BYTES = 32
#: The permissions that let a user other than the owner write.
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_FILE_MODE = 0o644
_FOLDER_MODE = 0o755
_ROOT_USER = 0
#: The digest of the compiler, from before this process has imported that.
_COMPILER = ingredients.compiler_digest()


@functools.cache
def _folder() -> Path:
    """Return the folder for this target and compiler. Raise OSError if the user has no home."""
    versions = [importlib.metadata.version(name) for name in ("numba", "llvmlite")]
    facts = sys.implementation.cache_tag, versions, TRIPLE, _COMPILER
    name = f"{cpu.TARGET.name}-{short_digest(repr(facts))}"
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        return Path(chosen, "fleetmeans", name).resolve()
    with contextlib.suppress(RuntimeError):
        root = platformdirs.user_cache_path("fleetmeans", appauthor=False)
        if root.is_absolute():
            return (root / name).resolve()
    raise OSError("This user has no folder for caches")


def _check_private(path: Path) -> None:
    """Raise OSError unless only this user and root can change a path. Windows is trusted."""
    if sys.platform == "win32":
        return
    for depth, part in enumerate([path, *path.parents]):
        status = part.lstat()
        # In a sticky folder, such as /tmp, others cannot replace the folder of ours that it holds.
        is_sticky_parent = depth > 0 and status.st_mode & stat.S_ISVTX
        if status.st_mode & _OTHERS_WRITE and not is_sticky_parent:
            raise PermissionError(f"Other users can write to {part}")
        if status.st_uid not in (_ROOT_USER, os.geteuid()):
            raise PermissionError(f"{part} belongs to another user")


def usable_folder() -> Path:
    """Return the cache's folder, made if need be. Raise OSError with the cause if it is no use."""
    try:
        folder = _folder()
        for part in [*reversed(folder.parents), folder]:
            if not part.exists():
                part.mkdir(_FOLDER_MODE, exist_ok=True)
        _check_private(folder)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"{folder} is read-only")
    except OSError as error:
        raise OSError(
            f"Compiled kernels cannot be kept. {error}. Set NUMBA_CACHE_DIR to a folder that, with "
            "all folders above it, only you can write to."
        ) from None
    return folder


def _file_name(key: str) -> str:
    """Return the name of a key's file: the kernel's name and a hash of the key."""
    return kernel_symbol(cpu.TARGET.name, key)


def _checksum(folder: Path, key: str, code: bytes) -> bytes:
    """Return a checksum that also covers the folder and the key, so a misplaced file fails it."""
    return hashlib.sha256(f"{folder.name} {key} ".encode() + code).digest()


def load(key: str) -> bytes | None:
    """Return a key's code, or None. Only a private file with the right checksum is trusted."""
    try:
        folder = _folder()
        file = folder / _file_name(key)
        _check_private(folder)
        _check_private(file)
        stored = file.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):  # marks both as used
        os.utime(folder)
        os.utime(file)
    code = stored[_CHECKSUM_BYTES:]
    return code if stored[:_CHECKSUM_BYTES] == _checksum(folder, key, code) else None


def _write(folder: Path, key: str, code: bytes) -> None:
    """Put a key's code into a folder, in one atomic step."""
    draft = folder / f".{uuid.uuid4().hex}"
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, _FILE_MODE)) as file:
            file.write(_checksum(folder, key, code) + code)
        draft.replace(folder / _file_name(key))
    finally:
        draft.unlink(missing_ok=True)


def _is_unused(path: Path) -> bool:
    """Tell whether a file or folder was last written or loaded from over UNUSED_SECONDS ago."""
    return time.time() - path.lstat().st_mtime > UNUSED_SECONDS


def _remove_unused(folder: Path) -> None:
    """Remove the long unused files of a cache folder, and the long unused folders beside it."""
    for other in folder.parent.iterdir():
        if _FOLDER_NAME.fullmatch(other.name) and _is_unused(other):
            shutil.rmtree(other, ignore_errors=True)
    for file in filter(_is_unused, folder.iterdir()):
        file.unlink()


def save(key: str, code: bytes) -> None:
    """Keep a key's code. Raise OSError, with the cause, if the cache cannot take it."""
    folder = usable_folder()
    if ingredients.compiler_digest() != _COMPILER:
        raise OSError("Compiled kernels cannot be kept, since the compiler has just been edited.")
    _write(folder, key, code)
    with contextlib.suppress(OSError):  # another process may be doing the same
        _remove_unused(folder)
