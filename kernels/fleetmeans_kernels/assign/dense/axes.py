"""Finding axes near the principal ones of some vectors, by subspace iteration.

Any axes give right labels, so nothing here needs to be accurate. Vectors are float32, padded with
zeros to whole vectors of lanes.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.distance.margins import TINY
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector

#: If removing the earlier axes leaves less than this share of an axis's squared length, what is
#: left is only rounding. So is a squared length below `TINY`.
_NEW_SHARE = 1e-7


@inlined
def _dot(a: Array, i: int, b: Array, j: int) -> Any:
    """Return the dot product of the rows a[i] and b[j]."""
    d = a.shape[1]
    sums = vector.splat(np.float32(0))
    for f in range(0, d, LANES):
        sums = vector.multiply_add(vector.load(a, i * d + f), vector.load(b, j * d + f), sums)
    return vector.total(sums)


@inlined
def _add_multiple(a: Array, i: int, factor: Any, b: Array, j: int) -> None:
    """Add factor * b[j] to the row a[i]."""
    d = a.shape[1]
    for f in range(0, d, LANES):
        sums = vector.multiply_add(vector.load(b, j * d + f), factor, vector.load(a, i * d + f))
        vector.store(a, i * d + f, sums)


@kernel
def turn_axes(queue: Array, sample: Array, axes: Array, out: Array) -> None:
    """Add `axes @ sample.T @ sample` to `out`, which turns the axes toward the principal ones.

    `sample` is (vectors, d), and `axes` and `out` are (axes, d). The queue counts axes.
    """
    for first, last in claims(queue):
        for i in range(len(sample)):
            for axis in range(first, last):
                _add_multiple(out, axis, _dot(axes, axis, sample, i), sample, i)


@kernel
def orthonormalize(axes: Array) -> None:
    """Make the rows of `axes` orthonormal in place, by the Gram-Schmidt process.

    An axis that depends linearly on the earlier ones becomes zero.
    """
    d = axes.shape[1]
    for axis in range(len(axes)):
        before = _dot(axes, axis, axes, axis)
        for earlier in range(axis):
            _add_multiple(axes, axis, -_dot(axes, axis, axes, earlier), axes, earlier)
        square = _dot(axes, axis, axes, axis)
        factor = 1 / vector.root(square) if square > _NEW_SHARE * before + TINY else 0.0
        for f in range(axis * d, (axis + 1) * d, LANES):
            vector.store(axes, f, vector.load(axes, f) * factor)
