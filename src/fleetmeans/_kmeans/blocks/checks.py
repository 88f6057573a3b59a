"""What a fit on blocks refuses."""

from typing import Any

from fleetmeans._common.inputs import check_heaviest, check_range
from fleetmeans.engine.distributed.worker import Summary


def check_options(model: Any, source: str) -> None:
    """Refuse the options of a `KMeans` that need all rows at once. Messages call X `source`."""
    if model.refine:
        raise ValueError(f"refine=True does not run on {source}.")
    named_start = model.init if isinstance(model.init, str) else None
    if callable(model.init) or named_start in ("hierarchical", "optimal"):
        raise ValueError(
            f"init={model.init!r} needs the rows in one place. On {source}, pass centers "
            "or keep the default."
        )


def check_blocks(summary: Summary, k: int) -> None:
    """Refuse blocks that cannot be split into k clusters together.

    `summary` is of them all: `heaviest` is at least the largest weight, `members` counts the rows
    of positive weight, and `largest` is the largest magnitude.
    """
    check_heaviest(summary.heaviest)
    if summary.members < k:
        raise ValueError(
            f"n_samples={summary.members}, of positive weight, should be >= n_clusters={k}."
        )
    check_range(summary.largest)
