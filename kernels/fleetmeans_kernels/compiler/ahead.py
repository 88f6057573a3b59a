"""Compiling the signatures of `signatures.txt` ahead of their use, on all cores.

`python -m fleetmeans_kernels.compiler.ahead FOLDER` builds for this process's target into a
subfolder of FOLDER. Without a folder, it fills the user's cache with what is missing.
"""

import functools
import importlib
import itertools
import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fleetmeans_kernels.runtime import cache, sources
from fleetmeans_kernels.runtime.loader import Compiled
from fleetmeans_kernels.runtime.signatures import registered

#: More processes than this would only wait for the largest kernels, and each takes 300 MB.
MAX_PROCESSES = 16


def _kernel_name(signature: str) -> str:
    """Return the dotted name that a signature has before its arguments."""
    return signature.partition("(")[0]


@functools.cache
def _import_kernels() -> None:
    """Import every module of kernels, since the bodies of a generic helper may lie in any."""
    for module in sources.MODULES:
        if ".compiler." not in module:
            importlib.import_module(module.removesuffix(".__init__"))


def kernel_of(signature: str) -> Compiled:
    """Return the kernel that a signature names."""
    _import_kernels()
    module, _, name = _kernel_name(signature).rpartition(".")
    return getattr(importlib.import_module(f"{sources.PACKAGE}.{module}"), name)


def _compile(signatures: list[str]) -> list[bytes]:
    """Compile some signatures in this process, and return their object files."""
    return [kernel_of(signature).compile(signature) for signature in signatures]


def compile_all(signatures: list[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each signature with its object file.

    All signatures of one kernel go to the same process, since they share lowered helpers.
    """
    groups = [list(group) for _, group in itertools.groupby(sorted(signatures), _kernel_name)]
    groups.sort(key=lambda group: -sum(map(len, group)))  # the longest text first, as the slowest
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    processes = min(cores, MAX_PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        for group, codes in zip(groups, pool.map(_compile, groups), strict=True):
            yield from zip(group, codes, strict=True)


def main(folder: str | None = None) -> None:
    """Build into a folder or the user's cache. What the install or the cache has is reused."""
    stored = {}
    missing = []
    for signature in registered():
        code = kernel_of(signature).stored(signature)
        if code:
            stored[signature] = code
        else:
            missing.append(signature)
    compiled = compile_all(missing)
    if folder is None:
        for signature, code in compiled:
            cache.save(kernel_of(signature).cache_key(signature), code)
        return
    target_folder = Path(folder, cache.BUILT_FOLDER.name)
    target_folder.mkdir(parents=True)
    for signature, code in itertools.chain(stored.items(), compiled):
        cache.write(target_folder, signature, code)


if __name__ == "__main__":
    main(*sys.argv[1:])
