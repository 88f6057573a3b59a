"""How much a batch crowds each center, beyond what a stream in random order would."""

import numpy as np

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector


@inlined
def _divergence(seen: float, expected: float) -> float:
    """Return one cell's part of half the G statistic."""
    return seen * np.log(seen / expected) if seen > 0 and expected > 0 else 0.0


@kernel
def fill_surprises(before: Array, now: Array, row: float, out: Array) -> None:
    """Write how unlikely it is in random order that each center gets its weight `now` of a batch.

    That is about minus the logarithm of the probability, given the weights from `before` and that
    of a `row`: half the G statistic of a two by two table. It is zero for a center that gets less
    than its share.
    """
    all_before = all_now = 0.0
    for j in range(now.size):
        all_before += vector.get(before, j)
        all_now += vector.get(now, j)
    share = all_now / (all_now + all_before)  # of all rows, those that are the batch's
    for j in range(now.size):
        own = vector.get(now, j) + vector.get(before, j)
        others = all_now + all_before - own
        surprise = 0.0
        if vector.get(now, j) > own * share:
            surprise += _divergence(vector.get(now, j), own * share)
            surprise += _divergence(vector.get(before, j), own * (1 - share))
            surprise += _divergence(all_now - vector.get(now, j), others * share)
            surprise += _divergence(all_before - vector.get(before, j), others * (1 - share))
        vector.store(out, j, surprise / row)
