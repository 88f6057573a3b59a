"""A second screen, in int16, for the rows that the int8 tile leaves in doubt.

The same rows are in doubt pass after pass, and fetching them takes longer than anything else about
them. Their codes are half or a quarter as long, and settle some 95% of the doubts.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.compiler import Array, inlined
from fleetmeans_kernels.cpu import LANES, RUN
from fleetmeans_kernels.screen import TINY
from fleetmeans_kernels.vector import (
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

#: The columns of `FineScreen.facts`: the place in `codes` plus one, their sum of squares, and the
#: bits of their step.
PLACE, SQUARE, STEP, FACTS = range(4)
#: The length of a vector of codes, before rounding. Codes and dot products then fit their types.
LENGTH = 32000


class FineScreen(NamedTuple):
    """The codes of all k centers, and then of rows as they come, for as long as there is room."""

    codes: Array  # (places, padded d) int16, or empty
    facts: Array  # (k + n, FACTS) int32, or empty
    used: Array  # (1,) int64: the places that are taken


@inlined
def _dot(fine: FineScreen, first: int, second: int, coming: int, coming_center: int) -> np.int32:
    """Return the dot product of two places, and ask for two others along the way."""
    width, sums = fine.codes.shape[1], splat(np.int32(0))
    for f in range(0, width, RUN):
        prefetch(fine.codes, coming * width + f)
        prefetch(fine.codes, coming_center * width + f)
        a, b = load_line(fine.codes, first * width + f), load_line(fine.codes, second * width + f)
        sums += pair_products(a, b)
    return total(sums)


@inlined
def pack_fine(fine: FineScreen, centered: Array, length: float, item: int, place: int) -> None:
    """Pack a vector of some length into a place, as center j or as row i, which is item k + i."""
    step = np.float32(maximum(length / LENGTH, TINY))
    for f in range(0, centered.size, LANES):
        codes = nearest_integer(load(centered, f) * (np.float32(1) / step))
        store(fine.codes, place * centered.size + f, convert(codes, np.int16))
    store(fine.facts, item * FACTS + PLACE, place + 1)
    store(fine.facts, item * FACTS + SQUARE, _dot(fine, place, place, place + 1, place + 1))
    store(fine.facts, item * FACTS + STEP, reinterpret(step, np.int32))


@inlined
def has_codes(fine: FineScreen, item: int) -> bool:
    """Tell whether a row has been packed."""
    return fine.facts.size > 0 and get(fine.facts, item * FACTS + PLACE) > 0


@inlined
def take_place(fine: FineScreen) -> int:
    """Return a free place, or -1."""
    place = fetch_add(fine.used, 0, 1) if get(fine.used, 0) < len(fine.codes) else len(fine.codes)
    return place if place < len(fine.codes) else -1


@inlined
def _step(fine: FineScreen, item: int) -> Any:
    return np.float64(reinterpret(np.int32(get(fine.facts, item * FACTS + STEP)), np.float32))


@inlined
def fine_estimate(
    fine: FineScreen, item: int, j: int, coming: int, coming_center: int
) -> tuple[float, float]:
    """Return the squared distance between a row's and a center's stand-ins, and e(x) + e(c).

    A code is off by half a step, and by four roundings of LENGTH steps.
    """
    row, center = _step(fine, item), _step(fine, j)
    place, later = get(fine.facts, item * FACTS + PLACE), get(fine.facts, coming * FACTS + PLACE)
    dot = _dot(fine, place - 1, j, later - 1, coming_center)
    row_part = row * (row * get(fine.facts, item * FACTS + SQUARE) - 2 * center * dot)
    square = row_part + center * center * get(fine.facts, j * FACTS + SQUARE)
    return maximum(square, 0), (row + center) * (0.51 * root(np.float64(fine.codes.shape[1])))
