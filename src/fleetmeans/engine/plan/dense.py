"""The planner's part for dense rows: which scan, screen and head cost the least."""

import math

from fleetmeans.engine import forcing, tuning
from fleetmeans.engine.plan.dense_costs import FLOATS, DenseCosts, costs_of, row_bytes
from fleetmeans.engine.plan.paths import left_out, noted
from fleetmeans.engine.plan.plans import MACHINE, Counted, Machine, Plan, ScreenName, Shape
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS
from fleetmeans_kernels.assign.dense.vote import MAX_CENTERS
from fleetmeans_kernels.assign.kdtree_build import FEATURES
from fleetmeans_kernels.assign.stand_ins import MAX_FEATURES
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, RUN


def _costs(plan: Plan) -> DenseCosts:
    return costs_of(plan.shape.d, plan.shape.k, plan.machine.costs)


def usable_screens(plan: Plan) -> list[ScreenName]:
    """Return the screens that the CPU has for a plan's rows, and that have not been left out."""
    d = plan.shape.d
    screens: list[ScreenName] = ["float32"]
    if plan.machine.int16 and tuning.INT16_FEATURES <= d <= tuning.INT16_MOST_FEATURES:
        screens.append("int16")
    if plan.machine.int8 and tuning.INT8_FEATURES <= d <= MAX_FEATURES:
        screens.append("int8")
    screens = [screen for screen in screens if plan.allows(screen)] or ["float64"]
    override = forcing.current.get()
    return [screen for screen in screens if override and screen == override.screen] or screens


def _passes(plan: Plan) -> int:
    """Return the passes to plan for. Most runs end long before their limit."""
    return min(plan.shape.passes, tuning.USUAL_PASSES)


def _repacked_share(plan: Plan, screen: str) -> float:
    """Return the share of the rows that have no room to stay packed."""
    needed = plan.shape.n * row_bytes(plan.shape.d, screen)
    return max(1 - tuning.PACKED_SHARE * plan.budget / needed, 0)


def _flat_cost(plan: Plan, screen: str, passes: int) -> float:
    costs = _costs(plan)
    packings = 1 + (passes - 1) * _repacked_share(plan, screen)
    cost = packings * costs.packing[screen] + passes * costs.flat_pass[screen]
    return cost * tuning.INT8_RISK if screen == "int8" else cost


def _has_centers_apart(plan: Plan) -> bool:
    """Tell whether there are few centers for many wide rows that spread in few directions."""
    shape = plan.shape
    return (
        2 < shape.k <= tuning.APART_CENTERS
        and shape.d >= tuning.WIDE_FEATURES
        and shape.n * shape.d * _passes(plan) >= plan.machine.costs.apart_values
        and shape.directions() <= tuning.FLAT_DIRECTIONS
    )


def flat(plan: Plan, passes: int = 1) -> Plan:
    """Return a plan of the flat scan, with the screen that costs the least for so many passes."""
    screen: ScreenName = plan.machine.costs.apart_screen
    if _has_centers_apart(plan) and screen in usable_screens(plan):
        tolerated = _tolerated_rechecks(plan, screen)
        return plan._replace(scan="flat", screen=screen, head=0, tolerated_rechecks=tolerated)
    options = sorted((_flat_cost(plan, screen, passes), screen) for screen in usable_screens(plan))
    (cost, screen), *others = options
    tolerated = _tolerated_rechecks(plan, screen)
    if screen == "int8" and others:  # it goes on until its rechecks have eaten up its lead
        lead = (others[0][0] - cost) / passes / _costs(plan).recheck
        tolerated = tuning.PATIENT * (_costs(plan).usual_rechecks + lead)
    return plan._replace(scan="flat", screen=screen, head=0, tolerated_rechecks=tolerated)


def _tolerated_rechecks(plan: Plan, screen: str) -> float:
    if screen == "float64":
        return math.inf
    limit = tuning.FLAT_INT8_RECHECKS if screen == "int8" else tuning.FLAT_FLOAT32_RECHECKS
    return limit(1, plan.shape.k)


def _has_heads(plan: Plan) -> bool:
    return "int16" in usable_screens(plan) and plan.machine.int8 and plan.allows("head")


def _head_width(plan: Plan, least: int, work: float) -> int:
    """Return the least width from `least` on that is worth a trial in so much work, or zero."""
    shape = plan.shape
    width = least
    while 2 * width <= min(shape.d, shape.k, 2 * tuning.HEAD_MOST_WIDTH) and _has_heads(plan):
        setup = _costs(plan).head_setup(width)
        if setup > tuning.HEAD_TRIAL * work:  # which spares small jobs asking for the threads
            return 0
        if setup * shape.threads() > tuning.HEAD_TRIAL * work:  # most of it is in one thread
            return 0
        if width >= tuning.HEAD_DIRECTIONS * shape.directions():
            return width
        width *= 2
    return 0


def _forced_head(plan: Plan, chosen: Plan, scan: str) -> Plan | None:
    """Return a plan with the head that is forced, if one is and the CPU has the tiles for it."""
    override = forcing.current.get()
    if not (override and override.head and override.scan == scan and _has_heads(plan)):
        return None
    tolerated = _tolerated_rechecks(plan, "int16")
    return chosen._replace(screen="int16", head=override.head, tolerated_rechecks=tolerated)


def single_pass(plan: Plan) -> Plan:
    """Return the plan for a pass in which no packed row stays: by heads, if they may pay."""
    shape = plan.shape
    costs = _costs(plan)
    chosen = flat(plan)
    if forced := _forced_head(plan, chosen._replace(scan="heads"), "heads"):
        return forced
    if 2 * plan.least_head > min(shape.d, shape.k):
        return chosen
    cost = _flat_cost(plan, chosen.screen, 1)
    width = _head_width(plan, plan.least_head, cost * shape.n * shape.batches)
    if not width:
        return chosen
    renewing = costs.center_head(width) * shape.k / shape.n
    affordable = (cost - renewing - costs.head_pass(width)) / costs.single_pair
    if affordable < tuning.HEAD_LEAVES(1, shape.k):
        return chosen
    if single_pass(plan._replace(least_head=2 * width)).head:  # a wider head may be cheaper
        widening = costs.head_pass(2 * width) - costs.head_pass(width) + renewing
        affordable = min(affordable, widening / (tuning.HEAD_DOUBLING * costs.single_pair))
    return chosen._replace(
        scan="heads",
        screen="int16",
        head=width,
        tolerated_rechecks=_tolerated_rechecks(plan, "int16"),
        tolerated_centers=affordable,
    )


def _group_rows(plan: Plan) -> int:
    """Return the fewest rows in a group with which the bounds fit, or zero if too many."""
    shape = plan.shape
    screens = usable_screens(plan)
    size = row_bytes(shape.d, "int16" if "int16" in screens and shape.d >= RUN else screens[0])
    head_size = row_bytes(min(shape.d // 2, tuning.HEAD_MOST_WIDTH), "int8")
    packed = min(shape.n * (size + head_size), tuning.PACKED_SHARE * plan.budget)
    group_bytes = 4 * (shape.k + SPAN_CENTERS)
    groups = max((plan.bound_bytes - packed) // group_bytes, 1)
    wanted = min(
        tuning.GROUP_VALUES // shape.d,
        tuning.GROUP_USUAL_ROWS,
        shape.n // shape.k // tuning.CLUSTER_GROUPS,
    )
    rows = BLOCK_ROWS * max(math.ceil(shape.n / BLOCK_ROWS / groups), wanted // BLOCK_ROWS)
    if rows > tuning.BATCH_ROWS and rows * size * shape.threads() > plan.scratch_bytes:
        return 0
    return rows if rows <= tuning.GROUP_MOST_ROWS else 0


def _group_pass(plan: Plan, screen: str, centers: float, rechecks: float) -> float:
    costs = _costs(plan)
    repacking = _repacked_share(plan, screen) * costs.packing[screen] * tuning.SORTED_PACKING
    return costs.group_pass(screen, centers, rechecks) + repacking


def _groups_cost(plan: Plan, screen: str, rechecks: float) -> float:
    """Return the cost of the passes after the first, of which the earliest meets all centers."""
    costs = _costs(plan)
    later = max(_passes(plan) - 2, 0) * _group_pass(plan, screen, costs.usual_due, rechecks)
    packing = tuning.SORT_ROW + tuning.SORTED_PACKING * costs.packing[screen]
    return packing + costs.group_pass(screen, plan.shape.k, rechecks) + later


def groups(plan: Plan, rechecks: float | None = None, least_head: int = RUN) -> Plan:
    """Return a plan of the group scan. `rechecks` are those for a row that int8 has left."""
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
    if forced := _forced_head(plan, chosen, "groups"):
        return forced
    width = _head_width(plan, least_head, cost * shape.n / tuning.HEAD_TRIALS)
    if not width:
        return chosen
    # Heads pay while the centers that they leave cost less than they save on the due ones.
    due = shape.k + max(_passes(plan) - 2, 0) * costs.usual_due
    fixed = _groups_cost(plan, "int16", 0) - due * costs.pair("int16")
    spare = cost - fixed - costs.making_head(width) - due * costs.sifting(width)
    affordable = shape.k * spare / (due * costs.pair("int16"))
    if affordable < tuning.HEAD_LEAVES_GROUP(costs.target.due_factor, shape.k):
        return chosen
    return chosen._replace(
        screen="int16",
        head=width,
        tolerated_rechecks=_tolerated_rechecks(plan, "int16"),
        tolerated_centers=affordable,
    )


def _with_alarms(plan: Plan) -> Plan:
    """Return a plan of the flat scan that skips rows once few of them move, where that pays."""
    shape = plan.shape
    screen = plan.screen
    has_int16 = "int16" in usable_screens(plan)
    if screen == "float32" and has_int16 and shape.k * shape.d >= tuning.INT16_BOUNDS_WORK:
        screen = "int16"
    if screen in FLOATS or shape.n * shape.d < tuning.BOUNDED_VALUES:
        return plan
    if shape.splits:  # a split ends soon after few rows move
        return plan
    later = plan._replace(screen=screen, prunes=True)
    if _has_centers_apart(plan):
        return later
    return plan._replace(later=later, after_share=tuning.BOUNDED_SHARE)


def _with_bounds(plan: Plan, scan: str | None) -> Plan:
    """Return the plan for a run of many passes that may keep bounds. `scan` may force one."""
    shape = plan.shape
    plain = flat(plan, _passes(plan))
    if scan == "flat":
        return plain._replace(prunes=plain.screen not in FLOATS)
    insists = scan == "groups" or shape.algorithm == "elkan"
    if not insists and shape.k < tuning.GROUP_CENTERS:
        return _with_alarms(plain)
    cost = _flat_cost(plan, plain.screen, _passes(plan))
    may_pay = cost * shape.n >= tuning.GROUPS_WORK and not _has_centers_apart(plan)
    if not insists and not (may_pay and plan.allows("groups")):
        return _with_alarms(plain)
    if not (group_rows := _group_rows(plan)):
        return _with_alarms(plain)
    first = single_pass(plan._replace(group_rows=group_rows))
    rechecks = _costs(plan).usual_rechecks
    rest = min(_groups_cost(plan, screen, rechecks) for screen in usable_screens(plan))
    if not insists and _flat_cost(plan, flat(plan).screen, 1) + rest >= cost:
        return _with_alarms(plain)
    return first._replace(later=_sorted_at(groups(first), 1), after_passes=1)


def _sorted_at(plan: Plan, passes: int) -> Plan:
    """Return a plan of the group scan that begins by sorting the rows, after so many passes."""
    return plan._replace(sorts=True, after_passes=max(tuning.FIRST_REVIEW - passes, passes))


def _kdtree_pays(plan: Plan) -> bool:
    shape = plan.shape
    is_long = (
        not shape.has_tolerance and shape.k * shape.passes >= plan.machine.costs.tree_work * shape.d
    )
    return (
        (shape.k >= tuning.KDTREE_CENTERS or is_long)
        and shape.passes >= tuning.KDTREE_PASSES
        and tuning.KDTREE_CENTER_ROWS * shape.k <= min(shape.n, tuning.KDTREE_ROWS[1])
        and shape.n * tuning.KDTREE_ROW_BYTES < plan.bound_bytes
    )


def _filled(plan: Plan) -> Plan:
    """Return a blank plan with its choices made."""
    shape = plan.shape
    override = forcing.current.get()
    scan = override.scan if override else None
    has_tree = shape.d <= FEATURES and shape.n < 2**31 and plan.allows("kdtree")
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
    """Return the plan for a job that only the flat scan's tiles can do."""
    return flat(Plan(shape, budget, without | left_out()), shape.passes)


def _after_head_failure(plan: Plan) -> Plan:
    """Return the plan to go on with when a scan with heads has given up."""
    override = forcing.current.get()
    if override and override.head:
        plan = plan._replace(without=plan.without | {"head"})
    if plan.scan == "groups":
        return groups(plan, least_head=2 * plan.head)._replace(sorts=False)
    return single_pass(plan._replace(tolerated_centers=math.inf, least_head=2 * plan.head))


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
    """Return the plan that follows one whose passes are over, given what the last has counted."""
    left = plan.shape.passes - counted.passes
    if plan.later is not None and plan.later.scan != "groups":
        costs = _costs(plan)
        changing = tuning.ALARM_PACKINGS * costs.packing[plan.later.screen]
        pays = left * costs.flat_pass[plan.screen] > changing
        return plan.later if pays else plan._replace(later=None, after_share=0.0)
    if plan.later is not None:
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
