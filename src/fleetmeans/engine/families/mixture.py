"""A Gaussian mixture's parameters, and the steps of EM between them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, rq

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans_kernels.families import mixture
from fleetmeans_kernels.families.mixture import BLOCK, LINE, PITCH, Components, Moments
from fleetmeans_kernels.runtime.jit import Array

# Chunks of rows have moments of their own. They fix the order of the additions, and so their bits.
#: The most chunks.
MAX_CHUNKS = 64
#: The most bytes of all chunks' moments.
CHUNK_BYTES = 1 << 26
#: The fewest rows in a chunk.
CHUNK_ROWS = 2048
#: Keeps a component without rows from dividing by zero.
LEAST_MASS = 10 * np.finfo(np.float64).eps
#: A mean that moves by this many variances, squared, has cost the covariances six digits.
LONG_STEP = 1e6
NO_SHARES = np.empty((0, 0))


class Mixture(NamedTuple):
    """Parameters in scikit-learn's shapes for the `kind` of covariance."""

    kind: str
    weights: Array
    means: Array
    covariances: Array
    roots: Array  # of the precisions: any U with U U' the precision, or square roots

    @property
    def diagonal(self) -> bool:
        return self.kind in ("diag", "spherical")

    def components(self) -> Components:
        """Return the parameters as the kernel takes them."""
        (k, d), roots = self.means.shape, np.asarray(self.roots, np.float64)
        if self.diagonal:
            factors = scales = np.broadcast_to(roots.reshape(k, -1, 1), (k, d, 1))
        else:
            if np.tril(roots, -1).any():  # R Q has the same square as the upper triangle R
                roots = np.array([rq(root, mode="r") for root in roots.reshape(-1, d, d)])
            factors = np.broadcast_to(roots, (k, d, d)).swapaxes(1, 2)
            scales = factors.diagonal(axis1=1, axis2=2)
        with np.errstate(divide="ignore"):
            constant = np.log(np.abs(scales)).reshape(k, d).sum(axis=1) + np.log(
                self.weights, dtype=np.float64
            ).reshape(k)
        return Components(
            np.array(self.means, np.float64, order="C"),
            factors.copy(),
            constant - d / 2 * math.log(2 * math.pi),
            self.diagonal,
        )


def precision_roots(covariances: Array, kind: str) -> Array:
    """Return `Mixture.roots`, or refuse a component that has collapsed."""
    if kind in ("diag", "spherical"):
        collapsed = np.flatnonzero(
            (covariances.reshape(len(covariances), -1) <= 0).any(axis=1)
        ).tolist()
        if not collapsed:
            return 1 / np.sqrt(covariances)
    else:
        factors = [
            lapack.dpotrf(matrix, lower=True)
            for matrix in covariances.reshape(-1, *covariances.shape[-2:])
        ]
        collapsed = [j for j, (_, failed) in enumerate(factors) if failed]
        if not collapsed:
            return np.array(
                [lapack.dtrtri(lower, lower=True)[0].T for lower, _ in factors]
            ).reshape(covariances.shape)
    raise ValueError(
        f"Component {collapsed[0]} has collapsed: its rows do not vary in every direction, so its "
        "covariance is ill-defined. Use fewer components, raise reg_covar, or scale the data."
    )


def new_shares(n: int, k: int) -> Array:
    """Return zeros for the responsibilities of k components for n rows."""
    check_fits(8 * n * k, f"The probabilities of {n:,} rows in {k:,} components")
    return np.zeros((n, k))


def _run(
    data: Dataset, parts: Components, shares: Array, given: bool, with_moments: bool
) -> tuple[Array, Moments]:
    """Return the log likelihoods, and the moments of all rows without their padding."""
    (k, d), width = parts.means.shape, round_up(data.d, LINE)
    lines = 1 if parts.diagonal else width
    chunks = max(1, min(MAX_CHUNKS, data.n // CHUNK_ROWS, CHUNK_BYTES // (8 * k * lines * width)))
    kept, likelihood = chunks * with_moments, np.zeros(data.n)
    moments = Moments(
        *(aligned_zeros((kept, k, *shape), np.float64) for shape in ((), (width,), (lines, width)))
    )
    shapes = (d, PITCH), (d, PITCH), (k, PITCH), (2, BLOCK, width + LINE)
    data.team.run(
        mixture.expect,
        chunks,
        *(data.rows, parts, chunks, given, shares, likelihood, moments),
        work=tuning.MIXTURE(data.n * k, d * lines),
        step=1,
        scratch=lambda _: (mixture.Scratch(*(aligned_zeros(one, np.float64) for one in shapes)),),
    )
    if not np.isfinite(likelihood).all():
        raise ValueError(
            "Some rows of X are so far from every component that their density overflows."
        )
    mass, first, second = (part.sum(axis=0) for part in moments)
    return likelihood, Moments(mass, first[:, :d], second[:, :d, :d])


def _maximize(moments: Moments, about: Array, kind: str, regularization: float) -> Mixture:
    mass, d = moments.mass + LEAST_MASS, about.shape[1]
    steps = moments.first / mass[:, None]
    second = moments.second / mass[:, None, None]
    if kind in ("diag", "spherical"):
        covariances = second[:, 0] - steps**2 + regularization
        covariances = covariances if kind == "diag" else covariances.mean(axis=1)
    else:
        covariances = (
            np.tril(second)
            + np.tril(second, -1).swapaxes(1, 2)
            - steps[:, :, None] * steps[:, None]
        )
        covariances = (
            covariances if kind == "full" else np.average(covariances, axis=0, weights=mass)
        )
        covariances += regularization * np.eye(d)
    return Mixture(kind, mass / mass.sum(), about + steps, covariances, NO_SHARES)


def from_shares(data: Dataset, shares: Array, kind: str, regularization: float) -> Mixture:
    """Return the parameters, without `roots`, that follow from responsibilities."""
    k, diagonal = shares.shape[1], kind in ("diag", "spherical")
    width = 1 if diagonal else data.d
    check_fits(48 * k * data.d * width, f"{k:,} covariances of {data.d:,} features")
    about, result = data.take(shares.argmax(axis=0)).astype(np.float64), None
    for _ in range(2):  # the second pass is about the means that the first has found
        parts = Components(about, np.zeros((k, data.d, width)), np.zeros(k), diagonal)
        result = _maximize(_run(data, parts, shares, True, True)[1], about, kind, regularization)
        about = result.means
    assert result is not None
    return result


def step(data: Dataset, old: Mixture, regularization: float) -> tuple[Mixture, float]:
    """Return the parameters after one round of EM, and the mean log likelihood before it."""
    parts = old.components()
    likelihood, moments = _run(data, parts, NO_SHARES, False, True)
    new = _maximize(moments, parts.means, old.kind, regularization)
    variances = new.covariances if old.diagonal else new.covariances.diagonal(axis1=-2, axis2=-1)
    variances = variances[:, None] if old.kind == "spherical" else variances
    if ((new.means - parts.means) ** 2 > LONG_STEP * variances).any():
        # So long a step has cancelled the covariances' digits: take them about the new means.
        shares = expect(data, old, with_shares=True)[1]
        new = from_shares(data, shares, old.kind, regularization)
    return new._replace(roots=precision_roots(new.covariances, old.kind)), float(likelihood.mean())


def expect(data: Dataset, model: Mixture, with_shares: bool) -> tuple[Array, Array]:
    """Return each row's log likelihood and, if asked, its responsibilities."""
    shares = new_shares(data.n, len(model.weights)) if with_shares else NO_SHARES
    return _run(data, model.components(), shares, False, False)[0], shares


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
    """Run EM until the likelihood, which was `bound`, changes by less than `tol`."""
    model, bounds, converged = start, list[float](), False
    while len(bounds) < max_iter and not converged:
        model, new = step(data, model, regularization)
        converged, bound = abs(new - bound) < tol, new
        bounds.append(bound)
        advance(len(bounds))
    return Climb(model, bounds, converged)
