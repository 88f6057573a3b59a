"""The two steps of EM for a Gaussian mixture, with lanes across rows, in float64.

Rows are cut into fixed chunks, each with moments of its own, so no thread count changes a bit.
Moments are taken about the current means, so an offset costs no digits.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd.vector import (
    get,
    get_f64,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    total,
)

#: Rows in hand at a time.
BLOCK = 8 * LANES
#: exp is zero below this.
UNDERFLOW = -745.0


class Components(NamedTuple):
    """Row x has the log density constant[j] - |factors[j] (x - means[j])|^2 / 2 in component j."""

    means: Array  # (k, d)
    factors: Array  # (k, d, d) lower triangles or, if `diagonal`, (k, d, 1)
    constant: Array  # (k,): with the log of the component's weight
    diagonal: bool


class Moments(NamedTuple):
    """Each chunk's sums over its rows, weighted by their responsibilities. Empty if unwanted."""

    mass: Array  # (chunks, k)
    first: Array  # (chunks, k, d)
    second: Array  # (chunks, k, d, d) lower triangles, or (chunks, k, d, 1)


class Scratch(NamedTuple):
    """One thread's rows in hand, feature by feature."""

    columns: Array  # (d, BLOCK)
    gaps: Array  # (d + 1, BLOCK): to one mean; then one of those times the responsibilities
    shares: Array  # (k, BLOCK): log densities, then responsibilities


@inlined
def _center_on(parts: Components, j: int, scratch: Scratch) -> None:
    d = parts.means.shape[1]
    for f in range(d):
        for at in range(f * BLOCK, (f + 1) * BLOCK, LANES):
            store(scratch.gaps, at, load(scratch.columns, at) - get(parts.means, j * d + f))


@inlined
def _log_densities(parts: Components, j: int, scratch: Scratch) -> None:
    _, d, width = parts.factors.shape
    for r in range(0, BLOCK, 2 * LANES):
        squares0 = squares1 = splat(0.0)
        for f in range(d):
            y0 = y1 = splat(0.0)
            first = f if parts.diagonal else 0
            for g in range(first, f + 1):
                factor = get(parts.factors, (j * d + f) * width + g - first)
                y0 = multiply_add(load(scratch.gaps, g * BLOCK + r), factor, y0)
                y1 = multiply_add(load(scratch.gaps, g * BLOCK + r + LANES), factor, y1)
            squares0, squares1 = multiply_add(y0, y0, squares0), multiply_add(y1, y1, squares1)
        store(scratch.shares, j * BLOCK + r, multiply_add(squares0, -0.5, parts.constant[j]))
        store(
            scratch.shares, j * BLOCK + r + LANES, multiply_add(squares1, -0.5, parts.constant[j])
        )


@inlined
def _normalize(shares: Array, r: int) -> float:
    """Turn row r's log densities into responsibilities, and return its log likelihood."""
    top, whole = -np.inf, 0.0
    for at in range(r, shares.size, BLOCK):
        top = maximum(get(shares, at), top)
    for at in range(r, shares.size, BLOCK):
        below = get(shares, at) - top
        store(shares, at, np.exp(below) if below > UNDERFLOW else 0.0)
        whole += get(shares, at)
    for at in range(r, shares.size, BLOCK):
        store(shares, at, get(shares, at) * (1 / whole))
    return top + np.log(whole)


@inlined
def _dot(a: Array, a_row: int, b: Array, b_row: int) -> float:
    sums = splat(0.0)
    for r in range(0, BLOCK, LANES):
        sums = multiply_add(load(a, a_row * BLOCK + r), load(b, b_row * BLOCK + r), sums)
    return total(sums)


@inlined
def _add_moments(parts: Components, moments: Moments, chunk: int, j: int, scratch: Scratch) -> None:
    d, gaps, shares = parts.means.shape[1], scratch.gaps, scratch.shares
    for r in range(0, BLOCK, LANES):
        moments.mass[chunk, j] += total(load(shares, j * BLOCK + r))
    for f in range(d):
        for r in range(0, BLOCK, LANES):
            store(gaps, d * BLOCK + r, load(gaps, f * BLOCK + r) * load(shares, j * BLOCK + r))
        moments.first[chunk, j, f] += _dot(gaps, f, shares, j)
        first = f if parts.diagonal else 0
        for g in range(first, f + 1):
            moments.second[chunk, j, f, g - first] += _dot(gaps, d, gaps, g)


@kernel
def expect(
    queue: Array,
    rows: DenseRows,
    parts: Components,
    chunks: int,
    given: bool,
    shares: Array,
    likelihood: Array,
    moments: Moments,
    scratch: Scratch,
) -> None:
    """Write each row's log `likelihood`, and add to the `moments`. The queue counts chunks.

    `shares` (n, k) gets the responsibilities unless it is empty; if they are `given`, it holds
    them.
    """
    (n, d), k = rows.values.shape, parts.constant.size
    while True:
        chunk, end = claim(queue)
        if chunk >= end:
            return
        last = n * (chunk + 1) // chunks
        for first in range(n * chunk // chunks, last, BLOCK):
            if stopped(queue):
                return
            count = minimum(BLOCK, last - first)
            for r in range(count):
                for f in range(d):
                    store(scratch.columns, f * BLOCK + r, get_f64(rows.values, (first + r) * d + f))
            for j in range(0 if given else k):
                _center_on(parts, j, scratch)
                _log_densities(parts, j, scratch)
            for r in range(BLOCK):
                if r >= count or given:
                    for j in range(k):
                        store(
                            scratch.shares,
                            j * BLOCK + r,
                            shares[first + r, j] if r < count else 0.0,
                        )
                    continue
                store(likelihood, first + r, _normalize(scratch.shares, r))
                for j in range(k if shares.size else 0):
                    store(shares, (first + r) * k + j, get(scratch.shares, j * BLOCK + r))
            for j in range(k if moments.mass.size else 0):
                _center_on(parts, j, scratch)
                _add_moments(parts, moments, chunk, j, scratch)
