"""A second screen, in int16, for the rows that the int8 tile leaves in doubt.

The same rows are in doubt pass after pass, and fetching them takes longer than anything else about
them. Their codes are half or a quarter as long, and settle some 95% of the doubts.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.distance.margins import TINY
from fleetmeans_kernels.runtime.cpu import LANES, RUN
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.vector import (
    convert,
    fetch_add,
    get,
    load,
    load_line,
    maximum,
    nearest_integer,
    pair_products,
    prefetch,
    reinterpret,
    root,
    splat,
    store,
    total,
)

#: The columns of `Int16Screen.facts`: the place in `codes` plus one, their sum of squares, and the
#: bits of their step.
PLACE, SQUARE, STEP, INT16_FACTS = range(4)
#: The length of a vector of codes, before rounding. Codes and dot products then fit their types.
LENGTH = 32000


class Int16Screen(NamedTuple):
    """The codes of all k centers, and then of rows as they come, for as long as there is room."""

    codes: Array  # (places, padded d) int16, or empty
    facts: Array  # (k + n, INT16_FACTS) int32, or empty
    used: Array  # (1,) int64: the places that are taken


@inlined
def _dot(int16: Int16Screen, first: int, second: int, coming: int, coming_center: int) -> np.int32:
    """Return the dot product of two places, and ask for two others along the way."""
    width, sums = int16.codes.shape[1], splat(np.int32(0))
    for f in range(0, width, RUN):
        prefetch(int16.codes, coming * width + f)
        prefetch(int16.codes, coming_center * width + f)
        a, b = load_line(int16.codes, first * width + f), load_line(int16.codes, second * width + f)
        sums += pair_products(a, b)
    return total(sums)


@inlined
def pack_int16(int16: Int16Screen, centered: Array, length: float, item: int, place: int) -> None:
    """Pack a vector of some length into a place, as center j or as row i, which is item k + i."""
    step = np.float32(maximum(length / LENGTH, TINY))
    for f in range(0, centered.size, LANES):
        codes = nearest_integer(load(centered, f) * (np.float32(1) / step))
        store(int16.codes, place * centered.size + f, convert(codes, np.int16))
    store(int16.facts, item * INT16_FACTS + PLACE, place + 1)
    store(int16.facts, item * INT16_FACTS + SQUARE, _dot(int16, place, place, place + 1, place + 1))
    store(int16.facts, item * INT16_FACTS + STEP, reinterpret(step, np.int32))


@inlined
def has_codes(int16: Int16Screen, item: int) -> bool:
    """Tell whether a row has been packed."""
    return int16.facts.size > 0 and get(int16.facts, item * INT16_FACTS + PLACE) > 0


@inlined
def take_place(int16: Int16Screen) -> int:
    """Return a free place, or -1."""
    place = (
        fetch_add(int16.used, 0, 1) if get(int16.used, 0) < len(int16.codes) else len(int16.codes)
    )
    return place if place < len(int16.codes) else -1


@inlined
def _step(int16: Int16Screen, item: int) -> Any:
    return np.float64(
        reinterpret(np.int32(get(int16.facts, item * INT16_FACTS + STEP)), np.float32)
    )


@inlined
def int16_estimate(
    int16: Int16Screen, item: int, j: int, coming: int, coming_center: int
) -> tuple[float, float]:
    """Return the squared distance between a row's and a center's stand-ins, and e(x) + e(c).

    A code is off by half a step, and by four roundings of LENGTH steps.
    """
    row, center = _step(int16, item), _step(int16, j)
    place, later = (
        get(int16.facts, item * INT16_FACTS + PLACE),
        get(int16.facts, coming * INT16_FACTS + PLACE),
    )
    dot = _dot(int16, place - 1, j, later - 1, coming_center)
    row_part = row * (row * get(int16.facts, item * INT16_FACTS + SQUARE) - 2 * center * dot)
    square = row_part + center * center * get(int16.facts, j * INT16_FACTS + SQUARE)
    return maximum(square, 0), (row + center) * (0.51 * root(np.float64(int16.codes.shape[1])))
