"""A side of a comparison: a process that runs this checkout's benchmarks on one commit's code.

Nothing is built or installed. The commit's sources are unpacked and imported, and its kernels come
from the user's cache, which all commits share.
"""

import ast
import contextlib
import importlib
import io
import itertools
import logging
import multiprocessing
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from asv_runner.discovery import disc_benchmarks

ROOT = Path(__file__).parents[1]
#: Stands for the files as they are now, in place of a commit.
WORKING_TREE = "."
PUBLIC = "calls.Calls."
FOLDERS = "src", "kernels"
#: Seconds for which one turn repeats a short benchmark.
TURN_SECONDS = 0.04
#: Commits from before `FLEETMEANS_TARGET` are held to AVX2 by these settings of Numba.
NUMBA_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2"}


class Entry(NamedTuple):
    """One benchmark of the asv suite, with one choice of its parameters."""

    function: str
    index: int
    parameters: tuple[str, ...]  # as `repr` gives them
    unit: str

    @property
    def name(self):
        return f"{self.function}({', '.join(self.parameters)})"

    @property
    def title(self):
        """The words for a public call or a scan, or else the name."""
        if not self.function.startswith((PUBLIC, "scans.")):
            return self.name
        words = ast.literal_eval(self.parameters[0])
        return f"{words}, memory" if self.unit == "bytes" else words

    def matches(self, pattern):
        """Tell whether a text is the name or the title, or a regular expression for the name."""
        try:
            return pattern in (self.name, self.title) or bool(re.search(pattern, self.name))
        except re.error:
            return False


# In a side's process

_benchmarks = {}
_current = None


def _discover():
    warnings.simplefilter("ignore")
    logging.getLogger("fleetmeans").setLevel(logging.ERROR)
    sys.path.insert(0, str(ROOT / "benchmarks"))
    importlib.import_module("fleetmeans")  # whose errors are not to be ignored
    # The benchmarks of the engine's parts cannot be imported on a commit with other parts.
    with contextlib.redirect_stderr(io.StringIO()):
        found = disc_benchmarks(str(ROOT / "benchmarks/asv_suite"), ignore_import_errors=True)
        _benchmarks.update({one.name: one for one in found if one.type in ("time", "track")})


def _entries():
    return [
        Entry(name, index, parameters, benchmark.unit)
        for name, benchmark in _benchmarks.items()
        for index, parameters in enumerate(itertools.product(*benchmark.params))
    ]


def _prepare(entry):
    global _current
    if _current:
        _current.do_teardown()
    _current = _benchmarks.get(entry.function)
    if not _current:
        raise ImportError("its module cannot be imported")
    _current.set_param_idx(entry.index)
    if _current.do_setup():
        raise NotImplementedError("it does not apply")


def _sample(entry):
    parameters = list(map(ast.literal_eval, entry.parameters))
    values = []
    start = time.perf_counter()
    while not values or (_current.unit == "seconds" and time.perf_counter() - start < TURN_SECONDS):
        before = time.perf_counter()
        value = _current.func(*parameters)
        values.append(time.perf_counter() - before if _current.type == "time" else value)
    return min(values)


# In the comparing process


def _tree_of(commit):
    """Return the folder that has a commit's sources, and unpack them if it is new."""
    if commit == WORKING_TREE:
        return ROOT
    tree = ROOT / ".asv/commits" / commit
    if not tree.exists():
        archive = subprocess.check_output(["git", "archive", commit, *FOLDERS], cwd=ROOT)
        tree.parent.mkdir(parents=True, exist_ok=True)
        draft = tempfile.mkdtemp(dir=tree.parent)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(draft, filter="data")
        os.rename(draft, tree)
    return tree


class Side:
    """A new process for a commit, held to a target. As a context manager, it ends the process."""

    def __init__(self, commit, target):
        tree = _tree_of(commit)
        paths = [str(tree / folder) for folder in FOLDERS]
        variables = {"FLEETMEANS_TARGET": target, "PYTHONPATH": os.pathsep.join(paths)}
        knows_targets = any(
            "FLEETMEANS_TARGET" in path.read_text("utf-8") for path in tree.glob("kernels/**/*.py")
        )
        if target == "avx2" and not knows_targets:
            variables |= NUMBA_AVX2
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(sys, "path", paths + sys.path),
        ):
            self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._started = self._process.submit(_discover)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.shutdown(cancel_futures=True)

    def _call(self, function, *args):
        self._started.result()
        return self._process.submit(function, *args).result()

    def entries(self):
        """Return the entries of all benchmarks that can be imported on this side."""
        return self._call(_entries)

    def prepare(self, entry):
        """Set an entry up, which compiles what it needs. Raise what that raises."""
        self._call(_prepare, entry)

    def sample(self, entry):
        """Return one value of the entry that was set up last: its best, if it is a time."""
        return self._call(_sample, entry)
