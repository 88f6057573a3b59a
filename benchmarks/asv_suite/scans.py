"""Each scan with each of its screens alone, on one thread, while the centers move as in a fit."""

import math
import time

from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.spaces.reading import read_dataset

from .cases import SMALL, case, documents, load, mixture, patches, some, unit

PASSES = 8
TEXT = case(documents, 5000, 30_000, 128)
WIDE = case(mixture, 10_000, 128, 256)
PATCHES = case(patches, 20_000, 108, 512)
#: By the scan, its screen, whether it has bounds, and its head: the case, and what is left out.
SCANS = {
    ("direct", "none", False, 0): (case(mixture, 10_000, 8, 8), []),
    ("flat", "float64", False, 0): (case(mixture, 20_000, 24, 32), ["float32", "int16", "int8"]),
    ("flat", "float32", False, 0): (case(mixture, 100_000, 6, 32), []),
    ("flat", "int16", False, 0): (case(mixture, 30_000, 64, 32), []),
    ("flat", "int16", True, 0): (case(mixture, 30_000, 64, 32), []),
    ("flat", "int8", False, 0): (WIDE, []),
    ("heads", "int16", False, 32): (PATCHES, []),
    ("kdtree", "float32", False, 0): (case(mixture, 200_000, 2, 100), []),
    ("groups", "float32", True, 0): (case(mixture, 20_000, 12, 256), []),
    ("groups", "int16", True, 0): (WIDE, ["head"]),
    ("groups", "int16", True, 32): (PATCHES, []),
    ("groups", "int8", True, 0): (WIDE, ["head"]),
    ("few_centers", "float16", False, 0): (case(documents, 10_000, 30_000, 20), []),
    ("sparse", "float16", True, 0): (TEXT, []),
    ("sparse", "float32", True, 0): (TEXT, ["float16"]),
    ("two_centers", "float32", False, 0): (case(documents, 10_000, 30_000, 2), []),
}


def title_of(scan, screen, prunes, head):
    return f"{scan} scan, {screen} screen{', bounds' if prunes else ''}{', heads' if head else ''}"


TITLES = {title_of(*way): way for way in SCANS}


def new_shard(scan, screen, prunes, head):
    """Return a shard that is about to take a scan, or raise NotImplementedError if it cannot."""
    name, without = SCANS[scan, screen, prunes, head]
    X, start = load(name)
    placer = Placer("auto" if prunes else "lloyd", passes=PASSES, splits=scan == "two_centers")
    with forced(scan, without, screen=screen, head=head):
        shard = Shard(read_dataset(X, None, Team(1)), start, Parts(placer))
        if scan == "groups":  # which follows a first pass
            shard.assign()
            shard.update_centers()
            shard.assigner.job(shard.centers)
            shard.assigner.passes_left = math.inf
    plan = shard.assigner.plan
    if (plan.scan, plan.screen, plan.prunes, plan.head) != (
        scan,
        screen,
        prunes,
        head,
    ) and not SMALL:
        raise NotImplementedError(f"the plan is {plan}")
    return shard


class Scans:
    params = [some(TITLES)]
    param_names = ["scan"]
    timeout = 300

    def setup(self, title):
        self.track_passes(title)

    @unit("seconds")
    def track_passes(self, title):
        """The time of the passes, without the updates between them."""
        shard = new_shard(*TITLES[title])
        seconds = 0.0
        for _ in range(PASSES):
            start = time.perf_counter()
            labels = shard.assigner.assign(shard.centers)
            seconds += time.perf_counter() - start
            shard.updater.follow(labels)
            shard.update_centers()
        return seconds
