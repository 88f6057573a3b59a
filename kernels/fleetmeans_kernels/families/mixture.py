"""The two steps of EM for a Gaussian mixture, in float64.

Densities are taken with a lane for each row, and moments with a lane for each feature, over just
the rows that have a share in the component. Rows are cut into fixed chunks, each with moments of
its own, so no thread count changes a bit. Moments are about the current means, so an offset costs
no digits.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.rows import DenseRows, load_first
from fleetmeans_kernels.runtime.cpu import HAS_AVX512, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd.masks import first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    get_f64,
    lane_of,
    lanes_in,
    load,
    load_like,
    load_line,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    wider,
    zeros_like,
)

#: Rows in hand at a time, and the room for them: an odd number of lines, which spares the cache.
BLOCK, PITCH = 8 * LANES, 8 * LANES + 8
#: exp is zero below this.
UNDERFLOW = -745.0
#: A responsibility below this is lost in the rounding of even an empty component's mass.
NEGLIGIBLE = 1e-40
#: The float64 in a cache line, and the lines of a matrix that one tile works on.
LINE, TILE = 8, 4


class Components(NamedTuple):
    """Row x has the log density constant[j] - |factors[j] (x - means[j])|^2 / 2 in component j."""

    means: Array  # (k, d)
    #: (k, d, d) lower triangles, or (1, d, d) if they are tied; or, if `diagonal`, (k, d, 1).
    factors: Array
    constant: Array  # (k,): with the log of the component's weight
    diagonal: bool


class Moments(NamedTuple):
    """Each chunk's sums over its rows, weighted by their responsibilities. Empty if unwanted.

    `width` is d rounded up to whole lines.
    """

    mass: Array  # (chunks, k)
    first: Array  # (chunks, k, width)
    #: For each chunk and factor, (width, width) of which the lower triangle counts; or (1, width).
    second: Array


class Scratch(NamedTuple):
    """One thread's rows in hand."""

    columns: Array  # (d, PITCH): feature by feature
    gaps: Array  # (d, PITCH): the same, less one mean
    shares: Array  # (k, PITCH): log densities, then responsibilities
    #: (2, BLOCK, width + LINE): a component's rows less its mean; and those times their shares.
    rows: Array


@inlined
def _tile(
    vectors: Array,
    at: int,
    step: int,
    scalars: Array,
    starts: Any,
    stride: int,
    count: int,
    zeros: Any,
) -> Any:
    """Return four sums over `count` terms, each of a vector times one of four scalars."""
    sum0 = sum1 = sum2 = sum3 = zeros
    for term in range(count):
        vector, shift = load_like(vectors, at + term * step, zeros), term * stride
        sum0 = multiply_add(vector, get(scalars, starts[0] + shift), sum0)
        sum1 = multiply_add(vector, get(scalars, starts[1] + shift), sum1)
        sum2 = multiply_add(vector, get(scalars, starts[2] + shift), sum2)
        sum3 = multiply_add(vector, get(scalars, starts[3] + shift), sum3)
    return sum0, sum1, sum2, sum3


@inlined
def _full_squares(parts: Components, j: int, r: int, scratch: Scratch, zeros: Any) -> Any:
    d, squares = parts.means.shape[1], zeros
    for f in range(d):
        gaps = load_like(scratch.columns, f * PITCH + r, zeros) - get(parts.means, j * d + f)
        store(scratch.gaps, f * PITCH, gaps)
    factor = minimum(j, parts.factors.shape[0] - 1)
    for f in range(0, d, TILE):
        at, left = (factor * d + f) * d, d - f
        starts = at, at + d * (left > 1), at + 2 * d * (left > 2), at + 3 * d * (left > 3)
        y0, y1, y2, y3 = _tile(
            scratch.gaps, 0, PITCH, parts.factors, starts, 1, minimum(f + TILE, d), zeros
        )
        squares = multiply_add(y0, y0, squares)
        squares = multiply_add(y1, y1, squares) if left > 1 else squares
        squares = multiply_add(y2, y2, squares) if left > 2 else squares
        squares = multiply_add(y3, y3, squares) if left > 3 else squares
    return squares


@inlined
def _log_densities(parts: Components, count: int, scratch: Scratch, zeros: Any) -> None:
    k, d = parts.means.shape
    for r in range(0, count, lanes_in(zeros)):
        for j in range(k):
            squares = zeros
            for f in range(d if parts.diagonal else 0):
                gaps = load_like(scratch.columns, f * PITCH + r, zeros) - get(
                    parts.means, j * d + f
                )
                gaps = gaps * get(parts.factors, j * d + f)
                squares = multiply_add(gaps, gaps, squares)
            if not parts.diagonal:
                squares = _full_squares(parts, j, r, scratch, zeros)
            store(
                scratch.shares, j * PITCH + r, multiply_add(squares, -0.5, get(parts.constant, j))
            )


@inlined
def _normalize(shares: Array, r: int, count: int, likelihood: Array, first: int) -> None:
    """Turn the log densities of up to LANES rows into responsibilities; write their likelihoods."""
    top, whole = splat(-np.inf), splat(0.0)
    for at in range(r, shares.size, PITCH):
        top = maximum(load(shares, at), top)
    for at in range(r, shares.size, PITCH):
        below = load(shares, at) - top
        store(shares, at, below)
        mask = at_most(UNDERFLOW, below) & first_lanes(count)
        while mask:
            lane, mask = at + lowest_bit(mask), mask & (mask - 1)
            store(shares, lane, np.exp(get(shares, lane)))
        store(shares, at, maximum(load(shares, at), 0.0))
        whole = whole + load(shares, at)
    inverse = 1 / whole
    for at in range(r, shares.size, PITCH):
        store(shares, at, load(shares, at) * inverse)
    for lane in range(minimum(count, LANES)):
        store(likelihood, first + lane, lane_of(top, lane) + np.log(lane_of(whole, lane)))


@inlined
def _add_products(
    moments: Moments, own: int, f: int, g: int, count: int, rows: Array, zeros: Any
) -> None:
    """Add the listed rows' products of four features from f on with a vector of them from g on."""
    width, pitch = moments.first.shape[2], rows.shape[2]
    at, start = (own * width + f) * width + g, BLOCK * pitch + f
    sum0, sum1, sum2, sum3 = _tile(
        rows, g, pitch, rows, (start, start + 1, start + 2, start + 3), pitch, count, zeros
    )
    store(moments.second, at, load_like(moments.second, at, zeros) + sum0)
    store(moments.second, at + width, load_like(moments.second, at + width, zeros) + sum1)
    store(moments.second, at + 2 * width, load_like(moments.second, at + 2 * width, zeros) + sum2)
    store(moments.second, at + 3 * width, load_like(moments.second, at + 3 * width, zeros) + sum3)


@inlined
def _add_moments(
    values: Array,
    first: int,
    count: int,
    parts: Components,
    j: int,
    moments: Moments,
    chunk: int,
    scratch: Scratch,
) -> None:
    d, width, pitch = values.shape[1], moments.first.shape[2], scratch.rows.shape[2]
    own = chunk * parts.constant.size + j
    square = own if parts.factors.shape[0] > 1 else chunk  # tied components add to one
    listed = 0
    line = zeros_like(load_line(scratch.rows, 0))
    for r in range(count):
        share = get(scratch.shares, j * PITCH + r)
        if share < NEGLIGIBLE:
            continue
        store(moments.mass, own, get(moments.mass, own) + share)
        for f in range(0, d, LINE):
            gaps = load_first(values, (first + r) * d + f, d - f, line) - load_first(
                parts.means, j * d + f, d - f, line
            )
            at, weighted = own * width + f, gaps * share
            store(moments.first, at, load_line(moments.first, at) + weighted)
            if parts.diagonal:
                store(
                    moments.second, at, multiply_add(gaps, weighted, load_line(moments.second, at))
                )
            else:
                store(scratch.rows, listed * pitch + f, gaps)
                store(scratch.rows, (BLOCK + listed) * pitch + f, weighted)
        listed += not parts.diagonal
    g = 0
    while listed and g < d:
        wide = HAS_AVX512 and g + 4 * LINE <= width
        for f in range(g, d, TILE):
            if wide:
                _add_products(moments, square, f, g, listed, scratch.rows, wider(wider(line)))
            else:
                _add_products(moments, square, f, g, listed, scratch.rows, line)
        g += 4 * LINE if wide else LINE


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
    (n, d), k, line = rows.values.shape, parts.constant.size, zeros_like(load_line(scratch.rows, 0))
    while True:
        chunk, end = claim(queue)
        if chunk >= end:
            return
        last = n * (chunk + 1) // chunks
        for first in range(n * chunk // chunks, last, BLOCK):
            if stopped(queue):
                return
            count = minimum(BLOCK, last - first)
            if not given:
                for r in range(count):
                    for f in range(d):
                        store(
                            scratch.columns,
                            f * PITCH + r,
                            get_f64(rows.values, (first + r) * d + f),
                        )
                if HAS_AVX512:  # which has the registers for a tile of four lines
                    _log_densities(parts, count, scratch, wider(wider(line)))
                else:
                    _log_densities(parts, count, scratch, line)
                for r in range(0, count, LANES):
                    _normalize(scratch.shares, r, count - r, likelihood, first + r)
            for r in range(count if shares.size else 0):
                for j in range(k):
                    if given:
                        store(scratch.shares, j * PITCH + r, get(shares, (first + r) * k + j))
                    else:
                        store(shares, (first + r) * k + j, get(scratch.shares, j * PITCH + r))
            for j in range(k if moments.mass.size else 0):
                _add_moments(rows.values, first, count, parts, j, moments, chunk, scratch)
