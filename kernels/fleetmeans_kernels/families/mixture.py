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
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes

#: Rows in hand at a time, and the room for them: an odd number of lines, which spares the cache.
BLOCK = 8 * LANES
PITCH = 8 * LANES + 8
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
        loaded = vector.load_like(vectors, at + term * step, zeros)
        shift = term * stride
        sum0 = vector.multiply_add(loaded, vector.get(scalars, starts[0] + shift), sum0)
        sum1 = vector.multiply_add(loaded, vector.get(scalars, starts[1] + shift), sum1)
        sum2 = vector.multiply_add(loaded, vector.get(scalars, starts[2] + shift), sum2)
        sum3 = vector.multiply_add(loaded, vector.get(scalars, starts[3] + shift), sum3)
    return sum0, sum1, sum2, sum3


@inlined
def _full_squares(parts: Components, j: int, r: int, scratch: Scratch, zeros: Any) -> Any:
    d = parts.means.shape[1]
    squares = zeros
    for f in range(d):
        gaps = vector.load_like(scratch.columns, f * PITCH + r, zeros) - vector.get(
            parts.means, j * d + f
        )
        vector.store(scratch.gaps, f * PITCH, gaps)
    factor = vector.minimum(j, parts.factors.shape[0] - 1)
    for f in range(0, d, TILE):
        at = (factor * d + f) * d
        left = d - f
        starts = at, at + d * (left > 1), at + 2 * d * (left > 2), at + 3 * d * (left > 3)
        y0, y1, y2, y3 = _tile(
            scratch.gaps, 0, PITCH, parts.factors, starts, 1, vector.minimum(f + TILE, d), zeros
        )
        squares = vector.multiply_add(y0, y0, squares)
        squares = vector.multiply_add(y1, y1, squares) if left > 1 else squares
        squares = vector.multiply_add(y2, y2, squares) if left > 2 else squares
        squares = vector.multiply_add(y3, y3, squares) if left > 3 else squares
    return squares


@inlined
def _log_densities(parts: Components, count: int, scratch: Scratch, zeros: Any) -> None:
    k, d = parts.means.shape
    for r in range(0, count, vector.lanes_in(zeros)):
        for j in range(k):
            squares = zeros
            for f in range(d if parts.diagonal else 0):
                gaps = vector.load_like(scratch.columns, f * PITCH + r, zeros) - vector.get(
                    parts.means, j * d + f
                )
                gaps = gaps * vector.get(parts.factors, j * d + f)
                squares = vector.multiply_add(gaps, gaps, squares)
            if not parts.diagonal:
                squares = _full_squares(parts, j, r, scratch, zeros)
            vector.store(
                scratch.shares,
                j * PITCH + r,
                vector.multiply_add(squares, -0.5, vector.get(parts.constant, j)),
            )


@inlined
def _normalize(shares: Array, r: int, count: int, likelihood: Array, first: int) -> None:
    """Turn the log densities of up to LANES rows into responsibilities; write their likelihoods."""
    top = vector.splat(-np.inf)
    whole = vector.splat(0.0)
    for at in range(r, shares.size, PITCH):
        top = vector.maximum(vector.load(shares, at), top)
    for at in range(r, shares.size, PITCH):
        below = vector.load(shares, at) - top
        vector.store(shares, at, below)
        mask = vector.at_most(UNDERFLOW, below) & first_lanes(count)
        while mask:
            lane = at + vector.lowest_bit(mask)
            mask = mask & (mask - 1)
            vector.store(shares, lane, np.exp(vector.get(shares, lane)))
        vector.store(shares, at, vector.maximum(vector.load(shares, at), 0.0))
        whole = whole + vector.load(shares, at)
    inverse = 1 / whole
    for at in range(r, shares.size, PITCH):
        vector.store(shares, at, vector.load(shares, at) * inverse)
    for lane in range(vector.minimum(count, LANES)):
        vector.store(
            likelihood,
            first + lane,
            vector.lane_of(top, lane) + np.log(vector.lane_of(whole, lane)),
        )


@inlined
def _add_products(
    moments: Moments, own: int, f: int, g: int, count: int, rows: Array, zeros: Any
) -> None:
    """Add the listed rows' products of four features from f on with a vector of them from g on."""
    width = moments.first.shape[2]
    pitch = rows.shape[2]
    at = (own * width + f) * width + g
    start = BLOCK * pitch + f
    sum0, sum1, sum2, sum3 = _tile(
        rows, g, pitch, rows, (start, start + 1, start + 2, start + 3), pitch, count, zeros
    )
    vector.store(moments.second, at, vector.load_like(moments.second, at, zeros) + sum0)
    vector.store(
        moments.second, at + width, vector.load_like(moments.second, at + width, zeros) + sum1
    )
    vector.store(
        moments.second,
        at + 2 * width,
        vector.load_like(moments.second, at + 2 * width, zeros) + sum2,
    )
    vector.store(
        moments.second,
        at + 3 * width,
        vector.load_like(moments.second, at + 3 * width, zeros) + sum3,
    )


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
    d = values.shape[1]
    width = moments.first.shape[2]
    pitch = scratch.rows.shape[2]
    own = chunk * parts.constant.size + j
    square = own if parts.factors.shape[0] > 1 else chunk  # tied components add to one
    listed = 0
    line = vector.zeros_like(vector.load_line(scratch.rows, 0))
    for r in range(count):
        share = vector.get(scratch.shares, j * PITCH + r)
        if share < NEGLIGIBLE:
            continue
        vector.store(moments.mass, own, vector.get(moments.mass, own) + share)
        for f in range(0, d, LINE):
            gaps = load_first(values, (first + r) * d + f, d - f, line) - load_first(
                parts.means, j * d + f, d - f, line
            )
            at = own * width + f
            weighted = gaps * share
            vector.store(moments.first, at, vector.load_line(moments.first, at) + weighted)
            if parts.diagonal:
                vector.store(
                    moments.second,
                    at,
                    vector.multiply_add(gaps, weighted, vector.load_line(moments.second, at)),
                )
            else:
                vector.store(scratch.rows, listed * pitch + f, gaps)
                vector.store(scratch.rows, (BLOCK + listed) * pitch + f, weighted)
        listed += not parts.diagonal
    g = 0
    while listed and g < d:
        wide = HAS_AVX512 and g + 4 * LINE <= width
        for f in range(g, d, TILE):
            if wide:
                _add_products(
                    moments, square, f, g, listed, scratch.rows, vector.wider(vector.wider(line))
                )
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
    n, d = rows.values.shape
    k = parts.constant.size
    line = vector.zeros_like(vector.load_line(scratch.rows, 0))
    while True:
        chunk, end = claim(queue)
        if chunk >= end:
            return
        last = n * (chunk + 1) // chunks
        for first in range(n * chunk // chunks, last, BLOCK):
            if stopped(queue):
                return
            count = vector.minimum(BLOCK, last - first)
            if not given:
                for r in range(count):
                    for f in range(d):
                        vector.store(
                            scratch.columns,
                            f * PITCH + r,
                            vector.get_f64(rows.values, (first + r) * d + f),
                        )
                if HAS_AVX512:  # which has the registers for a tile of four lines
                    _log_densities(parts, count, scratch, vector.wider(vector.wider(line)))
                else:
                    _log_densities(parts, count, scratch, line)
                for r in range(0, count, LANES):
                    _normalize(scratch.shares, r, count - r, likelihood, first + r)
            for r in range(count if shares.size else 0):
                for j in range(k):
                    if given:
                        vector.store(
                            scratch.shares, j * PITCH + r, vector.get(shares, (first + r) * k + j)
                        )
                    else:
                        vector.store(
                            shares, (first + r) * k + j, vector.get(scratch.shares, j * PITCH + r)
                        )
            for j in range(k if moments.mass.size else 0):
                _add_moments(rows.values, first, count, parts, j, moments, chunk, scratch)
