"""The planner's part for dense rows: which scan, screen and head cost the least.

Unless a docstring says otherwise, a cost is the estimated nanoseconds of one core for one row. A
function that takes a plan and returns one keeps the plan's shape, budget and machine.

A head's *width* is its number of values. An *override* is what a test or a benchmark forces on the
planner, and `noted` returns a plan after recording it for that. `plan.without` names the screens
and special paths that are not allowed. `shape.directions()` estimates in how many directions the
rows spread. A linear estimate in `tuning` is called with (items, values in each).
"""

import math

from fleetmeans.engine import forcing, tuning
from fleetmeans.engine.plan.dense_costs import FLOATS, DenseCosts, costs_of, row_bytes
from fleetmeans.engine.plan.paths import left_out, noted
from fleetmeans.engine.plan.plans import MACHINE, Counted, Machine, Plan, ScreenName, Shape
from fleetmeans.engine.plan.screens import can_use_int8, can_use_int16
from fleetmeans_kernels.assign.dense.best_so_far import MAX_CENTERS
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS
from fleetmeans_kernels.assign.kdtree_order import FEATURES
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, RUN


def _costs(plan: Plan) -> DenseCosts:
    """Return the estimates for the plan's d, k and CPU."""
    return costs_of(plan.shape.d, plan.shape.k, plan.machine.costs)


def usable_screens(plan: Plan) -> list[ScreenName]:
    """Return the screens that the planner may choose from, or only the forced one among them.

    float64 is usable only when no other screen is.
    """
    screens: list[ScreenName] = ["float32"] if plan.allows("float32") else []
    if can_use_int16(plan.shape.d, plan.without, plan.machine):
        screens.append("int16")
    if can_use_int8(plan.shape.d, plan.without, plan.machine):
        screens.append("int8")
    screens = screens or ["float64"]
    override = forcing.current.get()
    return [screen for screen in screens if override and screen == override.screen] or screens


def _passes(plan: Plan) -> int:
    """Return the passes to plan for. Most runs end long before their limit."""
    return min(plan.shape.passes, tuning.USUAL_PASSES)


def _pruned_passes(plan: Plan) -> int:
    """Return how many of the passes to plan for can skip centers by group bounds.

    The first `UNPRUNED_PASSES` of a run cannot.
    """
    return max(_passes(plan) - tuning.UNPRUNED_PASSES, 0)


def _repacked_share(plan: Plan, screen: str) -> float:
    """Return the share of the rows that have no room to stay packed.

    Packed rows may take `PACKED_SHARE` of the budget. The others are packed again in each pass.
    """
    needed = plan.shape.n * row_bytes(plan.shape.d, screen)
    return max(1 - tuning.PACKED_SHARE * plan.budget / needed, 0)


def _flat_cost(plan: Plan, screen: str, passes: int) -> float:
    """Return the cost of `passes` passes of the flat scan without bounds, with all packing."""
    costs = _costs(plan)
    packings = 1 + (passes - 1) * _repacked_share(plan, screen)
    cost = packings * costs.packing[screen] + passes * costs.flat_pass[screen]
    # A surcharge, since on some rows int8 leaves far more rechecks than usual.
    return cost * tuning.INT8_RISK if screen == "int8" else cost


def _has_centers_apart(plan: Plan) -> bool:
    """Tell whether there are few centers for many wide rows that spread in few directions.

    The centers then lie far apart, so that an integer screen and row bounds leave little to do.
    `apart_values` is the least size of a run, in values read, for which this rule is used.
    """
    shape = plan.shape
    return (
        tuning.APART_LEAST_CENTERS <= shape.k <= tuning.APART_CENTERS
        and shape.d >= tuning.WIDE_FEATURES
        and shape.n * shape.d * _passes(plan) >= plan.machine.costs.apart_values
        and shape.directions() <= tuning.FLAT_DIRECTIONS
    )


def flat(plan: Plan, passes: int = 1) -> Plan:
    """Return a plan of the flat scan, with the screen that costs the least in `passes` passes.

    If the centers lie far apart, it takes the CPU's `apart_screen` whatever the costs say, provided
    that is usable.
    """
    screen: ScreenName = plan.machine.costs.apart_screen
    if _has_centers_apart(plan) and screen in usable_screens(plan):
        tolerated = _tolerated_rechecks(plan, screen)
        return plan._replace(scan="flat", screen=screen, head=0, tolerated_rechecks=tolerated)
    options = sorted((_flat_cost(plan, screen, passes), screen) for screen in usable_screens(plan))
    cost, screen = options[0]
    tolerated = _tolerated_rechecks(plan, screen)
    if screen == "int8" and len(options) > 1:  # it goes on until rechecks have used up its saving
        next_cost, _ = options[1]
        saved_rechecks = (next_cost - cost) / passes / _costs(plan).recheck
        # INT8_OVERRUN is above one, because giving up wastes the work that has been done.
        tolerated = tuning.INT8_OVERRUN * (_costs(plan).usual_rechecks + saved_rechecks)
    return plan._replace(scan="flat", screen=screen, head=0, tolerated_rechecks=tolerated)


def _tolerated_rechecks(plan: Plan, screen: str) -> float:
    """Return the rechecks for each row beyond which a scan gives up on a screen.

    The limit is linear in k. int16 has that of float32, and float64 never gives up.
    """
    if screen == "float64":
        return math.inf
    limit = tuning.FLAT_INT8_RECHECKS if screen == "int8" else tuning.FLAT_FLOAT32_RECHECKS
    return limit(1, plan.shape.k)


def _has_heads(plan: Plan) -> bool:
    """Tell whether heads are allowed, and both integer tiles that they need are there."""
    return "int16" in usable_screens(plan) and plan.machine.int8 and plan.allows("head")


def _head_width(plan: Plan, least: int, work: float) -> int:
    """Return the first of the widths `least`, 2 * `least` and so on to try heads with, or zero.

    A width must cover the directions in which the rows spread, and setting it up must be cheap
    beside the job, which takes `work` nanoseconds for all rows. That is, it is at least
    `HEAD_DIRECTIONS` times their number, and takes at most the share `HEAD_TRIAL` of the work. Both
    d and k must be at least `HEAD_RATIO` times the width.
    """
    shape = plan.shape
    widest = min(min(shape.d, shape.k) // tuning.HEAD_RATIO, tuning.HEAD_MOST_WIDTH)
    width = least
    while width <= widest and _has_heads(plan):
        setup = _costs(plan).head_setup(width)
        if setup > tuning.HEAD_TRIAL * work:  # so a small job need not count the threads
            return 0
        if setup * shape.threads() > tuning.HEAD_TRIAL * work:  # the setup is mostly serial
            return 0
        if width >= tuning.HEAD_DIRECTIONS * shape.directions():
            return width
        width *= tuning.HEAD_WIDENING
    return 0


def _forced_head(plan: Plan, chosen: Plan, scan: str) -> Plan | None:
    """Return `chosen` with the head that an override forces for this scan, or None if none is."""
    override = forcing.current.get()
    if not (override and override.head and override.scan == scan and _has_heads(plan)):
        return None
    tolerated = _tolerated_rechecks(plan, "int16")
    return chosen._replace(screen="int16", head=override.head, tolerated_rechecks=tolerated)


def single_pass(plan: Plan) -> Plan:
    """Return the plan for a pass that keeps no packed row: the head scan if it may pay, or flat.

    No head is narrower than `plan.least_head`, the least width that has not failed.
    """
    shape = plan.shape
    costs = _costs(plan)
    chosen = flat(plan)
    forced = _forced_head(plan, chosen._replace(scan="heads"), "heads")
    if forced:
        return forced
    if tuning.HEAD_RATIO * plan.least_head > min(shape.d, shape.k):
        return chosen
    cost = _flat_cost(plan, chosen.screen, 1)
    width = _head_width(plan, plan.least_head, cost * shape.n * shape.batches)
    if not width:
        return chosen
    # One row's share of making the centers' heads.
    renewing = costs.center_head(width) * shape.k / shape.n
    # The centers that heads may leave for a row before the flat scan would be cheaper.
    affordable = (cost - renewing - costs.head_pass(width)) / costs.single_pair
    if affordable < tuning.HEAD_LEAVES(1, shape.k):  # what even good heads leave
        return chosen
    wider = tuning.HEAD_WIDENING * width
    if single_pass(plan._replace(least_head=wider)).head:  # give up once that would be cheaper
        widening = costs.head_pass(wider) - costs.head_pass(width) + renewing
        # The wider head would rule out the share HEAD_DOUBLING of the centers that are left.
        affordable = min(affordable, widening / (tuning.HEAD_DOUBLING * costs.single_pair))
    return chosen._replace(
        scan="heads",
        screen="int16",
        head=width,
        tolerated_rechecks=_tolerated_rechecks(plan, "int16"),
        tolerated_centers=affordable,
    )


def _group_rows(plan: Plan) -> int:
    """Return the rows in a group: enough that the bounds fit the budget, and are worth testing.

    Returns zero if the groups would have to be too large.
    """
    shape = plan.shape
    screens = usable_screens(plan)
    # Bytes for the rows and their widest heads that stay packed. The bounds get what those leave of
    # `plan.bound_bytes`, and `groups` is how many groups' bounds fit in that.
    likely_screen = "int16" if "int16" in screens and shape.d >= RUN else screens[0]
    size = row_bytes(shape.d, likely_screen)
    head_size = row_bytes(min(shape.d // tuning.HEAD_RATIO, tuning.HEAD_MOST_WIDTH), "int8")
    packed = min(shape.n * (size + head_size), tuning.PACKED_SHARE * plan.budget)
    group_bytes = tuning.GROUP_BOUND_BYTES * (shape.k + SPAN_CENTERS)
    groups = max((plan.bound_bytes - packed) // group_bytes, 1)
    # Enough rows for GROUP_VALUES values, which repay testing the bounds, but at most
    # GROUP_USUAL_ROWS, and so few that an average cluster has CLUSTER_GROUPS groups.
    wanted = min(
        tuning.GROUP_VALUES // shape.d,
        tuning.GROUP_USUAL_ROWS,
        shape.n // shape.k // tuning.CLUSTER_GROUPS,
    )
    rows = BLOCK_ROWS * max(math.ceil(shape.n / BLOCK_ROWS / groups), wanted // BLOCK_ROWS)
    # A group that is larger than the usual batch makes each thread's scratch grow.
    if rows > tuning.BATCH_ROWS and rows * size * shape.threads() > plan.scratch_bytes:
        return 0
    return rows if rows <= tuning.GROUP_MOST_ROWS else 0


def _group_pass(plan: Plan, screen: str, centers: float, rechecks: float) -> float:
    """Return the cost of a pass of the group scan, with packing the rows that are not kept.

    A row is scored against `centers` centers, and int8 would leave it `rechecks` rechecks. Packing
    takes `SORTED_PACKING` times as long as usual, since sorted rows are scattered in memory.
    """
    costs = _costs(plan)
    repacking = _repacked_share(plan, screen) * costs.packing[screen] * tuning.SORTED_PACKING
    return costs.group_pass(screen, centers, rechecks) + repacking


def _groups_cost(plan: Plan, screen: str, rechecks: float) -> float:
    """Return the cost of the group scan in a run: sorting, and all passes but the run's first.

    Its own first pass has no bounds yet, and scores all centers. `rechecks` are those that int8
    leaves for a row. In later passes, the bounds are expected to leave `usual_due` centers.
    """
    costs = _costs(plan)
    later = _pruned_passes(plan) * _group_pass(plan, screen, costs.usual_due, rechecks)
    packing = tuning.SORT_ROW + tuning.SORTED_PACKING * costs.packing[screen]
    return packing + costs.group_pass(screen, plan.shape.k, rechecks) + later


def groups(plan: Plan, rechecks: float | None = None, least_head: int = RUN) -> Plan:
    """Return a plan of the group scan with the cheapest screen, and with heads if they may pay.

    `rechecks` are those that int8 is expected to leave for a row, or None for the usual number. No
    head is narrower than `least_head`.
    """
    shape = plan.shape
    costs = _costs(plan)
    rechecks = costs.usual_rechecks if rechecks is None else rechecks
    cost, screen = min((_groups_cost(plan, one, rechecks), one) for one in usable_screens(plan))
    chosen = plan._replace(
        scan="groups",
        screen=screen,
        head=0,
        prunes=True,
        tolerated_rechecks=_tolerated_rechecks(plan, screen),
        tolerated_centers=math.inf,
        later=None,
    )
    forced = _forced_head(plan, chosen, "groups")
    if forced:
        return forced
    # Heads save less here than in the head scan, so their setup may take HEAD_TRIALS times less.
    width = _head_width(plan, least_head, cost * shape.n / tuning.HEAD_TRIALS)
    if not width:
        return chosen
    # Heads pay while the centers that they leave cost less than they save on the due ones. `due`
    # counts a row's due centers over the run, `fixed` is the cost without scoring them, and `spare`
    # what may be spent on that. `affordable` is the share of them that it pays for, times k.
    due = shape.k + _pruned_passes(plan) * costs.usual_due
    fixed = _groups_cost(plan, "int16", 0) - due * costs.pair("int16")
    spare = cost - fixed - costs.making_head(width) - due * costs.head_filter(width)
    affordable = shape.k * spare / (due * costs.pair("int16"))
    # What even good heads leave for a block. `due_factor` is how much more that is than for 16
    # rows.
    if affordable < tuning.HEAD_LEAVES_GROUP(costs.target.due_factor, shape.k):
        return chosen
    return chosen._replace(
        screen="int16",
        head=width,
        tolerated_rechecks=_tolerated_rechecks(plan, "int16"),
        tolerated_centers=affordable,
    )


def _with_row_bounds(plan: Plan) -> Plan:
    """Return a plan of the flat scan with row bounds added, or unchanged if they would not pay.

    The bounds start at once if the centers lie far apart, and otherwise once few rows move: the
    plan `later` takes over when at most `after_share` of them do. They need an integer screen, so
    float32 gives way to int16 if k * d is large enough.
    """
    shape = plan.shape
    screen = plan.screen
    has_int16 = "int16" in usable_screens(plan)
    if screen == "float32" and has_int16 and shape.k * shape.d >= tuning.INT16_BOUNDS_WORK:
        screen = "int16"
    if screen in FLOATS or shape.n * shape.d < tuning.BOUNDED_VALUES:
        return plan
    if shape.splits:  # a bisection ends soon after few rows move
        return plan
    later = plan._replace(screen=screen, prunes=True)
    if _has_centers_apart(plan):
        return later
    return plan._replace(later=later, after_share=tuning.BOUNDED_SHARE)


def _with_bounds(plan: Plan, scan: str | None) -> Plan:
    """Return the plan for a run that may keep bounds: the group scan if it pays, or the flat scan.

    `scan` is the name of the scan that an override forces, or None. The group scan needs labels to
    sort by, so its plan is that of a single pass, with the group scan as `later`. "elkan" asks for
    it whatever the costs say.
    """
    shape = plan.shape
    plain = flat(plan, _passes(plan))
    if scan == "flat":
        return plain._replace(prunes=plain.screen not in FLOATS)
    insists = scan == "groups" or shape.algorithm == "elkan"
    if not insists and shape.k < tuning.GROUP_CENTERS:
        return _with_row_bounds(plain)
    cost = _flat_cost(plan, plain.screen, _passes(plan))
    may_pay = cost * shape.n >= tuning.GROUPS_WORK and not _has_centers_apart(plan)
    if not insists and not (may_pay and plan.allows("groups")):
        return _with_row_bounds(plain)
    group_rows = _group_rows(plan)
    if not group_rows:
        return _with_row_bounds(plain)
    first = single_pass(plan._replace(group_rows=group_rows))
    rechecks = _costs(plan).usual_rechecks
    rest = min(_groups_cost(plan, screen, rechecks) for screen in usable_screens(plan))
    if not insists and _flat_cost(plan, flat(plan).screen, 1) + rest >= cost:
        return _with_row_bounds(plain)
    return first._replace(later=_sorted_at(groups(first), 1), after_passes=1)


def _sorted_at(plan: Plan, passes: int) -> Plan:
    """Return a plan of the group scan that begins by sorting the rows, after `passes` passes.

    It is reviewed when the run's passes have doubled, but not before pass `FIRST_REVIEW`.
    """
    return plan._replace(sorts=True, after_passes=max(tuning.FIRST_REVIEW - passes, passes))


def _kdtree_pays(plan: Plan) -> bool:
    """Tell whether a k-d tree of the rows fits the budget, and is likely to repay its building."""
    shape = plan.shape
    _, most_tree_rows = tuning.KDTREE_ROWS
    # A run with no tolerance is likely to use its passes. `tree_work` is the centers times passes,
    # for each feature, from which a tree pays.
    is_long = (
        not shape.has_tolerance and shape.k * shape.passes >= plan.machine.costs.tree_work * shape.d
    )
    return (
        (shape.k >= tuning.KDTREE_CENTERS or is_long)
        and shape.passes >= tuning.KDTREE_PASSES
        and tuning.KDTREE_CENTER_ROWS * shape.k <= min(shape.n, most_tree_rows)
        and shape.n * tuning.KDTREE_ROW_BYTES < plan.bound_bytes
    )


def _filled(plan: Plan) -> Plan:
    """Choose the scan, the screen and the bounds for a plan that has none of them yet."""
    shape = plan.shape
    override = forcing.current.get()
    scan = override.scan if override else None
    # A tree takes three features at most, and numbers its rows in int32.
    has_tree = shape.d <= FEATURES and shape.n < tuning.INT32_LIMIT and plan.allows("kdtree")
    # The dense screens take fewer than MAX_CENTERS centers.
    if scan == "direct" or shape.k >= MAX_CENTERS or (scan is None and shape.needs_no_screen):
        return plan._replace(scan="direct", screen="none")
    wants_tree = scan is None and shape.algorithm == "auto" and _kdtree_pays(plan)
    if has_tree and (scan == "kdtree" or wants_tree):
        return plan._replace(scan="kdtree", screen="float32")
    if scan == "heads":
        return single_pass(plan)
    if shape.may_prune and plan.allows("bounds"):
        return _with_bounds(plan, scan)
    if shape.passes > 1 or scan == "flat":
        return flat(plan, _passes(plan))
    return single_pass(plan)


def plan_dense(
    shape: Shape, budget: int, without: frozenset[str] = frozenset(), machine: Machine = MACHINE
) -> Plan:
    """Return the plan for labeling dense rows, `without` some of the special paths."""
    return noted(_filled(Plan(shape, budget, without | left_out(), machine)))


def flat_plan(shape: Shape, budget: int, without: frozenset[str] = frozenset()) -> Plan:
    """Return a plan of the flat scan without bounds, for a job that cannot take another scan."""
    return flat(Plan(shape, budget, without | left_out()), shape.passes)


def _after_head_failure(plan: Plan) -> Plan:
    """Return the plan to go on with when a scan with heads has given up: wider ones or none."""
    override = forcing.current.get()
    if override and override.head:
        plan = plan._replace(without=plan.without | {"head"})
    wider = tuning.HEAD_WIDENING * plan.head
    if plan.scan == "groups":
        return groups(plan, least_head=wider)._replace(sorts=False)
    return single_pass(plan._replace(tolerated_centers=math.inf, least_head=wider))


def after_failure(failed: Plan) -> Plan:
    """Return the plan to go on with when a head or a screen has separated too little."""
    if failed.head:
        return noted(_after_head_failure(failed))
    without = failed.without | {failed.screen}
    if failed.screen == "float32":
        without |= {"int16", "int8", "kdtree"}  # they are no more precise
    elif failed.screen == "int16":
        without |= {"int8"}
    blank = Plan(failed.shape, failed.budget, without, failed.machine, least_head=failed.least_head)
    return noted(_filled(blank))


def reviewed(plan: Plan, counted: Counted) -> Plan:
    """Return the plan to go on with when `plan` is due for review, given the counts so far.

    A flat scan gets its row bounds if enough passes are left. A first pass hands over to the group
    scan. A group scan may change from int8 to int16, and sorts its rows anew after the passes
    `LATER_SORTS` if `SORT_PAYS` passes are left. `counted` has the passes so far, and the centers
    screened and rechecked for a row in the latest ones.
    """
    left = plan.shape.passes - counted.passes
    if plan.later is not None and plan.later.scan != "groups":
        costs = _costs(plan)
        # Changing over costs as much as packing the rows ROW_BOUND_PACKINGS times.
        changing = tuning.ROW_BOUND_PACKINGS * costs.packing[plan.later.screen]
        pays = left * costs.flat_pass[plan.screen] > changing
        return plan.later if pays else plan._replace(later=None, after_share=0.0)
    if plan.later is not None:
        # Later passes leave only a share of the rechecks of the first, whose centers are rows.
        rechecks = tuning.LATER_RECHECKS * counted.rechecks if plan.screen == "int8" else None
        return _sorted_at(groups(plan, rechecks), 1)
    following = plan._replace(sorts=False, after_passes=counted.passes)
    if plan.screen == "int8" and "int16" in usable_screens(plan):
        now = _group_pass(plan, "int8", counted.centers, counted.rechecks)
        saving = now - _group_pass(plan, "int16", counted.centers, 0)
        repacking = tuning.SORTED_PACKING * _costs(plan).packing["int16"]
        if saving * min(left, tuning.USUAL_PASSES) > repacking:
            tolerated = _tolerated_rechecks(plan, "int16")
            following = following._replace(screen="int16", tolerated_rechecks=tolerated)
    # By then the rows' neighbors have changed, and a run that has come so far tends to go on.
    if counted.passes in tuning.LATER_SORTS and left >= tuning.SORT_PAYS:
        return _sorted_at(following, counted.passes)
    return following
