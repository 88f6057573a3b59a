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
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits, first_lanes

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
        return vector.maximum(a, b)
    a, b = (b, a) if vector.get(flow.costs, b) < vector.get(flow.costs, a) else (a, b)
    top = a
    while b >= 0:  # `a` is placed, and `b` is to be merged with its right child
        right = vector.get(flow.links, 3 * a + 1)
        vector.store(flow.links, 3 * a + 1, vector.get(flow.links, 3 * a))
        keeps = right >= 0 and vector.get(flow.costs, right) <= vector.get(flow.costs, b)
        child, b = (right, b) if keeps else (b, right)
        vector.store(flow.links, 3 * a, child)
        a = child
    return top


@inlined
def _list_edge(flow: Flow, pair: int, i: int, cost: float) -> None:
    edge = vector.get(flow.used, 0)
    vector.store(flow.used, 0, edge + 1)
    vector.store(flow.costs, edge, cost)
    flow.links[edge, 0] = -1
    flow.links[edge, 1] = -1
    flow.links[edge, 2] = i
    vector.store(flow.heaps, pair, _merge(flow, vector.get(flow.heaps, pair), edge))


@inlined
def _offer(flow: Flow, pair: int, i: int, cost: float, room: int) -> None:
    """List an edge that is below its floor or, without room, lower the floor to it."""
    if cost < vector.get(flow.floors, pair):
        if vector.get(flow.used, 0) < room:
            _list_edge(flow, pair, i, cost)
        else:
            vector.store(flow.floors, pair, cost)


@inlined
def _refresh(flow: Flow, a: int) -> None:
    """Drop the top edges of rows that have left a cluster, and note its cheapest ways out."""
    k = flow.sent.size
    width = flow.prices.size
    for b in range(k):
        top = vector.get(flow.heaps, a * k + b)
        while top >= 0 and vector.get(flow.labels, vector.get(flow.links, 3 * top + 2)) != a:
            top = _merge(flow, vector.get(flow.links, 3 * top), vector.get(flow.links, 3 * top + 1))
        vector.store(flow.heaps, a * k + b, top)
        listed = vector.get(flow.costs, top) if top >= 0 else np.inf
        vector.store(
            flow.cheapest, a * width + b, vector.minimum(listed, vector.get(flow.floors, a * k + b))
        )
    _refresh_sink(flow, a)


@inlined
def _refresh_sink(flow: Flow, a: int) -> None:
    k = flow.sent.size
    width = flow.prices.size
    vector.store(
        flow.cheapest, a * width + k, 0.0 if vector.get(flow.sent, a) < flow.most else np.inf
    )
    vector.store(
        flow.cheapest, k * width + a, 0.0 if vector.get(flow.sent, a) > flow.least else np.inf
    )


@inlined
def _estimates(rows: Rows, i: int, slab: Array, r: int, j: int) -> Any:
    """Return a vector of a row's costs, from the distances that users get."""
    k = slab.shape[1]
    values = load_first(slab, r * k + j, k - j, vector.splat(0.0))
    return values * (2 * weight(rows, i)) if rows.units.size else values * values


@inlined
def _bar(rows: Rows, i: int, slab: Array, r: int, prices: Array, error: float) -> float:
    """Return an upper bound on a row's least priced cost."""
    least = vector.splat(np.inf)
    for j in range(0, slab.shape[1], LANES):
        least = vector.minimum(
            vector.multiply_add(_estimates(rows, i, slab, r, j), 1 + error, vector.load(prices, j)),
            least,
        )
    return vector.smallest(least)


@inlined
def _rivals(
    rows: Rows, i: int, slab: Array, r: int, j: int, prices: Array, error: float, bar: float
) -> int:
    """Return a mask of the centers from j on whose priced cost may be at most the bar."""
    lower = vector.multiply_add(_estimates(rows, i, slab, r, j), 1 - error, vector.load(prices, j))
    return vector.at_most(lower, bar) & first_lanes(slab.shape[1] - j)


@inlined
def _next_best(
    rows: Rows, i: int, slab: Array, r: int, prices: Array, error: float, bar: float
) -> float:
    """Return a lower bound on the priced costs of the centers that are no rivals."""
    least = vector.splat(np.inf)
    for j in range(0, slab.shape[1], LANES):
        lower = vector.multiply_add(
            _estimates(rows, i, slab, r, j), 1 - error, vector.load(prices, j)
        )
        least = vector.minimum(vector.where_at_most(lower, bar, np.inf, lower), least)
    return vector.smallest(least)


@inlined
def _store_bounds(bounds: Array, i: int, own: float, others: float) -> None:
    """Write a row's upper and lower bound, so that rounding to float32 can only loosen them."""
    vector.store(
        bounds, 2 * i, vector.maximum(own + 2 * ROUNDING * abs(own) + LEAST_BOUND, -GREATEST_BOUND)
    )
    others = vector.minimum(others, GREATEST_BOUND)
    vector.store(bounds, 2 * i + 1, others - 2 * ROUNDING * abs(others) - LEAST_BOUND)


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
            i = vector.get(picks, r)
            count = 0
            label = 0
            own = _bar(rows, i, slab, r, prices, error)
            others = -np.inf
            for j in range(0, slab.shape[1], LANES):
                mask = _rivals(rows, i, slab, r, j, prices, error, own + margin)
                count = count + vector.count_bits(mask)
                label = j + vector.lowest_bit(mask) if mask else label
            if count == 1:
                vector.store(labels, i, label)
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
    least = np.inf
    fall = np.inf
    longest = 0.0
    count = 0
    for j in range(prices.size):
        least = vector.minimum(vector.get(prices, j), least)
        fall = vector.minimum(vector.get(changes, j), fall)
        longest = vector.maximum(vector.get(steps, j), longest)
    for i in range(labels.size):
        own = vector.get_f64(bounds, 2 * i)
        others = vector.get_f64(bounds, 2 * i + 1)
        j = vector.get(labels, i)
        step = vector.get(steps, j)
        own += step * (
            2 * vector.root(vector.maximum(own - vector.get(prices, j), 0.0)) + step
        ) + vector.get(changes, j)
        others += fall - 2 * longest * vector.root(vector.maximum(others - least, 0.0))
        _store_bounds(bounds, i, own, others)
        vector.store(out, count, i)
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
        r = vector.get(close, at)
        count = 0
        i = vector.get(picks, r)
        bar = _bar(rows, i, slab, r, prices, error) + margin
        for j in range(0, k, LANES):
            count = append_bits(_rivals(rows, i, slab, r, j, prices, error, bar), j, rivals, count)
        label = 0
        least = np.inf
        for place in range(count):
            j = vector.get(rivals, place)
            vector.store(costs, j, _cost(rows, i, centers, j))
            priced = vector.get(costs, j) + vector.get(prices, j)
            if priced < least or (priced == least and j == vector.get(flow.labels, i)):
                label = j
                least = priced
        vector.store(flow.labels, i, label)
        for place in range(count):
            j = vector.get(rivals, place)
            if j != label:
                _offer(
                    flow,
                    label * k + j,
                    i,
                    vector.get(costs, j) - vector.get(costs, label),
                    flow.costs.size // 2,
                )


@kernel
def relist_pair(flow: Flow, a: int, b: int, rows: Array, costs: Array) -> None:
    """Replace the listed edges from one cluster to another. There must be room for them."""
    vector.store(flow.heaps, a * flow.sent.size + b, -1)
    for at in range(rows.size):
        _list_edge(flow, a * flow.sent.size + b, vector.get(rows, at), vector.get(costs, at))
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
    width = flow.prices.size
    node = source
    length = 0.0
    for v in range(0, width, LANES):
        vector.store(paths, v, vector.splat(np.inf))
        vector.store(paths, width + v, vector.splat(np.inf))
    while vector.get(flow.excess, node) >= 0:
        vector.store(paths, node, np.nan)  # which no comparison passes
        vector.store(paths, width + node, length)
        least = vector.splat(np.inf)
        base = length - vector.get(flow.prices, node)
        for v in range(0, width, LANES):
            old = vector.load(paths, v)
            new = vector.maximum(
                vector.load(flow.cheapest, node * width + v) + vector.load(flow.prices, v) + base,
                length,
            )
            vector.store(
                paths,
                2 * width + v,
                vector.where_at_most(
                    new - old, -LEAST_FLOAT, node, vector.load(paths, 2 * width + v)
                ),
            )
            vector.store(paths, v, vector.minimum(new, old))
            least = vector.minimum(vector.minimum(new, old), least)
        length = vector.smallest(least)
        v = 0
        while not vector.at_most(vector.load(paths, v), length):
            v += LANES
        node = v + vector.lowest_bit(vector.at_most(vector.load(paths, v), length))
    for v in range(0, width, LANES):
        vector.store(
            flow.prices,
            v,
            vector.load(flow.prices, v)
            + vector.maximum(length - vector.load(paths, width + v), 0.0),
        )
    return node


@inlined
def _move(rows: Rows, centers: CenterForm, flow: Flow, a: int, b: int) -> None:
    """Send one row along the cheapest edge from a to b."""
    k = flow.sent.size
    if a == k or b == k:
        own = vector.minimum(a, b)
        vector.store(flow.sent, own, vector.get(flow.sent, own) + (1 if b == k else -1))
        _refresh_sink(flow, own)
        return
    i = vector.get(flow.links, 3 * vector.get(flow.heaps, a * k + b) + 2)
    vector.store(flow.labels, i, b)
    own_cost = _cost(rows, i, centers, b)
    for j in range(k):
        if j != b:
            _offer(flow, b * k + j, i, _cost(rows, i, centers, j) - own_cost, flow.costs.size)
    _refresh(flow, a)
    _refresh(flow, b)


@kernel
def balance(rows: Rows, centers: CenterForm, flow: Flow, most_paths: int, paths: Array) -> int:
    """Move rows along up to so many shortest paths. `paths` is (3, width) scratch."""
    k = flow.sent.size
    width = flow.prices.size
    source = 0
    for _ in range(most_paths):
        for v in range(k + 1):
            source = v if vector.get(flow.excess, v) > vector.get(flow.excess, source) else source
        if vector.get(flow.excess, source) <= 0:
            return BALANCED
        b = target = _shortest_path(flow, source, paths)
        while b != source:
            a = np.int64(vector.get(paths, 2 * width + b))
            if a < k and b < k:
                top = vector.get(flow.heaps, a * k + b)
                if top < 0 or vector.get(flow.costs, top) > vector.get(flow.floors, a * k + b):
                    return a * k + b
            b = a
        b = target
        while b != source:  # from the end, so that no move changes an edge that is yet to be used
            a = np.int64(vector.get(paths, 2 * width + b))
            _move(rows, centers, flow, a, b)
            b = a
        vector.store(flow.excess, source, vector.get(flow.excess, source) - 1)
        vector.store(flow.excess, target, vector.get(flow.excess, target) + 1)
    return UNFINISHED
