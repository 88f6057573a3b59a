"""The Manhattan distance from each of m source rows to each of n target rows.

A row's *length* here is the sum of its absolute values. `Norm(squares=False)` selects this metric.
"""

from typing import NamedTuple

from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.distance.norms import Norm
from fleetmeans_kernels.families.gaps import summed_gaps
from fleetmeans_kernels.families.panels import fill_square
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector

#: A sparse distance below this share of the two rows' lengths has lost digits to cancellation.
CANCELED = 2.0**-8


class SparseTargets(NamedTuple):
    """The n sparse rows to which distances are measured."""

    rows: SparseRows
    by_term: SparseRows  # their transpose: its row t lists the targets that have term t
    lengths: Array  # (n,) float64: each target's sum of absolute values


@kernel
def manhattan_dense(
    queue: Array, sources: Array, targets: Array, out: Array, square: Array
) -> None:
    """Write the (m, n) distances into `out`. The queue counts pairs of panels.

    `sources` and `targets` are (panels, d, LANES), with a lane for each row. `square` is
    (LANES, LANES) scratch, for the distances from one panel of sources to one of targets.
    """
    m, n = out.shape
    for first, last in claims(queue):
        for pair in range(first, last):
            own = pair % len(sources)
            other = pair // len(sources)
            fill_square(Norm(squares=False), sources, own, targets, other, square)
            for r in range(vector.minimum(m - own * LANES, LANES)):
                at = (own * LANES + r) * n + other * LANES
                for lane in range(vector.minimum(n - other * LANES, LANES)):
                    vector.store(out, at + lane, vector.get(square, r * LANES + lane))


@inlined
def _subtract_overlaps(sources: SparseRows, i: int, by_term: SparseRows, out: Array) -> None:
    """Subtract from `out[i, j]` twice the *overlap* of source i with each target j.

    That is the sum of min(|a|, |b|) over the terms in which they have values a and b of one sign.
    `by_term` is the targets' transpose, so its `terms` are the numbers of targets.
    """
    n = out.shape[1]
    begin, end = entries(sources, i)
    for entry in range(begin, end):
        a = vector.get_f64(sources.values, entry)
        term = vector.get(sources.terms, entry)
        first = vector.get(by_term.starts, term)
        for posting in range(first, vector.get(by_term.starts, term + 1)):
            b = vector.get_f64(by_term.values, posting)
            at = i * n + vector.get(by_term.terms, posting)
            overlap = vector.minimum(abs(a), abs(b)) if (a > 0) == (b > 0) else 0.0
            vector.store(out, at, vector.get(out, at) - 2 * overlap)


@kernel
def manhattan_sparse(
    queue: Array, sources: SparseRows, targets: SparseTargets, out: Array, zeros: Array
) -> None:
    """Write the (m, n) distances into `out`. The queue counts sources.

    A distance is the sum of both rows' lengths, less twice their overlap in the terms that they
    share. Where that cancels, the slower `summed_gaps` adds up the differences term by term.
    `zeros` is its (d,) float64 scratch, which is zero before and after.
    """
    n = out.shape[1]
    for first, last in claims(queue):
        for i in range(first, last):
            begin, end = entries(sources, i)
            length = 0.0
            for entry in range(begin, end):
                length += abs(vector.get_f64(sources.values, entry))
            for j in range(n):
                vector.store(out, i * n + j, length + vector.get(targets.lengths, j))
            _subtract_overlaps(sources, i, targets.by_term, out)
            for j in range(n):
                both_lengths = length + vector.get(targets.lengths, j)
                if vector.get(out, i * n + j) < CANCELED * both_lengths:
                    exact = summed_gaps(sources, i, targets.rows, j, Norm(squares=False), zeros)
                    vector.store(out, i * n + j, exact)
