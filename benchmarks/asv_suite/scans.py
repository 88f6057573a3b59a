"""Each scan with each of its screens alone, on one thread, while the centers move as in a fit."""

import time

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.runtime.team import Team

from .cases import SMALL, case, documents, load, mixture, some, unit

PASSES = 8
TEXT, WIDE = case(documents, 5000, 30_000, 128), case(mixture, 10_000, 128, 256)
#: By the scan, its screen and whether it has bounds: the case, and the paths that are left out.
SCANS = {
    ("direct", "none", False): (case(mixture, 10_000, 8, 8), []),
    ("flat", "float32", False): (case(mixture, 100_000, 6, 32), []),
    ("flat", "int16", False): (case(mixture, 30_000, 64, 32), []),
    ("flat", "int16", True): (case(mixture, 30_000, 64, 32), []),
    ("flat", "int8", False): (WIDE, []),
    ("kdtree", "float32", False): (case(mixture, 200_000, 2, 100), []),
    ("panels", "float32", True): (case(mixture, 20_000, 12, 256), []),
    ("panels", "int8", True): (WIDE, []),
    ("few_centers", "float16", False): (case(documents, 10_000, 30_000, 20), []),
    ("sparse", "float16", True): (TEXT, []),
    ("sparse", "float32", True): (TEXT, ["float16"]),
    ("two_centers", "float32", False): (case(documents, 10_000, 30_000, 2), []),
}
TITLES = {
    f"{scan} scan, {screen} screen{', bounds' if prunes else ''}": (scan, screen, prunes)
    for scan, screen, prunes in SCANS
}


def new_shard(scan, screen, prunes):
    """Return a shard that takes a scan, or raise NotImplementedError if this CPU has no such."""
    name, without = SCANS[scan, screen, prunes]
    X, start = load(name)
    placer = Placer("auto" if prunes else "lloyd", passes=PASSES, splits=scan == "two_centers")
    with forced(scan, without):
        shard = Shard(Dataset.read(X, None, Team(1)), start, Parts(placer))
    planned = shard.plan.scan, shard.plan.screen, shard.plan.prunes
    if planned != (scan, screen, prunes) and not SMALL:
        raise NotImplementedError(f"the plan is {shard.plan}")
    return shard


class Scans:
    params, param_names, timeout = [some(TITLES)], ["scan"], 300

    def setup(self, title):
        self.track_passes(title)

    @unit("seconds")
    def track_passes(self, title):
        """The time of the passes, without the updates between them."""
        shard, seconds = new_shard(*TITLES[title]), 0.0
        for _ in range(PASSES):
            start = time.perf_counter()
            labels = shard.assigner.assign(shard.centers)
            seconds += time.perf_counter() - start
            shard.updater.follow(labels)
            shard.update_centers()
        return seconds
