"""Machine code on disk: what came with the install, and the user's cache of what did not.

Each compiled signature is one checksummed object file. An install's folder is named after all the
kernels' sources. In the user's cache the folder is named after the compiler, and each file after
its kernel's own ingredients, so all versions of the kernels share it. A file that is missing,
damaged, foreign or cannot be written costs a compile, never an error or a wrong answer.

A file is found by its *key*. In an install that is the signature, and in the user's cache it is the
signature followed by a digest of the kernel's ingredients.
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

from fleetmeans_kernels.runtime import cpu, ingredients, sources

#: Seconds after which a file or folder of the cache that no process has used is removed: 60 days.
UNUSED_SECONDS = 60 * 24 * 3600
#: The names that `sources.folder_name` gives. No folder of another name is ever removed.
_FOLDER_NAME = re.compile(r"([\w-]+-)?[0-9a-f]{16}")
#: Bytes of the SHA-256 that each file starts with.
_CHECKSUM_BYTES = 32
#: The permissions that let a user other than the owner write.
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_FILE_MODE = 0o644
_FOLDER_MODE = 0o755
_ROOT_USER = 0

#: Where the code lies that came with the install, if any suits this process.
BUILT_FOLDER = sources.BUILT / cpu.key_of(cpu.TARGET)


@functools.cache
def user_folder() -> Path | None:
    """Return the user's cache folder for this target and compiler, or None if there is no home.

    It lies under `NUMBA_CACHE_DIR` if that is set, and may not exist yet.
    """
    name = sources.folder_name(cpu.TARGET.name, ingredients.compiler_digest())
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        return Path(chosen, "fleetmeans", name).resolve()
    import platformdirs  # not needed after a full install

    try:
        root = platformdirs.user_cache_path("fleetmeans", appauthor=False)
    except RuntimeError:
        return None
    return (root / name).resolve() if root.is_absolute() else None


def describe_install() -> str:
    """Return words that follow "The kernels": that they came with the install, or why not."""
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
        is_sticky_parent = depth > 0 and status.st_mode & stat.S_ISVTX
        if status.st_mode & _OTHERS_WRITE and not is_sticky_parent:
            return False
        if status.st_uid not in (_ROOT_USER, os.geteuid()):
            return False
    return True


def file_name(key: str) -> str:
    """Return the name of a key's file: the kernel's name and a hash of the key.

    The name for a signature alone is also that of the entry point in the object file.
    """
    dotted_name, _, _ = key.partition("(")
    _, _, name = dotted_name.rpartition(".")
    return f"{name}_{sources.short_digest(key)}"


def _checksum(folder: Traversable, key: str, code: bytes) -> bytes:
    """Return a checksum that also covers the folder and the key, so a misplaced file fails it."""
    return hashlib.sha256(f"{folder.name} {key} ".encode() + code).digest()


def _read(folder: Traversable, key: str) -> bytes | None:
    """Return a key's code from a folder, or None if its checksum is wrong. May raise OSError."""
    stored = (folder / file_name(key)).read_bytes()
    code = stored[_CHECKSUM_BYTES:]
    return code if stored[:_CHECKSUM_BYTES] == _checksum(folder, key, code) else None


def load_built(signature: str) -> bytes | None:
    """Return a signature's code from the install, or None."""
    with contextlib.suppress(OSError):
        return _read(BUILT_FOLDER, signature)
    return None


def load(key: str) -> bytes | None:
    """Return a key's code from the user's cache, or None. Only a private file is trusted."""
    with contextlib.suppress(OSError):
        folder = user_folder()
        if folder is None:
            return None
        file = folder / file_name(key)
        if is_private(folder) and is_private(file):
            with contextlib.suppress(OSError):  # marks both as used
                os.utime(folder)
                os.utime(file)
            return _read(folder, key)
    return None


def write(folder: Path, key: str, code: bytes) -> None:
    """Put a key's code into a folder, in one atomic step."""
    draft = folder / f".{uuid.uuid4().hex}"
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, _FILE_MODE)) as file:
            file.write(_checksum(folder, key, code) + code)
        draft.replace(folder / file_name(key))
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
    """Keep a key's code in the user's cache, if that can be written and is private.

    Nothing is kept if the compiler's files have changed since import, as in an upgrade.
    """
    with contextlib.suppress(OSError):
        folder = user_folder()
        if folder is None:
            return
        if not all(map(sources.unchanged, ingredients.COMPILER)):
            return
        for part in [*reversed(folder.parents), folder]:
            if not part.exists():
                part.mkdir(_FOLDER_MODE, exist_ok=True)
        if is_private(folder):
            write(folder, key, code)
            _remove_unused(folder)
