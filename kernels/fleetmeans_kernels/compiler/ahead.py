"""Compiling all signatures of a target ahead of their use, in several processes."""

import functools
import importlib
import itertools
import multiprocessing
import os
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import joblib

from fleetmeans_kernels.compiler import cache
from fleetmeans_kernels.compiler.on_demand import ObjectFile, object_file
from fleetmeans_kernels.runtime.cpu import Target
from fleetmeans_kernels.runtime.free_memory import resident_room
from fleetmeans_kernels.runtime.library import PACKAGE
from fleetmeans_kernels.runtime.signatures import kernel_of, registered

#: More processes than this would only wait for the largest kernels.
MAX_PROCESSES = 16
#: The most bytes that one process takes.
PROCESS_BYTES = 700_000_000


@functools.cache
def import_kernels() -> None:
    """Import every module of kernels, since the bodies of a generic helper may lie in any."""
    for module in pkgutil.walk_packages(importlib.import_module(PACKAGE).__path__, f"{PACKAGE}."):
        if ".compiler." not in module.name:
            importlib.import_module(module.name)


def _object_files(signatures: list[str]) -> list[ObjectFile]:
    """Return the code of some signatures, for this process's target."""
    import_kernels()
    return [object_file(kernel_of(signature), signature) for signature in signatures]


def count_processes() -> int:
    """Return how many processes the cores and the memory allow, within a container's limits."""
    return max(min(joblib.cpu_count(), resident_room() // PROCESS_BYTES, MAX_PROCESSES), 1)


def compile_all(target: Target) -> list[ObjectFile]:
    """Return the code of all registered signatures for a target.

    All signatures of one kernel go to the same process, since they share lowered helpers.
    """
    groups = [list(group) for _, group in itertools.groupby(registered(target), kernel_of)]
    groups.sort(key=lambda group: -sum(map(len, group)))  # the longest text first, as the slowest
    # A process reads its target as it starts. NumPy's BLAS would start a thread for each core.
    variables = {"FLEETMEANS_TARGET": target.name, "OPENBLAS_NUM_THREADS": "1"}
    context = multiprocessing.get_context("spawn")
    with (
        mock.patch.dict(os.environ, variables),
        ProcessPoolExecutor(count_processes(), context) as pool,
    ):
        return list(itertools.chain.from_iterable(pool.map(_object_files, groups)))


def fill_cache(target: Target) -> None:
    """Compile what the cache lacks for a target. Raise OSError if the cache cannot keep it."""
    cache.usable_folder()
    for _, _, cache_error in compile_all(target):
        if cache_error:
            raise cache_error
