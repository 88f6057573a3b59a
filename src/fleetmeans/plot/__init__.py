"""Pictures of a clustering. Each function draws on a given or new `Axes`, and returns it.

They need the "plot" extra. Names from the user's data are shown as they are, never as math.
"""

from fleetmeans.plot._curves import convergence, criterion_curve, elbow, silhouette_curve, sweep
from fleetmeans.plot._profile import profile
from fleetmeans.plot._rows import clusters, silhouettes, steps
from fleetmeans.plot._tree import dendrogram

__all__ = [
    "clusters",
    "convergence",
    "criterion_curve",
    "dendrogram",
    "elbow",
    "profile",
    "silhouette_curve",
    "silhouettes",
    "steps",
    "sweep",
]
