"""A whole fit over blocks that lie elsewhere: its starts, its runs and the best of them."""

from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import check_centers
from fleetmeans.engine.distributed.coordinator import Blocks, MergedCandidates, MergedShards, Whole
from fleetmeans.engine.distributed.replica_shards import ReplicaShards, suits_replicas
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run, run_restarts
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.seed.parallel import SEED_LIMIT, kmeans_parallel


def _start(blocks: Blocks, whole: Whole, settings: Settings, observer: Observer) -> Matrix:
    """Return the given centers, or k random rows, or for any other `init` those of k-means||."""
    k = settings.k
    random_state = settings.random_state
    rows = MergedCandidates(blocks)
    like = whole.stand_in()
    if callable(settings.init):  # it returns given centers, and reads only the rows' layout
        return check_centers(like, settings.init(like, k, random_state), whole.metric).matrix
    if settings.init == "random":
        start, _ = rows.draw(k, random_state.randint(SEED_LIMIT))
        return start
    return kmeans_parallel(rows, k, random_state, like, observer)


def fit_blocks(blocks: Blocks, whole: Whole, settings: Settings, observer: Observer) -> Run:
    """Fit K-Means to the rows of all blocks, and return the best of the restarts."""
    tolerance = Tolerance(settings.tol, lambda: whole.spread, whole.mean.shape[1])
    kind = ReplicaShards if suits_replicas(whole, settings.k) else MergedShards

    def new_shards() -> MergedShards:
        return kind(blocks, _start(blocks, whole, settings, observer), whole)

    return run_restarts(new_shards, settings.restarts, settings.max_iter, tolerance, observer)
