"""The cheapest assignment under bounds on the clusters' sizes, as a flow between the clusters.

Each row is at its nearest center after a *price* is added to each. Moving row i from cluster a to b
is an *edge* of cost |x - c_b|^2 - |x - c_a|^2. Node k is the *sink*, to which each cluster sends a
number of rows within the bounds. Shortest paths carry rows from nodes with too many to nodes with
too few, and the prices rise as they go (Ahuja, Magnanti and Orlin, "Network Flows", 1993).

Only the cheap edges of a pair are listed, in a skew heap. The others cost at least the pair's
*floor*. A path that reaches a floor stops the search, until more of that pair's edges are listed.
The pair from cluster a to b has the number a * k + b.

A row's *cost* at a center is their squared distance times its weight, which is zero for an idle row
and otherwise one. Its *priced cost* is that plus the center's price. The edges that are listed at
first are those within a *margin*: they lead to a priced cost that exceeds the row's least by no
more than that.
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
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits, first_lanes

#: What `balance` returns once every size is within the bounds.
BALANCED = -1
#: What `balance` returns if it has used all the paths that it was allowed.
UNFINISHED = -2
#: The least positive float64: x <= -LEAST_FLOAT is x < 0.
LEAST_FLOAT = 5e-324
#: What a float32 bound on a cost allows for underflow.
LEAST_BOUND = 1e-37
#: The size beyond which a float32 bound on a cost might overflow.
GREATEST_BOUND = 1e38
#: The columns of `Flow.links`: an edge's children in its heap (-1: none), and the row it moves.
_LEFT, _RIGHT, _ROW = range(3)
LINK_COLUMNS = 3
#: The rows of `paths`: each open node's distance, each closed one's, and the node before each.
_OPEN, _CLOSED, _BEFORE = range(3)
PATH_ROWS = 3


class Flow(NamedTuple):
    """The state of the search. `width` is k + 1 rounded up to whole vectors."""

    labels: Array  # (n,) int32
    prices: Array  # (width,) float64: of the clusters, and then of the sink
    excess: Array  # (k + 1,) int64: the rows that each node has too many; negative for too few
    sent: Array  # (k,) int64: the rows that each cluster sends to the sink
    least: int  # the fewest rows in a cluster
    most: int  # the most rows in a cluster
    cheapest: Array  # (k + 1, width) float64: each pair's cheapest edge or floor; infinity for none
    floors: Array  # (k, k) float64: the least that each pair's unlisted edges cost
    heaps: Array  # (k, k) int32: the top edge of each pair, or -1
    costs: Array  # (room,) float64: of each edge
    links: Array  # (room, LINK_COLUMNS) int32
    used: Array  # (1,) int64: how many edges have been listed


class Slab(NamedTuple):
    """Some rows' distances to all centers, and what else is needed to label those rows."""

    rows: Array  # (m,) int64: the rows' numbers. A *position* r is an index into this
    distances: Array  # (m, k): as users get them, so Euclidean and not squared, or 1 - cosine
    error: float  # the share by which a cost that is taken from those may be off
    prices: Array  # (width,) float64: infinite from k on
    margin: float


@inlined
def _link(flow: Flow, edge: int, column: int) -> int:
    """Return an edge's _LEFT child, its _RIGHT child or its _ROW."""
    return vector.get(flow.links, LINK_COLUMNS * edge + column)


@inlined
def _merge(flow: Flow, a: int, b: int) -> int:
    """Merge the skew heaps whose top edges are a and b (-1: empty), and return the new top."""
    if a < 0 or b < 0:
        return vector.maximum(a, b)
    if vector.get(flow.costs, b) < vector.get(flow.costs, a):
        a, b = b, a
    top = a
    while b >= 0:  # `a` is where it belongs, and `b` is to be merged with its right child
        child = _link(flow, a, _RIGHT)
        vector.store(flow.links, LINK_COLUMNS * a + _RIGHT, _link(flow, a, _LEFT))
        child_is_cheaper = child >= 0 and vector.get(flow.costs, child) <= vector.get(flow.costs, b)
        if not child_is_cheaper:
            child, b = b, child
        vector.store(flow.links, LINK_COLUMNS * a + _LEFT, child)
        a = child
    return top


@inlined
def _list_edge(flow: Flow, pair: int, i: int, cost: float) -> None:
    """Add to a pair's heap the edge that moves row i at this cost."""
    edge = vector.get(flow.used, 0)
    vector.store(flow.used, 0, edge + 1)
    vector.store(flow.costs, edge, cost)
    flow.links[edge, _LEFT] = -1
    flow.links[edge, _RIGHT] = -1
    flow.links[edge, _ROW] = i
    vector.store(flow.heaps, pair, _merge(flow, vector.get(flow.heaps, pair), edge))


@inlined
def _offer(flow: Flow, pair: int, i: int, cost: float, most_edges: int) -> None:
    """List row i's edge if it is below the pair's floor.

    If `most_edges` are listed already, the floor is lowered to the edge's cost instead.
    """
    if cost < vector.get(flow.floors, pair):
        if vector.get(flow.used, 0) < most_edges:
            _list_edge(flow, pair, i, cost)
        else:
            vector.store(flow.floors, pair, cost)


@inlined
def _refresh(flow: Flow, a: int) -> None:
    """Rewrite `cheapest` for cluster a, after dropping the top edges of rows that have left it."""
    k = flow.sent.size
    width = flow.prices.size
    for b in range(k):
        top = vector.get(flow.heaps, a * k + b)
        while top >= 0 and vector.get(flow.labels, _link(flow, top, _ROW)) != a:
            top = _merge(flow, _link(flow, top, _LEFT), _link(flow, top, _RIGHT))
        vector.store(flow.heaps, a * k + b, top)
        listed = vector.get(flow.costs, top) if top >= 0 else np.inf
        floor = vector.get(flow.floors, a * k + b)
        vector.store(flow.cheapest, a * width + b, vector.minimum(listed, floor))
    _refresh_sink(flow, a)


@inlined
def _refresh_sink(flow: Flow, a: int) -> None:
    """Rewrite `cheapest` between cluster a and the sink: free as far as the bounds allow."""
    k = flow.sent.size
    width = flow.prices.size
    sent = vector.get(flow.sent, a)
    vector.store(flow.cheapest, a * width + k, 0.0 if sent < flow.most else np.inf)
    vector.store(flow.cheapest, k * width + a, 0.0 if sent > flow.least else np.inf)


@inlined
def _priced_costs(rows: Rows, slab: Slab, r: int, j: int, factor: float) -> Any:
    """Return `factor` * cost + price for the row at position r, at the LANES centers from j on.

    The costs are estimated from the slab. A factor of 1 +- `slab.error` makes the result a bound.
    Lanes beyond the last center are infinite. `rows.units` is empty unless the metric is cosine.
    """
    k = slab.distances.shape[1]
    distances = load_first(slab.distances, r * k + j, k - j, vector.splat(0.0))
    if rows.units.size:  # 1 - cosine is half a squared distance, and a zero row has no weight
        costs = distances * (2 * weight(rows, vector.get(slab.rows, r)))
    else:
        costs = distances * distances
    return vector.multiply_add(costs, factor, vector.load(slab.prices, j))


@inlined
def _least_priced_cost(rows: Rows, slab: Slab, r: int) -> float:
    """Return an upper bound on the least priced cost of the row at position r."""
    least = vector.splat(np.inf)
    for j in range(0, slab.distances.shape[1], LANES):
        least = vector.minimum(_priced_costs(rows, slab, r, j, 1 + slab.error), least)
    return vector.smallest(least)


@inlined
def _centers_within(rows: Rows, slab: Slab, r: int, j: int, limit: float) -> int:
    """Return a mask of the centers from j on where position r's priced cost may be <= limit."""
    lower = _priced_costs(rows, slab, r, j, 1 - slab.error)
    return vector.at_most(lower, limit) & first_lanes(slab.distances.shape[1] - j)


@inlined
def _least_beyond(rows: Rows, slab: Slab, r: int, limit: float) -> float:
    """Return a lower bound on position r's priced costs at the centers not `_centers_within`."""
    least = vector.splat(np.inf)
    for j in range(0, slab.distances.shape[1], LANES):
        lower = _priced_costs(rows, slab, r, j, 1 - slab.error)
        least = vector.minimum(vector.where_at_most(lower, limit, np.inf, lower), least)
    return vector.smallest(least)


@inlined
def _store_bounds(bounds: Array, i: int, upper: float, lower: float) -> None:
    """Write `bounds[i] = upper, lower`, so that rounding to float32 can only loosen them.

    ROUNDING is the relative error of one float32 operation.
    """
    upper = upper + 2 * ROUNDING * abs(upper) + LEAST_BOUND
    vector.store(bounds, 2 * i, vector.maximum(upper, -GREATEST_BOUND))
    lower = vector.minimum(lower, GREATEST_BOUND)
    vector.store(bounds, 2 * i + 1, lower - 2 * ROUNDING * abs(lower) - LEAST_BOUND)


@kernel
def label_clear_rows(queue: Array, rows: Rows, slab: Slab, labels: Array, bounds: Array) -> None:
    """Label the slab's *clear* rows: those that have no edge within the margin.

    The other rows are *close*, and keep their labels. `bounds` (n, 2) gets for each of the slab's
    rows an upper bound on its least priced cost, and a lower bound on all its other priced costs,
    which is minus infinity for a close row. The queue counts the slab's rows.
    """
    for begin, end in claims(queue):
        for r in range(begin, end):
            i = vector.get(slab.rows, r)
            count = 0
            label = 0
            upper = _least_priced_cost(rows, slab, r)
            lower = -np.inf
            for j in range(0, slab.distances.shape[1], LANES):
                mask = _centers_within(rows, slab, r, j, upper + slab.margin)
                count = count + vector.count_bits(mask)
                label = j + vector.lowest_bit(mask) if mask else label
            if count == 1:
                vector.store(labels, i, label)
                lower = _least_beyond(rows, slab, r, upper + slab.margin)
            _store_bounds(bounds, i, upper, lower)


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
    """Loosen the `bounds` of `label_clear_rows`. List in `out` the rows that may now be close.

    Since the bounds were right, each center has moved by at most its entry of `steps`, and its
    price has gone from `prices` to `prices + changes`. A distance d changes by at most a step, and
    its square by 2 d step + step^2. Returns how many rows are listed.
    """
    least_price = np.inf
    least_change = np.inf
    longest_step = 0.0
    for j in range(prices.size):
        least_price = vector.minimum(vector.get(prices, j), least_price)
        least_change = vector.minimum(vector.get(changes, j), least_change)
        longest_step = vector.maximum(vector.get(steps, j), longest_step)
    count = 0
    for i in range(labels.size):
        upper = vector.get_f64(bounds, 2 * i)
        lower = vector.get_f64(bounds, 2 * i + 1)
        j = vector.get(labels, i)
        step = vector.get(steps, j)
        to_own = vector.root(vector.maximum(upper - vector.get(prices, j), 0.0))
        to_others = vector.root(vector.maximum(lower - least_price, 0.0))
        upper += step * (2 * to_own + step) + vector.get(changes, j)
        lower += least_change - 2 * longest_step * to_others
        _store_bounds(bounds, i, upper, lower)
        is_clear = lower - upper > margin + ROUNDING * (abs(upper) + abs(lower))
        vector.store(out, count, i)
        count += not is_clear  # keeps the row in the list without a branch
    return count


@inlined
def _cost(rows: Rows, i: int, centers: CenterForm, j: int) -> float:
    """Return row i's cost at center j, by the reference distance."""
    return weight(rows, i) * distance(rows, i, centers, j)


@kernel
def label_close_rows(
    rows: Rows, centers: CenterForm, slab: Slab, close: Array, flow: Flow, near: Array, costs: Array
) -> None:
    """Label the slab's rows at the positions `close` by the reference, and offer their edges.

    Of equally cheap centers, a row keeps its own. The edges take at most half of the flow's room.
    `near` (int64) and `costs` (float64) are (k,) scratch.
    """
    k = slab.distances.shape[1]
    for index in range(close.size):
        r = vector.get(close, index)
        i = vector.get(slab.rows, r)
        limit = _least_priced_cost(rows, slab, r) + slab.margin
        count = 0
        for j in range(0, k, LANES):
            count = append_bits(_centers_within(rows, slab, r, j, limit), j, near, count)
        label = 0
        least = np.inf
        for at in range(count):
            j = vector.get(near, at)
            vector.store(costs, j, _cost(rows, i, centers, j))
            priced = vector.get(costs, j) + vector.get(slab.prices, j)
            if priced < least or (priced == least and j == vector.get(flow.labels, i)):
                label = j
                least = priced
        vector.store(flow.labels, i, label)
        for at in range(count):
            j = vector.get(near, at)
            if j != label:
                edge_cost = vector.get(costs, j) - vector.get(costs, label)
                _offer(flow, label * k + j, i, edge_cost, flow.costs.size // 2)


@kernel
def relist_pair(flow: Flow, a: int, b: int, rows: Array, costs: Array) -> None:
    """Replace the listed edges from cluster a to b by those that move `rows` at these `costs`.

    The flow must have room for them.
    """
    pair = a * flow.sent.size + b
    vector.store(flow.heaps, pair, -1)
    for at in range(rows.size):
        _list_edge(flow, pair, vector.get(rows, at), vector.get(costs, at))
    _refresh(flow, a)


@kernel
def open_flow(flow: Flow) -> None:
    """Write `flow.cheapest` for `balance`, once all rows have been labeled."""
    for a in range(flow.sent.size):
        _refresh(flow, a)


@inlined
def _relax(flow: Flow, node: int, length: float, paths: Array) -> float:
    """Shorten the open nodes' paths by the edges from a node that is `length` from the source.

    Returns the least distance of any open node.
    An edge's length is its cost, plus its target's price, less its origin's, and at least zero.
    """
    width = flow.prices.size
    least = vector.splat(np.inf)
    base = length - vector.get(flow.prices, node)
    for v in range(0, width, LANES):
        old = vector.load(paths, _OPEN * width + v)
        edges = vector.load(flow.cheapest, node * width + v)
        new = vector.maximum(edges + vector.load(flow.prices, v) + base, length)
        before = vector.load(paths, _BEFORE * width + v)
        before = vector.where_at_most(new - old, -LEAST_FLOAT, node, before)
        vector.store(paths, _BEFORE * width + v, before)
        shorter = vector.minimum(new, old)
        vector.store(paths, _OPEN * width + v, shorter)
        least = vector.minimum(shorter, least)
    return vector.smallest(least)


@inlined
def _shortest_path(flow: Flow, source: int, paths: Array) -> int:
    """Return the node nearest to `source` that lacks rows, by Dijkstra's search.

    A node is *closed* once its distance is final. The price of each closed node rises by as much as
    it is nearer than the result. `paths[_BEFORE]` then leads from the result back to the source.
    """
    width = flow.prices.size
    for v in range(0, width, LANES):
        vector.store(paths, _OPEN * width + v, vector.splat(np.inf))
        vector.store(paths, _CLOSED * width + v, vector.splat(np.inf))
    node = source
    length = 0.0
    while vector.get(flow.excess, node) >= 0:
        vector.store(paths, _OPEN * width + node, np.nan)  # which no comparison passes
        vector.store(paths, _CLOSED * width + node, length)
        length = _relax(flow, node, length, paths)
        v = 0
        while not vector.at_most(vector.load(paths, _OPEN * width + v), length):
            v += LANES
        node = v + vector.lowest_bit(vector.at_most(vector.load(paths, _OPEN * width + v), length))
    for v in range(0, width, LANES):
        rises = vector.maximum(length - vector.load(paths, _CLOSED * width + v), 0.0)
        vector.store(flow.prices, v, vector.load(flow.prices, v) + rises)
    return node


@inlined
def _node_before(paths: Array, node: int) -> Any:
    """Return the node that precedes another on the path that `_shortest_path` has found."""
    return np.int64(vector.get(paths, _BEFORE * paths.shape[1] + node))


@inlined
def _move(rows: Rows, centers: CenterForm, flow: Flow, a: int, b: int) -> None:
    """Send one row along the cheapest edge from node a to node b, and offer its new edges.

    An edge to or from the sink changes only `flow.sent`, and no label.
    """
    k = flow.sent.size
    if a == k or b == k:
        cluster = vector.minimum(a, b)
        vector.store(flow.sent, cluster, vector.get(flow.sent, cluster) + (1 if b == k else -1))
        _refresh_sink(flow, cluster)
        return
    i = _link(flow, vector.get(flow.heaps, a * k + b), _ROW)
    vector.store(flow.labels, i, b)
    own_cost = _cost(rows, i, centers, b)
    for j in range(k):
        if j != b:
            _offer(flow, b * k + j, i, _cost(rows, i, centers, j) - own_cost, flow.costs.size)
    _refresh(flow, a)
    _refresh(flow, b)


@kernel
def balance(rows: Rows, centers: CenterForm, flow: Flow, most_paths: int, paths: Array) -> int:
    """Move rows along up to `most_paths` shortest paths. `paths` is (PATH_ROWS, width) scratch.

    Returns BALANCED, or UNFINISHED, or the number of a pair whose floor a path has reached, and
    which therefore needs more of its edges listed.
    """
    k = flow.sent.size
    source = 0
    for _ in range(most_paths):
        for v in range(k + 1):
            source = v if vector.get(flow.excess, v) > vector.get(flow.excess, source) else source
        if vector.get(flow.excess, source) <= 0:
            return BALANCED
        target = _shortest_path(flow, source, paths)
        b = target
        while b != source:
            a = _node_before(paths, b)
            if a < k and b < k:
                top = vector.get(flow.heaps, a * k + b)
                if top < 0 or vector.get(flow.costs, top) > vector.get(flow.floors, a * k + b):
                    return a * k + b
            b = a
        b = target
        while b != source:  # from the end, so that no move changes an edge that is yet to be used
            a = _node_before(paths, b)
            _move(rows, centers, flow, a, b)
            b = a
        vector.store(flow.excess, source, vector.get(flow.excess, source) - 1)
        vector.store(flow.excess, target, vector.get(flow.excess, target) + 1)
    return UNFINISHED
