"""The vector primitives against NumPy."""

import numpy as np

from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector as v
from tests.samples import noise


@kernel
def lane_by_lane(x, out, masks):
    a, b = v.load(x, 0), v.load(x, LANES)
    v.store(out, 0, v.multiply_add(a, b, 2) / (v.magnitude(b) + 1))
    v.store(out, LANES, v.where_at_most(a, b, v.minimum(a, 0), v.maximum(b, 0)))
    v.store(out, 2 * LANES, v.with_lane(v.nearest_integer(a * 9), 5, v.lane_of(b, 7)))
    v.store(out, 3 * LANES, v.first_of(a, 3))
    v.store(out, 4 * LANES, v.quick_root(v.magnitude(a)))
    masks[0], masks[1] = v.at_most(a, b), v.differs(a, v.minimum(a, b))


@kernel
def across_lanes(x, out):
    a = v.load(x, 0)
    out[0], out[1], out[2] = v.total(a), v.smallest(a), v.largest(a)
    v.store(out, 3, v.total_by_quad(a))
    v.store(out, 7, v.summed_lanes(x, 0))


def test_lane_by_lane():
    a, b = x = noise(2, LANES, dtype=np.float32)
    out = np.empty((5, LANES))
    masks = np.zeros(2, int)
    lane_by_lane(x, out, masks)
    rounded = np.where(np.arange(LANES) == 5, b[7], np.rint(a * 9))
    chosen = np.where(a <= b, np.minimum(a, 0), np.maximum(b, 0))
    np.testing.assert_allclose(
        out[:4],
        [(a * b + 2) / (abs(b) + 1), chosen, rounded, a * (np.arange(LANES) < 3)],
        atol=1e-6,
    )
    np.testing.assert_allclose(out[4], np.sqrt(abs(a)), rtol=cpu.QUICK_ROOT_ERROR + 2.0**-22)
    assert masks.tolist() == [flags @ (1 << np.arange(LANES)) for flags in (a <= b, a > b)]


def test_across_lanes():
    x, out = noise(8, LANES, dtype=np.float32), np.empty(15)
    across_lanes(x, out)
    first = [x[0].sum(), x[0].min(), x[0].max(), *x[0].reshape(4, 4).sum(axis=0)]
    np.testing.assert_allclose(out, [*first, *x.sum(axis=1)], atol=1e-6)
