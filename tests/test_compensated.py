"""Compensated sums of products, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product

ROUNDING = Fraction(1, 2**53)


@kernel
def dot(a, b, out):
    high = 0.0
    low = 0.0
    for at in range(a.size):
        high, low = add_product(high, low, a[at], b[at])
    out[0] = high
    out[1] = low


@kernel
def dot_by_lane(a, b, out):
    high = vector.splat(0.0)
    low = vector.splat(0.0)
    for at in range(0, a.size, LANES):
        high, low = add_product(high, low, vector.load(a, at), vector.load(b, at))
    vector.store(out, 0, high)
    vector.store(out, LANES, low)


def high_and_low(a, b):
    out = np.empty(2)
    dot(np.array(a, float), np.array(b, float), out)
    return out.tolist()


def cancelling(n, seed):
    """Return vectors whose products span 16 orders of magnitude, and nearly sum to zero."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n)) * 10 ** rng.uniform(-4, 4, (2, n))
    b[-1] = -(a[:-1] @ b[:-1]) / a[-1]
    return a, b


def test_the_rounding_of_a_product_is_kept():
    assert high_and_low([1 + 2.0**-30], [1 - 2.0**-30]) == [1, -(2.0**-60)]


@pytest.mark.parametrize("terms", [[2.0**60, 3], [3, 2.0**60]], ids=["large-first", "small-first"])
def test_the_rounding_of_a_sum_is_kept(terms):
    assert high_and_low(terms, [1, 1]) == [2.0**60, 3]


@pytest.mark.parametrize("n", [3, 30, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_a_dot_product_is_as_accurate_as_in_twice_the_precision(n, seed):
    a, b = cancelling(n, seed)
    products = [Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)]
    exact = sum(products)
    # The bound of Dot2, without the rounding of a final high + low.
    gamma = n * ROUNDING / (1 - n * ROUNDING)
    bound = gamma**2 * sum(map(abs, products))
    high, low = map(Fraction, high_and_low(a, b))
    assert abs(high + low - exact) <= bound
    assert abs(high - exact) > bound  # so a plain sum would fail


def test_each_lane_of_a_vector_is_summed_as_a_scalar_is():
    a, b = (values.reshape(-1, LANES) for values in cancelling(20 * LANES, 0))
    out = np.empty((2, LANES))
    dot_by_lane(a, b, out)
    assert out.T.tolist() == [high_and_low(a[:, lane], b[:, lane]) for lane in range(LANES)]
