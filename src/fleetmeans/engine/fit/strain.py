"""Telling whether a batch of a stream comes from a new topic, and which centers may move to it.

Users rely on what a cluster's number means, so centers are moved only where the stream is not in
random order. In random order, each center gets about its usual share of each batch. So a batch must
first *crowd* a center more than chance allows, which is quick to see. Only then is it measured
whether the batch *strains* a center: whether it pulls the center farther than chance would.
"""

import math
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import spread_of
from fleetmeans.engine.parts.running_means import RunningMeans
from fleetmeans_kernels.fit.crowding import fill_surprises
from fleetmeans_kernels.runtime.jit import Array

#: A batch is out of order if one in random order would be as crowded with at most this probability.
BY_CHANCE = 1e-4
#: The probability that is low enough if the rows that crowd a center lie together, and far from it.
BY_CHANCE_TOGETHER = 0.03
#: A batch strains a center if it costs the earlier rows this many times the error of a new one,
STRAINED = 1.5
#: and this much more over the number of features, since chance varies more with few.
STRAINED_NARROW = 50
#: It does so too if at least so many rows lie together, and that is this share of their errors.
TOGETHER_ROWS = 5
TOGETHER_SHARE = 0.9
#: A batch with this many times the weight of all before it strains every center.
OUTWEIGHS = 2
#: Such a batch crowds every center if its median row's squared distance from them is this many
#: times their own spread. The earlier rows may be too few to show that by their counts.
FAR_OUTSIDE = 16
#: Rows lie off to one side of their center if their mean has this share of their error.
ASIDE_SHARE = 0.3
#: A center is idle if it gets less than this share of an average center's rows of the batch.
IDLE_SHARE = 0.2


class Crowding(NamedTuple):
    """Flags for each center, by how many of a batch's rows are nearest to it."""

    is_crowded: Array  # beyond chance
    is_suspect: Array  # the same, or beyond chance if those rows lie together
    is_idle: Array

    @property
    def to_measure(self) -> Array | None:
        """Flags the centers whose pull `strain_of` reads. It is None if that may be all."""
        return None if self.is_crowded.any() else self.is_suspect


class Pull(NamedTuple):
    """What a batch has done to each center."""

    old_masses: Array
    new_masses: Array
    inertias: Array  # of its new rows, to where it was
    shifts: Array  # squared


class Strain(NamedTuple):
    """What a batch from a new topic costs, and what may be done about it."""

    cost: float  # the most that it has cost one center's earlier rows
    staying: Array  # flags the centers that are to keep their numbers


def crowding_of(batch: Dataset, gained: Array, counts: Array) -> Crowding | None:
    """Return how a batch crowds the centers, or None if it is as one in random order would be.

    The centers are nearest to its weights `gained`, and have had the weights `counts` before.
    """
    k = len(counts)
    row_weight = batch.usual_weight
    surprises = np.empty(k)
    fill_surprises(counts, gained.astype(np.float64), row_weight, surprises)
    if surprises.max() <= -math.log(BY_CHANCE_TOGETHER):
        return None
    is_crowded = surprises > math.log(k / BY_CHANCE)
    is_busy = (surprises > -math.log(BY_CHANCE_TOGETHER)) & (gained >= TOGETHER_ROWS * row_weight)
    is_suspect = is_crowded | is_busy
    if not is_suspect.any():
        return None
    return Crowding(is_crowded, is_suspect, gained < IDLE_SHARE * batch.total_weight / k)


def crowding_from_outside(means: RunningMeans, labels: Array, gained: Array) -> Crowding | None:
    """Return that every center is crowded, if a heavy batch lies far outside all of them."""
    batch = means.batch
    masses = means.masses
    if not 0 < OUTWEIGHS * masses.sum() <= batch.total_weight:
        return None
    errors = batch.space.own_distances(means.centers, labels)
    _, spread = spread_of(means.export(), masses)
    if np.median(errors) <= FAR_OUTSIDE * spread:
        return None
    has_rows = gained > 0
    return Crowding(is_crowded=has_rows, is_suspect=has_rows, is_idle=~has_rows)


def strain_of(batch: Dataset, crowding: Crowding, pull: Pull) -> Strain | None:
    """Return the strain, if joining some center's past with its new rows costs beyond chance.

    By chance, such a cost is about one row's error. Unless the crowding rows also lie off to one
    side of their center, only suspect centers count, and only those that the batch leaves idle may
    move.
    """
    row_weight = batch.usual_weight
    gained = np.abs(pull.new_masses - pull.old_masses)
    pulls = pull.shifts * pull.old_masses * pull.new_masses  # those costs times the masses gained
    scales = gained * pull.old_masses / np.maximum(pull.new_masses, 1e-300) * pull.inertias
    has_many = (gained >= TOGETHER_ROWS * row_weight) & (scales > 0)
    # The share of the new rows' error that their mean has.
    aside = np.divide(pulls, scales, out=np.zeros(len(pulls)), where=has_many)
    lie_together = aside > TOGETHER_SHARE
    if not (crowding.is_crowded | (crowding.is_suspect & lie_together)).any():
        return None
    chance = 0.0
    if batch.total_weight < OUTWEIGHS * pull.old_masses.sum():
        chance = (STRAINED + STRAINED_NARROW / max(batch.width, 5)) * row_weight
    is_strained = lie_together | (pulls > chance * pull.inertias)
    frees_all = (aside[crowding.is_crowded] > ASIDE_SHARE).any()
    if not frees_all:
        is_strained &= crowding.is_suspect
    if not is_strained.any():
        return None
    costs = pulls / np.maximum(gained, 1e-9 * pull.old_masses + 1e-300)
    staying = np.zeros(len(costs), bool) if frees_all else ~crowding.is_idle
    return Strain(float(costs[is_strained].max()), staying)
