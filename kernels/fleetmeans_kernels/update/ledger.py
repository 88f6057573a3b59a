"""What dense and sparse sums share: finding the rows that moved, and each cluster's ledger."""

import numpy as np

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.masks import append_bits
from fleetmeans_kernels.simd.vector import (
    differs,
    get,
    holds_float32,
    load,
    maximum,
    store,
)

#: A ledger's columns: the members of positive weight, their weight and their weighted squared
#: distance from the cluster's anchor; then the last two for all rows that have left.
COUNT, WEIGHT, SQUARE, WEIGHT_LEFT, SQUARE_LEFT, LEDGER = range(6)
#: A sum is built anew when what has passed through it is this many times what it holds, in weight
#: or in squared size. The residue of the differences then stays below about 2^-40 of the spread.
WEIGHT_RESIDUE, SQUARE_RESIDUE = 2.0**12, 2.0**24
#: The rows of an update's report: each center's squared SHIFT, and its members' inertia to their
#: plain mean (SCATTER), to the old center (INERTIA) and to the new one (SETTLED, or NaN).
#: LENGTH is what the cosine metric has divided a dense mean by, or zero if it has no direction.
SHIFT, SCATTER, INERTIA, SETTLED, LENGTH, REPORT = range(6)
#: Below this share of the squared sizes, their difference says too little of the inertia.
CANCELLED = 1e-3


@inlined
def list_moves(labels: Array, counted: Array, first: int, last: int, out: Array) -> tuple[int, int]:
    """List rows from `first` on whose label is not the cluster that they are counted in.

    Stops at `last` or when `out` is full, and returns the next row and the count.
    """
    count = 0
    while first + LANES <= last and count + LANES <= out.size:
        mask = differs(load(labels, first), load(counted, first))
        count = append_bits(mask, first, out, count)
        first += LANES
    while first < last and count < out.size:
        store(out, count, first)
        count += get(labels, first) != get(counted, first)
        first += 1
    return first, count


@inlined
def book(ledger: Array, cluster: int, weight: float, square: float) -> None:
    """Enter a row that joins a cluster or, with a negative weight, leaves it."""
    at = cluster * LEDGER
    store(ledger, at + COUNT, get(ledger, at + COUNT) + (1 if weight > 0 else -1))
    store(ledger, at + WEIGHT, get(ledger, at + WEIGHT) + weight)
    store(ledger, at + SQUARE, get(ledger, at + SQUARE) + weight * square)
    if weight < 0:
        store(ledger, at + WEIGHT_LEFT, get(ledger, at + WEIGHT_LEFT) - weight)
        store(ledger, at + SQUARE_LEFT, get(ledger, at + SQUARE_LEFT) - weight * square)


@inlined
def book_move(ledger: Array, leaves: int, joins: int, weight: float, square: float) -> None:
    """Enter a row that leaves one cluster (-1: none) for another, with its square about zero."""
    if leaves >= 0:
        book(ledger, leaves, -weight, square)
    book(ledger, joins, weight, square)


@inlined
def needs_rebuild(ledger: Array, cluster: int, held: float) -> bool:
    """Tell whether a sum's rounding is too large beside the squared size that it holds."""
    at = cluster * LEDGER
    passed = abs(get(ledger, at + SQUARE)) + get(ledger, at + SQUARE_LEFT)
    # A fresh sum about its heaviest member has passed at most count + 1 times what it holds.
    fine = passed <= maximum(4 * get(ledger, at + COUNT), SQUARE_RESIDUE) * held
    return not fine or get(ledger, at + WEIGHT_LEFT) > WEIGHT_RESIDUE * get(ledger, at + WEIGHT)


@kernel
def flag_rebuilds(ledger: Array, out: Array) -> int:
    """Flag the inexact sums among those that are taken about the origin, and count them."""
    count = 0
    for j in range(out.size):
        out[j] = needs_rebuild(ledger, j, ledger[j, SQUARE])
        count += out[j]
    return count


@inlined
def report_sparse(
    table: TermTable, ledger: Array, j: int, shift: float, explained: float, report: Array
) -> bool:
    """Report on a sum about the origin, whose mean accounts for so much of its squares.

    Returns whether that leaves the inertia in doubt.
    """
    scatter = ledger[j, SQUARE] - explained
    report[SHIFT, j], report[SCATTER, j] = shift, scatter
    report[INERTIA, j] = scatter + ledger[j, WEIGHT] * shift
    report[SETTLED, j] = np.nan if holds_float32(table.values) else scatter
    return scatter < CANCELLED * ledger[j, SQUARE]
