"""A bound job keeps its arguments alive, and nothing else does."""

import copy
import pickle
import weakref

import numpy as np
import pytest

from fleetmeans import KMeans
from fleetmeans.engine.data.matrices import kernel_rows
from fleetmeans.engine.runtime.team import Job, Team, in_turn
from fleetmeans_kernels.data.centers import add_steps
from fleetmeans_kernels.distance.reference import row_lengths
from tests.samples import dataset, noise, shard_of, text


def serial_job():
    """Return a job that adds 3 to `travel`, and a weak reference to its only input."""
    travel = np.zeros(1)
    shifts = np.array([9.0])
    return add_steps.job(travel, shifts, np.zeros(2)), travel, weakref.ref(shifts)


def shared_job():
    """Return a job that writes a squared length of 3, and a weak reference to its only input."""
    out = np.zeros(1)
    rows = kernel_rows(np.ones((1, 3)))
    job = Job(Team(), row_lengths, 1, work=1).bind(rows, False, out)
    return job, out, weakref.ref(rows.values)


@pytest.mark.parametrize("make", [serial_job, shared_job])
@pytest.mark.parametrize("is_nested", [False, True])
def test_arguments_live_as_long_as_their_job(make, is_nested):
    job, out, argument = make()
    if is_nested:
        job = in_turn(job)
    assert argument() is not None
    job.run()
    assert out[0] == pytest.approx(3)
    del job
    assert argument() is None


@pytest.mark.parametrize("n", [1, 100, 5000])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_model_does_not_keep_the_rows_that_it_has_labeled(n, is_sparse):
    X = text(5000) if is_sparse else noise(5000, 20)
    model = KMeans(20, max_iter=2, random_state=0).fit(X)
    rows = X[:n].copy()
    values = weakref.ref(rows.data if is_sparse else rows)
    model.predict(rows)
    del rows
    assert values() is None


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_job_is_not_copied_without_its_arguments(duplicate):
    job, _, _ = serial_job()
    with pytest.raises(TypeError, match="holds addresses"):
        duplicate(job)


def test_a_float16_screen_is_freed_once_it_has_been_replaced():
    X = text(2000, 3000)
    shard = shard_of(dataset(X), X[:70], "auto")
    if not shard.centers.float16:
        pytest.skip("this CPU has no float16")
    shard.assign()
    screen = weakref.ref(shard.centers.form.float16)
    shard.centers.drop_float16()
    del shard.assigner  # as when its scan has given up
    shard.update_centers()
    assert screen() is None
