"""Folders of Parquet files for the tests, and sources that count or change their reads."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fleetmeans import (
    BisectingKMeans,
    HierarchicalKMeans,
    KMeans,
    KMeansConstrained,
    MiniBatchKMeans,
)

#: Each K-Means estimator, as a function of further parameters.
ESTIMATORS = {
    "KMeans": lambda **more: KMeans(6, random_state=0, **more),
    "refined": lambda **more: KMeans(6, refine=True, metric="cosine", random_state=0, **more),
    "MiniBatchKMeans": lambda **more: MiniBatchKMeans(6, random_state=0, **more),
    "BisectingKMeans": lambda **more: BisectingKMeans(6, random_state=0, **more),
    "HierarchicalKMeans": lambda **more: HierarchicalKMeans(6, random_state=0, **more),
    "unbounded": lambda **more: KMeansConstrained(6, n_init=2, random_state=0, **more),
    "bounded": lambda **more: KMeansConstrained(6, 190, 210, n_init=2, random_state=0, **more),
}


def fixed_lists(rows):
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def write_rows(path, rows, first_id=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    ids = np.arange(len(rows)) + first_id
    pq.write_table(pa.table({"id": ids, "embedding": fixed_lists(rows)}), path, **options)


def write_folder(folder, rows, files=3, **options):
    """Write the columns "id" and "embedding" to the files 0.parquet, 1.parquet and so on."""
    for number, ids in enumerate(np.array_split(np.arange(len(rows)), files)):
        write_rows(folder / f"{number}.parquet", rows[ids], ids[0], **options)
    return folder


class Counted:
    """A source of some rows, cut before the given row numbers, that counts its reads."""

    def __init__(self, rows, cuts=(400, 400, 401)):
        self.rows = rows
        self.ends = [0, *cuts, rows.shape[0]]
        self.reads = 0

    def __iter__(self):
        self.reads += 1
        for at in range(len(self.ends) - 1):
            yield self.rows[self.ends[at] : self.ends[at + 1]]


def assert_same_bits(model, expected):
    assert model.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert np.array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert np.array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == expected.inertia_
