"""The cheapest assignment under bounds on the clusters' sizes, as a flow between the clusters.

Each row is at its nearest center after a *price* is added to each. Moving row i from cluster a to b
is an *edge* of cost |x - c_b|^2 - |x - c_a|^2. Node k is the *sink*, to which each cluster sends a
number of rows within the bounds. Shortest paths carry rows from nodes with too many to nodes with
too few, and the prices rise as they go (Ahuja, Magnanti and Orlin, "Network Flows", 1993).

Only the cheap edges of a pair are listed, in a skew heap. The others cost at least the pair's
*floor*. A path that reaches a floor stops the search, until more of that pair's edges are listed.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterForm
from fleetmeans_kernels.data.rows import Rows, load_first, weight
from fleetmeans_kernels.distance.margins import ROUNDING
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.masks import append_bits, first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    count_bits,
    get,
    get_f64,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    root,
    smallest,
    splat,
    store,
    where_at_most,
)

#: What `balance` returns, unless that is a * k + b for a pair that needs more edges.
BALANCED, UNFINISHED = -1, -2
LEAST_FLOAT = 5e-324
#: The range of the bounds on a row's costs, which are float32.
LEAST_BOUND, GREATEST_BOUND = 1e-37, 1e38


class Flow(NamedTuple):
    """`width` is k + 1 rounded up to whole vectors."""

    labels: Array  # (n,) int32
    prices: Array  # (width,) float64
    excess: Array  # (k + 1,) int64: the rows that each node has too many
    sent: Array  # (k,) int64: the rows that each cluster sends to the sink
    least: int
    most: int
    cheapest: Array  # (k + 1, width) float64: each pair's cheapest edge or floor; infinity for none
    floors: Array  # (k, k) float64
    heaps: Array  # (k, k) int32: the top edge of each pair, or -1
    costs: Array  # (room,) float64: of each edge
    links: Array  # (room, 3) int32: each edge's left and right child in its heap, and its row
    used: Array  # (1,) int64: the edges so far


@inlined
def _merge(flow: Flow, a: int, b: int) -> int:
    """Return the top of two heaps as one."""
    if a < 0 or b < 0:
        return maximum(a, b)
    a, b = (b, a) if get(flow.costs, b) < get(flow.costs, a) else (a, b)
    top = a
    while b >= 0:  # `a` is placed, and `b` is to be merged with its right child
        right = get(flow.links, 3 * a + 1)
        store(flow.links, 3 * a + 1, get(flow.links, 3 * a))
        keeps = right >= 0 and get(flow.costs, right) <= get(flow.costs, b)
        child, b = (right, b) if keeps else (b, right)
        store(flow.links, 3 * a, child)
        a = child
    return top


@inlined
def _list_edge(flow: Flow, pair: int, i: int, cost: float) -> None:
    edge = get(flow.used, 0)
    store(flow.used, 0, edge + 1)
    store(flow.costs, edge, cost)
    flow.links[edge, 0], flow.links[edge, 1], flow.links[edge, 2] = -1, -1, i
    store(flow.heaps, pair, _merge(flow, get(flow.heaps, pair), edge))


@inlined
def _offer(flow: Flow, pair: int, i: int, cost: float, room: int) -> None:
    """List an edge that is below its floor or, without room, lower the floor to it."""
    if cost < get(flow.floors, pair):
        if get(flow.used, 0) < room:
            _list_edge(flow, pair, i, cost)
        else:
            store(flow.floors, pair, cost)


@inlined
def _refresh(flow: Flow, a: int) -> None:
    """Drop the top edges of rows that have left a cluster, and note its cheapest ways out."""
    k, width = flow.sent.size, flow.prices.size
    for b in range(k):
        top = get(flow.heaps, a * k + b)
        while top >= 0 and get(flow.labels, get(flow.links, 3 * top + 2)) != a:
            top = _merge(flow, get(flow.links, 3 * top), get(flow.links, 3 * top + 1))
        store(flow.heaps, a * k + b, top)
        listed = get(flow.costs, top) if top >= 0 else np.inf
        store(flow.cheapest, a * width + b, minimum(listed, get(flow.floors, a * k + b)))
    _refresh_sink(flow, a)


@inlined
def _refresh_sink(flow: Flow, a: int) -> None:
    k, width = flow.sent.size, flow.prices.size
    store(flow.cheapest, a * width + k, 0.0 if get(flow.sent, a) < flow.most else np.inf)
    store(flow.cheapest, k * width + a, 0.0 if get(flow.sent, a) > flow.least else np.inf)


@inlined
def _estimates(rows: Rows, i: int, slab: Array, r: int, j: int) -> Any:
    """Return a vector of a row's costs, from the distances that users get."""
    k = slab.shape[1]
    values = load_first(slab, r * k + j, k - j, splat(0.0))
    return values * (2 * weight(rows, i)) if rows.units.size else values * values


@inlined
def _bar(rows: Rows, i: int, slab: Array, r: int, prices: Array, error: float) -> float:
    """Return an upper bound on a row's least priced cost."""
    least = splat(np.inf)
    for j in range(0, slab.shape[1], LANES):
        least = minimum(
            multiply_add(_estimates(rows, i, slab, r, j), 1 + error, load(prices, j)), least
        )
    return smallest(least)


@inlined
def _rivals(
    rows: Rows, i: int, slab: Array, r: int, j: int, prices: Array, error: float, bar: float
) -> int:
    """Return a mask of the centers from j on whose priced cost may be at most the bar."""
    lower = multiply_add(_estimates(rows, i, slab, r, j), 1 - error, load(prices, j))
    return at_most(lower, bar) & first_lanes(slab.shape[1] - j)


@inlined
def _next_best(
    rows: Rows, i: int, slab: Array, r: int, prices: Array, error: float, bar: float
) -> float:
    """Return a lower bound on the priced costs of the centers that are no rivals."""
    least = splat(np.inf)
    for j in range(0, slab.shape[1], LANES):
        lower = multiply_add(_estimates(rows, i, slab, r, j), 1 - error, load(prices, j))
        least = minimum(where_at_most(lower, bar, np.inf, lower), least)
    return smallest(least)


@inlined
def _store_bounds(bounds: Array, i: int, own: float, others: float) -> None:
    """Write a row's upper and lower bound, so that rounding to float32 can only loosen them."""
    store(bounds, 2 * i, maximum(own + 2 * ROUNDING * abs(own) + LEAST_BOUND, -GREATEST_BOUND))
    others = minimum(others, GREATEST_BOUND)
    store(bounds, 2 * i + 1, others - 2 * ROUNDING * abs(others) - LEAST_BOUND)


@kernel
def label_clear_rows(
    queue: Array,
    rows: Rows,
    picks: Array,
    slab: Array,
    prices: Array,
    error: float,
    margin: float,
    labels: Array,
    bounds: Array,
) -> None:
    """Label the rows whose second priced center is beyond the margin. The others are *close*.

    `slab` has the distances of the picked rows, with a relative `error` in their squares. The
    prices are infinite from k on. `bounds` (n, 2) gets an upper bound on each row's own priced
    cost, and a lower one on its others, which is minus infinity for a close row.
    """
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for r in range(begin, end):
            i, count, label = get(picks, r), 0, 0
            own, others = _bar(rows, i, slab, r, prices, error), -np.inf
            for j in range(0, slab.shape[1], LANES):
                mask = _rivals(rows, i, slab, r, j, prices, error, own + margin)
                count, label = count + count_bits(mask), j + lowest_bit(mask) if mask else label
            if count == 1:
                store(labels, i, label)
                others = _next_best(rows, i, slab, r, prices, error, own + margin)
            _store_bounds(bounds, i, own, others)


@kernel
def list_open_rows(
    bounds: Array,
    steps: Array,
    prices: Array,
    changes: Array,
    labels: Array,
    margin: float,
    out: Array,
) -> int:
    """Loosen the bounds, list the rows that may now be close, and count them.

    The centers have moved by at most their `steps`, and the `prices` have had these `changes`.
    A distance d changes by at most a step, and its square by 2 d step + step^2.
    """
    least, fall, longest, count = np.inf, np.inf, 0.0, 0
    for j in range(prices.size):
        least, fall = minimum(get(prices, j), least), minimum(get(changes, j), fall)
        longest = maximum(get(steps, j), longest)
    for i in range(labels.size):
        own, others, j = get_f64(bounds, 2 * i), get_f64(bounds, 2 * i + 1), get(labels, i)
        step = get(steps, j)
        own += step * (2 * root(maximum(own - get(prices, j), 0.0)) + step) + get(changes, j)
        others += fall - 2 * longest * root(maximum(others - least, 0.0))
        _store_bounds(bounds, i, own, others)
        store(out, count, i)
        count += not others - own > margin + ROUNDING * (abs(own) + abs(others))
    return count


@inlined
def _cost(rows: Rows, i: int, centers: CenterForm, j: int) -> float:
    return weight(rows, i) * distance(rows, i, centers, j)


@kernel
def label_close_rows(
    rows: Rows,
    picks: Array,
    slab: Array,
    prices: Array,
    error: float,
    margin: float,
    close: Array,
    centers: CenterForm,
    flow: Flow,
    rivals: Array,
    costs: Array,
) -> None:
    """Label the listed rows of a slab by the reference distance, and offer their edges.

    Of equally cheap centers, a row keeps its own. `rivals` and `costs` are (k,) scratch.
    """
    k = slab.shape[1]
    for at in range(close.size):
        r, count = get(close, at), 0
        i = get(picks, r)
        bar = _bar(rows, i, slab, r, prices, error) + margin
        for j in range(0, k, LANES):
            count = append_bits(_rivals(rows, i, slab, r, j, prices, error, bar), j, rivals, count)
        label, least = 0, np.inf
        for place in range(count):
            j = get(rivals, place)
            store(costs, j, _cost(rows, i, centers, j))
            priced = get(costs, j) + get(prices, j)
            if priced < least or (priced == least and j == get(flow.labels, i)):
                label, least = j, priced
        store(flow.labels, i, label)
        for place in range(count):
            j = get(rivals, place)
            if j != label:
                _offer(
                    flow, label * k + j, i, get(costs, j) - get(costs, label), flow.costs.size // 2
                )


@kernel
def relist_pair(flow: Flow, a: int, b: int, rows: Array, costs: Array) -> None:
    """Replace the listed edges from one cluster to another. There must be room for them."""
    store(flow.heaps, a * flow.sent.size + b, -1)
    for at in range(rows.size):
        _list_edge(flow, a * flow.sent.size + b, get(rows, at), get(costs, at))
    _refresh(flow, a)


@kernel
def open_flow(flow: Flow) -> None:
    """Make ready for `balance`, once all rows have been labeled."""
    for a in range(flow.sent.size):
        _refresh(flow, a)


@inlined
def _shortest_path(flow: Flow, source: int, paths: Array) -> int:
    """Return the nearest node that lacks rows, and raise the prices of the nodes that are nearer.

    `paths` is (3, width): each open node's distance, each closed one's, and the node before each.
    """
    width, node, length = flow.prices.size, source, 0.0
    for v in range(0, width, LANES):
        store(paths, v, splat(np.inf))
        store(paths, width + v, splat(np.inf))
    while get(flow.excess, node) >= 0:
        store(paths, node, np.nan)  # which no comparison passes
        store(paths, width + node, length)
        least, base = splat(np.inf), length - get(flow.prices, node)
        for v in range(0, width, LANES):
            old = load(paths, v)
            new = maximum(
                load(flow.cheapest, node * width + v) + load(flow.prices, v) + base, length
            )
            store(
                paths,
                2 * width + v,
                where_at_most(new - old, -LEAST_FLOAT, node, load(paths, 2 * width + v)),
            )
            store(paths, v, minimum(new, old))
            least = minimum(minimum(new, old), least)
        length, v = smallest(least), 0
        while not at_most(load(paths, v), length):
            v += LANES
        node = v + lowest_bit(at_most(load(paths, v), length))
    for v in range(0, width, LANES):
        store(flow.prices, v, load(flow.prices, v) + maximum(length - load(paths, width + v), 0.0))
    return node


@inlined
def _move(rows: Rows, centers: CenterForm, flow: Flow, a: int, b: int) -> None:
    """Send one row along the cheapest edge from a to b."""
    k = flow.sent.size
    if a == k or b == k:
        own = minimum(a, b)
        store(flow.sent, own, get(flow.sent, own) + (1 if b == k else -1))
        _refresh_sink(flow, own)
        return
    i = get(flow.links, 3 * get(flow.heaps, a * k + b) + 2)
    store(flow.labels, i, b)
    own_cost = _cost(rows, i, centers, b)
    for j in range(k):
        if j != b:
            _offer(flow, b * k + j, i, _cost(rows, i, centers, j) - own_cost, flow.costs.size)
    _refresh(flow, a)
    _refresh(flow, b)


@kernel
def balance(rows: Rows, centers: CenterForm, flow: Flow, most_paths: int, paths: Array) -> int:
    """Move rows along up to so many shortest paths. `paths` is (3, width) scratch."""
    k, width, source = flow.sent.size, flow.prices.size, 0
    for _ in range(most_paths):
        for v in range(k + 1):
            source = v if get(flow.excess, v) > get(flow.excess, source) else source
        if get(flow.excess, source) <= 0:
            return BALANCED
        b = target = _shortest_path(flow, source, paths)
        while b != source:
            a = np.int64(get(paths, 2 * width + b))
            if a < k and b < k:
                top = get(flow.heaps, a * k + b)
                if top < 0 or get(flow.costs, top) > get(flow.floors, a * k + b):
                    return a * k + b
            b = a
        b = target
        while b != source:  # from the end, so that no move changes an edge that is yet to be used
            a = np.int64(get(paths, 2 * width + b))
            _move(rows, centers, flow, a, b)
            b = a
        store(flow.excess, source, get(flow.excess, source) - 1)
        store(flow.excess, target, get(flow.excess, target) + 1)
    return UNFINISHED
