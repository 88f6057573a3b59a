"""The rule by which the reference distance ranks two centers."""

from fleetmeans_kernels.runtime.jit import inlined


@inlined
def is_nearer(square: float, j: int, other_square: float, other: int) -> bool:
    """Tell whether center j, at a squared distance `square`, ranks before the center `other`.

    Of two equally near centers, the one with the lower index ranks first.
    """
    return (square < other_square) | ((square == other_square) & (j < other))  # has no branch
