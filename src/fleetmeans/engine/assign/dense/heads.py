"""The buffers in which heads are made and scored."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.axes import packed_axes, principal_axes
from fleetmeans.engine.assign.dense.screen import BlockBuffers, DenseScreen, as_rows, empty_packed
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, PackedCenters
from fleetmeans_kernels.assign.dense.head import Head, pack_center_heads
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.job import BoundJob


class Heads:
    """The axes, and room for the packed heads of the centers and of the rows in `screen`.

    A head has `width` values: its coordinates on `width - 1` axes, and the length of the rest.
    """

    def __init__(
        self, data: Dataset, centers: DenseCenters, screen: DenseScreen, width: int
    ) -> None:
        self._width = width
        self._axes = packed_axes(data, principal_axes(data, centers, width - 1))
        noise = data.screen_noise(centers.scale)  # how far the reference may be off, scaled
        # Heads are made of vectors that are shifted and scaled already: origin zero, scale one.
        self._centers = empty_packed(
            aligned_zeros(width, np.float64), centers.k, 1.0, noise, "int8"
        )
        # The rows' heads stay packed for the same blocks as the rows do.
        self._buffers = BlockBuffers("int8", width, screen.rows, screen.threads, screen.kept_blocks)

    def own(self, thread: int, span: int = SPAN_CENTERS) -> Head:
        """Return a thread's own `Head`, with room for the scores of `span` centers.

        Its `block` and `columns` are scratch for one block's heads, row by row and transposed.
        """
        block = aligned_zeros((BLOCK_ROWS, self._width), np.float32)
        return Head(
            axes=self._axes,
            centers=self._centers,
            screen=self._buffers.own(thread, span),
            block=as_rows(block),
            columns=aligned_zeros((self._width, BLOCK_ROWS), np.float32),
        )

    def prepare(
        self, data: Dataset, centers: DenseCenters, scratch: list[tuple[Any, Head]]
    ) -> None:
        """Make the job that renews the centers' heads. It must be called before `bind`.

        `scratch` has for each thread its `BlockScreen` for whole vectors, and its `Head`.
        """
        self._job = Job(
            data.team,
            pack_center_heads,
            -(-centers.k // BLOCK_ROWS),
            work=tuning.PACK_CENTER(centers.k, data.d),
            scratch=lambda thread: scratch[thread],
            most=len(scratch),
        )

    def bind(self, centers: DenseCenters, packed: PackedCenters) -> BoundJob:
        """Return the bound job that renews the heads of the centers that have moved.

        Of `packed`, the whole centers' packed form, only the origin and the scale are read.
        """
        return self._job.bind(as_rows(centers.values, centers.form.units), centers.travel, packed)
