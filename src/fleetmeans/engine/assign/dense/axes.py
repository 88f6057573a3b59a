"""The axes on which heads are taken: finding them from the centers, and packing them."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.screen import empty_packed, pack_once
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import ALL_ONES
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans_kernels.assign.dense.axes import orthonormalize, turn_axes
from fleetmeans_kernels.assign.dense.blocks import PackedCenters
from fleetmeans_kernels.assign.dense.packing import SQUARE, STEP
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: Covers the rounding of the axes' Gram matrix, of its sums, and of the new steps.
STRETCH_MARGIN = 1 + 2.0**-20


def principal_axes(data: Dataset, centers: DenseCenters, count: int) -> Array:
    """Return (count, d) float32 axes that come near the principal ones of the centers.

    They are found by subspace iteration on an even sample of the centers. Some may be zero.
    """
    size = min(centers.k, tuning.AXIS_SAMPLE * count)  # AXIS_SAMPLE centers for each axis
    picks = np.arange(size) * centers.k // size
    vectors = centers.values[picks].astype(np.float64)
    if centers.form.units.size:  # the cosine metric
        vectors *= centers.form.units[picks, None]
    vectors -= vectors.mean(axis=0)
    sample = aligned_zeros((size, round_up(data.d, LANES)), np.float32)
    sample[:, : data.d] = vectors / (np.abs(vectors).max() or 1)
    axes = aligned_zeros((count, sample.shape[1]), np.float32)
    axes[: min(count, size)] = sample[:count]
    orthonormalize(axes)
    for _ in range(tuning.AXIS_ROUNDS):
        turned = aligned_zeros(axes.shape, np.float32)
        work = tuning.TURN_AXIS(count * size, data.d)
        # turned = axes @ sample.T @ sample, on as many threads as the work is worth.
        data.team.run(turn_axes, count, sample, axes, turned, work=work)
        orthonormalize(turned)
        axes = turned
    return axes[:, : data.d]


def packed_axes(data: Dataset, axes: Array) -> PackedCenters:
    """Return the rows of `axes`, reordered and followed by a zero axis, packed as int16 centers.

    Their steps are shrunk until the matrix A of the packed axes has |A v| <= |v| for every v. Their
    SQUARE is set to zero, so that a row's score for an axis a is -2 x.a. A packed axis is its STEP
    times its codes, and SQUARE is otherwise its squared length.
    """
    values = np.zeros((len(axes) + 1, data.d), np.float32)
    # The int8 tile limits the sum of two neighboring codes of a head. So the leading axes, whose
    # coordinates are large, alternate with the last ones.
    values[:-1:2] = axes[len(axes) // 2 :]
    values[1:-1:2] = axes[: len(axes) // 2][::-1]
    # The origin is zero, the scale one and the reference's noise zero. `ALL_ONES` means no units.
    packed = empty_packed(aligned_zeros(data.d, np.float64), len(values), 1.0, 0.0, "int16")
    pack_once(data, CenterArray(values, ALL_ONES), packed, "int16")
    # The last entry of `packed` is a filler, and no axis.
    steps = packed.facts[:-1, STEP]
    codes = packed.words[:-1].view(np.int16)[:, : data.d]
    rounded = codes * steps[:, None].astype(np.float64)
    # einsum, because a BLAS call would leave its threads spinning beside ours.
    gram = np.einsum("af,bf->ab", rounded, rounded)
    largest_eigenvalue = np.abs(gram).sum(axis=1).max()  # at most, by Gershgorin
    stretch = np.sqrt(max(largest_eigenvalue, 1.0))
    steps /= stretch * STRETCH_MARGIN
    packed.facts[:-1, SQUARE] = 0
    return packed
