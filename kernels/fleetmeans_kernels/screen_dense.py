"""The loops around a dense tile: pack each row once, list each panel's rows, run the tile."""

from typing import Any, NamedTuple

from fleetmeans_kernels.centers import DenseCenters, center_unit
from fleetmeans_kernels.compiler import Array, implements, inlined, kernel
from fleetmeans_kernels.cpu import LANES, TILE_ROWS
from fleetmeans_kernels.rows import DenseRows, source, unit
from fleetmeans_kernels.screen import Batch, Panels, drop_ties, screen_batch
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import get, get_wide, load_wide, prefetch, store

#: The columns of `DenseScreen.facts`. An error of zero marks a row that is not packed yet.
STEP, SQUARE, ERROR, FACTS = 0, 1, 2, 3
#: A list entry is pair << ROW_BITS | row of the batch.
ROW_BITS = 10
ROW_MASK = (1 << ROW_BITS) - 1


class DenseScreen(NamedTuple):
    """Packed rows and centers, shared by all threads, and one thread's scratch.

    The first `kept` rows are packed on first use and stay. Later rows do not fit in memory, and are
    packed for each batch into the thread's own places, which begin at `spare`.
    """

    origin: Array  # (d,) float64: subtracted from rows and centers, to keep them small
    packed: Array  # (places, width)
    facts: Array  # (places, FACTS) float32
    panels: Array  # (panels, depth, LANES): feature-major
    steps: Array  # (slots,) float32: what one code of a center is worth
    kept: int
    spare: int
    centered: Array  # float32: one vector on its way to being packed, padded with zeros
    dots: Array  # (TILE_ROWS, LANES) int32: the int8 tile's sums
    offset: Array  # (batch rows,) int64: where each row of the batch is in `packed`
    step: Array  # (batch rows,) float32
    lists: Array  # (panels, more than batch rows) int32
    sizes: Array  # (panels,) int32, zero between batches


class FloatScreen(DenseScreen):
    """A dense screen with the float32 tile."""


class Int8Screen(DenseScreen):
    """A dense screen with the int8 tile."""


def pack_row(screen: DenseScreen, place: int) -> None:
    """Pack `centered` as a row, with its facts."""
    raise NotImplementedError


def pack_center(screen: DenseScreen, panels: Panels, slot: int) -> None:
    """Pack `centered` as a center, with its square and error."""
    raise NotImplementedError


def slack(screen: DenseScreen) -> float:
    """Return the tile's slack, as defined in `screen.py`."""
    raise NotImplementedError


def tile(screen: DenseScreen, panels: Panels, batch: Batch, panel: int, at: int) -> None:
    """Write the lower bounds of the `TILE_ROWS` pairs from `lists[at]` on."""
    raise NotImplementedError


@inlined
def center_vector(
    screen: DenseScreen, values: Array, row: int, factor: float, scale: float
) -> None:
    """Write (row * factor - origin) * scale to `centered`. The last step rounds to float32."""
    d = screen.origin.size
    whole = d - d % LANES
    for f in range(0, whole, LANES):
        some = load_wide(values, row * d + f) * factor - load_wide(screen.origin, f)
        store(screen.centered, f, some * scale)
    for f in range(whole, d):
        store(
            screen.centered,
            f,
            (get_wide(values, row * d + f) * factor - get(screen.origin, f)) * scale,
        )


@kernel
def pack_centers(
    queue: Array, centers: DenseCenters, panels: Panels, changed: Array, screen: DenseScreen
) -> None:
    """Pack the centers that are flagged as changed. The queue counts panels."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for slot in range(first * LANES, last * LANES):
            j = get(panels.center, slot)
            if j >= 0 and get(changed, j):
                center_vector(screen, centers.values, j, center_unit(centers, j), panels.scale)
                pack_center(screen, panels, slot)


@inlined
def pack_as_centers(
    screen: DenseScreen, panels: Panels, rows: DenseRows, first: int, count: int, slot: int
) -> None:
    """Pack some rows into the slots from `slot` on, for a tile whose roles are swapped."""
    for i in range(first, first + count):
        center_vector(screen, rows.values, source(rows, i), unit(rows, i), panels.scale)
        pack_center(screen, panels, slot + i - first)


@inlined
def listed(screen: DenseScreen, at: int) -> tuple[int, int, int]:
    """Return a list entry's row of the batch, its offset in `packed` and its offset in `lower`."""
    entry = get(screen.lists, at)
    r = entry & ROW_MASK
    return r, get(screen.offset, r), (entry >> ROW_BITS) * LANES


@inlined
def take_up(screen: DenseScreen, place: int, batch: Batch, r: int) -> None:
    """Make a packed row the batch's row r."""
    store(screen.offset, r, place * screen.packed.shape[1])
    store(screen.step, r, get(screen.facts, place * FACTS + STEP))
    store(batch.square, r, get(screen.facts, place * FACTS + SQUARE))
    store(batch.error, r, get(screen.facts, place * FACTS + ERROR))
    store(batch.slack, r, slack(screen))


@implements(screen_batch, FloatScreen, Int8Screen)
def _screen_batch(
    screen: DenseScreen, rows: DenseRows, centers: Any, panels: Panels, batch: Batch, count: int
) -> None:
    width, room = screen.packed.shape[1], screen.lists.shape[1]
    for r in range(count):
        i = get(batch.row, r)
        place = i if i < screen.kept else screen.spare + r
        if i >= screen.kept or get(screen.facts, place * FACTS + ERROR) == 0:
            center_vector(screen, rows.values, source(rows, i), unit(rows, i), panels.scale)
            pack_row(screen, place)
        for line in range(0, width, LANES):
            prefetch(screen.packed, place * width + line)
        take_up(screen, place, batch, r)
        for pair in range(get(batch.start, r), get(batch.start, r + 1)):
            panel = get(batch.panel, pair)
            size = get(screen.sizes, panel)
            store(screen.lists, panel * room + size, pair << ROW_BITS | r)
            store(screen.sizes, panel, size + 1)
    for panel in range(screen.sizes.size):
        first = panel * room
        last = first + get(screen.sizes, panel)
        if last > first:
            for padding in range(TILE_ROWS - 1):  # the last tile repeats its last pair
                store(screen.lists, last + padding, get(screen.lists, last - 1))
            for at in range(first, last, TILE_ROWS):
                tile(screen, panels, batch, panel, at)
            store(screen.sizes, panel, 0)


@implements(drop_ties, FloatScreen, Int8Screen)
def _drop_ties(
    screen: DenseScreen, rows: DenseRows, centers: Any, batch: Batch, first: int, last: int
) -> int:
    return last  # dense ties have no shortcut
