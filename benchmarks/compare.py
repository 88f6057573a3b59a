"""Compare two commits, and fail if the second is slower, larger or does more work.

    python -m benchmarks.compare main HEAD
    python -m benchmarks.compare HEAD .        the files as they are now

Both run on this CPU's best target and on AVX2, or only on FLEETMEANS_TARGET if that is set. They
take turns, since a shared machine drifts. Whatever looks worse is measured again in new processes,
until three measurements agree. Progress goes to stderr, and a summary in Markdown to stdout.
"""

import argparse
import ast
import math
import os
import re
import statistics
import subprocess
import sys
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.sides import ROOT, WORKING_TREE, Entry, Side

#: Turns of each side for a time: at first, and when it is measured again.
TURNS, CONFIRMING_TURNS = 5, 9
#: A suspect is measured again until so many measurements agree.
AGREEING = 3
#: Bytes by which memory may grow in any case.
SPARE_BYTES = 1e6
PUBLIC = "calls.Calls."
#: Public calls with their memory, each scan, the other kernels and the counts of their work.
DEFAULT = [
    rf"^{PUBLIC}time_call",
    rf"^{PUBLIC}track_allocated\('(KMeans.fit|MiniBatchKMeans.fit|KMeans.predict),",
    r"^scans\.",
    r"Kernel\.time_kernel\('update', '(mixture-n50000-d128-k256|documents-n20000-d30000-k64)'",
    r"Counts\.track_(screened|rechecked)\('(mixture-n50000-d128-k256|documents-n20000-d30000-k64)'",
    r"Startup\.time_with_kernels\('dense'",
]


class Result(NamedTuple):
    """One entry on both sides. A value is None where it does not run."""

    before: float | None
    after: float | None
    ratio: float
    error: str = ""  # why it does not run after the change


def commit(name):
    """Return the hash of a commit, or say how to get it."""
    if name == WORKING_TREE:
        return name
    command = ["git", "rev-parse", "--quiet", "--verify", f"{name}^{{commit}}"]
    if (found := subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)).returncode:
        branch = f"--depth=1 origin {name.removeprefix('origin/')}:{name}"
        wanted = "--unshallow" if re.search("[~^]", name) else branch
        sys.exit(f"This checkout has no commit {name}. Fetch it with\n    git fetch {wanted}")
    return found.stdout.strip()


def targets():
    """Return the names of the targets to compare on."""
    if chosen := os.environ.get("FLEETMEANS_TARGET"):
        return [chosen]
    from fleetmeans_kernels.runtime import cpu  # which the sides' processes must not inherit

    best, *others = (target.name for target in cpu.usable_targets())
    return [best, "avx2"] if "avx2" in others else [best]


def _failure(side, entry):
    """Set an entry up on a side. Return why it does not run there, or nothing."""
    try:
        side.prepare(entry)
    except BrokenExecutor:
        sys.exit(f"A process has died in {entry.name}.")
    except Exception as error:
        return repr(error)
    return ""


def _ratio(before, after, unit):
    if after == before or (unit == "bytes" and 0 < after - before < SPARE_BYTES):
        return 1.0
    return after / before if before else math.inf


def measure(base, head, entry, turns):
    """Return an entry's result on two sides, which take turns at going first."""
    base_error, head_error = _failure(base, entry), _failure(head, entry)
    if base_error:
        return Result(None, None if head_error else head.sample(entry), 1.0)
    if head_error:
        return Result(base.sample(entry), None, math.inf, head_error)
    befores, afters = [], []
    order = [(base, befores), (head, afters)]
    for _ in range(turns if entry.unit == "seconds" else 1):
        for side, values in order:
            values.append(side.sample(entry))
        order.reverse()
    ratios = [_ratio(*pair, entry.unit) for pair in zip(befores, afters, strict=True)]
    return Result(*map(statistics.median, (befores, afters, ratios)))


def middle_of(results):
    """Return the result with the median ratio."""
    return sorted(results, key=lambda result: result.ratio)[(len(results) - 1) // 2]


def is_suspect(results, factor):
    """Tell whether an entry is to be measured again: it has looked worse, or nearly so."""
    worse = sum(result.ratio > factor for result in results)
    if max(worse, len(results) - worse) >= AGREEING:
        return False
    return max(result.ratio for result in results) > math.sqrt(factor)


def title_of(entry):
    """Return a public call's own words, or else the benchmark's name."""
    if entry.function.startswith((PUBLIC, "scans.")):
        return ast.literal_eval(entry.parameters[0]) + ", memory" * (entry.unit == "bytes")
    return entry.name


def compare_on(target, commits, patterns, factor):
    """Return the result of each entry that matches, on one target."""
    results: dict[Entry, list[Result]] = {}
    while not results or (entries := [one for one in results if is_suspect(results[one], factor)]):
        with Side(commits[0], target) as base, Side(commits[1], target) as head:
            turns = CONFIRMING_TURNS if results else TURNS
            if not results:
                entries = list(dict.fromkeys(head.select(patterns) + base.select(patterns)))
            if not entries:
                sys.exit("No benchmark has such a name.")
            for number, entry in enumerate(entries, 1):
                stage = f"{target}{', again' * (entry in results)}, {number} of {len(entries)}"
                print(f"[{stage}] {title_of(entry)}", end="", file=sys.stderr, flush=True)
                results.setdefault(entry, []).append(result := measure(base, head, entry, turns))
                print(f": {result.ratio:.2f}x", file=sys.stderr, flush=True)
    return {(target, entry): middle_of(each) for entry, each in results.items()}


def with_unit(value, unit):
    """Return a value as text, in a unit that suits its size."""
    if value is None:
        return "does not run"
    if unit == "bytes":
        return f"{value / 1e6:,.1f} MB"
    if unit != "seconds":
        return f"{value:,.6g} {unit}"
    scale, name = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {name}"


def table(results):
    """Return some results as a table in Markdown."""
    lines = ["| Call or benchmark | Target | Before | After | Ratio |", "|---|---|---|---|---|"]
    for (target, entry), result in results.items():
        before, after = (with_unit(value, entry.unit) for value in result[:2])
        ratio = "" if None in result[:2] else f"{result.ratio:.2f}x"
        lines.append(
            f"| `{title_of(entry)}` | {target} | {before} | {result.error or after} | {ratio} |"
        )
    return "\n".join(lines)


def worse_of(results, factor):
    """Return what has got worse or fails now: the public calls first, and the worst first."""
    worse = [(key, result) for key, result in results.items() if result.ratio > factor]
    return dict(
        sorted(worse, key=lambda one: (not one[0][1].function.startswith(PUBLIC), -one[1].ratio))
    )


def summary(commits, results, factor):
    """Return the report in Markdown."""
    base, head = ("the working tree" if one == WORKING_TREE else one[:8] for one in commits)
    verdict = f"Nothing got worse by more than {factor}x, of {len(results)} measurements."
    if worse := worse_of(results, factor):
        (target, entry), result = next(iter(worse.items()))
        before, after = (with_unit(value, entry.unit) for value in result[:2])
        change = "fails" if result.error else f"went from {before} to {after}"
        verdict = (
            f"`{title_of(entry)}` {change} on {target}. In all, {len(worse)} of {len(results)} "
            f"measurements got worse.\n\n{table(worse)}"
        )
    everything = f"<details><summary>All measurements</summary>\n\n{table(results)}\n\n</details>"
    return f"## Speed of {head} beside {base}\n\n{verdict}\n\n{everything}\n"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("base")
    parser.add_argument("head", nargs="?", default="HEAD")
    parser.add_argument("--bench", action="append", help="a regular expression for asv's names")
    parser.add_argument("--factor", type=float, default=1.1, help="the ratio that counts as worse")
    parser.add_argument("--summary", type=Path, help="a file to write the summary to as well")
    args = parser.parse_args()
    commits, results = (commit(args.base), commit(args.head)), {}
    for target in targets():
        results |= compare_on(target, commits, args.bench or DEFAULT, args.factor)
    print(text := summary(commits, results, args.factor))
    if args.summary:
        args.summary.write_text(text, "utf-8")
    sys.exit(bool(worse_of(results, args.factor)))


if __name__ == "__main__":
    main()
