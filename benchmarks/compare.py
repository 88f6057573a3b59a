"""Compare two commits with asv, and fail if the second is slower or does more work.

    python -m benchmarks.compare main HEAD

Timings on a shared machine drift, so whatever `asv continuous` flags is measured again, and counts
only if it is flagged every time.
"""

import argparse
import re
import subprocess
import sys

ASV = [sys.executable, "-m", "asv"]
CONFIRMATIONS = 2


def regressions(base, head, patterns, factor):
    """Run the benchmarks on both commits, in turns. Return the lines of those that got worse."""
    selection = [argument for pattern in patterns for argument in ("--bench", pattern)]
    command = [
        *ASV,
        "continuous",
        "--interleave-rounds",
        "--show-stderr",
        "--factor",
        str(factor),
        *selection,
        base,
        head,
    ]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    rows = [line for line in done.stdout.splitlines() if re.match(r"\| [+!] ", line)]
    if done.returncode and not rows:
        sys.exit(done.stdout)
    return {row.split("|")[-2].strip(): row for row in rows}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("base")
    parser.add_argument("head", nargs="?", default="HEAD")
    parser.add_argument("--bench", default=r"^kernels\.", help="a regular expression for asv")
    parser.add_argument("--factor", type=float, default=1.15, help="the ratio that counts as worse")
    args = parser.parse_args()
    subprocess.run([*ASV, "machine", "--yes"], check=True, stdout=subprocess.DEVNULL)
    worse = regressions(args.base, args.head, [args.bench], args.factor)
    for _ in range(CONFIRMATIONS):
        if worse:
            print(f"Measuring {len(worse)} again", flush=True)
            worse = regressions(args.base, args.head, map(re.escape, worse), args.factor)
    print("\n".join(worse.values()) or "Nothing got worse.")
    sys.exit(bool(worse))


if __name__ == "__main__":
    main()
