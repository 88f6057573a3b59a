"""Compare two commits with asv, and fail if the second is slower, larger or does more work.

    python -m benchmarks.compare main HEAD

Timings on a shared machine drift, so whatever `asv continuous` flags is measured again, and counts
only if it is flagged every time. Progress goes to stderr, and a summary in Markdown to stdout.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.asv_suite.cases import DENSE, SPARSE, TINY

ASV = [sys.executable, "-m", "asv"]
CONFIRMATIONS = 2
BOTH = f"'({DENSE}|{SPARSE})'"
#: Whole calls, their memory, the first call, the kernels and the counts of their work.
DEFAULT = [
    rf"Jobs\.time_job\('(fit|minibatch|partial_fit|bisecting)', {BOTH}",
    rf"Jobs\.time_job\('(predict|predict_one|transform)', {BOTH}",
    rf"Jobs\.time_job\('(fit|restarts)', '{TINY}'",
    rf"Jobs\.track_allocated\('(fit|minibatch|predict)', {BOTH}",
    r"Startup\.time_first_call",
    r"Kernel\.time_kernel\('assign'",
    rf"Kernel\.time_kernel\('(update|seed)', {BOTH}",
    rf"Counts\.track_(screened|rechecked)\({BOTH}",
]


def commit(name):
    """Return the hash of a commit, or say how to get it."""
    command = ["git", "rev-parse", "--quiet", "--verify", f"{name}^{{commit}}"]
    if (found := subprocess.run(command, stdout=subprocess.PIPE, text=True)).returncode:
        branch = f"--depth=1 origin {name.removeprefix('origin/')}:{name}"
        wanted = "--unshallow" if re.search("[~^]", name) else branch
        sys.exit(f"This checkout has no commit {name}. Fetch it with\n    git fetch {wanted}")
    return found.stdout.strip()


def measure(base, head, patterns, factor):
    """Run the benchmarks on both commits, in turns. Return each one's mark, values and ratio."""
    command = [*ASV, "continuous", "--interleave-rounds", "--no-only-changed", "--show-stderr"]
    command += [f"--factor={factor}", *(f"--bench={pattern}" for pattern in patterns), base, head]
    lines, rows = [], {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as asv:
        for line in asv.stdout:
            lines.append(line)
            if re.match(r"(\[ *[\d.]+%\] )?·+ ([A-Z]|\w+\.[A-Z])", line):
                print(line, end="", file=sys.stderr, flush=True)
            elif re.match(r"\| [-+!x~ ] ", line):
                mark, *values, name = (cell.strip() for cell in line.split("|")[1:-1])
                if set(values) != {"n/a"}:  # which were not selected
                    rows[name] = mark, *values
    if not rows:
        sys.exit("".join(lines))
    return rows


def worse_of(rows):
    """Return the rows of what has got worse, or fails now."""
    return {name: row for name, row in rows.items() if row[0] in ("+", "!")}


def table(rows):
    lines = [f"| `{name}` | {' | '.join(row[1:])} |" for name, row in rows.items()]
    return "\n".join(["| Benchmark | Before | After | Ratio |", "|---|---|---|---|", *lines])


def summary(base, head, rows):
    worse = worse_of(rows)
    verdict = (
        f"{len(worse)} of {len(rows)} got worse.\n\n{table(worse)}"
        if worse
        else "Nothing got worse."
    )
    everything = f"<details><summary>All benchmarks</summary>\n\n{table(rows)}\n\n</details>"
    return f"## Speed of {head[:8]} beside {base[:8]}\n\n{verdict}\n\n{everything}\n"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("base")
    parser.add_argument("head", nargs="?", default="HEAD")
    parser.add_argument("--bench", action="append", help="a regular expression for asv")
    parser.add_argument("--factor", type=float, default=1.15, help="the ratio that counts as worse")
    parser.add_argument("--summary", type=Path, help="a file to write the summary to as well")
    args = parser.parse_args()
    base, head = commit(args.base), commit(args.head)
    subprocess.run([*ASV, "machine", "--yes"], check=True, stdout=subprocess.DEVNULL)
    rows = measure(base, head, args.bench or DEFAULT, args.factor)
    for _ in range(CONFIRMATIONS):
        if worse := worse_of(rows):
            print(f"Measuring {len(worse)} again", file=sys.stderr, flush=True)
            again = measure(base, head, map(re.escape, worse), args.factor)
            rows |= {name: again[name] for name in worse}
    print(text := summary(base, head, rows))
    if args.summary:
        args.summary.write_text(text, "utf-8")
    sys.exit(bool(worse_of(rows)))


if __name__ == "__main__":
    main()
