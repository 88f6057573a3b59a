"""When dense rows can have an integer screen. The scans, seeding and DBSCAN share these rules.

An integer screen needs enough features to be worth its padding. With too many, int8's sums would
overflow and int16 would be too imprecise. `without` names the screens that are not allowed.
"""

from fleetmeans.engine import tuning
from fleetmeans.engine.plan.plans import Machine
from fleetmeans_kernels.assign.dense.packing import MAX_FEATURES


def can_use_int8(d: int, without: frozenset[str], machine: Machine) -> bool:
    """Tell whether int8 suits d features, the CPU has its tile, and it is not in `without`."""
    return machine.int8 and tuning.INT8_FEATURES <= d <= MAX_FEATURES and "int8" not in without


def can_use_int16(d: int, without: frozenset[str], machine: Machine) -> bool:
    """Tell whether int16 suits d features, the CPU has its tile, and it is not in `without`."""
    suits = tuning.INT16_FEATURES <= d <= tuning.INT16_MOST_FEATURES
    return machine.int16 and suits and "int16" not in without
