"""The two steps of EM for a Gaussian mixture, in float64.

A row's *share* in a component is that component's responsibility for it. Densities are taken with a
lane for each row, and moments with a lane for each feature, over just the rows that have a share in
the component. Rows are cut into fixed chunks, each with moments of its own, so no thread count
changes a bit. Moments are about the current means, so an offset costs no digits.

An argument `zeros` is a vector of zeros, which sets how many lanes are worked on at once. A *line*
here is a cache line, or a vector of that many float64.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.rows import DenseRows, load_first
from fleetmeans_kernels.distance.norms import Strided
from fleetmeans_kernels.runtime.cpu import HAS_AVX512, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes

#: The rows of a *batch*, which a thread works on together.
BATCH = 8 * LANES
#: The float64 in a cache line.
LINE = 8
#: Room for a value of each row of a batch. It is an odd number of lines, which spares the cache.
PITCH = BATCH + LINE
#: The rows of a matrix that one tile works on.
TILE = 4
#: exp is zero below this.
UNDERFLOW = -745.0
#: A share below this is lost in the rounding of even an empty component's mass.
NEGLIGIBLE = 1e-40


class Components(NamedTuple):
    """Row x has the log density constant[j] - |factors[j] (x - means[j])|^2 / 2 in component j."""

    means: Array  # (k, d)
    #: (k, d, d) lower triangles, or (1, d, d) if they are tied; or, if `diagonal`, (k, d, 1).
    factors: Array
    constant: Array  # (k,): with the log of the component's weight
    diagonal: bool


class Moments(NamedTuple):
    """Each chunk's sums over its rows of share, share * gap and share * gap gap', by component.

    A *gap* is a row less the component's mean. `width` is d rounded up to whole lines. The arrays
    have no chunks if the moments are not wanted.
    """

    mass: Array  # (chunks, k)
    first: Array  # (chunks, k, width)
    #: For each chunk and factor, (width, width) of which the lower triangle counts; or, for
    #: diagonal components, (1, width).
    second: Array


class RowValues(NamedTuple):
    """What `expect` writes for each row, or reads."""

    likelihood: Array  # (n,): gets the log likelihoods, unless the shares are given
    shares: Array  # (n, k): gets the shares, unless it is empty or they are given
    shares_are_given: bool  # whether `shares` is read, and no density is computed


class Scratch(NamedTuple):
    """One thread's batch of rows."""

    columns: Array  # (d, PITCH): the batch, feature by feature
    gaps: Array  # (d, PITCH): one vector of those rows less one mean, feature by feature
    shares: Array  # (k, PITCH): the rows' log densities, and then their shares
    #: (2, BATCH, width + LINE): a list of gaps to one component; and those gaps times their shares.
    rows: Array


class _Batch(NamedTuple):
    """The rows `values[first : first + size]`, which lie in one chunk."""

    values: Array
    first: int
    size: int
    chunk: int


@inlined
def _tile(vectors: Strided, scalars: Array, starts: Any, step: int, count: int, zeros: Any) -> Any:
    """Return sum(vectors[t] * scalars[start + t * step] for t < count) for each of four `starts`.

    `vectors[t]` starts at the flat offset `vectors.start + t * vectors.step` of `vectors.values`.
    It and the sums are vectors of the type of `zeros`.
    """
    start0, start1, start2, start3 = starts
    sum0 = zeros
    sum1 = zeros
    sum2 = zeros
    sum3 = zeros
    for term in range(count):
        loaded = vector.load_like(vectors.values, vectors.start + term * vectors.step, zeros)
        shift = term * step
        sum0 = vector.multiply_add(loaded, vector.get(scalars, start0 + shift), sum0)
        sum1 = vector.multiply_add(loaded, vector.get(scalars, start1 + shift), sum1)
        sum2 = vector.multiply_add(loaded, vector.get(scalars, start2 + shift), sum2)
        sum3 = vector.multiply_add(loaded, vector.get(scalars, start3 + shift), sum3)
    return sum0, sum1, sum2, sum3


@inlined
def _gaps(parts: Components, j: int, r: int, f: int, scratch: Scratch, zeros: Any) -> Any:
    """Return feature f of x - means[j], for a vector of the batch's rows x from r on."""
    values = vector.load_like(scratch.columns, f * PITCH + r, zeros)
    return values - vector.get(parts.means, j * parts.means.shape[1] + f)


@inlined
def _diagonal_squares(parts: Components, j: int, r: int, scratch: Scratch, zeros: Any) -> Any:
    """Return |factors[j] (x - means[j])|^2 for a vector of rows from r on, for diagonal factors."""
    d = parts.means.shape[1]
    squares = zeros
    for f in range(d):
        scaled = _gaps(parts, j, r, f, scratch, zeros) * vector.get(parts.factors, j * d + f)
        squares = vector.multiply_add(scaled, scaled, squares)
    return squares


@inlined
def _full_squares(parts: Components, j: int, r: int, scratch: Scratch, zeros: Any) -> Any:
    """Return |factors[j] (x - means[j])|^2 for a vector of rows from r on, for triangles."""
    d = parts.means.shape[1]
    squares = zeros
    for f in range(d):
        vector.store(scratch.gaps, f * PITCH, _gaps(parts, j, r, f, scratch, zeros))
    gaps = Strided(scratch.gaps, 0, PITCH)
    factor = vector.minimum(j, parts.factors.shape[0] - 1)  # tied components share one
    for f in range(0, d, TILE):
        at = (factor * d + f) * d
        left = d - f
        # Rows f to f + 3 of the factor. Without a branch, row f is taken for any beyond the last.
        starts = at, at + d * (left > 1), at + 2 * d * (left > 2), at + 3 * d * (left > 3)
        y0, y1, y2, y3 = _tile(gaps, parts.factors, starts, 1, vector.minimum(f + TILE, d), zeros)
        squares = vector.multiply_add(y0, y0, squares)
        squares = vector.multiply_add(y1, y1, squares) if left > 1 else squares
        squares = vector.multiply_add(y2, y2, squares) if left > 2 else squares
        squares = vector.multiply_add(y3, y3, squares) if left > 3 else squares
    return squares


@inlined
def _log_densities(parts: Components, count: int, scratch: Scratch, zeros: Any) -> None:
    """Write into `scratch.shares` the log densities of `count` rows, in vectors like `zeros`."""
    for r in range(0, count, vector.lanes_in(zeros)):
        for j in range(len(parts.means)):
            if parts.diagonal:
                squares = _diagonal_squares(parts, j, r, scratch, zeros)
            else:
                squares = _full_squares(parts, j, r, scratch, zeros)
            densities = vector.multiply_add(squares, -0.5, vector.get(parts.constant, j))
            vector.store(scratch.shares, j * PITCH + r, densities)


@inlined
def _normalize(shares: Array, r: int, count: int, likelihood: Array, first: int) -> None:
    """Turn the log densities of min(count, LANES) rows into shares, from `shares[:, r]` on.

    The rows' log likelihoods are written from `likelihood[first]` on.
    """
    greatest = vector.splat(-np.inf)
    for at in range(r, shares.size, PITCH):
        greatest = vector.maximum(vector.load(shares, at), greatest)
    sums = vector.splat(0.0)
    for at in range(r, shares.size, PITCH):
        exponents = vector.load(shares, at) - greatest
        vector.store(shares, at, exponents)
        mask = vector.at_most(UNDERFLOW, exponents) & first_lanes(count)
        while mask:
            offset = at + vector.lowest_bit(mask)
            mask = mask & (mask - 1)
            vector.store(shares, offset, np.exp(vector.get(shares, offset)))
        # The lanes that were left out still hold their negative exponents, and become zero.
        vector.store(shares, at, vector.maximum(vector.load(shares, at), 0.0))
        sums = sums + vector.load(shares, at)
    inverse = 1 / sums
    for at in range(r, shares.size, PITCH):
        vector.store(shares, at, vector.load(shares, at) * inverse)
    for lane in range(vector.minimum(count, LANES)):
        log_sum = vector.lane_of(greatest, lane) + np.log(vector.lane_of(sums, lane))
        vector.store(likelihood, first + lane, log_sum)


@inlined
def _add_vector(array: Array, offset: int, values: Any) -> None:
    """Add a vector to the elements of an array from an offset on."""
    vector.store(array, offset, vector.load_like(array, offset, values) + values)


@inlined
def _add_products(
    moments: Moments, matrix: int, f: int, g: int, count: int, rows: Array, zeros: Any
) -> None:
    """Add to a tile of second moments the sum of share * gap gap' over `count` listed gaps.

    The tile has the rows f to f + 3 and a vector of columns from g on, in the matrix of this number
    in `moments.second`. `rows` is `Scratch.rows`.
    """
    width = moments.first.shape[2]
    pitch = rows.shape[2]
    at = (matrix * width + f) * width + g
    weighted = BATCH * pitch + f
    starts = weighted, weighted + 1, weighted + 2, weighted + 3
    sum0, sum1, sum2, sum3 = _tile(Strided(rows, g, pitch), rows, starts, pitch, count, zeros)
    _add_vector(moments.second, at, sum0)
    _add_vector(moments.second, at + width, sum1)
    _add_vector(moments.second, at + 2 * width, sum2)
    _add_vector(moments.second, at + 3 * width, sum3)


@inlined
def _add_moments(
    batch: _Batch, parts: Components, j: int, moments: Moments, scratch: Scratch
) -> None:
    """Add a batch's rows to the moments of component j, with their shares in `scratch.shares`.

    For full matrices the gaps are first listed in `scratch.rows`, and then multiplied tile by tile.
    """
    d = batch.values.shape[1]
    width = moments.first.shape[2]
    pitch = scratch.rows.shape[2]
    own = batch.chunk * parts.constant.size + j
    mass = vector.get(moments.mass, own)  # stored once, as other chunks' are on the same cache line
    listed = 0
    line = vector.zeros_like(vector.load_line(scratch.rows, 0))
    for r in range(batch.size):
        share = vector.get(scratch.shares, j * PITCH + r)
        if share < NEGLIGIBLE:
            continue
        mass += share
        for f in range(0, d, LINE):
            # `load_first` reads a line as float64, with zeros beyond the last feature.
            values = load_first(batch.values, (batch.first + r) * d + f, d - f, line)
            gaps = values - load_first(parts.means, j * d + f, d - f, line)
            at = own * width + f
            weighted = gaps * share
            _add_vector(moments.first, at, weighted)
            if parts.diagonal:
                old = vector.load_line(moments.second, at)
                vector.store(moments.second, at, vector.multiply_add(gaps, weighted, old))
            else:
                vector.store(scratch.rows, listed * pitch + f, gaps)
                vector.store(scratch.rows, (BATCH + listed) * pitch + f, weighted)
        if not parts.diagonal:
            listed += 1
    vector.store(moments.mass, own, mass)
    matrix = own if parts.factors.shape[0] > 1 else batch.chunk  # tied components add to one
    g = 0
    while listed and g < d:
        wide = HAS_AVX512 and g + 4 * LINE <= width  # AVX-512 has the registers for four lines
        for f in range(g, d, TILE):
            if wide:
                four_lines = vector.wider(vector.wider(line))  # each call doubles the lanes
                _add_products(moments, matrix, f, g, listed, scratch.rows, four_lines)
            else:
                _add_products(moments, matrix, f, g, listed, scratch.rows, line)
        g += 4 * LINE if wide else LINE


@inlined
def _compute_shares(batch: _Batch, parts: Components, out: RowValues, scratch: Scratch) -> None:
    """Write a batch's shares into `scratch.shares`, and into `out` with its log likelihoods."""
    d = batch.values.shape[1]
    k = parts.constant.size
    for r in range(batch.size):
        for f in range(d):
            value = vector.get_f64(batch.values, (batch.first + r) * d + f)
            vector.store(scratch.columns, f * PITCH + r, value)
    line = vector.zeros_like(vector.load_line(scratch.rows, 0))
    if HAS_AVX512:  # which has the registers for a tile of four lines
        _log_densities(parts, batch.size, scratch, vector.wider(vector.wider(line)))
    else:
        _log_densities(parts, batch.size, scratch, line)
    for r in range(0, batch.size, LANES):
        _normalize(scratch.shares, r, batch.size - r, out.likelihood, batch.first + r)
    if out.shares.size:
        for r in range(batch.size):
            for j in range(k):
                share = vector.get(scratch.shares, j * PITCH + r)
                vector.store(out.shares, (batch.first + r) * k + j, share)


@inlined
def _read_shares(batch: _Batch, shares: Array, scratch: Scratch) -> None:
    """Copy a batch's part of the (n, k) `shares` into `scratch.shares`."""
    k = shares.shape[1]
    for r in range(batch.size):
        for j in range(k):
            share = vector.get(shares, (batch.first + r) * k + j)
            vector.store(scratch.shares, j * PITCH + r, share)


@kernel
def expect(
    queue: Array,
    rows: DenseRows,
    parts: Components,
    chunks: int,
    per_row: RowValues,
    moments: Moments,
    scratch: Scratch,
) -> None:
    """Find the rows' shares and log likelihoods, as `per_row` asks, and add to the `moments`.

    The rows are cut into `chunks` about equal ranges, which the queue counts. A claim must be one
    chunk. Of `rows` only the (n, d) `values` are read, so weights do not count.
    """
    n = len(rows.values)
    for chunk, _ in claims(queue):
        last = n * (chunk + 1) // chunks
        for first in range(n * chunk // chunks, last, BATCH):
            if stopped(queue):
                return
            batch = _Batch(rows.values, first, vector.minimum(BATCH, last - first), chunk)
            if per_row.shares_are_given:
                _read_shares(batch, per_row.shares, scratch)
            else:
                _compute_shares(batch, parts, per_row, scratch)
            if moments.mass.size:
                for j in range(parts.constant.size):
                    _add_moments(batch, parts, j, moments, scratch)
