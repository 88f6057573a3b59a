"""A Gaussian mixture's parameters, and the steps of EM between them.

A row's *shares* are the components' responsibilities for it. A component's *moments* are the sums
over the rows of share (`mass`), share * gap (`first`) and share * gap gap' (`second`), where a
*gap* is a row less the component's mean. Of `second` only the lower triangle counts; diagonal kinds
keep its diagonal as one row, and tied components add to one matrix. A `kind` of covariance is
"full", "tied", "diag" or "spherical", as in scikit-learn.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, rq

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.blas import limit_blas_threads_for
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.families import mixture
from fleetmeans_kernels.families.mixture import BATCH, LINE, PITCH, Components, Moments
from fleetmeans_kernels.runtime.jit import Array

# Chunks of rows have moments of their own. They fix the order of the additions, and so their bits.
#: The most chunks.
MAX_CHUNKS = 64
#: The most bytes of the largest of the three arrays of moments, over all chunks. The other two come
#: on top, and there is one chunk even if it is larger.
CHUNK_BYTES = 1 << 26
#: The fewest rows in a chunk.
CHUNK_ROWS = 2048
#: Keeps a component without rows from dividing by zero.
LEAST_MASS = 10 * np.finfo(np.float64).eps
#: A mean whose squared step is this many variances has cost the covariances six digits.
LONG_STEP = 1e6
#: Passed for the shares when they are neither given nor wanted.
NO_SHARES = np.empty((0, 0))
#: `Mixture.roots` before they have been computed.
NO_ROOTS = np.empty((0, 0))
#: Bytes that a fit takes for each value of the covariances: six arrays of float64.
COVARIANCE_BYTES = 48
_FLOAT64_BYTES = 8
#: The most responsibilities that are held at a time. They fix the order of the additions too.
SLAB_SHARES = 1 << 23

#: Yields the responsibilities for each range of `slabs_of` in turn. Every call yields the same.
Shares = Callable[[], Iterator[Array]]


def is_diagonal(kind: str) -> bool:
    """Tell whether a kind of covariance has variances alone."""
    return kind in ("diag", "spherical")


def _factors_shape(k: int, d: int, kind: str) -> tuple[int, int, int]:
    """Return the shape of `Components.factors` for k components of d features."""
    matrices = 1 if kind == "tied" else k
    columns = 1 if is_diagonal(kind) else d
    return matrices, d, columns


class Mixture(NamedTuple):
    """Parameters in scikit-learn's shapes for the `kind` of covariance."""

    kind: str
    weights: Array
    means: Array
    covariances: Array
    roots: Array  # any U such that U U' is a precision; for diagonal kinds, its square roots

    @property
    def diagonal(self) -> bool:
        """Whether the covariances are variances alone."""
        return is_diagonal(self.kind)

    def components(self) -> Components:
        """Return the parameters as the kernel takes them: means, factors, constant and diagonal.

        The log of component j's weight times its density at x is
        constant[j] - |factors[j] (x - means[j])|^2 / 2. A factor is a lower triangle or, for
        diagonal kinds, a column with that diagonal.
        """
        k, d = self.means.shape
        roots = np.asarray(self.roots, np.float64)
        if self.diagonal:
            factors = np.broadcast_to(roots.reshape(k, -1, 1), (k, d, 1))
            scales = factors
        else:
            if np.tril(roots, -1).any():  # R Q has the same square as the upper triangle R
                roots = np.array([rq(root, mode="r") for root in roots.reshape(-1, d, d)])
            factors = roots.reshape(-1, d, d).swapaxes(1, 2)
            scales = factors.diagonal(axis1=1, axis2=2)
        with np.errstate(divide="ignore"):
            constant = np.log(self.weights, dtype=np.float64).reshape(k)
            constant += np.log(np.abs(scales)).reshape(-1, d).sum(axis=1)
        return Components(
            np.array(self.means, np.float64, order="C"),
            factors.copy(),
            constant - d / 2 * math.log(2 * math.pi),
            self.diagonal,
        )


def _collapse_error(j: int) -> ValueError:
    """Return the error for a component j whose covariance has no inverse."""
    return ValueError(
        f"Component {j} has collapsed: its rows do not vary in every direction, so its "
        "covariance is ill-defined. Use fewer components, raise reg_covar, or scale the data."
    )


def precision_roots(covariances: Array, kind: str) -> Array:
    """Return `Mixture.roots` for some covariances, or refuse a component that has collapsed."""
    if is_diagonal(kind):
        has_collapsed = (covariances.reshape(len(covariances), -1) <= 0).any(axis=1)
        if has_collapsed.any():
            raise _collapse_error(int(has_collapsed.argmax()))
        return 1 / np.sqrt(covariances)
    d = covariances.shape[-1]
    roots = []
    with limit_blas_threads_for(d):
        for j, matrix in enumerate(covariances.reshape(-1, d, d)):
            lower, failed = lapack.dpotrf(matrix, lower=True)  # Cholesky's factor
            if failed:
                raise _collapse_error(j)
            inverse, _ = lapack.dtrtri(lower, lower=True)
            roots.append(inverse.T)
    return np.array(roots).reshape(covariances.shape)


def precisions_of(model: Mixture) -> Array:
    """Return the inverses of a mixture's covariances, in the shape of those."""
    roots = model.roots
    if model.diagonal:
        return roots**2
    with limit_blas_threads_for(roots.shape[-1]):
        return roots @ roots.swapaxes(-1, -2)


def slabs_of(n: int, k: int) -> list[slice]:
    """Return the ranges of n rows whose responsibilities for k components are held together."""
    size = max(SLAB_SHARES // k, 1)
    return [slice(first, min(first + size, n)) for first in range(0, n, size)]


def shares_of_labels(labels: Array, k: int) -> Shares:
    """Return the responsibilities by which each row is wholly its label's."""

    def one_hot() -> Iterator[Array]:
        for rows in slabs_of(len(labels), k):
            yield (labels[rows, None] == np.arange(k)).astype(np.float64)

    return one_hot


def random_shares(n: int, k: int, random_state: np.random.RandomState) -> Shares:
    """Return random responsibilities. Each call of the result rewinds `random_state`."""
    start = random_state.get_state(legacy=False)

    def draw() -> Iterator[Array]:
        random_state.set_state(start)
        for rows in slabs_of(n, k):
            shares = random_state.uniform(size=(rows.stop - rows.start, k))
            shares /= shares.sum(axis=1, keepdims=True)
            yield shares

    return draw


def _expect(
    data: Dataset,
    rows: slice,
    parts: Components,
    shares: Array = NO_SHARES,
    *,
    given: bool = False,
    with_moments: bool = False,
) -> tuple[Array, Moments]:
    """Run the kernel on a range of rows. Return their log likelihoods, and their moments.

    `shares` gets the rows' shares or, if they are `given`, holds them; the likelihoods are then
    zeros. The moments are summed over the chunks and unpadded, and are zeros unless `with_moments`.
    """
    values = data.rows.values[rows]
    k, d = parts.means.shape
    width = round_up(data.d, LINE)  # LINE is the float64 in a cache line
    matrix_rows = 1 if parts.diagonal else width
    moment_shapes = (k,), (k, width), (len(parts.factors), matrix_rows, width)
    chunk_bytes = _FLOAT64_BYTES * max(map(math.prod, moment_shapes))
    chunks = max(min(MAX_CHUNKS, len(values) // CHUNK_ROWS, CHUNK_BYTES // chunk_bytes), 1)
    moment_chunks = chunks if with_moments else 0
    moments = Moments(*(aligned_zeros((moment_chunks, *one), np.float64) for one in moment_shapes))
    per_row = mixture.RowValues(np.zeros(len(values)), shares, given)

    def scratch(_: int) -> tuple[mixture.Scratch]:
        # For the BATCH rows that a thread works on together. PITCH is BATCH with some padding.
        own = mixture.Scratch(
            columns=aligned_zeros((d, PITCH), np.float64),
            gaps=aligned_zeros((d, PITCH), np.float64),
            shares=aligned_zeros((k, PITCH), np.float64),
            rows=aligned_zeros((2, BATCH, width + LINE), np.float64),
        )
        return (own,)

    work = tuning.MIXTURE(len(values) * k, d * matrix_rows)
    job = Job(data.team, mixture.expect, chunks, work=work, step=1, scratch=scratch)
    job.run(data.rows._replace(values=values), parts, chunks, per_row, moments)
    if not np.isfinite(per_row.likelihood).all():
        raise ValueError(
            "Some rows of X are so far from every component that their density overflows."
        )
    mass, first, second = (part.sum(axis=0) for part in moments)
    return per_row.likelihood, Moments(mass, first[:, :d], second[:, :d, :d])


def _maximize(moments: Moments, about: Array, kind: str, regularization: float) -> Mixture:
    """Return the parameters, without `roots`, from moments that were taken `about` (k, d) means.

    `regularization` is added to every variance.
    """
    mass = moments.mass + LEAST_MASS
    d = about.shape[1]
    steps = moments.first / mass[:, None]
    if is_diagonal(kind):
        variances = moments.second[:, 0] / mass[:, None] - steps**2 + regularization
        covariances = variances if kind == "diag" else variances.mean(axis=1)
    else:
        second = np.tril(moments.second) + np.tril(moments.second, -1).swapaxes(1, 2)
        if kind == "full":
            covariances = second / mass[:, None, None] - steps[:, :, None] * steps[:, None]
        else:
            scaled = steps * np.sqrt(mass)[:, None]
            with limit_blas_threads_for(d):
                covariances = (second[0] - scaled.T @ scaled) / mass.sum()
        covariances += regularization * np.eye(d)
    return Mixture(kind, mass / mass.sum(), about + steps, covariances, NO_ROOTS)


def check_covariances_fit(k: int, d: int, kind: str) -> None:
    """Refuse covariances that, with their roots and moments, cannot fit in memory."""
    values = max(k * d, math.prod(_factors_shape(k, d, kind)))
    check_fits(COVARIANCE_BYTES * values, f"{k:,} covariances of {d:,} features")


def _likeliest_rows(data: Dataset, k: int, shares: Shares) -> Array:
    """Return for each component the first row for which it has the most responsibility."""
    best = np.zeros(k, np.int64)
    most = np.zeros(k)
    for rows, slab in zip(slabs_of(data.n, k), shares(), strict=True):
        own = slab.argmax(axis=0)
        top = slab[own, np.arange(k)]
        best = np.where(top > most, rows.start + own, best)
        most = np.maximum(top, most)
    return best


def _given_moments(data: Dataset, parts: Components, shares: Shares) -> Moments:
    """Return the moments of all rows about the means of `parts`, under given responsibilities."""
    total = None
    for rows, slab in zip(slabs_of(data.n, len(parts.means)), shares(), strict=True):
        _, moments = _expect(data, rows, parts, slab, given=True, with_moments=True)
        total = moments if total is None else Moments(*map(np.add, total, moments))
    assert total is not None
    return total


def from_shares(data: Dataset, k: int, shares: Shares, kind: str, regularization: float) -> Mixture:
    """Return the parameters, without `roots`, that follow from responsibilities."""
    if len(slabs_of(data.n, k)) == 1:  # a single slab need not be made anew for each pass
        shares = functools.partial(iter, list(shares()))
    # The first pass is about each component's first row of greatest share, which may be an outlier.
    about = data.take(_likeliest_rows(data, k, shares)).astype(np.float64)
    for _ in range(2):  # the second pass is about the means that the first has found
        # With given shares the kernel computes no density, so only the factors' shape matters.
        factors = np.zeros(_factors_shape(k, data.d, kind))
        parts = Components(about, factors, np.zeros(k), is_diagonal(kind))
        moments = _given_moments(data, parts, shares)
        result = _maximize(moments, about, kind, regularization)
        about = result.means
    return result


def _responsibilities(data: Dataset, parts: Components) -> Iterator[Array]:
    """Yield a model's responsibilities, slab by slab."""
    for rows in slabs_of(data.n, len(parts.means)):
        shares = np.zeros((rows.stop - rows.start, len(parts.means)))
        _expect(data, rows, parts, shares)
        yield shares


def step(data: Dataset, old: Mixture, regularization: float) -> tuple[Mixture, float]:
    """Return the parameters after one round of EM, and the mean log likelihood before it."""
    parts = old.components()
    likelihood, moments = _expect(data, slice(None), parts, with_moments=True)
    new = _maximize(moments, parts.means, old.kind, regularization)
    variances = new.covariances if old.diagonal else new.covariances.diagonal(axis1=-2, axis2=-1)
    variances = variances[:, None] if old.kind == "spherical" else variances
    if ((new.means - parts.means) ** 2 > LONG_STEP * variances).any():
        # So long a step has cancelled the covariances' digits: take them about the new means.
        shares = functools.partial(_responsibilities, data, parts)
        new = from_shares(data, len(parts.means), shares, old.kind, regularization)
    return new._replace(roots=precision_roots(new.covariances, old.kind)), float(likelihood.mean())


def log_likelihoods(data: Dataset, model: Mixture) -> Array:
    """Return each row's log likelihood."""
    likelihoods, _ = _expect(data, slice(None), model.components())
    return likelihoods


def probabilities(data: Dataset, model: Mixture) -> Array:
    """Return each row's responsibilities."""
    n = data.n
    k = len(model.weights)
    check_fits(_FLOAT64_BYTES * n * k, f"The probabilities of {n:,} rows in {k:,} components")
    shares = np.zeros((n, k))
    _expect(data, slice(None), model.components(), shares)
    return shares


def likeliest_components(data: Dataset, model: Mixture) -> Array:
    """Return the component that has the most responsibility for each row."""
    return np.concatenate(
        [slab.argmax(axis=1) for slab in _responsibilities(data, model.components())]
    )


class Climb(NamedTuple):
    """The result of EM from one start."""

    model: Mixture
    bounds: list[float]  # the mean log likelihood before each round
    converged: bool


def climb(
    data: Dataset,
    start: Mixture,
    bound: float,
    max_iter: int,
    tol: float,
    regularization: float,
    advance: Callable[[int], object],
) -> Climb:
    """Run EM from `start` until the mean log likelihood changes by less than `tol` in a round.

    `bound` is the value to compare the first round's with. `advance` is called after each round,
    with the number of rounds so far.
    """
    model = start
    bounds = list[float]()
    converged = False
    while len(bounds) < max_iter and not converged:
        model, new = step(data, model, regularization)
        converged = abs(new - bound) < tol
        bound = new
        bounds.append(bound)
        advance(len(bounds))
    return Climb(model, bounds, converged)
