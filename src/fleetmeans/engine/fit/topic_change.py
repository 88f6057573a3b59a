"""Telling whether a batch of a stream comes from a new topic, and which centers may move to it.

Users rely on what a cluster's number means, so centers are moved only where the stream is not in
random order. That takes two tests.

1. In random order, each center gets about its usual share of each batch. `find_surplus` looks for
   centers that get more rows than chance allows, which is quick to see.
2. Only then does `find_topic_change` measure whether the batch pulls a center farther from its
   earlier rows than chance would.

A row's *error* is its squared distance from its center. A center's new rows *lie together* if
nearly all of their error is the distance of their own mean from the center.
A batch's `usual_weight` is the weight that counts as one row, and its `width` is the number of
values in an average row.
"""

import math
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import spread_of
from fleetmeans.engine.parts.running_means import RunningMeans
from fleetmeans_kernels.fit.surplus import fill_surprises
from fleetmeans_kernels.runtime.jit import Array

#: A surplus is clear if random order gives any center as much with at most this probability.
CLEAR_PROBABILITY = 1e-4
#: A surplus is possible if random order gives this center as much with at most this probability.
POSSIBLE_PROBABILITY = 0.03
#: A pull is beyond chance if it costs more than this many mean errors of the center's new rows,
CHANCE_ERRORS = 1.5
#: plus this many over the number of features, since chance varies more with few.
CHANCE_FEATURE_ERRORS = 50
#: In that quotient, fewer features than this count as this many.
LEAST_FEATURES = 5
#: The fewest new rows of a center that can lie together.
TOGETHER_ROWS = 5
#: New rows lie together if the distance of their mean makes up more than this share of their error.
TOGETHER_SHARE = 0.9
#: New rows lie to one side of their center if that share is more than this.
ONE_SIDE_SHARE = 0.3
#: If a batch has this many times the mass of all before it, any pull counts as beyond chance.
OUTWEIGHS = 2
#: Such a batch is far outside if its median error is this many times the centers' own spread.
FAR_OUTSIDE = 16
#: A center has few rows of a batch if it gets less than this share of an average center's.
FEW_ROWS_SHARE = 0.2
#: A center's gain of mass counts as at least this share of its old mass, which rounding can hide.
LEAST_GAIN_SHARE = 1e-9
#: Keeps a mass of zero from being divided by.
LEAST_MASS = 1e-300


class Surplus(NamedTuple):
    """Flags for each center, by how many of a batch's rows are nearest to it."""

    is_clear: Array  # it has more rows than chance allows
    is_possible: Array  # it has a clear surplus, or one that counts if its new rows lie together
    has_few_rows: Array  # as FEW_ROWS_SHARE defines that

    @property
    def to_measure(self) -> Array | None:
        """Flags for the centers whose pull `find_topic_change` reads, or None for all."""
        return None if self.is_clear.any() else self.is_possible


class Pull(NamedTuple):
    """What a batch has done to each center."""

    old_masses: Array
    new_masses: Array
    inertias: Array  # of its new rows, to where it was
    shifts: Array  # the squared distance that it has moved


class TopicChange(NamedTuple):
    """What a batch from a new topic costs, and which centers must not be moved to it."""

    cost: float  # the most inertia that joining one center's earlier and new rows adds
    staying: Array  # flags the centers that are to keep their numbers


def find_surplus(batch: Dataset, gained: Array, counts: Array) -> Surplus | None:
    """Return which centers get more of a batch than random order would give them, or None.

    `gained` has each center's weight of the batch, and `counts` its weight of all earlier ones.
    """
    k = len(counts)
    row_weight = batch.usual_weight
    surprises = np.empty(k)
    # A center's *surprise* is about -log P(random order gives it so much), or zero for no surplus.
    fill_surprises(counts, gained.astype(np.float64), row_weight, surprises)
    least_surprise = -math.log(POSSIBLE_PROBABILITY)
    if surprises.max() <= least_surprise:
        return None
    is_clear = surprises > math.log(k / CLEAR_PROBABILITY)
    may_lie_together = (surprises > least_surprise) & (gained >= TOGETHER_ROWS * row_weight)
    is_possible = is_clear | may_lie_together
    if not is_possible.any():
        return None
    has_few_rows = gained < FEW_ROWS_SHARE * batch.total_weight / k
    return Surplus(is_clear, is_possible, has_few_rows)


def surplus_of_far_batch(means: RunningMeans, labels: Array, gained: Array) -> Surplus | None:
    """Give every center with new rows a surplus, if a heavy batch lies far outside all centers.

    The earlier rows may then be too few for `find_surplus` to show that by their counts. `gained`
    has each center's weight of the batch, `labels` each row's center, and `means` the batch, the
    centers and their masses. Returns None for any other batch.
    """
    batch = means.batch
    masses = means.masses
    if not 0 < OUTWEIGHS * masses.sum() <= batch.total_weight:
        return None
    errors = batch.space.own_distances(means.centers, labels)
    # The centers' mean squared distance from their own mean, both weighted by mass.
    _, spread = spread_of(means.export(), masses)
    if np.median(errors) <= FAR_OUTSIDE * spread:
        return None
    has_rows = gained > 0
    return Surplus(is_clear=has_rows, is_possible=has_rows, has_few_rows=~has_rows)


def find_topic_change(batch: Dataset, surplus: Surplus, pull: Pull) -> TopicChange | None:
    """Return the change of topic if some center was pulled farther than by chance, or else None.

    Take a center of mass a whose new rows have the mass b, and their mean at a squared distance s.
    Joining the two costs s a b / (a + b) of inertia, which by chance is about one row's error. The
    center's squared shift is s (b / (a + b))^2, so that cost is shift * a (a + b) / b.

    If the new rows of a center with a clear surplus lie to one side of it, every center's pull
    counts and every center may move. Otherwise only the pulls of centers with a possible surplus
    count, and only centers with few rows of the batch may move.
    """
    row_weight = batch.usual_weight
    old_masses, new_masses, inertias, shifts = pull
    gained = np.abs(new_masses - old_masses)  # b. Under the cosine metric a mass can also shrink
    costs_times_gained = shifts * old_masses * new_masses
    # What that would be if all new rows were at their mean.
    if_identical = gained * old_masses / np.maximum(new_masses, LEAST_MASS) * inertias
    has_many = (gained >= TOGETHER_ROWS * row_weight) & (if_identical > 0)
    # b s / inertia: the share of the new rows' error that the distance of their mean makes up.
    mean_shares = np.divide(
        costs_times_gained, if_identical, out=np.zeros(len(gained)), where=has_many
    )
    lie_together = mean_shares > TOGETHER_SHARE
    if not (surplus.is_clear | (surplus.is_possible & lie_together)).any():
        return None
    by_chance = 0.0
    if batch.total_weight < OUTWEIGHS * old_masses.sum():
        features = max(batch.width, LEAST_FEATURES)
        by_chance = (CHANCE_ERRORS + CHANCE_FEATURE_ERRORS / features) * row_weight
    is_pulled_far = lie_together | (costs_times_gained > by_chance * inertias)
    all_may_move = (mean_shares[surplus.is_clear] > ONE_SIDE_SHARE).any()
    if not all_may_move:
        is_pulled_far &= surplus.is_possible
    if not is_pulled_far.any():
        return None
    costs = costs_times_gained / np.maximum(gained, LEAST_GAIN_SHARE * old_masses + LEAST_MASS)
    staying = np.zeros(len(costs), bool) if all_may_move else ~surplus.has_few_rows
    return TopicChange(float(costs[is_pulled_far].max()), staying)
