"""Compiling the registry's signatures ahead, on all cores.

`python -m fleetmeans_kernels.compiler.ahead FOLDER` builds for this process's target into a
subfolder of that. Without a folder, it fills the user's cache with what is missing.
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
    return [kernel_of(signature).compile(signature) for signature in signatures]


def compile_all(signatures: list[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each signature with its code. A process takes a kernel's together: they share work."""
    groups = [list(some) for _, some in itertools.groupby(sorted(signatures), _kernel_name)]
    groups.sort(key=lambda group: -sum(map(len, group)))  # the largest first
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with ProcessPoolExecutor(
        min(cores, MAX_PROCESSES), multiprocessing.get_context("spawn")
    ) as pool:
        for group, codes in zip(groups, pool.map(_compile, groups), strict=True):
            yield from zip(group, codes, strict=True)


def main(folder: str | None = None) -> None:
    """Build into a folder, or into the user's cache. What the cache has is not compiled again."""
    stored = {one: code for one in registered() if (code := kernel_of(one).stored(one))}
    compiled = compile_all([one for one in registered() if one not in stored])
    if folder is None:
        for signature, code in compiled:
            cache.save(kernel_of(signature).cache_key(signature), code)
        return
    (target := Path(folder, cache.BUILT_FOLDER.name)).mkdir(parents=True)
    for signature, code in itertools.chain(stored.items(), compiled):
        cache.write(target, signature, code)


if __name__ == "__main__":
    main(*sys.argv[1:])
