"""How unlikely it is that a batch in random order gives each center as many rows as it has."""

import numpy as np

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector


@inlined
def _divergence(seen: float, expected: float) -> float:
    """Return seen * log(seen / expected), or zero unless both are positive.

    Summed over a table of counts, this is half the G statistic: the log of the likelihood ratio
    against the table's rows and columns being independent.
    """
    return seen * np.log(seen / expected) if seen > 0 and expected > 0 else 0.0


@kernel
def fill_surprises(before: Array, now: Array, row_weight: float, out: Array) -> None:
    """Write each center's *surprise* to `out`: about -log P(it gets so much of a random batch).

    All arrays are (k,) float64. `before` has the weight that each center got from earlier batches,
    and `now` that from this one. A weight divided by `row_weight` counts as a number of rows. The
    surprise is half the G statistic of the table (this center, the others) by (this batch, the
    earlier ones). It is zero for a center that gets no more than its share.
    """
    all_before = 0.0
    all_now = 0.0
    for j in range(now.size):
        all_before += vector.get(before, j)
        all_now += vector.get(now, j)
    batch_share = all_now / (all_now + all_before)
    for j in range(now.size):
        own_now = vector.get(now, j)
        own_before = vector.get(before, j)
        own = own_now + own_before
        others = all_now + all_before - own
        surprise = 0.0
        if own_now > own * batch_share:
            surprise += _divergence(own_now, own * batch_share)
            surprise += _divergence(own_before, own * (1 - batch_share))
            surprise += _divergence(all_now - own_now, others * batch_share)
            surprise += _divergence(all_before - own_before, others * (1 - batch_share))
        vector.store(out, j, surprise / row_weight)
