"""`python -m fleetmeans`: work on files, a demonstration, this machine, and patched scripts."""

import argparse
import functools
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Sequence

import numpy as np
import sklearn.cluster
from sklearn.datasets import load_digits

import fleetmeans
from fleetmeans._ecosystem import runner
from fleetmeans._storage.commands import add_fit_arguments, add_label_arguments, fit, label
from fleetmeans.engine.plan.dense import plan_dense
from fleetmeans.engine.plan.plans import Shape
from fleetmeans.engine.runtime.memory import default_budget
from fleetmeans.engine.runtime.team import allowed_threads
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.library import LIBRARY
from fleetmeans_kernels.runtime.loader import TargetError, check_target

#: The rows, features and centers that `info` plans for by default.
DEFAULT_SHAPE = 100_000, 128, 256
#: The passes of a fit with the default `max_iter`: 300 iterations, and the last labeling.
DEFAULT_PASSES = 301


def shifted_digits() -> Array:
    """Return scikit-learn's 1,797 handwritten digits, each at 25 offsets of up to two pixels."""
    framed = np.pad(load_digits().images, ((0, 0), (2, 2), (2, 2)))
    windows = np.lib.stride_tricks.sliding_window_view(framed, (8, 8), axis=(1, 2))
    return windows.reshape(-1, 64).astype(np.float64)


def demo() -> None:
    """Cluster handwritten digits beside scikit-learn."""
    X = shifted_digits()
    k = 100
    print(f"{len(X):,} shifted handwritten digits of {X.shape[1]} pixels, k={k}")
    seconds = {}
    for name, library in ("fleetmeans", fleetmeans), ("scikit-learn", sklearn.cluster):
        model = library.KMeans(k, random_state=0)
        best = min(timeit.repeat(functools.partial(model.fit, X), number=1, repeat=2))
        seconds[name] = best
        print(f"{name:13}{best:7.3f} s   inertia {model.inertia_:,.1f}   {model.n_iter_} steps")
    print("Whole-number pixels tie often, and rounding breaks ties differently in the two.")
    print(f"fleetmeans was {seconds['scikit-learn'] / seconds['fleetmeans']:.1f} times as fast")


def warmup() -> None:
    """Compile all kernels into the cache of an editable install. Any other install has them."""
    if LIBRARY is not None:
        print("The kernels came with the install, so there is nothing to compile.")
        return
    from fleetmeans_kernels.compiler.ahead import fill_cache

    start = time.perf_counter()
    fill_cache(cpu.TARGET)
    print(f"Ready after {time.perf_counter() - start:.0f} s.")


def _describe_kernels() -> str:
    """Return where the kernels are. Raise `TargetError` if an install has none for this CPU."""
    if LIBRARY is not None:
        check_target()
        return f"installed for {', '.join(target.name for target in cpu.installed_targets())}"
    from fleetmeans_kernels.compiler.cache import usable_folder

    try:
        folder = usable_folder()
    except OSError as error:
        return f"compiled on demand. {error}"
    return f"compiled on demand; {len(list(folder.iterdir()))} are in {folder}"


def info(shape: Sequence[int] = ()) -> None:
    """Print the target, where its kernels are, the threads, and the plan for dense float32 rows."""
    n, d, k = shape or DEFAULT_SHAPE
    # The second d is the number of values in an average row.
    job = Shape("dense", n, d, k, d, passes=DEFAULT_PASSES, algorithm="auto")
    best = cpu.usable_targets()[0]
    better = "" if best == cpu.TARGET else f" (this CPU also runs {best.name})"
    print(f"fleetmeans   {fleetmeans.__version__}")
    print(f"target       {cpu.TARGET.name}{better}")
    print(f"int8 screen  {cpu.INT8_DOT.name if cpu.INT8_DOT else 'none: float32 tiles only'}")
    print(f"kernels      {_describe_kernels()}")
    print(f"threads      {allowed_threads()}")
    input_bytes = n * d * np.dtype(np.float32).itemsize
    print(f"plan         {plan_dense(job, default_budget(input_bytes))}")


def run(script: str, arguments: list[str], module: bool) -> None:
    """Run a script or a module with scikit-learn's clustering patched to run on fleetmeans."""
    # What stood between "python" and "fleetmeans" on the command line.
    before = sys.orig_argv[1 : -len(sys.argv)]
    flags = before[:-1] if before[-1:] == ["-m"] else []  # the interpreter's own, such as -O
    kind = "module" if module else "script"
    # The file `runner` runs the program in a new interpreter, which has not loaded NumPy yet.
    command = [sys.executable, *flags, runner.__file__, kind, script, *arguments]
    if sys.platform == "win32":  # which cannot replace a process
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def main() -> None:
    """Run the command that the arguments name."""
    parser = argparse.ArgumentParser(prog="python -m fleetmeans", description=fleetmeans.__doc__)
    parser.set_defaults(command=demo)
    commands = parser.add_subparsers(title="commands (default: demo)")
    parsers = {}
    for command in demo, fit, label, warmup, info, run:
        name = command.__name__
        parsers[name] = commands.add_parser(name, help=command.__doc__)
        parsers[name].set_defaults(command=command)
    add_fit_arguments(parsers["fit"])
    add_label_arguments(parsers["label"])
    parsers["info"].add_argument("--shape", nargs=3, type=int, metavar=("ROWS", "FEATURES", "K"))
    parsers["run"].add_argument("-m", "--module", action="store_true", help="script names a module")
    parsers["run"].add_argument("script")
    parsers["run"].add_argument("arguments", nargs=argparse.REMAINDER)
    arguments = vars(parser.parse_args())
    if "script" in arguments:  # argparse drops a "--" that follows it
        arguments["arguments"] = sys.argv[sys.argv.index(arguments["script"], 2) + 1 :]
    chosen = arguments.pop("command")
    try:
        chosen(**arguments)
    except (ValueError, OSError, TargetError) as error:  # whose messages name the cause
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
