"""Compare two commits, and fail if the second is slower, larger or does more work.

    python -m benchmarks.compare main HEAD
    python -m benchmarks.compare HEAD .        the files as they are now

Both run on this CPU's best target and on AVX2, or only on FLEETMEANS_TARGET if that is set. They
take turns, since a shared machine drifts. Whatever looks worse is measured again in new processes,
until three measurements agree. Progress goes to stderr, and a summary in Markdown to stdout.
"""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.sides import PUBLIC, ROOT, WORKING_TREE, Side

#: Samples of a time that each commit gives in the first measurement.
TURNS = 5
#: Samples in each further measurement of a benchmark that has looked worse.
CONFIRMING_TURNS = 9
#: Such a benchmark is measured again until this many measurements agree.
AGREEING = 3
#: Bytes by which memory may grow in any case.
SPARE_BYTES = 1e6
KERNEL_CASES = "'(mixture-n50000-d128-k256|documents-n20000-d30000-k64)'"
#: Public calls with their memory, each scan, the other kernels and the counts of their work.
DEFAULT = [
    rf"^{PUBLIC}time_call",
    rf"^{PUBLIC}track_allocated\('(KMeans.fit|MiniBatchKMeans.fit|KMeans.predict),",
    r"^scans\.",
    rf"Kernel\.time_kernel\('update', {KERNEL_CASES}",
    rf"Counts\.track_(screened|rechecked)\({KERNEL_CASES}",
    r"Startup\.time_with_kernels\('dense'",
]


class Result(NamedTuple):
    """One entry on both sides. A value is None where it does not run."""

    before: float | None
    after: float | None
    ratio: float
    error: str = ""  # why it does not run after the change, or else before it


def commit(name):
    """Return the hash of a commit, or say how to get it."""
    if name == WORKING_TREE:
        return name
    command = ["git", "rev-parse", "--quiet", "--verify", f"{name}^{{commit}}"]
    found = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if found.returncode:
        branch = f"--depth=1 origin {name.removeprefix('origin/')}:{name}"
        is_branch = not re.search("[~^]|^[0-9a-f]{7,40}$", name)
        wanted = branch if is_branch else "--unshallow"
        sys.exit(f"This checkout has no commit {name}. Fetch it with\n    git fetch {wanted}")
    return found.stdout.strip()


def targets():
    """Return the names of the targets to compare on."""
    try:
        from fleetmeans_kernels.runtime import cpu  # which the sides' processes must not inherit
    except ValueError as error:  # FLEETMEANS_TARGET names none that this CPU runs
        sys.exit(str(error))
    if chosen := os.environ.get("FLEETMEANS_TARGET"):
        return [chosen]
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
    base_error = _failure(base, entry)
    head_error = _failure(head, entry)
    if base_error:
        after = None if head_error else head.sample(entry)
        return Result(None, after, 1.0, head_error or base_error)
    if head_error:
        return Result(base.sample(entry), None, math.inf, head_error)
    befores = []
    afters = []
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


def _selected(base, head, patterns):
    """Return the entries that some patterns match. Exit if one of the patterns matches none."""
    known = list(dict.fromkeys(head.entries() + base.entries()))
    entries = []
    for pattern in patterns:
        found = [entry for entry in known if entry.matches(pattern)]
        if not found:
            names = "\n    ".join(dict.fromkeys(entry.function for entry in known))
            sys.exit(f"No benchmark matches {pattern!r}. There are:\n    {names}")
        entries += found
    return list(dict.fromkeys(entries))


def _measure_each(base, head, entries, turns, stage):
    """Return the result of each entry, and show the progress."""
    results = {}
    for number, entry in enumerate(entries, 1):
        progress = f"{stage}, {number} of {len(entries)}"
        print(f"[{progress}] {entry.title}", end="", file=sys.stderr, flush=True)
        result = measure(base, head, entry, turns)
        results[entry] = result
        outcome = "not judged" if result.before is None else f"{result.ratio:.2f}x"
        print(f": {outcome} {result.error}".rstrip(), file=sys.stderr, flush=True)
    return results


def compare_on(target, commits, patterns, factor):
    """Return the result of each entry that matches, on one target."""
    with Side(commits[0], target) as base, Side(commits[1], target) as head:
        first = _measure_each(base, head, _selected(base, head, patterns), TURNS, target)
    results = {entry: [result] for entry, result in first.items()}
    while suspects := [entry for entry in results if is_suspect(results[entry], factor)]:
        with Side(commits[0], target) as base, Side(commits[1], target) as head:
            again = _measure_each(base, head, suspects, CONFIRMING_TURNS, f"{target}, again")
        for entry, result in again.items():
            results[entry].append(result)
    return {(target, entry): middle_of(each) for entry, each in results.items()}


def with_unit(value, unit):
    """Return a value as text, in a unit that suits its size."""
    if value is None:
        return "does not run"
    if unit == "bytes":
        return f"{value / 1e6:,.1f} MB"
    if unit != "seconds":
        return f"{value:,.6g} {unit}"
    if value >= 1:
        return f"{value:.3g} s"
    if value >= 1e-3:
        return f"{value * 1e3:.3g} ms"
    return f"{value * 1e6:.3g} µs"


def table(results):
    """Return some results as a table in Markdown."""
    lines = ["| Call or benchmark | Target | Before | After | Ratio |", "|---|---|---|---|---|"]
    for (target, entry), result in results.items():
        before = with_unit(result.before, entry.unit)
        after = with_unit(result.after, entry.unit)
        ratio = result.error or f"{result.ratio:.2f}x"
        lines.append(f"| `{entry.title}` | {target} | {before} | {after} | {ratio} |")
    return "\n".join(lines)


def worse_of(results, factor):
    """Return what has got worse or fails now: the public calls first, and the worst first."""

    def rank(key):
        _, entry = key
        return not entry.function.startswith(PUBLIC), -results[key].ratio

    worse = [key for key, result in results.items() if result.ratio > factor]
    return {key: results[key] for key in sorted(worse, key=rank)}


def summary(commits, results, factor):
    """Return the report in Markdown."""
    base, head = ("the working tree" if one == WORKING_TREE else one[:8] for one in commits)
    judged = sum(result.before is not None for result in results.values())
    verdict = f"Nothing got worse by more than {factor}x, of {judged} measurements."
    if worse := worse_of(results, factor):
        (target, entry), result = next(iter(worse.items()))
        before = with_unit(result.before, entry.unit)
        after = with_unit(result.after, entry.unit)
        change = "fails" if result.error else f"went from {before} to {after}"
        verdict = (
            f"`{entry.title}` {change} on {target}. In all, {len(worse)} of {judged} "
            f"measurements got worse.\n\n{table(worse)}"
        )
    if judged < len(results):
        verdict += f"\n\nAnother {len(results) - judged} do not run on {base}, and are not judged."
    everything = f"<details><summary>All measurements</summary>\n\n{table(results)}\n\n</details>"
    return f"## Speed of {head} beside {base}\n\n{verdict}\n\n{everything}\n"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("base")
    parser.add_argument("head", nargs="?", default="HEAD")
    parser.add_argument(
        "--bench", action="append", help="a name or a regular expression; replaces the defaults"
    )
    parser.add_argument("--factor", type=float, default=1.1, help="the ratio that counts as worse")
    parser.add_argument("--summary", type=Path, help="a file to write the summary to as well")
    args = parser.parse_args()
    if args.summary and not args.summary.parent.is_dir():
        parser.error(f"There is no folder {args.summary.parent} for the summary.")
    commits = commit(args.base), commit(args.head)
    results = {}
    for target in targets():
        results |= compare_on(target, commits, args.bench or DEFAULT, args.factor)
    text = summary(commits, results, args.factor)
    print(text)
    if args.summary:
        args.summary.write_text(text, "utf-8")
    if all(result.before is None for result in results.values()):
        sys.exit("Nothing could be judged.")
    sys.exit(bool(worse_of(results, args.factor)))


if __name__ == "__main__":
    main()
